//! A report as a page: by itself, or inside the dashboard.

use clap::ValueEnum;
use maud::{DOCTYPE, Html, html};
use rota_report::{Summary, percent, span};

use super::{NO_JOBS, charts, endings, hours, period};
use crate::cli::By;
use crate::html::{STYLE, card, empty, figure, share_bar, table};

pub fn document(summary: &Summary) -> Html {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "rota report" }
                style { (Html::from_already_escaped_const(STYLE)) }
            }
            body { main { h1 { "rota report" } (sections(summary)) } }
        }
    }
}

pub fn sections(summary: &Summary) -> Html {
    let total = &summary.total;
    let most_submissions = summary.most_submissions();
    html! {
        p .quiet { (period(summary)) }
        @if summary.users.is_empty() {
            section .card { (empty(NO_JOBS, "rota submit -- hostname")) }
        } @else {
            div .figures {
                (figure("Jobs ended", &total.jobs.to_string(), &endings(summary)))
                (figure("Started at once", &total.share_started_at_once.map_or("-".into(), percent), "within a second"))
                (figure("Mean wait", &span(total.mean_wait_seconds), "until the first start"))
                (figure("CPU hours", &hours(total.allocated_cpu_seconds), "held by jobs"))
            }
            @if !summary.findings.is_empty() {
                (card("Findings", html! { ul { @for finding in &summary.findings { li { (finding) } } } }))
            }
            div .grid {
                (chart("How long jobs waited", charts::waits(&summary.waits)))
                (card("What they waited for", reasons(summary)))
                @for it in summary.resources.iter().filter(|it| !it.series.is_empty()) {
                    (chart(&format!("Use of {}: {}", it.name, percent(it.share)), charts::over_time(it)))
                }
            }
            div .grid {
                (chart(&format!("Submissions by hour, up to {most_submissions}"), charts::week(&summary.submissions_by_hour, most_submissions)))
                (chart("Idle CPUs by hour, up to all", charts::week(&summary.idle_cpu_share_by_hour, 1.0)))
            }
            @for by in By::value_variants().iter().filter(|by| !by.lines(summary).is_empty()) {
                (card(&format!("By {}", by.title().to_lowercase()), table(&by.table(summary))))
            }
        }
    }
}

fn chart(title: &str, svg: Html) -> Html {
    card(title, html! { div .chart role="img" aria-label=(title) { (svg) } })
}

fn reasons(summary: &Summary) -> Html {
    html! {
        @if summary.reasons.is_empty() {
            p .empty { "No job waited long enough to tell." }
        } @else {
            table {
                tr { th { "Reason" } th { "Time" } th { "Share" } th { "With idle CPUs" } }
                @for it in &summary.reasons {
                    tr {
                        td { (it.waited_for) }
                        td { (span(it.seconds)) }
                        td { (share_bar(it.share, &percent(it.share))) }
                        td { (percent(it.share_with_idle_cpus)) }
                    }
                }
            }
        }
    }
}

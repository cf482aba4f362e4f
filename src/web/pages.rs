//! The dashboard's pages. Each is whole without its script, which only keeps it fresh.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::{DOCTYPE, Html, html};
use rota_client::Client;
use rota_model::api::{self};
use rota_model::units::format_size;
use rota_model::{JobState, JobView, Measure, NodeView, Resources, Status, Target, Timestamp};

use super::api::{Action, END_BYTES, Period, target};
use super::guard::Token;
use super::{status_of, timeline, with_client};
use crate::cli::USUAL_PERIOD;
use crate::error::Result;
use crate::html::{alert, staleness};
use crate::html::{badge, card, empty, figure, share_bar, table};
use crate::report;
use crate::show::{self, jobs, plain, plain_lines, seats, status, story};

const TABS: [(&str, &str); 5] = [
    ("/", "Queue"),
    ("/timeline", "Timeline"),
    ("/licenses", "Licenses"),
    ("/shares", "Shares"),
    ("/report", "Report"),
];
const PERIODS: [(&str, &str); 4] =
    [("1d", "Day"), ("7d", "Week"), ("30d", "Month"), ("365d", "Year")];
const ICON: &str = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 8 8'><circle cx='4' cy='4' r='3' fill='none' stroke='%233565d6' stroke-width='1.5' stroke-dasharray='5 1.3'/></svg>";
/// Of each kind of job, so that a page costs the same however long the queue is.
const MOST_ROWS: u32 = 100;
const MOST_ENDED: usize = 15;

type Shared = State<Arc<Token>>;

pub fn routes() -> Router<Arc<Token>> {
    let report = |token, Query(period): Query<Period>| {
        page(token, "Report".into(), move |client, token| report(client, token, &period))
    };
    let job = |token, Path(id): Path<String>| {
        page(token, format!("Job {id}"), move |client, token| job(client, token, target(&id)?))
    };
    Router::new()
        .route("/", get(|token| page(token, "Queue".into(), queue)))
        .route("/timeline", get(|token| page(token, "Timeline".into(), timeline::page)))
        .route("/licenses", get(|token| page(token, "Licenses".into(), licenses)))
        .route("/shares", get(|token| page(token, "Shares".into(), shares)))
        .route("/report", get(report))
        .route("/jobs/{id}", get(job))
        .route("/jobs/{id}/{action}", post(control))
}

async fn page(
    State(token): Shared,
    title: String,
    body: impl FnOnce(&mut Client, &Token) -> Result<Html> + Send + 'static,
) -> Response {
    let shared = token.clone();
    let (status, body) = match with_client(move |client| body(client, &shared)).await {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => (status_of(&error), alert(&error)),
    };
    (status, frame(&token, &title, &body, true)).into_response()
}

async fn control(State(token): Shared, Path((id, action)): Path<(String, Action)>) -> Response {
    match with_client(move |client| action.apply(client, &id).and(target(&id))).await {
        Ok(target) => Redirect::to(&token.on(&format!("/jobs/{target}"))).into_response(),
        Err(error) => {
            (status_of(&error), frame(&token, "Not done", &alert(&error), false)).into_response()
        }
    }
}

fn frame(token: &Token, title: &str, body: &Html, is_live: bool) -> axum::response::Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · rota" }
                link rel="icon" href=(ICON);
                link rel="stylesheet" href=(token.on("/style.css"));
                @if is_live { script type="module" src=(token.on("/live.js")) {} }
            }
            body {
                header {
                    strong { "rota" }
                    nav { @for (path, tab) in TABS { a href=(token.on(path)) aria-current=[(tab == title).then_some("page")] { (tab) } } }
                    span #offline .badge.down role="status" hidden { "rota web does not answer" }
                }
                main { h1 { (title) } (body) }
            }
        }
    };
    axum::response::Html(page.into_string())
}

fn queue(client: &mut Client, token: &Token) -> Result<Html> {
    let reading = client.status()?;
    let query = api::Query {
        ended_within: Some(Duration::from_hours(24)),
        most: Some(MOST_ROWS),
        ..api::Query::default()
    };
    let mut jobs = client.jobs(query)?.jobs.value;
    let mut ended: Vec<_> = jobs.extract_if(.., |job| job.state.is_final()).collect();
    ended.sort_by_key(|job| std::cmp::Reverse(job.ended_at));
    let (waiting, running): (Vec<_>, Vec<_>) =
        jobs.into_iter().partition(|job| job.state.is_waiting());
    let Status { nodes, tasks, leader, .. } = &reading.value;
    let count = |state| tasks.get(&state).copied().unwrap_or(0);
    let (used, capacity): (Resources, Resources) =
        (nodes.iter().map(|it| it.used).sum(), nodes.iter().map(|it| it.capacity).sum());
    let list = |jobs: &[JobView]| {
        job_table(&jobs[..jobs.len().min(MOST_ROWS as usize)], reading.at, token)
    };
    let title = |title: &str, jobs: &[JobView]| {
        if jobs.len() < MOST_ROWS as usize {
            title.into()
        } else {
            format!("{title}: the first {MOST_ROWS}")
        }
    };
    Ok(html! {
        (staleness(&reading))
        div .figures {
            (figure("Running", &count(JobState::Running).to_string(), &format!("{} suspended", count(JobState::Suspended))))
            (figure("Waiting", &count(JobState::Pending).to_string(), &format!("{} held", count(JobState::Held))))
            (figure("CPUs in use", &format!("{} of {}", used.cpus, capacity.cpus), &format!("{} of {} of memory", format_size(used.memory_bytes), format_size(capacity.memory_bytes))))
            (figure("Leader", leader.as_deref().unwrap_or("none"), &status::tolerance(&reading.value)))
        }
        (card("Nodes", node_table(&reading.value)))
        @if running.is_empty() && waiting.is_empty() {
            (card("Jobs", empty("Nothing runs or waits. Submit a job from any box:", "rota submit --cpus 2 train.sh")))
        }
        @if !running.is_empty() { (card(&title("Running", &running), list(&running))) }
        @if !waiting.is_empty() { (card(&title("Waiting", &waiting), list(&waiting))) }
        @if !ended.is_empty() { (card("Lately ended", list(&ended[..ended.len().min(MOST_ENDED)]))) }
    })
}

fn node_table(cluster: &Status) -> Html {
    let has_gpus = cluster.nodes.iter().any(|node| node.capacity.gpus > 0);
    let gauge = |node: &NodeView, measure| {
        status::fill(node, &measure).map(|(share, text)| share_bar(share, &text))
    };
    html! {
        table #nodes {
            tr { th { "Node" } th { "State" } th { "Role" } th { "CPUs" } th { "Memory" } @if has_gpus { th { "GPUs" } } th { "Note" } }
            @for node in &cluster.nodes {
                tr {
                    td { (node.name) }
                    td { (badge(status::state(node))) }
                    td { (status::role(node, cluster)) }
                    @for measure in [Measure::Cpus, Measure::Memory].into_iter().chain(has_gpus.then_some(Measure::Gpus)) {
                        td { (gauge(node, measure).unwrap_or_default()) }
                    }
                    td .note { (plain(&status::reason(node).unwrap_or_default())) }
                }
            }
        }
    }
}

fn job_table(all: &[JobView], now: Timestamp, token: &Token) -> Html {
    html! {
        table .jobs {
            tr { @for title in ["Job", "Name", "User", "State", "Time", "Node", "Note"] { th { (title) } } }
            @for job in all {
                @let [id, name, user, state, time, nodes, note] = jobs::row(job, now);
                tr {
                    td { a #{ "job-" (id) } href=(token.on(&format!("/jobs/{id}"))) { (id) } }
                    td .name { (plain(&name)) } td { (plain(&user)) } td { (badge(&state)) } td { (time) } td .name { (nodes) }
                    td .note { (plain(&note)) }
                }
            }
        }
    }
}

fn job(client: &mut Client, token: &Token, target: Target) -> Result<Html> {
    let reading = client.why(target)?;
    let job = &reading.value;
    let private = jobs::private(job);
    let has = |state| {
        job.state == state || job.tasks.as_ref().is_some_and(|tasks| tasks.contains_key(&state))
    };
    let actions = [
        ("hold", "Hold", has(JobState::Pending)),
        ("release", "Release", has(JobState::Held)),
        ("cancel", "Cancel", !job.state.is_final()),
    ];
    let writers = job.detail.as_ref().and_then(|detail| detail.writers.as_ref());
    let output = match (private, writers) {
        (None, _) => html! { p .empty { "Only its owner and administrators can read it." } },
        _ if job.attempts == 0 => html! { p .empty { "The job has not started." } },
        (_, Some(writers)) => html! {
            p { "Each task has its own: " @for index in writers.indexes().take(MOST_ROWS as usize) {
                a #{ "task-" (index) } href=(token.on(&format!("/jobs/{}_{index}", target.id))) { (index) } " "
            } }
        },
        _ => match client.log_end(target, END_BYTES) {
            Ok(end) if end.is_empty() => html! { p .empty { "It has written nothing." } },
            Ok(end) => {
                html! { div #log tabindex="0" role="log" aria-label="Output" { pre { (as_on_screen(&end)) } } }
            }
            Err(error) => html! { p .empty { (plain(&error.to_string())) } },
        },
    };
    Ok(html! {
        (staleness(&reading))
        section .card {
            p #story { (badge(job.state.name())) " " (plain(&story::story(job))) }
            form method="post" {
                @for (action, label, _) in actions.into_iter().filter(|(.., applies)| *applies && private.is_some()) {
                    button #(action) formaction=(token.on(&format!("/jobs/{target}/{action}"))) { (label) }
                }
            }
        }
        (card("Output", output))
        (card("Details", html! {
            table .fields { @for [label, value] in jobs::fields(&reading) { tr { th { (label) } td { (plain(&value)) } } } }
        }))
    })
}

/// A progress bar leaves only its last state, and colors nothing.
fn as_on_screen(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines = text.lines().map(|line| {
        let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        format!("{}\n", anstream::adapter::strip_str(last))
    });
    plain_lines(&lines.collect::<String>()).into()
}

fn licenses(client: &mut Client, _: &Token) -> Result<Html> {
    let reading = client.licenses()?;
    Ok(html! {
        (staleness(&reading))
        @if reading.value.is_empty() {
            section .card { (empty("The policy has no licenses. To count four MATLAB seats, add this line at its top:", "licenses.matlab.total = 4")) }
        }
        @for view in &reading.value {
            (card(&view.license.name, html! {
                p { (share_bar(seats::fill(&view.license), &seats::count(&view.license))) }
                @if let Some(trouble) = &view.license.trouble { (alert(&format!("None is given out, since {trouble}"))) }
                @match seats::rows(view) {
                    rows if rows.len() > 1 => (table(&rows)),
                    _ => p .empty { "Nobody holds a seat or waits for one." },
                }
            }))
        }
    })
}

fn shares(client: &mut Client, _: &Token) -> Result<Html> {
    let reading = client.shares()?;
    Ok(html! {
        (staleness(&reading))
        @if reading.value.is_empty() {
            section .card { (empty("Users appear here with their first job.", "rota submit -- hostname")) }
        } @else {
            (card("What each user holds now", html! {
                table .fields { @for it in &reading.value { tr { th { (plain(&it.user)) } td { (share_bar(it.holding, &rota_report::percent(it.holding))) } } } }
            }))
            (card("Fair share", html! {
                (table(&show::shares::rows(&reading.value)))
                p .quiet { "A user holds their largest share of any one thing, like CPUs or a license. Whoever holds less than is due goes first." }
            }))
        }
    })
}

fn report(client: &mut Client, token: &Token, period: &Period) -> Result<Html> {
    let (summary, chosen) = (
        report::summarize(client, &period.parse()?)?,
        period.since.as_deref().unwrap_or(USUAL_PERIOD),
    );
    Ok(html! {
        (staleness(&summary))
        nav .periods aria-label="Period" {
            @for (since, label) in PERIODS {
                a #{ "since-" (since) } href=(token.on(&format!("/report?since={since}"))) aria-current=[(since == chosen).then_some("true")] { (label) }
            }
        }
        (report::html::sections(&summary.value))
    })
}

//! `rota report` and `rota what-if`.

mod charts;
mod history;
pub mod html;
mod text;
pub mod what_if;

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use rota_client::Client;
use rota_model::Timestamp;
use rota_model::api::Reading;
use rota_report::{Line, Summary, percent, span};
use serde::Serialize;

use crate::cli::{By, Period, Report};
use crate::error::{Error, Result};
use crate::own::connect;
use crate::show::{self};
use crate::time::cluster_time;

/// A title, and a line's cell under it.
type Column = (&'static str, fn(&Line) -> Option<String>);

#[rustfmt::skip]
const COLUMNS: [Column; 15] = [
    ("Ended", |it| Some(it.jobs.to_string())),
    ("At once", |it| it.share_started_at_once.map(percent)),
    ("Mean wait", |it| (it.started > 0).then(|| span(it.mean_wait_seconds))),
    ("Expired", |it| it.share_expired_waiting.filter(|share| *share > 0.0).map(percent)),
    ("Withdrawn", |it| it.share_cancelled_waiting.filter(|share| *share > 0.0).map(percent)),
    ("CPU hours", |it| Some(hours(it.allocated_cpu_seconds))),
    ("GPU hours", |it| (it.allocated_gpu_seconds > 0.0).then(|| hours(it.allocated_gpu_seconds))),
    ("CPU used", |it| it.share_of_cpus_used.map(percent)),
    ("Memory used", |it| it.share_of_memory_used.map(percent)),
    ("Limit used", |it| it.share_of_time_limit_used.map(percent)),
    ("Preempted", |it| (it.preemptions > 0).then(|| it.preemptions.to_string())),
    ("Jumps", |it| (it.jumps > 0).then(|| it.jumps.to_string())),
    ("Value earned", |it| (it.value_earned > 0.0).then(|| it.value_earned.to_string())),
    ("Value lost", |it| (it.value_lost > 0.0).then(|| it.value_lost.to_string())),
    ("Waited most for", |it| it.waited_most_for.clone()),
];
const NO_JOBS: &str = "No job was submitted, ran or ended in this period.";

pub fn report(options: &Report) -> Result<()> {
    let (mut client, mut out) = (connect()?, BufWriter::new(io::stdout().lock()));
    if options.swf {
        return Ok(history::read(&mut client, &options.period)?.write(&mut out)?);
    }
    let summary = summarize(&mut client, &options.period)?;
    show::warn_if_stale(&summary);
    match options {
        Report { json: true, .. } => json(&summary, &mut out),
        Report { csv: true, .. } => text::csv(options.by.lines(&summary.value), &mut out),
        Report { html: true, .. } => {
            out.write_all(html::document(&summary.value).into_string().as_bytes())
        }
        _ => text::write(&summary.value, options.by, &mut out),
    }?;
    Ok(out.flush()?)
}

pub fn summarize(client: &mut Client, period: &Period) -> Result<Reading<Summary>> {
    let Reading { value, at, stale } = client.report(period.since, period.end()?)?;
    Ok(Reading { value: Summary::new(&value, &crate::time::ZONE), at, stale })
}

pub fn json(summary: &Reading<Summary>, out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Labeled<'a> {
        #[serde(flatten)]
        summary: &'a Summary,
        stale: bool,
    }
    show::json::write(out, &Labeled { summary: &summary.value, stale: summary.stale.is_some() })
}

impl Period {
    /// None is now.
    fn end(&self) -> Result<Option<Timestamp>> {
        let now = cluster_time(jiff::Timestamp::now());
        let end = self.until.map(|until| until.seen_from(now));
        match end.unwrap_or(Timestamp(u64::MAX)).min(now + Duration::from_mins(1))
            <= self.since.seen_from(now)
        {
            true => Err(Error::Usage(
                "the period ends before it begins, or lies ahead; give an earlier --since".into(),
            )),
            false => Ok(end),
        }
    }
}

impl By {
    fn title(self) -> &'static str {
        ["User", "Group", "Class", "Node", "Size"][self as usize]
    }

    fn lines(self, summary: &Summary) -> &[Line] {
        [&summary.users, &summary.groups, &summary.classes, &summary.nodes, &summary.sizes]
            [self as usize]
    }

    /// The titles, and a row for each line. A column with nothing in it is left out.
    fn table(self, summary: &Summary) -> Vec<Vec<String>> {
        let lines = self.lines(summary);
        let columns =
            || COLUMNS.iter().filter(|(_, cell)| lines.iter().any(|line| cell(line).is_some()));
        let head = [self.title()]
            .into_iter()
            .chain(columns().map(|(title, _)| *title))
            .map(String::from)
            .collect();
        let row = |line: &Line| {
            [line.name.clone()]
                .into_iter()
                .chain(columns().map(|(_, cell)| cell(line).unwrap_or("-".into())))
                .collect()
        };
        [head].into_iter().chain(lines.iter().map(row)).collect()
    }
}

fn hours(seconds: f64) -> String {
    format!("{:.*}", if seconds < 36_000.0 { 2 } else { 0 }, seconds / 3600.0)
}

/// In local time.
fn period(summary: &Summary) -> String {
    let local = |time: &str| {
        time.parse()
            .map(|time| crate::time::zoned(cluster_time(time)).strftime("%F %R %Z").to_string())
            .unwrap_or_default()
    };
    format!("From {} to {}", local(&summary.since), local(&summary.until))
}

/// Like `7 completed, 1 failed`.
fn endings(summary: &Summary) -> String {
    rota_model::listing(
        summary
            .jobs
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(state, count)| format!("{count} {state}")),
    )
}

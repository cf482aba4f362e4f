//! The cluster's boxes and finished jobs, as a replay takes them.

use std::time::Duration;

use rota_client::Client;
use rota_model::api::{Query, Reading};
use rota_model::{Host, JobView, Timestamp};
use rota_replay::{Trace, TraceJob};

use crate::cli::Period;
use crate::error::Result;
use crate::show;

/// A job holds its place for up to so much longer than it runs.
const OVERHEAD: Duration = Duration::from_secs(1);

/// The jobs that ended in the period.
pub fn read(client: &mut Client, period: &Period) -> Result<Trace> {
    let (status, end) = (client.status()?, period.end()?);
    show::warn_if_stale(&status);
    let boxes = status.value.nodes.into_iter().map(|node| Host {
        cards: node.cards.into_iter().map(|view| view.card).collect(),
        ..Host::imagined(&node.name, node.capacity)
    });
    let mut trace = Trace { boxes: boxes.collect(), ..Trace::default() };
    let groups = client.report(period.since, end)?.value.groups;
    let ended_within = Some(status.at.since(period.since.seen_from(status.at)));
    let query = Query { ended_within, by_task: true, with_detail: true, ..Query::default() };
    let listing = client.jobs_as(query, |Reading { value: job, .. }| {
        let shares_times = job.detail.as_ref().is_some_and(|detail| detail.shares_times);
        let is_wanted =
            job.state.is_final() && !shares_times && end.is_none_or(|end| job.ended_at < Some(end));
        is_wanted.then(|| record(job))
    })?;
    show::warn_if_missing(listing.missing);
    trace.skipped = listing.jobs.value.iter().filter(|record| record.is_none()).count();
    trace.jobs.extend(listing.jobs.value.into_iter().flatten());
    for job in &mut trace.jobs {
        job.groups = groups.get(&*job.user).cloned().unwrap_or_default().into();
    }
    trace.jobs.sort_by_key(|job| (job.submit, job.number));
    Ok(trace)
}

/// None unless it is known when it ran.
fn record(job: JobView) -> Option<TraceJob> {
    let (detail, start) = (job.detail?, job.started_at?);
    let submit: Timestamp = detail.eligible_at.clamp(job.submitted_at.min(start), start);
    let held = job.ended_at?.since(start);
    let was_suspended = held > detail.run_time + OVERHEAD;
    let run_time = if was_suspended { detail.run_time } else { held };
    let given_way = if detail.preemptions > 0 { held - run_time } else { Duration::ZERO };
    Some(TraceJob {
        number: job.number.0.cast_signed(),
        user: job.user.into(),
        groups: Default::default(),
        submit,
        run_time: run_time.min(job.time_limit.unwrap_or(Duration::MAX)),
        limit: job.time_limit,
        demand: job.demand,
        class: job.class.filter(|_| job.names_class),
        is_attached: detail.is_attached,
        worth: detail.worth,
        peak_bytes: detail.usage.peak_bytes,
        waited: start.since(submit) + given_way,
    })
}

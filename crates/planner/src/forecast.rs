//! When a job is likely to start: the queue is played forward on a copy of the ledger, with each
//! task taking as long as its user's have lately taken.

use std::collections::BTreeSet;
use std::time::Duration;

use rota_ledger::{Grant, HORIZON, Ledger};
use rota_model::{Estimate, Exit, GrantId, JobId, Progress, Timestamp};

use crate::order::RunTime;
use crate::pass::{Cluster, plan};

/// Keeps a forecast to a fraction of a second. Each pass costs as many as there are shapes and boxes.
const EFFORT: usize = 100_000;
/// The cost of a pass with nothing to look at.
const LEAST_EFFORT: usize = 20;

/// None if the task, or the job's next, would never start unless somebody acts.
pub(crate) fn forecast(
    ledger: Ledger,
    cluster: &Cluster,
    id: JobId,
    task: Option<u32>,
) -> Option<Estimate> {
    let mut ledger = ledger.without_annals();
    let queued = ledger.job(id)?.queued.clone();
    let (mut ends, mut known, mut effort) =
        (BTreeSet::<(Timestamp, GrantId)>::new(), GrantId(0), 0);
    loop {
        let wake_at = plan(&mut ledger, cluster).wake_at;
        let job = ledger.job(id)?;
        let is_awaited = |grant: &Grant| {
            task.map_or(!grant.tasks.and(&queued).is_empty(), |t| grant.tasks.contains(t))
        };
        if ledger.grants_of(job).any(is_awaited) {
            return Some(Estimate::At(ledger.now()));
        }
        if job.unheld().is_empty() {
            return None;
        }
        for (id, grant) in ledger.grants_after(known) {
            ends.insert((likely_end(&ledger, grant), id));
            known = id;
        }
        effort += LEAST_EFFORT
            + (ledger.queues().count() + 4 * ledger.bookings().count())
                * cluster.ready.len().isqrt();
        if effort > EFFORT {
            return Some(Estimate::After(ledger.now()));
        }
        let next = ends.first().map(|(end, _)| *end).into_iter().chain(wake_at).min()?;
        ledger.begin_batch(next, ledger.age());
        while let Some((_, id)) = ends.first().copied().filter(|(end, _)| *end <= next) {
            ends.pop_first();
            finish(&mut ledger, id);
        }
    }
}

pub(crate) fn likely_end(ledger: &Ledger, grant: &Grant) -> Timestamp {
    let wait =
        grant.suspension.as_ref().map(|it| it.due.unwrap_or(it.since).min(HORIZON).since(it.since));
    let began = grant.granted_at
        + grant.suspended_for
        + wait.filter(|_| grant.until < HORIZON).unwrap_or_default();
    let pace = ledger.job(grant.job).and_then(|job| job.past.pace);
    let each =
        pace.unwrap_or_else(|| Duration::from_secs_f64(RunTime::of(ledger, &grant.shape).mean));
    // One that has outlived its estimate is taken to be half done.
    let (likely, elapsed) = (each.saturating_mul(grant.tasks.len()), ledger.now().since(began));
    let time = if likely > elapsed { likely } else { elapsed * 2 };
    (began + time.min(grant.shape.time_limit.unwrap_or(time))).max(ledger.now())
}

fn finish(ledger: &mut Ledger, id: GrantId) -> Option<()> {
    let grant = ledger.grant(id)?;
    let progress =
        Progress::exited(grant.tasks.clone(), Exit::Code(0), ledger.now().since(grant.granted_at));
    let reports = ledger.reports_of_end(id, &progress);
    reports.iter().try_for_each(|report| ledger.execute(report).ok().map(drop))
}

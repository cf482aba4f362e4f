//! Which rows a job has in a listing.

use rota_ledger::{Job, Ledger};
use rota_model::api::Query;
use rota_model::{Array, TaskSet, Timestamp};

/// The task to show, or None for the whole job; and the indexes of all that it stands for.
pub(crate) type Row = (Option<u32>, Option<Array>);

/// `named` has the tasks that the query names, if not all. Those that ended before `since` are left out.
pub(crate) fn rows<'a>(
    ledger: &Ledger,
    job: &'a Job,
    query: &Query,
    named: Option<&TaskSet>,
    since: Timestamp,
) -> Box<dyn Iterator<Item = Row> + Send + 'a> {
    let is_wanted = (query.users.is_empty() || query.users.iter().any(|user| user == job.owner()))
        && (query.names.is_empty() || query.names.contains(&job.spec.name))
        && job.past.ended_at.is_none_or(|at| at >= since);
    let Some(array) = job.spec.array.as_ref().filter(|_| is_wanted && query.by_task) else {
        return Box::new(is_wanted.then_some((None, None)).into_iter());
    };
    let (mut apart, mut waiting) = (TaskSet::default(), job.queued.clone());
    for grant in ledger.grants_of(job) {
        let mut tasks = grant.tasks.clone();
        apart.add(&tasks.take(&TaskSet::from_iter(grant.tasks.first())));
        waiting.add(&tasks);
    }
    job.past
        .endings
        .values()
        .filter(|_| query.ended_within.is_some())
        .for_each(|tasks| apart.add(tasks));
    if let Some(named) = named {
        (apart, waiting) = (apart.and(named), waiting.and(named));
    }
    let held = waiting.take(&job.hold.and(&job.queued));
    let groups = [waiting, held].map(|tasks| {
        let mut indexes = array.select(&tasks);
        indexes.throttle = array.throttle;
        // A task that is in the queue knows the reason.
        let speaker = tasks.and(&job.queued).first().or(tasks.first())?;
        Some((Some(speaker), (named.is_none() || tasks.len() > 1).then_some(indexes)))
    });
    let runs: Vec<_> = apart.runs().cloned().collect();
    let is_recent = move |task: &u32| {
        job.ending_of(*task).and(job.lap_of(*task)).is_none_or(|lap| lap.ended_at >= since)
    };
    Box::new(
        runs.into_iter()
            .flatten()
            .filter(is_recent)
            .map(|task| (Some(task), None))
            .chain(groups.into_iter().flatten()),
    )
}

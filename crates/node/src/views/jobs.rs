//! A job's row, with the reason for its state.

use rota_ledger::{Grant, HORIZON, Job, Ledger, Requeueing, Suspension, Yield};
use rota_model::{Condition, JobId, JobState, JobView, Reason, Target, Timestamp};
use rota_planner::Reasons;

use super::standing::{array_standing, grant_of, standing};
use crate::quorum::Read;

/// One task, or with None the whole job.
pub(crate) fn job(
    ledger: &Ledger,
    job: &Job,
    task: Option<u32>,
    reasons: Option<&Reasons>,
) -> JobView {
    let is_whole_array = task.is_none() && job.spec.array.is_some();
    let grant = grant_of(ledger, job, task.unwrap_or(0)).filter(|_| !is_whole_array);
    let shape = grant.map_or(&job.shape, |grant| &grant.shape);
    let (standing, nodes) = match is_whole_array {
        true => array_standing(ledger, job),
        false => {
            let standing = standing(ledger, job, task.unwrap_or(0));
            let all: Vec<_> = match grant {
                Some(grant) => grant.parts.iter().map(|part| part.node).collect(),
                None => job.past.other_nodes.iter().copied().filter(|_| task.is_none()).collect(),
            };
            let others = all.into_iter().filter(|node| standing.node.is_some_and(|it| it != *node));
            (standing, standing.node.into_iter().chain(others).collect())
        }
    };
    let is_suspended = standing.state == JobState::Running
        && ledger.grants_for(job, task).all(|(_, grant)| grant.is_suspended());
    let reason = reason(ledger, job, task, standing.state, reasons);
    let booking = job.booking.as_ref().filter(|_| task.is_none() || task == job.ready().first());
    let lap = job.lap_of(task.unwrap_or(0)).filter(|_| !is_whole_array);
    JobView {
        target: Target { id: job.id, index: task.map(|task| job.spec.index_of(task)) },
        number: JobId(job.id.0 + u64::from(task.unwrap_or(0))),
        indexes: None,
        names_class: job.spec.class.is_some(),
        name: job.spec.name.clone(),
        user: job.owner().to_owned(),
        state: if is_suspended { JobState::Suspended } else { standing.state },
        jump: job.past.jump.clone(),
        exit: standing.exit,
        nodes: nodes.into_iter().map(|node| ledger.node_name(node)).collect(),
        attempts: standing.attempts,
        tasks: is_whole_array.then(|| ledger.tally(job)),
        reason,
        promise: booking.and_then(|booking| booking.promise()),
        class: shape.class.clone(),
        demand: shape.demand.clone(),
        time_limit: shape.time_limit,
        submitted_at: job.submitted_at,
        started_at: match (grant, lap) {
            (Some(grant), _) if standing.state == JobState::Running => Some(grant.granted_at),
            (_, Some(lap)) => Some(lap.started_at),
            _ => job.past.started_at.filter(|_| task.is_none() && standing.attempts > 0),
        },
        ended_at: lap.map(|lap| lap.ended_at).or(job.past.ended_at),
        has_luggage: job.spec.luggage.is_some(),
        detail: None,
    }
}

fn reason(
    ledger: &Ledger,
    job: &Job,
    task: Option<u32>,
    state: JobState,
    reasons: Option<&Reasons>,
) -> Option<Reason> {
    let own = || ledger.grants_for(job, task).map(|(_, grant)| grant);
    let is_stopping =
        |grant: &Grant| task.map_or(!grant.cancelled.is_empty(), |t| grant.cancelled.contains(t));
    let yielding =
        || own().map(|grant| why_it_yields(grant, ledger.now())).reduce(Option::and).flatten();
    match state {
        JobState::Held => Some(Reason::Held),
        _ if state.is_final() => None,
        _ if let Some(stuck) = own().find_map(|grant| grant.stuck.clone()) => {
            Some(Reason::Stuck(stuck))
        }
        _ if job.queued.is_empty() && own().any(is_stopping) => Some(Reason::Stopping),
        JobState::Running if let Some(reason) = yielding() => Some(reason),
        JobState::Running if job.queued.is_empty() && own().all(|grant| grant.is_delivering) => {
            Some(Reason::Delivering(job.spec.origin.clone()))
        }
        JobState::Running if task.is_some() || job.spec.array.is_none() => {
            let (lost, ..) = own().next()?.crew.as_ref()?.mishap.as_ref()?;
            Some(Reason::BoxLost(ledger.node_name(*lost)))
        }
        _ if task.is_some() && own().next().is_some() => Some(Reason::Starting),
        _ => reasons?.of(job, task),
    }
}

fn why_it_yields(grant: &Grant, now: Timestamp) -> Option<Reason> {
    if let Some(Requeueing { eviction, to, .. }) = &grant.requeueing {
        return Some(Reason::Requeueing(*to, eviction.checkpoint.is_some()));
    }
    let Suspension { cause, due, .. } = grant.suspension.as_deref()?;
    Some(match cause {
        Yield::To(job) => Reason::Lent(*job, due.filter(|due| (now..HORIZON).contains(due))),
        Yield::Turn => Reason::Turn,
        Yield::ByHand { .. } if due.is_some() => Reason::Resuming,
        Yield::ByHand { user, .. } => Reason::SuspendedBy(user.clone()),
    })
}

/// What the ledger says of a job on a node that is down may be long out of date, and it knows
/// nothing of a pause.
pub(crate) fn note_absence(view: &mut JobView, read: &Read, job: &Job, task: Option<u32>) {
    let conditions: Vec<_> = read
        .ledger
        .grants_for(job, task)
        .flat_map(|(_, grant)| grant.keepers())
        .map(|(node, _)| read.present.get(&node).map(|it| &it.condition))
        .collect();
    if view.state == JobState::Running
        && view.reason.is_none()
        && conditions.iter().all(|it| *it == Some(&Condition::Paused))
    {
        (view.state, view.reason) = (JobState::Suspended, Some(Reason::Paused));
    } else if conditions.contains(&None)
        && matches!(view.reason, None | Some(Reason::Stopping | Reason::Delivering(_)))
    {
        view.reason = Some(Reason::BoxDown);
    }
}

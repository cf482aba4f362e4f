//! Where a task, or a whole array, stands.

use std::collections::BTreeSet;

use rota_ledger::{Grant, Job, Ledger};
use rota_model::{Exit, JobState, NodeId};

/// Where one task stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Standing {
    pub state: JobState,
    pub exit: Option<Exit>,
    /// Of its latest attempt.
    pub node: Option<NodeId>,
    pub attempts: u32,
}

/// Whoever writes an output file: one task, or a whole array where its first task ran.
pub(crate) fn writer(ledger: &Ledger, job: &Job, task: Option<u32>) -> Standing {
    let first = standing(ledger, job, task.unwrap_or(0));
    let node = first.node.or(job.past.last_grant.map(|(_, node)| node));
    if task.is_some() { first } else { Standing { state: job.state(), node, ..first } }
}

pub(super) fn standing(ledger: &Ledger, job: &Job, task: u32) -> Standing {
    if let Some(ending) = job.ending_of(task) {
        let (result, node, attempts) = (ending.result, ending.node, ending.attempts);
        return Standing { state: result.state, exit: result.exit, node, attempts };
    }
    let (state, (attempts, node)) = match grant_of(ledger, job, task) {
        // The ledger does not know how far a range has come, so its first task stands for it.
        Some(grant) if grant.tasks.first() == Some(task) => {
            (JobState::Running, (grant.attempt, Some(grant.node)))
        }
        Some(_) => (JobState::Pending, job.past_attempts(task)),
        None if job.hold.contains(task) => (JobState::Held, job.past_attempts(task)),
        None => (JobState::Pending, job.past_attempts(task)),
    };
    Standing { state, exit: None, node, attempts }
}

pub(super) fn grant_of<'a>(ledger: &'a Ledger, job: &'a Job, task: u32) -> Option<&'a Grant> {
    ledger.grants_for(job, Some(task)).next().map(|(_, grant)| grant)
}

/// With the nodes that it runs on, or else those that it ran on.
pub(super) fn array_standing(ledger: &Ledger, job: &Job) -> (Standing, Vec<NodeId>) {
    let running = ledger.grants_of(job).map(|grant| grant.attempt);
    let standing = Standing {
        state: job.state(),
        exit: job.worst_ending().filter(|_| job.is_finished()).and_then(|worst| worst.result.exit),
        node: None,
        attempts: running.fold(job.most_past_attempts(), u32::max),
    };
    let nodes: BTreeSet<_> = match job.is_finished() {
        true => job.past.endings.keys().filter_map(|ending| ending.node).collect(),
        false => {
            ledger.grants_of(job).flat_map(|grant| &grant.parts).map(|part| part.node).collect()
        }
    };
    (standing, nodes.into_iter().collect())
}

use std::time::Duration;

use rota_ledger::Job;
use rota_model::{JobState, NodeId, TaskSet};

use crate::candidate::Candidate;

/// Under the second after which a keeper starts no more tasks, so that most ranges finish whole.
const AIM: Duration = Duration::from_millis(700);
const MOST_TASKS: u128 = 10_000;

/// The tasks for a job's next grant. Short tasks go in ranges, which keeps consensus off their path.
pub(crate) fn next(job: &Job, slots: u32, is_safe: bool) -> TaskSet {
    let (ready, throttle) = (job.ready(), job.spec.array.as_ref().and_then(|array| array.throttle));
    let slots = slots.min(throttle.unwrap_or(slots));
    let is_fresh = |task: &u32| job.past_attempts(*task).0 == 0;
    let size = match job.past.pace {
        Some(pace)
            if is_safe
                && job.spec.allows_ranges()
                && ready.first().is_some_and(|task| is_fresh(&task)) =>
        {
            let by_time = (AIM.as_micros() / pace.as_micros().max(1)).clamp(1, MOST_TASKS);
            // Ranges shrink toward the end, so that all slots finish together.
            (by_time as u32).min(ready.len().div_ceil(slots.max(1)))
        }
        _ => 1,
    };
    if size == 1 {
        return ready.iter().take(1).collect();
    }
    ready.iter().take(size as usize).take_while(is_fresh).collect()
}

/// A box that fails every task would fail a whole range before anybody knew. So it gets one only
/// once it has completed a task, or if the tasks fail on every box.
pub(crate) fn is_safe(job: &Job, node: NodeId, candidate: &Candidate) -> bool {
    let completed =
        || job.past.endings.keys().filter(|ending| ending.result.state == JobState::Completed);
    let has_failed_on = |node| job.past.endings.keys().any(|ending| ending.node == Some(node));
    completed().any(|ending| ending.node == Some(node))
        || (completed().next().is_none()
            && candidate.offers.iter().all(|(_, part)| has_failed_on(part.node)))
}

use std::time::Duration;

use rota_ledger::Job;
use rota_model::TaskSet;

/// Under the second after which a keeper starts no more tasks, so that most ranges finish whole.
const AIM: Duration = Duration::from_millis(700);
const MOST_TASKS: u128 = 10_000;

/// The tasks for a job's next grant. Short tasks go in ranges, which keeps consensus off their path.
pub(crate) fn next(job: &Job, slots: u32) -> TaskSet {
    let (ready, throttle) = (job.ready(), job.spec.array.as_ref().and_then(|array| array.throttle));
    let slots = slots.min(throttle.unwrap_or(slots));
    let is_fresh = |task: &u32| job.past_attempts(*task).0 == 0;
    let size = match job.pace {
        Some(pace) if job.spec.requeue && ready.first().is_some_and(|task| is_fresh(&task)) => {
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

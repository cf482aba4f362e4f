//! The same jobs under two arrangements.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_replay::TraceJob;
use serde::Serialize;

use crate::{percent, span};

/// A smaller change of a mean wait is none.
const TOLERANCE: f64 = 0.05;
const TOLERANCE_SECONDS: f64 = 1.0;

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub verdict: String,
    pub total: Change,
    /// Those who gain most come first.
    pub users: Vec<Change>,
    /// Jobs that are left out, since they could start only before, or only after, or never.
    pub only_before: u64,
    pub only_after: u64,
    pub never: u64,
}

/// Mean waits, with the time that was lost by giving way.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Change {
    pub name: String,
    pub jobs: u64,
    pub real_wait_seconds: f64,
    pub wait_before_seconds: f64,
    pub wait_after_seconds: f64,
}

impl Change {
    fn add(&mut self, waits: [Duration; 3]) {
        self.jobs += 1;
        let means = [
            &mut self.real_wait_seconds,
            &mut self.wait_before_seconds,
            &mut self.wait_after_seconds,
        ];
        for (mean, wait) in means.into_iter().zip(waits) {
            *mean += (wait.as_secs_f64() - *mean) / self.jobs as f64;
        }
    }

    /// In seconds.
    pub fn gain(&self) -> f64 {
        let gain = self.wait_before_seconds - self.wait_after_seconds;
        if gain.abs() < TOLERANCE_SECONDS.max(TOLERANCE * self.wait_before_seconds) {
            0.0
        } else {
            gain
        }
    }
}

impl Comparison {
    /// Each job has a wait in both lists, or None if it never starts.
    pub fn new(jobs: &[TraceJob], before: &[Option<Duration>], after: &[Option<Duration>]) -> Self {
        let (mut total, mut users) =
            (Change { name: "all".into(), ..Change::default() }, BTreeMap::new());
        let (mut only_before, mut only_after, mut never) = (0, 0, 0);
        for (job, waits) in jobs.iter().zip(before.iter().zip(after)) {
            match waits {
                (Some(before), Some(after)) => {
                    let user = users.entry(&job.user).or_insert_with(|| Change {
                        name: job.user.to_string(),
                        ..Change::default()
                    });
                    [user, &mut total]
                        .into_iter()
                        .for_each(|it| it.add([job.waited, *before, *after]));
                }
                (Some(_), None) => only_before += 1,
                (None, Some(_)) => only_after += 1,
                (None, None) => never += 1,
            }
        }
        let mut users: Vec<_> = users.into_values().collect();
        users.sort_by(|a, b| b.gain().total_cmp(&a.gain()));
        Self { verdict: verdict(&total, &users), total, users, only_before, only_after, never }
    }
}

fn verdict(total: &Change, users: &[Change]) -> String {
    let [before, after] = [total.wait_before_seconds, total.wait_after_seconds].map(span);
    let change = match total.gain() {
        _ if total.jobs == 0 => return "No job could start both before and after.".into(),
        0.0 => format!("stays about the same: {before} before, and {after} after"),
        gain @ 0.0.. => format!(
            "falls by {}, from {before} to {after}",
            percent(gain / total.wait_before_seconds)
        ),
        _ => format!("rises from {before} to {after}"),
    };
    let [gain, lose] =
        [1.0, -1.0].map(|sign| users.iter().filter(|user| user.gain() * sign > 0.0).count());
    format!("The mean wait {change}. Users who gain: {gain}. Users who lose: {lose}.")
}

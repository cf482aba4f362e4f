//! Who goes first. Estimates only order jobs: what fits is decided by time limits alone.
//!
//! The numbers were found by replaying logs. None of them is critical.

use std::cmp::Ordering;
use std::time::Duration;

use rota_ledger::{Ledger, Shape};

use crate::candidate::Candidate;
use crate::shares::Standing;

/// The limit that a job without one is taken to have.
const DAY: Duration = Duration::from_hours(24);
/// Nobody minds the difference between shorter runs.
const SHORTEST_SECONDS: f64 = 10.0;

/// A shape's run time in seconds, from its user's last tasks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RunTime {
    pub mean: f64,
    /// Small if there is any fair chance of a short run, which is when waiting hurts most.
    harmonic_mean: f64,
}

/// What comes before any key: a higher priority, and then a smaller excess over a fair share.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Tier(i64, f64);

/// Smaller goes first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys {
    pub tier: Tier,
    /// For taking what is free: short and narrow jobs first.
    pub order: f64,
    /// For having boxes kept: wide and old jobs first.
    pub head: f64,
}

impl RunTime {
    pub fn of(ledger: &Ledger, shape: &Shape) -> Self {
        let limit = shape.time_limit.unwrap_or(DAY).as_secs_f64();
        let runs = ledger.account(&shape.user).into_iter().flat_map(|account| &account.runs);
        let recencies = std::iter::successors(Some(1.0), |recency| Some(recency * 0.7));
        let samples = runs.zip(recencies).map(|(run, recency)| {
            let by_limit = if run.limit == shape.time_limit { 1.0 } else { 0.2 };
            let by_size = if run.cpus == shape.demand.least_cpus() { 1.0 } else { 0.5 };
            // People who ask for more time mostly need some more.
            let scale = (limit / run.limit.unwrap_or(DAY).as_secs_f64()).sqrt();
            ((run.time.as_secs_f64() * scale).min(limit), recency * by_limit * by_size)
        });
        let (mut weights, mut times, mut rates) = (0.0, 0.0, 0.0);
        for (time, weight) in samples.chain([(limit, 0.1)]) {
            weights += weight;
            times += weight * time;
            rates += weight / time.max(SHORTEST_SECONDS);
        }
        Self { mean: times / weights, harmonic_mean: weights / rates }
    }
}

impl Keys {
    /// `fill` is the fraction of the free CPUs that the candidate would take, if it fits into them.
    pub fn of(ledger: &Ledger, candidate: &Candidate, standing: &Standing, fill: f64) -> Self {
        let estimate = candidate.estimate(ledger);
        let age = ledger.now().since(candidate.since).as_secs_f64() + 600.0;
        let share = 1.0 + 10.0 * (standing.holding + standing.past / 2.0) / standing.weight;
        let [likely, mean, width, age, share] =
            [estimate.harmonic_mean, estimate.mean, candidate.width, age, share].map(f64::ln);
        Self {
            tier: Tier(-i64::from(candidate.priority(ledger)), standing.excess),
            order: likely + 0.5 * mean + 0.25 * width - 0.33 * age + 0.7 * share - fill,
            head: 0.75 * mean - 0.25 * width - age + 0.5 * share,
        }
    }

    /// For an order that has ranked the candidate itself. All such go before the rest.
    pub fn rank(&mut self, rank: usize, ranked: usize) {
        self.tier.1 = rank as f64 - ranked as f64;
    }

    pub fn compare(&self, other: &Self, key: fn(&Self) -> f64) -> Ordering {
        (self.tier, key(self)).partial_cmp(&(other.tier, key(other))).unwrap_or(Ordering::Equal)
    }
}

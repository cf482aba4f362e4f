//! The figures of one user, group, class, box or size of job.

use rota_model::{Credits, Figure, Figures, JobState, Measure};
use serde::Serialize;

use crate::{Lack, ratio, seconds};

/// Tasks count singly, and shares are fractions. It is flat, since it is also a row of CSV.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Line {
    pub name: String,
    /// That ended.
    pub jobs: u64,
    pub submitted: u64,
    /// For the first time.
    pub started: u64,
    pub share_started_at_once: Option<f64>,
    pub mean_wait_seconds: f64,
    /// Of those that ended.
    pub share_expired_waiting: Option<f64>,
    pub share_cancelled_waiting: Option<f64>,
    pub waited_most_for: Option<String>,
    pub allocated_cpu_seconds: f64,
    pub allocated_gpu_seconds: f64,
    pub allocated_memory_gib_seconds: f64,
    /// Of what those that ended were given. Memory counts by its peak.
    pub share_of_cpus_used: Option<f64>,
    pub share_of_memory_used: Option<f64>,
    pub share_of_time_limit_used: Option<f64>,
    pub preemptions: u64,
    pub jumps: u64,
    pub value_earned: f64,
    pub value_lost: f64,
}

impl Line {
    pub(crate) fn new(name: String, figures: &Figures) -> Self {
        let get = |figure| figures.get(&figure);
        let jobs = figures.sum(|figure| matches!(figure, Figure::Ended(_)));
        let started = figures.sum(|figure| matches!(figure, Figure::Started(_)));
        let held = |measure| seconds(get(Figure::Held(measure)));
        let used = |measure: Measure| {
            ratio(get(Figure::Used(measure.clone())), get(Figure::Granted(measure)))
        };
        Self {
            name,
            jobs,
            submitted: get(Figure::Submitted),
            started,
            share_started_at_once: ratio(get(Figure::Started(0)), started),
            mean_wait_seconds: seconds(get(Figure::Wait)) / started.max(1) as f64,
            share_expired_waiting: ratio(get(Figure::EndedWaiting(JobState::Expired)), jobs),
            share_cancelled_waiting: ratio(get(Figure::EndedWaiting(JobState::Cancelled)), jobs),
            waited_most_for: Lack::ranking(figures).into_iter().next().map(|lack| lack.waited_for),
            allocated_cpu_seconds: held(Measure::Cpus),
            allocated_gpu_seconds: held(Measure::Gpus),
            allocated_memory_gib_seconds: held(Measure::Memory) / 1024.0,
            share_of_cpus_used: used(Measure::Cpus),
            share_of_memory_used: used(Measure::Memory),
            share_of_time_limit_used: ratio(get(Figure::RanWithinLimit), get(Figure::Limit)),
            preemptions: get(Figure::Preemptions),
            jumps: get(Figure::Jumps),
            value_earned: Credits(get(Figure::ValueEarned)).amount(),
            value_lost: Credits(get(Figure::ValueLost)).amount(),
        }
    }
}

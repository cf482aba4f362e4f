//! What each event adds to the statistics.

use std::time::Duration;

use rota_model::{Figure, JobState, Measure, Progress, Resources, TaskSet, Timestamp};

use crate::annals::{millis, over};
use crate::{Cell, Ending, Grant, Ledger, Shape};

impl Ledger {
    /// Of so many tasks of a grant, for their first time.
    pub(super) fn count_starts(&mut self, grant: &Grant, wait: Duration, tasks: u32) {
        let total = millis(wait).saturating_mul(tasks.into());
        let cost = grant
            .shape
            .worth
            .as_ref()
            .map_or(0, |worth| u128::from(worth.wait_cost.0) * u128::from(total) / 3_600_000);
        let entries = [
            (Figure::start_after(wait), tasks.into()),
            (Figure::Wait, total),
            (Figure::ValueLost, cost as u64),
        ];
        self.count(Cell::of(&grant.shape, Some(grant.node)), entries);
    }

    /// Of a grant that has had its CPUs until then.
    pub(crate) fn count_use(&mut self, grant: &Grant, until: Timestamp) {
        let span = self.open_span(grant.resumed_at, until);
        for part in &grant.parts {
            let seats = grant.shape.demand.licenses.iter().filter(|_| part.node == grant.node);
            let seats = seats.map(|(name, seats)| {
                (
                    Figure::Held(Measure::Named(name.clone())),
                    millis(span).saturating_mul((*seats).into()),
                )
            });
            self.count(
                Cell::of(&grant.shape, Some(part.node)),
                over(part.charge, span, Figure::Held).chain(seats),
            );
        }
    }

    /// Of a grant that is over.
    pub(super) fn count_efficiency(&mut self, grant: &Grant, progress: &Progress) {
        let (time, tasks) =
            (progress.run_time, progress.results.values().map(TaskSet::len).sum::<u32>());
        let charge: Resources = grant.parts.iter().map(|part| part.charge).sum();
        // It is the highest of any one box.
        let peak = Resources {
            memory_bytes: progress.usage.peak_bytes.saturating_mul(grant.parts.len() as u64),
            ..Resources::default()
        };
        let limited = grant.shape.time_limit.map(|limit| {
            [
                (Figure::Limit, millis(limit.saturating_mul(tasks))),
                (Figure::RanWithinLimit, millis(time)),
            ]
        });
        let entries = over(charge, time, Figure::Granted)
            .chain(over(peak, time, Figure::Used))
            .chain(limited.into_iter().flatten());
        let cpu = (
            Figure::Used(Measure::Cpus),
            millis(progress.usage.cpu_time.min(time.saturating_mul(charge.cpus))),
        );
        self.count(Cell::of(&grant.shape, Some(grant.node)), entries.chain([cpu]));
    }

    pub(super) fn count_ending(&mut self, shape: &Shape, ending: Ending, tasks: u64) {
        let (state, value) = (
            ending.result.state,
            shape.worth.as_ref().and_then(|worth| worth.value).unwrap_or_default(),
        );
        let entries = [
            (Figure::Ended(state), tasks),
            (Figure::EndedWaiting(state), if ending.attempts == 0 { tasks } else { 0 }),
            (
                if state == JobState::Completed { Figure::ValueEarned } else { Figure::ValueLost },
                value.0.saturating_mul(tasks),
            ),
        ];
        self.count(Cell::of(shape, ending.node), entries);
    }
}

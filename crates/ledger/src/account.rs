//! What the ledger remembers of a user: how much they use, and how long their jobs take.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rota_model::{Credits, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Streaks;

const RUNS_KEPT: usize = 32;

/// A fraction of the cluster, in fixed point, so that sums can be undone exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Portion(u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// As of the user's latest submit.
    pub groups: Arc<[String]>,
    /// The widths of the running tasks.
    pub holding: Portion,
    /// The same, of CPUs and memory alone.
    pub plain_holding: Portion,
    /// The average of `holding` up to `changed_at`, in which the past fades.
    past: Portion,
    changed_at: Timestamp,
    /// When a task last ended, and its width.
    pub vacated: (Timestamp, Width),
    /// Newest first.
    pub runs: VecDeque<Run>,
    pub streaks: Streaks,
    /// What was gone from the budget, and when.
    pub(crate) staked: (Credits, Timestamp),
}

/// How much of the cluster a task takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Width {
    /// Of whatever it takes most of.
    pub dominant: Portion,
    /// Of CPUs or memory.
    pub plain: Portion,
}

/// A task that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub time: Duration,
    pub limit: Option<Duration>,
    pub cpus: u32,
}

impl Portion {
    const WHOLE: u64 = 1 << 40;

    /// Rounded up, so that three thirds make a whole.
    pub fn of(amount: u64, total: u64) -> Self {
        let parts = u128::from(amount.min(total)) * u128::from(Self::WHOLE);
        Self(parts.div_ceil(total.max(1).into()) as u64)
    }

    pub fn fraction(self) -> f64 {
        self.0 as f64 / Self::WHOLE as f64
    }
}

impl Account {
    pub fn past(&self, now: Timestamp, half_life: Duration) -> Portion {
        // The system's `exp2` may differ from box to box in its last bit.
        let kept = libm::exp2(-now.since(self.changed_at).div_duration_f64(half_life));
        let (past, holding) = (self.past.0 as f64, self.holding.0 as f64);
        Portion((holding + (past - holding) * kept).round() as u64)
    }

    pub(crate) fn take(&mut self, width: Width, now: Timestamp, half_life: Duration) {
        (self.past, self.changed_at) = (self.past(now, half_life), now);
        self.holding.0 = self.holding.0.saturating_add(width.dominant.0);
        self.plain_holding.0 = self.plain_holding.0.saturating_add(width.plain.0);
    }

    pub(crate) fn vacate(&mut self, width: Width, now: Timestamp, half_life: Duration) {
        (self.past, self.changed_at) = (self.past(now, half_life), now);
        self.holding.0 = self.holding.0.saturating_sub(width.dominant.0);
        self.plain_holding.0 = self.plain_holding.0.saturating_sub(width.plain.0);
        self.vacated = (now, width);
    }

    pub(crate) fn remember(&mut self, run: Run) {
        self.runs.truncate(RUNS_KEPT - 1);
        self.runs.push_front(run);
    }
}

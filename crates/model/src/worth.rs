//! What a job's result is worth, and by when.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

const HOUR: Duration = Duration::from_hours(1);

/// In thousandths of whatever the lab counts in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Credits(pub u64);

#[derive(Debug, thiserror::Error)]
#[error("write an amount from 0 to 1000000000, like 50 or 0.25")]
pub struct CreditsError;

/// Of each task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Worth {
    pub value: Option<Credits>,
    /// For each hour in the queue.
    pub wait_cost: Credits,
    /// For its end.
    pub deadline: Option<Timestamp>,
}

/// An administrator has put a job first in line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Jump {
    pub by: String,
    pub reason: String,
    pub at: Timestamp,
}

impl Credits {
    pub fn new(amount: f64) -> Result<Self, CreditsError> {
        (0.0..=1e9)
            .contains(&amount)
            .then(|| Self((amount * 1000.0).round() as u64))
            .ok_or(CreditsError)
    }

    pub fn amount(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl FromStr for Credits {
    type Err = CreditsError;

    fn from_str(text: &str) -> Result<Self, CreditsError> {
        Self::new(text.trim().parse().map_err(|_| CreditsError)?)
    }
}

impl fmt::Display for Credits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.amount().fmt(f)
    }
}

impl Worth {
    /// What it takes from its user's budget. A cost of waiting is staked for a day.
    pub fn stake(&self) -> Credits {
        self.value.unwrap_or_default().max(Credits(self.wait_cost.0.saturating_mul(24)))
    }

    /// The last moment at which a start is of any use: it can still meet its deadline, and its wait
    /// has not eaten its value.
    pub fn expiry(&self, submitted_at: Timestamp, limit: Option<Duration>) -> Option<Timestamp> {
        let by_deadline = self.deadline.map(|it| it - limit.unwrap_or_default());
        let lasts = self.value.and_then(|value| {
            value.0.saturating_mul(HOUR.as_millis() as u64).checked_div(self.wait_cost.0)
        });
        by_deadline
            .into_iter()
            .chain(lasts.map(|millis| submitted_at + Duration::from_millis(millis)))
            .min()
    }

    /// Of a task that starts after so long, before the price of what it uses.
    pub fn after(&self, wait: Duration) -> f64 {
        self.value.unwrap_or_default().amount()
            - self.wait_cost.amount() * wait.div_duration_f64(HOUR)
    }
}

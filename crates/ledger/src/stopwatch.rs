use std::time::Duration;

use rota_model::Timestamp;
use serde::{Deserialize, Serialize};

/// Adds up the spells for which something holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stopwatch {
    Stopped {
        millis: u64,
    },
    /// As if it had run from then on, without a stop.
    Running {
        since: Timestamp,
    },
}

impl Stopwatch {
    pub fn read(self, now: Timestamp) -> Duration {
        match self {
            Self::Stopped { millis } => Duration::from_millis(millis),
            Self::Running { since } => now.since(since),
        }
    }

    pub fn set(&mut self, runs: bool, now: Timestamp) {
        let millis = self.read(now).as_millis() as u64;
        *self = if runs {
            Self::Running { since: Timestamp(now.0.saturating_sub(millis)) }
        } else {
            Self::Stopped { millis }
        };
    }
}

//! How a class's jobs give way to others.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    /// The classes whose jobs give way to this one's.
    pub preempts: Vec<Name>,
    pub may_suspend: bool,
    /// None if its jobs are never requeued for others.
    pub eviction: Option<Eviction>,
    /// How long a task runs before it first gives way.
    pub protected_for: Duration,
    pub most_times: u32,
    /// In all. None is a quarter of a task's time limit.
    pub most_suspended: Option<Duration>,
    /// The length of a turn, if its jobs take turns.
    pub slice: Option<Duration>,
    /// How many may share a CPU in that way.
    pub slice_ways: u32,
}

/// How a task is stopped, in order to run again later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    /// The signal on which it saves its work. None is SIGTERM, and the work is lost.
    pub checkpoint: Option<u8>,
    pub grace: Duration,
}

impl Default for Preemption {
    fn default() -> Self {
        Self {
            preempts: Vec::new(),
            may_suspend: true,
            eviction: None,
            protected_for: Duration::ZERO,
            most_times: 20,
            most_suspended: None,
            slice: None,
            slice_ways: 4,
        }
    }
}

impl Preemption {
    /// A task without a limit is taken to have a day.
    pub fn allowance(&self, limit: Option<Duration>) -> Duration {
        self.most_suspended.unwrap_or(limit.unwrap_or(Duration::from_hours(24)) / 4)
    }
}

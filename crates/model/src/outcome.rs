use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::TaskSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Pending,
    Held,
    Running,
    Suspended,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    Expired,
    Lost,
}

impl JobState {
    pub const ALL: [Self; 11] = [
        Self::Pending,
        Self::Held,
        Self::Running,
        Self::Suspended,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Timeout,
        Self::OutOfMemory,
        Self::Expired,
        Self::Lost,
    ];

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Held | Self::Running | Self::Suspended)
    }

    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Pending | Self::Held)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Held => "held",
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "out_of_memory",
            Self::Expired => "expired",
            Self::Lost => "lost",
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// As a shell would exit.
    pub const CANNOT_START: Self = Self::Code(126);

    /// As a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskResult {
    pub state: JobState,
    /// None if no process's end was seen.
    pub exit: Option<Exit>,
}

impl TaskResult {
    pub fn of(exit: Exit) -> Self {
        let state = if exit == Exit::Code(0) { JobState::Completed } else { JobState::Failed };
        Self { state, exit: Some(exit) }
    }

    pub fn without_exit(state: JobState) -> Self {
        Self { state, exit: None }
    }
}

/// All that is known of one grant's tasks. Each report repeats the last, so any may be lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub started: TaskSet,
    /// `started` is complete: the grant's other tasks never ran, and never will under it.
    pub closed: bool,
    pub results: BTreeMap<TaskResult, TaskSet>,
    /// No process is left. A task that may have started and has no result was interrupted.
    pub ended: bool,
    /// No process is left, and the end will be told when the outputs are back.
    pub is_delivering: bool,
    /// The task lost the race for a seat, and so has no result.
    pub was_denied: bool,
    /// The box shut down in good order, so an interruption is not held against the task.
    pub evicted: bool,
    /// Of the tasks in `results`.
    pub run_time: Duration,
    /// Why the first task that could not start could not, or what else its owner should know.
    pub error: Option<String>,
    /// Why this box could not start a task that another box may well start.
    pub refusal: Option<String>,
    /// So the job does not fail of it, even if no other box is left.
    pub is_refusal_passing: bool,
    /// Which process holds the grant up by not dying.
    pub stuck: Option<String>,
    pub usage: Usage,
}

/// What processes have really used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_time: Duration,
    pub peak_bytes: u64,
}

impl Usage {
    /// Of two readings of the same processes.
    pub fn or_more(self, other: Self) -> Self {
        Self {
            cpu_time: self.cpu_time.max(other.cpu_time),
            peak_bytes: self.peak_bytes.max(other.peak_bytes),
        }
    }

    /// Of different tasks.
    pub fn and(self, other: Self) -> Self {
        Self { cpu_time: self.cpu_time.saturating_add(other.cpu_time), ..self.or_more(other) }
    }
}

impl Progress {
    /// The end of a grant under which anything may have run.
    pub fn unknown() -> Self {
        Self { ended: true, ..Self::default() }
    }

    /// The end of a grant whose tasks all exited alike.
    pub fn exited(tasks: TaskSet, exit: Exit, run_time: Duration) -> Self {
        let results = BTreeMap::from([(TaskResult::of(exit), tasks.clone())]);
        Self { run_time, results, started: tasks, ..Self::untouched() }
    }

    /// The end of a grant under which nothing ran.
    pub fn untouched() -> Self {
        Self { closed: true, ended: true, ..Self::default() }
    }
}

//! What has happened to a job since its submit. For most of a long queue that is nothing.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::time::Duration;

use imbl::OrdMap;
use rota_model::{
    GrantId, Jump, NodeId, Resources, StepRecord, TaskResult, TaskSet, Timestamp, Usage, Voided,
};
use serde::{Deserialize, Serialize};

/// It takes no memory until it is first changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past(Option<Box<Record>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The last promise that was not kept.
    pub voided: Option<Box<Voided>>,
    pub jump: Option<Box<Jump>>,
    /// How often tasks of grants that are over gave way to other jobs, and lost the race for a seat.
    pub preemptions: u32,
    pub denials: u32,
    /// Tasks that ended alike share an entry.
    pub endings: BTreeMap<Ending, TaskSet>,
    /// The endings that the statistics do not have yet. Empty between commands.
    #[serde(skip)]
    pub(crate) uncounted: Vec<(Ending, u32)>,
    /// By first task. A job that is no array has one only if it ran more than once.
    pub(crate) laps: OrdMap<u32, Lap>,
    /// By task and number.
    pub steps: OrdMap<(u32, u32), StepRecord>,
    /// Only the tasks that have been interrupted.
    pub(crate) reruns: BTreeMap<u32, Reruns>,
    /// How long a task has lately taken.
    pub pace: Option<Duration>,
    pub run_time: Duration,
    pub usage: Usage,
    /// On the first box of its latest grant.
    pub charge: Option<Resources>,
    /// Why the first task that could not start could not.
    pub error: Option<String>,
    /// What the last of the boxes that it shuns said.
    pub refusal: Option<String>,
    /// Where an attached job's client finds its output, even after the end.
    pub last_grant: Option<(GrantId, NodeId)>,
    /// The rest of that grant's boxes.
    pub other_nodes: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ending {
    pub result: TaskResult,
    /// Where the last attempt ran.
    pub node: Option<NodeId>,
    pub attempts: u32,
}

/// When some tasks ran that ended under one grant. Several took about a second together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lap {
    pub(crate) tasks: u32,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    /// Less the time for which they were suspended.
    pub run_time: Duration,
    /// Of each.
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reruns {
    pub attempts: u32,
    pub losses: u32,
    pub preemptions: u32,
    pub denials: u32,
    pub node: Option<NodeId>,
}

impl Deref for Past {
    type Target = Record;

    fn deref(&self) -> &Record {
        static BLANK: LazyLock<Record> = LazyLock::new(Record::default);
        self.0.as_deref().unwrap_or(&BLANK)
    }
}

impl DerefMut for Past {
    fn deref_mut(&mut self) -> &mut Record {
        self.0.get_or_insert_default()
    }
}

impl Past {
    pub(crate) fn take_untold(&mut self) -> Vec<(Ending, u32)> {
        self.0.as_mut().map(|record| std::mem::take(&mut record.uncounted)).unwrap_or_default()
    }
}

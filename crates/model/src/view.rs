//! What a node shows of jobs and of the cluster.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Array, Condition, Demand, Exit, Io, JobId, JobState, LicenseName, Resources, Service, Target,
    TaskResult, Timestamp,
};

/// How many tasks are in each state. States with none are left out.
pub type Tally = BTreeMap<JobState, u32>;

/// A job, a whole array, or one task of an array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobView {
    pub target: Target,
    pub name: String,
    pub user: String,
    pub state: JobState,
    /// For an array, that of the worst task.
    pub exit: Option<Exit>,
    pub nodes: Vec<String>,
    /// For an array, the most that any task has had.
    pub attempts: u32,
    /// Only for a whole array.
    pub tasks: Option<Tally>,
    pub reason: Option<Reason>,
    pub demand: Demand,
    pub time_limit: Option<Duration>,
    pub submitted_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// Left out of listings.
    pub detail: Option<Box<JobDetail>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobDetail {
    pub array: Option<Array>,
    /// The tasks of an array that ended badly.
    pub unsuccessful: Vec<TaskGroup>,
    /// For an array with several output files, one task for each that has been written.
    pub writers: Option<Array>,
    /// Only for the job's owner and administrators.
    pub private: Option<Private>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskGroup {
    pub result: TaskResult,
    pub indexes: Array,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Private {
    pub command: Vec<OsString>,
    pub workdir: OsString,
    /// For one task, the patterns are filled in as far as they are known.
    pub io: Io,
    pub error: Option<String>,
}

/// Why a job is not running, or not yet gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Held,
    Throttled { most: u32 },
    Seats { license: LicenseName, asked: u32, free: u32, total: u32 },
    NoBoxUp,
    NoRoom,
    Behind(JobId),
    Starting,
    Stopping,
    Shunned,
    BoxDown,
}

impl Reason {
    /// A few words, for a table.
    pub fn brief(&self) -> String {
        match self {
            Self::Held => "held".into(),
            Self::Throttled { most } => format!("throttle of {most}"),
            Self::Seats { license, .. } => format!("needs {license}"),
            Self::NoBoxUp => "no box up that fits".into(),
            Self::NoRoom => "needs CPUs or memory".into(),
            Self::Behind(job) => format!("behind job {job}"),
            Self::Starting => "starting".into(),
            Self::Stopping => "being cancelled".into(),
            Self::Shunned => "boxes cannot start it".into(),
            Self::BoxDown => "its node is down".into(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => write!(f, "it is held until `rota release`"),
            Self::Throttled { most } => write!(f, "its throttle allows {most} tasks at once"),
            Self::Seats { license, asked, total, .. } if asked > total => {
                write!(f, "it needs {license}:{asked}, and the policy now has {total} in all")
            }
            Self::Seats { license, asked, free, total } => {
                write!(f, "it needs {license}:{asked}, and {free} of {total} seats are free")
            }
            Self::NoBoxUp => write!(f, "no box that is large enough is up"),
            Self::Shunned => write!(
                f,
                "the boxes that are up could not start it, as `rota job` shows; it waits for \
                 the others"
            ),
            Self::BoxDown => {
                write!(f, "its node is down; if that box is gone for good, see `rota node remove`")
            }
            Self::NoRoom => write!(f, "no box has enough free CPUs and memory"),
            Self::Behind(job) => write!(f, "what is free is kept for job {job}, which came first"),
            Self::Starting => write!(f, "it is about to start"),
            Self::Stopping => write!(f, "it was cancelled, and its processes are being stopped"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub leader: Option<String>,
    /// The node that answered.
    pub node: String,
    pub nodes: Vec<NodeView>,
    pub licenses: Vec<LicenseView>,
    /// Unfinished tasks.
    pub tasks: Tally,
    /// How many more voters may fail. None without a quorum.
    pub spare_voters: Option<u32>,
    /// When this node's copy of the ledger last changed.
    pub changed_at: Timestamp,
    pub warning: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeView {
    pub name: String,
    pub service: Service,
    /// None if it does not answer.
    pub presence: Option<Presence>,
    pub voter: bool,
    pub version: String,
    pub addresses: Vec<SocketAddr>,
    pub capacity: Resources,
    pub used: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub condition: Condition,
    /// How far its wall clock is ahead of the cluster's time.
    pub clock_offset_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LicenseView {
    pub name: LicenseName,
    pub total: u32,
    pub used: u32,
}

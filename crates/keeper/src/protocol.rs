//! What a daemon and its keepers say. A keeper may be older than the daemon that it talks to, so
//! everything but `Order` is a format.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rota_model::api::LogPosition;
use rota_model::{
    Blob, BootId, Environment, GrantId, JobId, JobSpec, Progress, Resources, TaskSet,
};
use serde::{Deserialize, Serialize};

use crate::{Account, Cgroup};

/// The first message to a new process. Without an account it stays the daemon's user.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Then `Directive`s go in and `News` comes out.
    Keep(Box<Assignment>),
    /// Then each `LogPosition` is answered by a `ReadReply`.
    Read { account: Option<Account>, path: PathBuf },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub grant: GrantId,
    pub job: JobId,
    pub spec: Arc<JobSpec>,
    pub tasks: TaskSet,
    pub attempt: u32,
    pub script: Option<Blob>,
    pub environment: Environment,
    pub user: String,
    pub account: Option<Account>,
    pub node: String,
    /// All the job's boxes, this one first.
    pub nodes: Vec<String>,
    pub charge: Resources,
    /// What all jobs together may use.
    pub box_memory_bytes: u64,
    pub site: Site,
    /// None on a box whose GPUs rota does not hand out.
    pub cards: Option<Vec<String>>,
    /// The device files of the other cards.
    pub hidden_devices: Vec<PathBuf>,
    pub time_limit: Option<Duration>,
    pub node_dir: PathBuf,
    pub boot: BootId,
    pub kill_grace: Duration,
    /// How long an attached job goes on without its client.
    pub patience: Duration,
    pub paused_until: Duration,
    pub lease_until: Option<Duration>,
}

/// What a box has for holding its jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub tree: Option<Cgroup>,
    /// Where the jobs' temporary folders go.
    pub scratch: PathBuf,
    pub has_namespaces: bool,
}

/// The first message on a connection to a keeper's socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Control,
    /// Then `Packet`s go both ways.
    Attach,
    /// Answered by the `Usage` so far.
    Usage,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Directive {
    /// The tasks may run until this `uptime`.
    Renew(Duration),
    Cancel(TaskSet),
    Kill,
    /// The ledger has the results.
    Release,
    /// As for the SIGTERM of a shutdown.
    Evict,
    /// A new time limit.
    Extend(Option<Duration>),
    /// The tasks are frozen until this `uptime`.
    Pause(Duration),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum News {
    Progress(Progress),
    /// The fault is the box's, not the job's.
    Broken(String),
}

/// No bytes at the end of the file.
pub type ReadReply = Result<(Blob, LogPosition), ReadError>;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum ReadError {
    #[error("there is no such file")]
    NotFound,
    #[error("it is not a regular file")]
    NotAFile,
    #[error("{0}")]
    Other(String),
}

//! What a daemon and its keepers say. A keeper may be older than the daemon that it talks to, so
//! everything but `Order` is a format.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rota_model::api::LogPosition;
use rota_model::{Blob, BootId, GrantId, JobId, JobSpec, Progress, TaskSet};
use serde::{Deserialize, Serialize};

use crate::Account;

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
    pub environment: Blob,
    pub user: String,
    pub account: Option<Account>,
    pub node: String,
    /// All the job's boxes, this one first.
    pub nodes: Vec<String>,
    pub cpus: u32,
    /// None on a box whose GPUs rota does not hand out.
    pub cards: Option<Vec<u32>>,
    pub time_limit: Option<Duration>,
    pub node_dir: PathBuf,
    pub boot: BootId,
    pub kill_grace: Duration,
    /// How long an attached job goes on without its client.
    pub patience: Duration,
    pub lease_until: Option<Duration>,
}

/// The first message on a connection to a keeper's socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Control,
    /// Then `Packet`s go both ways.
    Attach,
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

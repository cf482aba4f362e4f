//! What a daemon and its keepers say. A keeper may be older than the daemon that it talks to, so
//! all that it hears or says after its `Order` is a format.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rota_files::{Landing, Missing, Trouble};
use rota_model::api::LogPosition;
use rota_model::session::Knock;
use rota_model::{
    Audience, Blob, BootId, Environment, Eviction, Folder, GrantId, JobId, JobSpec, LostRace, Name,
    Progress, Resources, TaskSet,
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
    /// Then `PorterNews` comes out. The files cross on a second socket. `folder` is what the errand's
    /// top must be. Any message after a broken transfer has its hidden files removed.
    Carry { account: Option<Account>, umask: u32, errand: Errand, folder: Option<Folder> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Errand {
    Send { top: PathBuf, names: Vec<PathBuf>, missing: Missing },
    Receive { top: PathBuf, landing: Landing },
    Link { from: PathBuf, to: PathBuf },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PorterNews {
    Progress {
        done_bytes: u64,
        total_bytes: u64,
    },
    /// With what the user should know.
    End(Result<Vec<String>, Trouble>),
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
    /// All the job's boxes, with its CPUs on each.
    pub hosts: Vec<(String, u32)>,
    /// On its other boxes a job has no task, but only steps.
    pub is_first: bool,
    pub class: Option<Name>,
    pub way: Way,
    pub workdir: PathBuf,
    /// What that must be.
    pub folder: Option<Folder>,
    pub charge: Resources,
    /// What all jobs together may use.
    pub box_memory_bytes: u64,
    pub site: Site,
    /// None on a box whose GPUs rota does not hand out.
    pub cards: Option<Vec<String>>,
    /// The device files of the other cards.
    pub hidden_devices: Vec<PathBuf>,
    pub time_limit: Option<Duration>,
    /// How much of that the inputs have taken.
    pub spent: Duration,
    /// Run after each task that exits with 0. Empty is none.
    pub check: Vec<String>,
    /// Those that the tasks may still be requeued for.
    pub races: Vec<LostRace>,
    pub idle_timeout: Option<Duration>,
    pub node_dir: PathBuf,
    pub boot: BootId,
    pub kill_grace: Duration,
    /// How long a session waits for its client to come back.
    pub patience: Duration,
    pub terminal_grace: Duration,
    pub paused_until: Duration,
    pub lease_until: Option<Duration>,
}

/// How a job's other boxes reach this one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Way {
    pub address: IpAddr,
    pub interface: Option<String>,
    /// Like `10.0.0.0/24`, if all are in one.
    pub subnet: Option<String>,
}

/// What a box has for holding its jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub tree: Option<Cgroup>,
    /// Where the jobs' temporary folders go.
    pub scratch: PathBuf,
    pub has_namespaces: bool,
    /// rota itself.
    pub program: PathBuf,
    /// The daemon's boot and mount namespace.
    pub viewpoint: (BootId, u64),
}

/// The first message on a connection to a keeper's socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Control,
    /// Then `Packet`s go both ways.
    Attach(Box<Knock>),
    /// Answered by the `Usage` so far.
    Usage,
    /// Answered by a list of addresses.
    Listeners,
    /// Answered by the bytes of memory that the processes hold now.
    Resident,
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
    /// The job is over on its first box.
    Dismiss,
    /// The tasks are frozen, or with false no longer, whatever else holds them.
    Suspend(bool),
    /// As `Evict`, with this signal and grace.
    Preempt(Eviction),
    Signal(u8, Audience),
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

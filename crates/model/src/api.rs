//! What a client and its node say to each other.
//!
//! A connection opens with [`VERSION`], then carries requests, each answered by one or more replies.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::attach::Packet;
use crate::session::{Knock, Spot};
use crate::{
    Audience, Blob, Changes, Checkup, Digest, Environment, InvitationView, JobId, JobSpec, JobView,
    Name, Policy, Refusal, Report, RequestId, Reservation, SeatsView, Service, ShareView, Status,
    StepNews, Target, Timestamp,
};

pub const VERSION: u32 = 1;

/// In the node's folder.
pub const SOCKET: &str = "rota.sock";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by `Done`.
    Write {
        id: RequestId,
        write: Write,
    },
    /// Answered by `Invitation`.
    Invite {
        valid_for: Duration,
    },
    Status,
    Policy,
    Job(Target),
    /// Answered by any number of `Jobs`, then `End`.
    Jobs(Query),
    /// Answered by `Job`, then again when the job changes, until it has ended.
    Wait(Target),
    /// Answered by any number of `Output`, then `End`.
    Logs(LogRequest),
    /// The connection then carries `Packet`s both ways, and `End` when no more output can come.
    /// At the main door `Job` comes when the job has ended, and closing the connection cancels the
    /// job, unless it runs with a terminal.
    Attach(Spot, Box<Knock>),
    /// Answered by the backup file's bytes as `Output`, then `End`.
    Backup,
    /// A backup file's bytes follow as `Blob`s, up to an empty one. Answered by `Restored`.
    Restore,
    /// Makes this node a new cluster, unless it has a quorum. Answered by `End`.
    Recover,
    /// Does nothing. A submit is answered as `Why` would be, and any other write by `Done`.
    Rehearse(Write),
    /// Answered by `Job`, with its outlook.
    Why(Target),
    Shares,
    /// Of this box, for so long or with None no longer. Answered by `End`.
    Pause(Option<Duration>),
    /// Stops the tasks on this box, without a quorum if need be. Answered by `End`.
    StopHere(Vec<Target>),
    /// Answered by `Listeners`.
    Listeners(Spot),
    /// Answered by `End`.
    Signal(Target, u8, Audience),
    Licenses,
    Report {
        since: Since,
        until: Option<Timestamp>,
    },
    /// Answered by `Jobs` whenever some change, without end.
    Watch,
    Invitations,
    Checkups,
}

/// The start of a period. A span counts on the cluster's clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Since {
    At(Timestamp),
    Ago(Duration),
}

impl Since {
    pub fn seen_from(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::Ago(span) => now - span,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Write {
    Submit(Box<Submission>),
    Control(Verb, Vec<Target>),
    SetPolicy(Box<Policy>),
    SetService {
        node: String,
        service: Service,
    },
    Edit(JobId, Box<Changes>),
    /// None removes it.
    SetReservation(Name, Option<Reservation>),
    /// With the reason.
    Jump(JobId, String),
    Step(Target, StepNews),
    /// Invitations, by the hashes of their secrets.
    Revoke(Vec<Digest>),
    /// Refused unless the policy's text is still `seen`.
    AmendPolicy {
        seen: String,
        policy: Box<Policy>,
    },
}

/// Which jobs to list. An empty list admits all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    /// Those that do not exist are left out.
    pub targets: Vec<Target>,
    pub users: Vec<String>,
    pub names: Vec<String>,
    /// None leaves out all that have ended.
    pub ended_within: Option<Duration>,
    /// An array then has a row for each task that has started, and one for those that wait.
    pub by_task: bool,
    pub with_detail: bool,
    /// Of the jobs that neither run nor are booked: the last that have ended, and the first that wait.
    pub most: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub spec: JobSpec,
    pub held: bool,
    pub script: Option<Blob>,
    pub environment: Environment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Cancel,
    Hold,
    Release,
    Suspend,
    Resume,
    Requeue,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogRequest {
    /// One task.
    pub target: Target,
    pub stderr: bool,
    pub follow: bool,
    pub from: LogPosition,
}

/// How far a client has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    /// Each box may have a file of its own under the same path. Zero is whichever.
    pub file: u64,
    pub offset: u64,
}

impl LogPosition {
    /// As `file`, it means that the offset counts back from the end.
    pub const FROM_END: u64 = u64::MAX;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Submitted(JobId),
    /// The targets for which there was nothing to do.
    Controlled {
        unchanged: Vec<Target>,
    },
    Admitted(crate::NodeId),
    Affected(Box<Effects>),
    /// A step.
    Numbered(u32),
}

/// What a new policy or reservation means for the jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effects {
    pub reclassified: FewJobs,
    /// Waiting jobs whose time limit came from their class, and has changed.
    pub retimed: FewJobs,
    /// Waiting jobs that could run before, and now never could.
    pub stranded: FewJobs,
    /// The opposite.
    pub freed: FewJobs,
    /// Jobs that have lost their promise.
    pub voided: FewJobs,
    /// Running jobs that may last into the reservation.
    pub intruding: FewJobs,
}

/// A number of jobs, and the first few of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FewJobs {
    pub count: u64,
    pub first: Vec<JobId>,
}

impl FewJobs {
    pub fn add(&mut self, job: JobId) {
        self.count += 1;
        self.first.extend((self.count <= 5).then_some(job));
    }
}

/// An answer from a node's copy of the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading<T> {
    pub value: T,
    pub at: Timestamp,
    /// Set if no quorum confirmed that the copy is current.
    pub stale: Option<NoQuorum>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// First, so that every version can read a complaint about versions.
    Failed(Failure),
    Done(Outcome),
    Invitation(String),
    Status(Reading<Status>),
    Policy(Reading<Policy>),
    Job(Reading<JobView>),
    Jobs(Reading<Vec<JobView>>),
    /// Bytes of a log, and the position after them.
    Output(Blob, LogPosition),
    End,
    Packet(Packet),
    /// So many finished jobs are known only to nodes that are down.
    Missing(u64),
    Restored(Restored),
    Shares(Reading<Vec<ShareView>>),
    /// Where a job's processes take TCP connections.
    Listeners(Vec<SocketAddr>),
    Licenses(Reading<Vec<SeatsView>>),
    Report(Reading<Report>),
    Invitations(Vec<InvitationView>),
    Checkups(Vec<Checkup>),
}

/// What a restore found in a backup, in numbers of jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restored {
    pub held: u64,
    pub finished: u64,
    /// The cluster had these, and they stay as they are.
    pub known: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    #[error(
        "this is rota {ours} (protocol {client}), and the node runs rota {release} (protocol \
         {node}); restart the node with the same binary",
        ours = crate::Release::default().name
    )]
    Version { client: u32, node: u32, release: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("nothing was done: {0}")]
    NoQuorum(NoQuorum),
    #[error(
        "this may or may not take effect: {0}. Then check with `rota jobs --all` or \
         `rota policy show` before you try again"
    )]
    Unknown(NoQuorum),
    /// Something that the request needs is missing or broken, as the text says.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoQuorum {
    /// The voters that do not answer.
    pub missing: Vec<String>,
}

impl std::fmt::Display for NoQuorum {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.missing.join(", ").as_str() {
            "" => write!(f, "the cluster has no leader; see the nodes' logs"),
            names => write!(f, "the cluster has no quorum; bring back {names}"),
        }
    }
}

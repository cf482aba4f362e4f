//! What a node shows of jobs and of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Array, Card, Condition, Credits, Demand, Dependencies, Digest, Exit, GrantId, Io, JobId,
    JobState, Jump, Lack, Name, Outlook, OutputPattern, Reason, Reservation, Resources, Service,
    StepRecord, Target, TaskResult, Terms, Timestamp, Transfer, Usage, Voided, Worth,
};

/// How many tasks are in each state. States with none are left out.
pub type Tally = BTreeMap<JobState, u32>;

/// A job, a whole array, or one task of an array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobView {
    pub target: Target,
    /// The id that an array reserved for the task, or else the job's.
    pub number: JobId,
    /// In a listing by task, the waiting tasks that this one stands for.
    pub indexes: Option<Box<Array>>,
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
    /// The latest start of its next task.
    pub promise: Option<Timestamp>,
    pub class: Option<Name>,
    /// The job has asked for that class.
    pub names_class: bool,
    pub demand: Demand,
    pub time_limit: Option<Duration>,
    pub submitted_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub has_luggage: bool,
    pub jump: Option<Box<Jump>>,
    /// Left out of listings unless asked for.
    pub detail: Option<Box<JobDetail>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobDetail {
    pub array: Option<Array>,
    pub account: Option<String>,
    pub comment: Option<String>,
    pub terms: Option<Box<Terms>>,
    pub origin: String,
    pub is_attached: bool,
    pub requeue: bool,
    pub appends: bool,
    /// Of one task, by number.
    pub steps: Vec<(u32, StepRecord)>,
    /// On each of its boxes, while it runs.
    pub cpus: Vec<u32>,
    /// Those that its promise is on.
    pub booked_nodes: Vec<String>,
    /// Since when neither a hold, nor another job, nor its start time has kept it back.
    pub eligible_at: Timestamp,
    /// The task ran in one range with the task before it, and has the times of the whole range.
    pub shares_times: bool,
    pub after: Dependencies,
    pub begin: Option<Timestamp>,
    pub voided: Option<Voided>,
    pub worth: Option<Worth>,
    /// How often its tasks have given way to other jobs, and lost the race for a seat.
    pub preemptions: u32,
    pub denials: u32,
    /// Of the task, or of all, with what those that are running have used so far.
    pub usage: Usage,
    /// The time that those have run.
    pub run_time: Duration,
    /// On the first box of its latest grant.
    pub charge: Option<Resources>,
    /// The box to which its folder ties it, while other boxes are ruled out for that.
    pub tied_to: Option<String>,
    pub transfer: Option<Transfer>,
    /// Only where it was asked for.
    pub outlook: Option<Outlook>,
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
    pub input: Option<OutputPattern>,
    /// For one task, the patterns are filled in as far as they are known.
    pub io: Io,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub leader: Option<String>,
    /// The node that answered.
    pub node: String,
    pub nodes: Vec<NodeView>,
    pub licenses: Vec<LicenseView>,
    pub reservations: BTreeMap<Name, Reservation>,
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
    pub cards: Vec<CardView>,
    /// It gets no jobs of some user, for failing those that succeed elsewhere.
    pub is_suspect: bool,
    pub lacks: BTreeSet<Lack>,
    /// What people should know of it, in whole clauses.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub condition: Condition,
    /// How far its wall clock is ahead of the cluster's time.
    pub clock_offset_ms: i64,
    /// The cards that cannot be handed out, by position, and why.
    pub withheld: Vec<(usize, String)>,
    pub sample: Sample,
}

/// What a box has lately measured, as far as the policy needs it. It never goes through the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub loads: BTreeMap<Name, u32>,
    /// The memory of each grant that has no limit of its own.
    pub held_bytes: BTreeMap<GrantId, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardView {
    pub card: Card,
    pub jobs: Vec<JobId>,
    pub withheld: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LicenseView {
    pub name: Name,
    /// None if nothing is known to limit it.
    pub total: Option<u32>,
    /// By jobs.
    pub used: u32,
    /// For another job.
    pub free: Option<u32>,
    pub outside: u32,
    /// Why none is given out.
    pub trouble: Option<String>,
}

/// A license with all who hold it or wait for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeatsView {
    pub license: LicenseView,
    pub holders: Vec<SeatHolder>,
    /// Each user's waiting tasks, and their first job.
    pub waiting: Vec<(String, u64, JobId)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeatHolder {
    pub user: String,
    pub host: String,
    pub seats: u32,
    /// None outside rota.
    pub job: Option<JobId>,
}

/// One that can still be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InvitationView {
    /// Its hash.
    pub secret: Digest,
    pub by: String,
    pub made_at: Timestamp,
    pub expires_at: Timestamp,
}

/// Where one user stands. Shares are fractions of the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShareView {
    pub user: String,
    pub weight: f64,
    pub running: u32,
    pub waiting: u32,
    pub holding: f64,
    /// The average of `holding`, in which the past fades.
    pub past: f64,
    /// What is due to the user, if they have jobs that could start.
    pub due: Option<f64>,
    /// What is left of it.
    pub budget: Option<Credits>,
}

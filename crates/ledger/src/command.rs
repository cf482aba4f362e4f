use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rota_model::api::Verb;
use rota_model::{
    Blob, BootId, Cards, Changes, Digest, Figures, GrantId, Host, Io, JobId, JobSpec, Life, Name,
    NodeId, Policy, Progress, Refusal, Release, RequestId, Reservation, Service, StepNews, Target,
    TaskSet, Timestamp, Trust, limits,
};
use serde::{Deserialize, Serialize};

use crate::{Awaited, Cell, Census, Charter, Newcomer, Page};

/// One entry of the Raft log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub time: Timestamp,
    /// Counted by the leaders' monotonic clocks. Unlike `time` it never jumps, and it stands still
    /// from a leader's last batch until the next leader starts.
    pub age: Duration,
    pub commands: Vec<Command>,
}

/// Any command may arrive twice, or late. Each is made so that this does no harm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Creates the cluster with its first member, or makes a new one of a survivor and its ledger.
    Found {
        charter: Charter,
        node: NodeId,
        newcomer: Newcomer,
    },
    /// `secret` is the hash of an invitation's secret, or the pass of the node `in_place_of`.
    Admit {
        secret: Digest,
        trust: Trust,
        newcomer: Newcomer,
        in_place_of: Option<NodeId>,
    },
    /// A node has started, or is back in touch.
    Announce {
        node: NodeId,
        host: Host,
    },
    Request {
        id: RequestId,
        caller: Caller,
        action: Action,
    },
    Grant(Placement),
    Report {
        node: NodeId,
        life: Life,
        grant: GrantId,
        progress: Progress,
    },
    /// Brings the lease of each grant up to what its age has earned.
    ExtendLeases,
    /// A node has gone silent. From here on it cannot renew a lease until it announces itself.
    Suspect(NodeId),
    /// The grant's lease has run out since the node came under the suspicion with this number.
    ExpireLease {
        grant: GrantId,
        suspicion: u64,
    },
    /// A node that is going has no jobs left.
    RemoveNode(NodeId),
    /// Lets the boxes that could not start a waiting job try again.
    Pardon,
    /// Promises a job's next task a start, or moves that promise earlier or to other boxes.
    Book {
        job: JobId,
        start: Timestamp,
        sites: Vec<(NodeId, Cards)>,
    },
    /// The notices up to this one have been sent.
    Noticed {
        through: u64,
    },
    /// The time that was promised has passed, or none was. `absent` is a box of the booking that takes no work.
    Void {
        job: JobId,
        absent: Option<NodeId>,
    },
    /// Suspends tasks, and gives their CPUs to another.
    Switch {
        victims: Vec<Victim>,
        taker: Taker,
    },
    Resume(GrantId),
    /// Has tasks requeued, and books the job for when they must be gone.
    Evict {
        victims: Vec<GrantId>,
        job: JobId,
        start: Timestamp,
        sites: Vec<(NodeId, Cards)>,
    },
    /// The job's waiting tasks expire.
    ExpireJob(JobId),
    /// What a license's probe has found.
    Counted(Name, Arc<Census>),
    /// What the leader has found jobs to wait for.
    Waited(BTreeMap<Cell, Figures>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Submit(NewJob),
    Control(Verb, Vec<Target>),
    SetPolicy(Box<Policy>),
    Invite {
        secret: Digest,
        valid_for: Duration,
    },
    Revoke(Vec<Digest>),
    SetService {
        node: String,
        service: Service,
    },
    /// Sets the job ids up to `through` aside, unless some above `seen` have been issued.
    SetIdsAside {
        seen: JobId,
        through: JobId,
    },
    /// Adds jobs under ids that were set aside.
    Restore(Page),
    Edit {
        job: JobId,
        changes: Box<Changes>,
        settled: Vec<Awaited>,
    },
    /// None removes it.
    SetReservation(Name, Option<Reservation>),
    /// Each with the most memory that one of its tasks has had on a box.
    Suspend(Vec<(Target, u64)>),
    Jump(JobId, String),
    Step(Target, StepNews),
    /// Refused unless the policy's text is still `seen`.
    AmendPolicy {
        seen: String,
        policy: Box<Policy>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Victim {
    pub grant: GrantId,
    /// On each of its boxes.
    pub held_bytes: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Taker {
    Job(Placement),
    /// A suspended grant, whose turn it is.
    Turn(GrantId),
}

/// Who asks, as vouched for by the node that they called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub user: String,
    pub groups: Vec<String>,
    pub is_admin: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewJob {
    pub spec: Arc<JobSpec>,
    pub held: bool,
    pub script: Option<Content>,
    pub environment: Content,
    /// Its dependencies on jobs that have left the ledger for the history.
    pub settled: Vec<Awaited>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub digest: Digest,
    /// Left out of the log when the ledger has them already.
    pub bytes: Option<Blob>,
}

/// The planner's proposal. The ledger checks it again before it becomes a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub job: JobId,
    pub tasks: TaskSet,
    pub node: NodeId,
    pub boot: BootId,
    pub cards: Cards,
    /// The rest of a wide job's boxes.
    pub others: Vec<(NodeId, Cards)>,
    /// Whether the tasks are frozen and given up when the node stays out of touch.
    pub leased: bool,
}

impl Action {
    /// The `Release::level` that every member needs before this may enter the log.
    pub fn level(&self) -> u32 {
        if let Self::AmendPolicy { .. } = self { Release::AMENDS_POLICY } else { 0 }
    }

    /// The checks that need no ledger. A node makes them too, to keep junk out of the log.
    pub fn check(&self) -> Result<(), Refusal> {
        let few_enough = |count| {
            Refusal::invalid_unless(
                count <= limits::TARGETS_PER_REQUEST,
                "too many jobs for one command; name them in several",
            )
        };
        let bytes = |content: &Content| content.bytes.as_ref().map_or(0, |blob| blob.len());
        match self {
            Self::Submit(NewJob { spec, script, environment, .. }) => {
                spec.check()?;
                Refusal::if_over(
                    "the script",
                    script.as_ref().map_or(0, bytes),
                    limits::SCRIPT_BYTES,
                )?;
                Refusal::if_over("the environment", bytes(environment), limits::ENVIRONMENT_BYTES)
            }
            Self::Control(_, targets) => few_enough(targets.len()),
            Self::Suspend(targets) => few_enough(targets.len()),
            Self::Revoke(secrets) => few_enough(secrets.len()),
            Self::SetService { node, service } => {
                Refusal::if_over("the node's name", node.len(), limits::NODE_NAME_BYTES)?;
                let reason = if let Service::Drained { reason } = service { reason } else { "" };
                Refusal::if_over("the reason", reason.len(), limits::REASON_BYTES)
            }
            Self::Restore(page) => page.jobs.iter().try_for_each(|job| job.spec.check()),
            Self::Edit { changes, .. } => {
                let mut spec = JobSpec::new("job".into(), vec!["true".into()], Io::Attached);
                changes.apply_to(&mut spec);
                spec.check()
            }
            Self::SetReservation(name, reservation) => {
                Refusal::invalid_unless(name.is_valid(), "the reservation's name is malformed")?;
                reservation.iter().try_for_each(Reservation::check)
            }
            Self::Step(_, news) => news.check(),
            Self::Jump(_, reason) => {
                Refusal::invalid_unless(
                    !reason.trim().is_empty(),
                    "give the reason, which all users can see",
                )?;
                Refusal::if_over("the reason", reason.len(), limits::REASON_BYTES)
            }
            Self::AmendPolicy { seen, .. } => {
                Refusal::if_over("the policy", seen.len(), limits::POLICY_BYTES)
            }
            Self::SetPolicy(_) | Self::Invite { .. } | Self::SetIdsAside { .. } => Ok(()),
        }
    }
}

impl NewJob {
    pub(crate) fn contents(&self) -> impl Iterator<Item = &Content> {
        self.script.iter().chain([&self.environment])
    }
}

use serde::{Deserialize, Serialize};

use crate::{Demand, JobId, Limit, Name, Resources, Target, Trust, listing};

/// Why the cluster said no. A refused request changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{what} is {bytes} bytes long, and the limit is {limit}; shorten it")]
    TooLarge { what: String, bytes: u64, limit: u64 },
    #[error(
        "no box can give a job {demand}: the largest, {node}, has {capacity}; \
         ask for less, or add a larger box"
    )]
    NoBoxFits { demand: Box<Demand>, node: String, capacity: Resources },
    #[error("the cluster has {} for a job that needs {demand}; ask for less, or allow more boxes", crate::counted(*.boxes, "box"))]
    TooFewBoxes { demand: Box<Demand>, boxes: u32 },
    #[error(
        "the policy has no {kind} {name} (it has {}); an administrator can add it with \
         `rota policy set`",
        listing(.known)
    )]
    Unknown { kind: String, name: Name, known: Vec<Name> },
    #[error("the job asks for {name}:{asked}, and the policy has {total}; ask for fewer")]
    TooMany { name: Name, asked: u32, total: u32 },
    #[error("no box has {asked}; the GPUs are: {}", listing(.present))]
    NoSuchCards { asked: String, present: Vec<String> },
    #[error(
        "the job falls into the class {0}, which comes first and has limits of its own; leave out the class"
    )]
    BoundToClass(Name),
    #[error("the job alone would exceed {0}; ask for less")]
    OverLimit(Limit),
    #[error("the class {class} allows a time limit of {most}; ask for less")]
    TooLong { class: Name, most: String },
    #[error("the job does not meet the `when` of the class {0}; see `rota policy show`")]
    NotInClass(Name),
    #[error("job {job} cannot run that long: {obstacle}")]
    CannotExtend { job: JobId, obstacle: String },
    #[error("there is no job {0}; `rota jobs --all` lists them")]
    NoSuchJob(Target),
    #[error("job {job} belongs to {owner}; only that user or an administrator may do this")]
    NotYours { job: JobId, owner: String },
    #[error("job {0} is not waiting, so it cannot be held; `rota cancel` stops a running job")]
    NotWaiting(Target),
    #[error("only an administrator may do this: use sudo, or ask a user in the policy's `admins`")]
    AdminOnly,
    #[error("this cluster belongs to {0} and serves nobody else; start your own with `rota up`")]
    PrivateCluster(String),
    #[error("the invitation is wrong or has expired; get a new one with `rota invite` on a member")]
    BadInvitation,
    #[error("the cluster already has a node named {0}; choose another with --name")]
    NameTaken(String),
    #[error(
        "the cluster already has a node named {0}, which is down; if this box was {0}, add \
         --replace, or else choose another name with --name"
    )]
    NameIdle(String),
    #[error("there is no node named {0}; `rota status` lists them")]
    NoSuchNode(String),
    #[error("{0} is the last node, so it cannot be removed; stop it and delete its folder")]
    LastNode(String),
    #[error("this node runs rota {node}, and the cluster has moved on to {cluster}; upgrade it")]
    TooOld { node: String, cluster: String },
    #[error(
        "your unfinished jobs have reached the limit of {0}; wait for some, cancel some, or \
         submit an array, which counts once"
    )]
    QueueFull(String),
    #[error("this would exceed {0}, which counts unfinished tasks; wait for some, or cancel some")]
    TooManySubmitted(Limit),
    #[error("this cluster's nodes all run as {0}; start this one as {0} too")]
    WrongTrust(Trust),
    #[error(
        "the job's folder is on {0} alone, so it cannot run as it asks; name its files with --send \
         and --fetch, or add --any-copy if the other boxes have copies that will do"
    )]
    TiedTo(String),
    #[error(
        "the job would stake {stake} of your budget, which has {left} left; give a lower --value or --wait-cost, or wait for it to fill"
    )]
    OverBudget { stake: crate::Credits, left: crate::Credits },
    /// Never reaches a user: their node looks the job up in the history, and asks again.
    #[error("job {0} has left the ledger")]
    Retired(JobId),
    /// Never reaches a user: whoever proposed the command looks at the ledger again.
    #[error("the command was made for an older state of the ledger")]
    Outdated,
}

impl Refusal {
    pub fn invalid_unless(holds: bool, message: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::Invalid(message.into())) }
    }

    pub fn if_over(what: &str, bytes: usize, limit: usize) -> Result<(), Self> {
        if bytes <= limit {
            return Ok(());
        }
        Err(Self::TooLarge { what: what.into(), bytes: bytes as u64, limit: limit as u64 })
    }
}

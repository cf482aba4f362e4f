//! Why a job waits, and for how long it may have to.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{JobId, Limit, Measure, Name, Refusal, Target, Timestamp};

/// Why a job is not running, or not yet gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Held,
    Throttled {
        most: u32,
    },
    Early,
    After(Target),
    NeverAfter(Target),
    /// Since the job was submitted, the policy or the boxes have changed.
    Impossible(Box<Refusal>),
    NoBoxUp,
    Shunned,
    /// Of something that the cluster counts.
    Seats {
        name: Name,
        asked: u64,
        free: u64,
        total: u64,
    },
    Limit(Limit),
    /// Only `boxes` have enough, and the next best has `free`.
    Short {
        measure: Measure,
        asked: u64,
        free: u64,
        nodes: u32,
        boxes: u32,
    },
    Promised(JobId),
    Reserved(Name),
    Room(Name),
    BesideCards,
    Behind(JobId),
    Starting,
    Stopping,
    BoxDown,
    Stuck(String),
    Paused,
    CardsTaken,
    CardsWithheld,
    /// To this box.
    Delivering(String),
    /// A wide job cannot go on without this box.
    BoxLost(String),
    /// With why its seats are not given out.
    NoSeats(Name, String),
    /// Of the box that comes nearest.
    Load {
        name: Name,
        asked: u64,
        measured: Option<u64>,
        expected: u64,
        most: u64,
    },
    /// To this job, and until no later than that.
    Lent(JobId, Option<Timestamp>),
    Turn,
    /// By this user.
    SuspendedBy(String),
    Resuming,
    /// For this job, or by hand; and whether it may save its work first.
    Requeueing(Option<JobId>, bool),
    /// This job is giving way to it.
    MakingRoom(JobId),
}

/// What takes too long to work out for every job of a listing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlook {
    /// Who has what is short, most first, as in `ana` and `3`.
    pub holders: Vec<(String, String)>,
    pub estimate: Option<Estimate>,
    /// A job without a time limit, because of which no start can be promised.
    pub endless: Option<JobId>,
    /// Its class preempts, and no running job may or can give way to it.
    pub has_no_victim: bool,
    /// It goes by value, and so many jobs are ahead of it.
    pub outbid_by: Option<u32>,
}

/// From the run times that the users' jobs have lately had, if no more jobs arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Estimate {
    At(Timestamp),
    /// The queue is too long to play to the end.
    After(Timestamp),
}

/// A promise that no longer holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voided {
    pub promise: Timestamp,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Withdrawn,
    Policy,
    Reservation(Name),
    Drain(String),
    BoxLost(String),
    Overrun(JobId),
    Outage,
    Shortfall,
    Suspended(JobId),
}

impl Reason {
    /// What statistics put a wait down to.
    pub fn topic(&self) -> String {
        match self {
            Self::Seats { name, .. } | Self::NoSeats(name, _) => format!("{name} seats"),
            Self::Short { measure: Measure::Cpus, .. } => "CPUs".into(),
            Self::Short { measure: Measure::Gpus, .. } | Self::CardsTaken | Self::CardsWithheld => {
                "GPUs".into()
            }
            Self::Short { measure, .. } => measure.key().to_string(),
            Self::Limit(limit) => format!("the limit {}", limit.key()),
            Self::Load { name, .. } => format!("less load on {name}"),
            Self::Reserved(_) => "a reservation to end".into(),
            Self::Room(_) | Self::BesideCards => "room that was kept for others".into(),
            Self::NoBoxUp | Self::Shunned | Self::Impossible(_) => {
                "a box that could run them".into()
            }
            _ => "jobs that were ahead".into(),
        }
    }

    /// A few words, for a table.
    pub fn brief(&self) -> String {
        match self {
            Self::Held => "held".into(),
            Self::Throttled { most } => format!("throttle of {most}"),
            Self::Early => "before its start time".into(),
            Self::After(job) => format!("after job {job}"),
            Self::NeverAfter(job) => format!("dependency on job {job} failed"),
            Self::Impossible(_) => "no longer possible".into(),
            Self::NoBoxUp => "no box up that fits".into(),
            Self::Shunned => "boxes cannot start it".into(),
            Self::Seats { name, .. } => format!("needs {name}"),
            Self::Limit(limit) => format!("limit {}", limit.key()),
            Self::Short { measure: Measure::Cpus, .. } => "needs CPUs".into(),
            Self::Short { measure: Measure::Gpus, .. } => "needs GPUs".into(),
            Self::Short { measure, .. } => format!("needs {}", measure.key()),
            Self::Promised(job) | Self::Behind(job) => format!("behind job {job}"),
            Self::Reserved(name) => format!("reservation {name}"),
            Self::Room(class) => format!("room kept for {class}"),
            Self::BesideCards => "room kept for GPU jobs".into(),
            Self::Starting => "starting".into(),
            Self::Stopping => "being cancelled".into(),
            Self::BoxDown => "its node is down".into(),
            Self::Paused => "its box is paused".into(),
            Self::CardsTaken | Self::CardsWithheld => "needs GPUs".into(),
            Self::Delivering(node) => format!("outputs go to {node}"),
            Self::BoxLost(node) => format!("lost {node}"),
            Self::NoSeats(name, _) => format!("no {name} seats for now"),
            Self::Load { name, .. } => format!("load on {name}"),
            Self::Lent(job, _) => format!("gives way to job {job}"),
            Self::Turn => "waits for its turn".into(),
            Self::SuspendedBy(user) => format!("by {user}"),
            Self::Resuming => "waits for its CPUs".into(),
            Self::Requeueing(_, true) => "saving its work".into(),
            Self::Requeueing(_, false) => "being requeued".into(),
            Self::MakingRoom(job) => format!("job {job} gives way"),
            Self::Stuck(_) => "a process will not die".into(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => write!(f, "it is held until `rota release`"),
            Self::Throttled { most } => write!(f, "its throttle allows {most} at once"),
            Self::Early => write!(f, "the time that --begin gave has not come"),
            Self::After(job) => write!(f, "it depends on job {job}"),
            Self::NeverAfter(job) => write!(f, "its dependency on job {job} can never be met"),
            Self::Impossible(refusal) => write!(f, "as things now are, {refusal}"),
            Self::NoBoxUp => write!(f, "too few of the boxes that could run it are up and open"),
            Self::Shunned => {
                write!(f, "the boxes that are up could not start it, and it waits for others")
            }
            Self::Seats { name, asked, free, total } => {
                write!(f, "it needs {name}:{asked}, with {free} of {total} free")
            }
            Self::Limit(limit) => write!(f, "it would exceed {limit}"),
            Self::Short { measure, asked, free, nodes: 1, .. } => {
                let (asked, free) = (measure.phrase(*asked), measure.figure(*free));
                write!(f, "it needs {asked}, and the most free on a box that suits it is {free}")
            }
            Self::Short { measure, asked, nodes, boxes, .. } => {
                let asked = measure.phrase(*asked);
                write!(f, "it needs {asked} on each of {nodes} boxes, and finds that on {boxes}")
            }
            Self::Promised(job) => {
                write!(
                    f,
                    "what is free is promised to job {job} for part of the time that it may run"
                )
            }
            Self::Reserved(name) => {
                write!(f, "the reservation {name} takes part of the time that it may run")
            }
            Self::Room(class) => write!(f, "what is free is kept for the class {class}"),
            Self::BesideCards => write!(f, "what is free is kept for jobs that use the idle GPUs"),
            Self::Behind(job) => write!(f, "what is free is kept for job {job}, which is ahead"),
            Self::Starting => write!(f, "it is about to start"),
            Self::Stopping => write!(f, "it was cancelled, and its processes are being stopped"),
            Self::Paused => write!(f, "its box is paused, and its time limit with it"),
            Self::CardsTaken => write!(f, "too few of the GPUs that suit it are free"),
            Self::CardsWithheld => write!(
                f,
                "GPUs that it needs are in use outside rota, or broken, as `rota status` shows"
            ),
            Self::Stuck(survivor) => write!(f, "{survivor}; the job ends when that process does"),
            Self::Delivering(node) => {
                write!(f, "its command has ended, and its outputs are to go back to {node}")
            }
            Self::BoxLost(node) => write!(f, "it has lost {node}, and is being stopped"),
            Self::NoSeats(name, why) => write!(f, "no {name} seat is given out, since {why}"),
            Self::Load { name, measured: None, .. } => {
                write!(f, "the boxes that have room have no reading of {name}; check its probe")
            }
            Self::Load { name, asked, measured: Some(measured), expected, most } => write!(
                f,
                "it would add {asked} to a box's {name}, where {measured} is measured, {expected} more is expected of new jobs, and {most} is allowed"
            ),
            Self::Lent(job, _) => {
                write!(f, "it has lent its CPUs to job {job}, and its time limit stands still")
            }
            Self::Turn => write!(
                f,
                "it takes turns with others of its class, and its time limit stands still"
            ),
            Self::SuspendedBy(user) => write!(f, "{user} has suspended it, until `rota resume`"),
            Self::Resuming => write!(f, "it goes on as soon as its CPUs are free"),
            Self::Requeueing(job, checkpoints) => {
                let how = if *checkpoints {
                    "has been told to save its work"
                } else {
                    "is being stopped"
                };
                write!(f, "it {how}, and goes back into the queue")?;
                job.iter().try_for_each(|job| write!(f, " to make room for job {job}"))
            }
            Self::MakingRoom(job) => write!(f, "job {job} is being requeued to make room for it"),
            Self::BoxDown => {
                write!(f, "its node is down; if that box is gone for good, see `rota node remove`")
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Withdrawn => write!(f, "the job was held or edited"),
            Self::Policy => write!(f, "an administrator changed the policy"),
            Self::Reservation(name) => write!(f, "an administrator made the reservation {name}"),
            Self::Drain(node) => write!(f, "an administrator took {node} out of service"),
            Self::BoxLost(node) => write!(f, "{node} was lost, or no longer fit for the job"),
            Self::Overrun(job) => write!(f, "job {job} held its resources past its time limit"),
            Self::Outage => write!(f, "no leader could act in time, or the clocks were set"),
            Self::Suspended(job) => write!(f, "an administrator suspended job {job}"),
            Self::Shortfall => write!(f, "what was booked for it was not free in time"),
        }
    }
}

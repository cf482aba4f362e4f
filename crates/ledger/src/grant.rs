use std::sync::Arc;
use std::time::Duration;

use rota_model::{BootId, JobId, NodeId, TaskSet, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Crew, Outpost, Part, Requeueing, Shape, Suspension, Width};

/// One slot on one boot of one node, in which some tasks of a job run one after another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub job: JobId,
    /// The first of its boxes, where the command runs.
    pub node: NodeId,
    pub boot: BootId,
    /// Those that have no result yet and have not been handed back.
    pub tasks: TaskSet,
    /// Those that the node is to stop.
    pub cancelled: TaskSet,
    pub attempt: u32,
    /// The job's, when it was granted.
    pub shape: Arc<Shape>,
    pub parts: Vec<Part>,
    pub width: Width,
    /// When its resources are to be free again.
    pub until: Timestamp,
    /// How often its time limit has been raised.
    pub extensions: u32,
    /// Which process holds it up by not dying.
    pub stuck: Option<String>,
    pub granted_at: Timestamp,
    /// The ledger's age then.
    pub born: Duration,
    /// Its box is shutting down, so it costs no attempt even if no more is heard of it.
    pub evicted: bool,
    /// How long the tasks run on after the node's last renewal. It never shrinks, so it is the
    /// longest that the node can have read. None: they keep their resources until it returns.
    pub lease: Option<Duration>,
    /// None if it has one box.
    pub crew: Option<Box<Crew>>,
    /// The command has ended, and its outputs are on their way.
    pub is_delivering: bool,
    /// It holds no resources any more.
    pub is_spent: bool,
    pub suspension: Option<Box<Suspension>>,
    pub requeueing: Option<Requeueing>,
    /// When it last got its CPUs.
    pub resumed_at: Timestamp,
    /// Up to then, in all, and for other jobs' sake.
    pub suspended_for: Duration,
    pub lent_for: Duration,
    /// Of its first task, over all attempts.
    pub preemptions: u32,
    /// How long the tasks of a range have waited. Which of them start is known only later.
    pub range_wait: Option<Duration>,
    /// The task and the number of its latest step.
    pub last_step: Option<(u32, u32)>,
}

impl Grant {
    pub fn is_running(&self) -> bool {
        !self.is_spent && self.suspension.is_none()
    }

    /// The boxes that have yet to report its end, each with the boot that it was granted on.
    pub fn keepers(&self) -> impl Iterator<Item = (NodeId, BootId)> {
        let first = self.crew.as_ref().is_none_or(|crew| crew.outcome.is_none());
        let outposts = self.outposts().map(|(node, outpost)| (*node, outpost.boot));
        first.then_some((self.node, self.boot)).into_iter().chain(outposts)
    }

    pub fn boot_of(&self, node: NodeId) -> Option<BootId> {
        self.keepers().find(|(other, _)| *other == node).map(|(_, boot)| boot)
    }

    pub fn outposts(&self) -> impl Iterator<Item = (&NodeId, &Outpost)> {
        self.crew.iter().flat_map(|crew| &crew.outposts)
    }

    /// Whether the command may start: it can count on all its boxes.
    pub fn is_gathered(&self) -> bool {
        self.outposts().all(|(_, outpost)| outpost.is_ready)
    }

    /// Whether one of its boxes is done with it, so that the others must stop.
    pub fn is_broken_up(&self) -> bool {
        self.is_delivering
            || self
                .crew
                .as_ref()
                .is_some_and(|crew| crew.outcome.is_some() || crew.mishap.is_some())
    }

    /// The longer lease that the grant should have by now, if the gain is worth a log entry.
    /// A job that has run for days is worth waiting hours for.
    pub fn lease_earned(&self, node_lease: Duration, age: Duration) -> Option<Duration> {
        let (lease, quarter) = (self.lease?, age.saturating_sub(self.born) / 4);
        (node_lease > lease || quarter >= lease + lease / 8).then(|| node_lease.max(quarter))
    }
}

use std::sync::Arc;
use std::time::Duration;

use rota_model::{BootId, JobId, NodeId, TaskSet, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Part, Shape, Width};

/// One slot on one boot of one node, in which some tasks of a job run one after another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub job: JobId,
    /// The first of its boxes, where the keeper runs.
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
}

impl Grant {
    /// The longer lease that the grant should have by now, if the gain is worth a log entry.
    /// A job that has run for days is worth waiting hours for.
    pub fn lease_earned(&self, node_lease: Duration, age: Duration) -> Option<Duration> {
        let (lease, quarter) = (self.lease?, age.saturating_sub(self.born) / 4);
        (node_lease > lease || quarter >= lease + lease / 8).then(|| node_lease.max(quarter))
    }
}

//! Whether this node can take work, which it tells the leader with every reply.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rota_agent::Uptime;
use rota_keeper::uptime;
use rota_model::{Condition, Presence, Sample, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::checks::Finding;
use crate::gpus::GpuReport;
use crate::host::wall_clock;
use crate::node::{Node, update};
use crate::{NodeError, blocking};

const DISK_REVIEW: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Health {
    /// A linearizable read has confirmed this node's copy since it started.
    pub is_confirmed: bool,
    /// The latest attempt at such a read found a quorum.
    pub has_quorum: bool,
    pub is_disk_low: bool,
    /// Set for a while after a launch has failed.
    pub launch_failure: Option<String>,
    pub is_leaving: bool,
    pub is_shutting_down: bool,
    pub awake_since: Uptime,
    pub finding: Option<Finding>,
    pub gpus: GpuReport,
    pub sample: Sample,
    /// By this box's wall clock, which a reboot does not reset.
    pub paused_until: Option<Timestamp>,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            is_confirmed: false,
            has_quorum: false,
            is_disk_low: false,
            launch_failure: None,
            is_leaving: false,
            is_shutting_down: false,
            awake_since: uptime(),
            finding: None,
            gpus: GpuReport::NoDriver,
            sample: Sample::default(),
            paused_until: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pulse {
    pub condition: Condition,
    pub wall_clock: Timestamp,
    pub awake_for: Duration,
    pub withheld: Vec<(usize, String)>,
    pub sample: Sample,
}

impl Pulse {
    /// `then` is what the cluster's time was when the pulse came.
    pub fn presence(self, then: Timestamp) -> Presence {
        let clock_offset_ms = self.wall_clock.0.wrapping_sub(then.0).cast_signed();
        Presence {
            condition: self.condition,
            clock_offset_ms,
            withheld: self.withheld,
            sample: self.sample,
        }
    }
}

impl Node {
    pub fn pulse(&self) -> Pulse {
        let health = self.health.borrow();
        let replica = self.replica.borrow();
        let policy = replica.ledger.shared_policy();
        let finding =
            health.finding.as_ref().filter(|finding| Arc::ptr_eq(&finding.policy, policy));
        let condition = match &health.launch_failure {
            _ if health.is_leaving => Condition::Leaving,
            _ if health.paused_until.is_some_and(|until| wall_clock() < until) => Condition::Paused,
            _ if !health.is_confirmed => Condition::Starting,
            _ if health.is_disk_low => Condition::LowDisk,
            Some(failure) => Condition::CannotLaunch(failure.clone()),
            None if !policy.has_checks_for(&self.host.name) => Condition::Fit,
            None => finding.map_or(Condition::Starting, |finding| finding.condition.clone()),
        };
        Pulse {
            condition,
            withheld: replica
                .ledger
                .member(self.id)
                .map(|me| health.gpus.withheld(&me.host.cards))
                .unwrap_or_default(),
            sample: health.sample.clone(),
            wall_clock: wall_clock(),
            awake_for: uptime().saturating_sub(health.awake_since),
        }
    }
}

pub(crate) async fn watch_disk(node: Arc<Node>) -> Result<Infallible, NodeError> {
    loop {
        let (reserve, was_low) = (node.home.reserve.clone(), node.health.borrow().is_disk_low);
        // A file system that cannot keep a reserve is no reason to stop.
        let is_low = blocking(move || reserve.review(was_low)).await.unwrap_or(false);
        match (update(&node.health, |health| health.is_disk_low = is_low), is_low) {
            (true, true) => {
                tracing::warn!("the disk is nearly full; no jobs start here until it has room")
            }
            (true, false) => tracing::info!("the disk has room again"),
            (false, _) => {}
        }
        sleep(DISK_REVIEW).await;
    }
}

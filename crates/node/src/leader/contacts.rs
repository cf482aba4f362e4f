//! What the leader has heard from each node. None of it goes through the log.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rota_model::{NodeId, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::host::wall_clock;
use crate::node::Node;

/// A grant to a node that has just died is stuck for a whole lease, so this is short.
const READY_WITHIN: Duration = Duration::from_millis(350);
/// An older reading may be of a clock that has since been set.
const CLOCK_READ_WITHIN: Duration = Duration::from_secs(5);

/// Rides on a node's replies to Raft's messages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Pulse {
    fit: bool,
    wall_clock: Timestamp,
}

/// Its receivers wake when a node becomes ready, not at each pulse.
#[derive(Default)]
pub(crate) struct Contacts(watch::Sender<BTreeMap<NodeId, (Instant, Pulse)>>);

impl Contacts {
    pub fn note(&self, node: NodeId, pulse: Pulse) {
        self.0.send_if_modified(|heard| {
            let last = heard.insert(node, (Instant::now(), pulse));
            pulse.fit && !last.is_some_and(|(at, last)| last.fit && at.elapsed() < READY_WITHIN)
        });
    }

    pub fn subscribe(&self) -> watch::Receiver<impl Sized + use<>> {
        self.0.subscribe()
    }

    pub fn heard_since(&self, start: Instant) -> BTreeMap<NodeId, Duration> {
        self.0.borrow().iter().map(|(id, (at, _))| (*id, at.duration_since(start))).collect()
    }

    /// What these nodes' clocks should show now.
    pub fn wall_clocks(&self, nodes: &BTreeSet<NodeId>) -> Vec<Timestamp> {
        let heard = self.0.borrow();
        let readings = nodes.iter().filter_map(|id| heard.get(id));
        let recent = readings.filter(|(at, _)| at.elapsed() < CLOCK_READ_WITHIN);
        recent.map(|(at, pulse)| pulse.wall_clock + at.elapsed()).collect()
    }
}

impl Node {
    pub fn pulse(&self) -> Pulse {
        Pulse { fit: *self.fit.borrow(), wall_clock: wall_clock() }
    }

    /// The nodes that may be given work.
    pub(super) fn ready(&self) -> BTreeSet<NodeId> {
        self.heard_fit_within(READY_WITHIN)
    }

    pub(super) fn heard_fit_within(&self, span: Duration) -> BTreeSet<NodeId> {
        let heard = self.contacts.0.borrow();
        let others = heard.iter().filter(|(_, (at, pulse))| pulse.fit && at.elapsed() < span);
        others.map(|(id, _)| *id).chain(self.fit.borrow().then_some(self.id)).collect()
    }
}

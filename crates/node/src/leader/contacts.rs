//! What the leader has heard from each node. None of it goes through the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rota_model::{Condition, Name, NodeId, Presence, Timestamp};
use rota_planner::{Cluster, Sighting};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::health::Pulse;
use crate::node::Node;
use crate::peers::Call;
use crate::quorum::cluster;

/// A few heartbeats.
const READY_WITHIN: Duration = Duration::from_millis(350);
/// Shown as up. Longer than the silence that stops grants, so that a busy box does not flicker.
const PRESENT_WITHIN: Duration = Duration::from_millis(1500);
/// An older reading may be of a clock that has since been set.
const CLOCK_READ_WITHIN: Duration = Duration::from_secs(5);

/// Its receivers wake when a node comes back or its condition or its sample changes, not at each pulse.
#[derive(Default)]
pub(crate) struct Contacts(watch::Sender<BTreeMap<NodeId, (Instant, Pulse)>>);

impl Contacts {
    pub fn note(&self, node: NodeId, pulse: Pulse) {
        self.0.send_if_modified(|heard| {
            let is_same = |(at, last): &(Instant, Pulse)| {
                (&last.condition, &last.withheld, &last.sample)
                    == (&pulse.condition, &pulse.withheld, &pulse.sample)
                    && at.elapsed() < READY_WITHIN
            };
            let is_news = !heard.get(&node).is_some_and(is_same);
            heard.insert(node, (Instant::now(), pulse));
            is_news
        });
    }

    /// For other news that the planner should hear.
    pub fn wake(&self) {
        self.0.send_modify(|_| {});
    }

    pub fn subscribe(&self) -> watch::Receiver<impl Sized + use<>> {
        self.0.subscribe()
    }

    pub fn heard_since(&self, start: Instant) -> BTreeMap<NodeId, Duration> {
        self.0.borrow().iter().map(|(id, (at, _))| (*id, at.duration_since(start))).collect()
    }

    fn has_heard(&self, node: NodeId, since: Instant) -> bool {
        self.0.borrow().get(&node).is_some_and(|(at, _)| *at >= since)
    }
}

impl Node {
    /// Each node that was heard from within `span`, this one too, with its clock read forward.
    fn pulses(&self, span: Duration) -> Vec<(NodeId, Pulse)> {
        let heard = self.contacts.0.borrow();
        let recent = heard.iter().filter(|(_, (at, _))| at.elapsed() < span);
        let current = |at: &Instant, pulse: &Pulse| Pulse {
            wall_clock: pulse.wall_clock + at.elapsed(),
            ..pulse.clone()
        };
        recent
            .map(|(id, (at, pulse))| (*id, current(at, pulse)))
            .chain([(self.id, self.pulse())])
            .collect()
    }

    /// What may be given out.
    pub(super) fn cluster(&self, unprobed: BTreeSet<Name>) -> Cluster {
        let present = self
            .pulses(READY_WITHIN)
            .into_iter()
            .map(|(id, pulse)| (id, pulse.presence(Timestamp(0))));
        cluster(&present.collect(), self.raft.voter_ids().count(), unprobed)
    }

    pub(super) fn present(&self, now: Timestamp) -> BTreeMap<NodeId, Presence> {
        self.pulses(PRESENT_WITHIN)
            .into_iter()
            .map(|(id, pulse)| (id, pulse.presence(now)))
            .collect()
    }

    pub(super) fn wall_clocks(&self, nodes: &BTreeSet<NodeId>) -> Vec<Timestamp> {
        let pulses = self.pulses(CLOCK_READ_WITHIN).into_iter();
        pulses.filter(|(id, _)| nodes.contains(id)).map(|(_, pulse)| pulse.wall_clock).collect()
    }

    /// Silence counts from `began` at the earliest, so a new leader judges nobody at once.
    pub(super) fn sight(&self, id: NodeId, began: Instant) -> Sighting {
        let own = (id == self.id).then(|| (Instant::now(), self.pulse()));
        match own.or_else(|| self.contacts.0.borrow().get(&id).cloned()) {
            // The last word of a node that left stands, however old.
            Some((at, Pulse { condition, awake_for, .. }))
                if at.elapsed() < READY_WITHIN
                    || (condition == Condition::Leaving && at >= began) =>
            {
                Sighting::Here { condition, awake_for }
            }
            heard => Sighting::Silent(heard.map_or(began, |(at, _)| at.max(began)).elapsed()),
        }
    }

    /// Asks those of `nodes` that have not been heard `since`, and returns the ones that do not
    /// answer within `patience`. A grant or a vote given to a node that has just died is stuck.
    pub(super) async fn sound_out(
        self: &Arc<Self>,
        nodes: BTreeSet<NodeId>,
        since: Instant,
        patience: Duration,
    ) -> BTreeSet<NodeId> {
        let is_unheard = |id: &NodeId| *id != self.id && !self.contacts.has_heard(*id, since);
        let deadline = Instant::now() + patience;
        let asks = nodes.iter().copied().filter(is_unheard).map(|id| {
            let node = self.clone();
            tokio::spawn(async move {
                if let Ok(Ok(pulse)) = timeout(READY_WITHIN, node.ask(id, &Call::Pulse)).await {
                    node.contacts.note(id, pulse);
                    node.contacts.0.send_if_modified(|_| Instant::now() >= deadline);
                }
            })
        });
        let _ = timeout(patience, join_all(asks)).await;
        nodes.into_iter().filter(is_unheard).collect()
    }
}

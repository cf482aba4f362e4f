//! Tells a box that fails one user's jobs at once from jobs that would fail anywhere.
//!
//! Such a box is always the first to be free, so it would eat the queue. It is set aside only for
//! that user, or anybody could take boxes from the others.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::{Exit, JobId, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

/// A task that runs for longer has found what it needs.
pub const QUICK: Duration = Duration::from_secs(10);
const SUSPICIOUS: u32 = 3;
/// While some of the user's jobs fail on boxes where others succeed, a short streak is chance.
const SUSPICIOUS_AMONG_FAILURES: u32 = 20;
/// Failures further apart are a person's tries, not a queue.
const SPELL: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
const REMEMBERED_FOR: Duration = Duration::from_mins(30);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Streaks {
    by_node: BTreeMap<NodeId, Streak>,
    last_success: Option<(NodeId, Timestamp)>,
    /// When a success last ended a fresh streak.
    mixed_at: Option<Timestamp>,
}

/// Quick failures in a row on one box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Streak {
    pub count: u32,
    /// How often the box has been tried again since it was set aside.
    trials: u32,
    at: Timestamp,
    pub last: (JobId, Option<Exit>),
}

#[derive(Clone, Copy, Debug)]
pub struct Doubt {
    pub streak: Streak,
    /// Where the user's jobs succeed. Without one there is no proof, and the pause is short.
    pub witness: Option<NodeId>,
    /// From then on the box gets one task at a time.
    pub until: Timestamp,
}

impl Streaks {
    pub(crate) fn succeed(&mut self, node: NodeId, now: Timestamp) {
        if self.by_node.remove(&node).is_some_and(|streak| now <= streak.at + SPELL) {
            self.mixed_at = Some(now);
        }
        self.last_success = Some((node, now));
    }

    pub(crate) fn fail(
        &mut self,
        node: NodeId,
        tasks: u32,
        last: (JobId, Option<Exit>),
        now: Timestamp,
    ) {
        self.by_node.retain(|_, streak| now <= streak.at + REMEMBERED_FOR);
        let (doubt, has_witness) = (self.doubt(node, now), self.witness(now).is_some());
        let goes_on = |streak: &&Streak| doubt.is_some() || has_witness || now <= streak.at + SPELL;
        let (count, trials) =
            self.by_node.get(&node).filter(goes_on).map_or((0, 0), |it| (it.count, it.trials));
        let trials = trials.saturating_add(doubt.is_some_and(|doubt| now >= doubt.until).into());
        self.by_node
            .insert(node, Streak { count: count.saturating_add(tasks), trials, at: now, last });
    }

    fn current(&self, now: Timestamp) -> impl Iterator<Item = (NodeId, Streak)> {
        let streaks = self.by_node.iter().map(|(node, streak)| (*node, *streak));
        streaks.filter(move |(_, streak)| now <= streak.at + REMEMBERED_FOR)
    }

    fn witness(&self, now: Timestamp) -> Option<NodeId> {
        let (node, at) = self.last_success?;
        (now <= at + LONGEST_PAUSE && self.current(now).all(|(other, _)| other != node))
            .then_some(node)
    }

    pub fn doubts(&self, now: Timestamp) -> impl Iterator<Item = (NodeId, Doubt)> {
        self.current(now).filter_map(move |(node, _)| Some((node, self.doubt(node, now)?)))
    }

    pub fn doubt(&self, node: NodeId, now: Timestamp) -> Option<Doubt> {
        let (_, streak) = self.current(now).find(|(other, _)| *other == node)?;
        let (witness, is_mixed) =
            (self.witness(now), self.mixed_at.is_some_and(|at| streak.at <= at + SPELL));
        let is_long = streak.count >= if is_mixed { SUSPICIOUS_AMONG_FAILURES } else { SUSPICIOUS };
        let fails_elsewhere = witness.is_none() && self.current(now).nth(1).is_some();
        let pause = Duration::from_secs(if witness.is_some() { 60 } else { 2 })
            * 2u32.pow(streak.trials.min(10));
        (is_long && !fails_elsewhere).then(|| Doubt {
            streak,
            witness,
            until: streak.at + pause.min(LONGEST_PAUSE),
        })
    }
}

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
    /// When a task last started on each box, unless one has failed there since.
    starts: BTreeMap<NodeId, Timestamp>,
    /// When a success last ended a fresh streak.
    mixed_at: Option<Timestamp>,
}

/// Quick failures in a row on one box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Streak {
    pub count: u32,
    /// How often the box has been tried again since it was set aside.
    trials: u32,
    began: Timestamp,
    at: Timestamp,
    pub last: (JobId, Option<Exit>),
}

#[derive(Clone, Copy, Debug)]
pub struct Doubt {
    pub streak: Streak,
    /// Where the user's jobs succeed, or last. Without one there is no proof, and the pause is short.
    pub witness: Option<NodeId>,
    /// From then on the box gets one task at a time.
    pub until: Timestamp,
}

impl Streaks {
    pub(crate) fn start(&mut self, node: NodeId, now: Timestamp) {
        self.starts.insert(node, now);
    }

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
        let known = self.by_node.get(&node).filter(goes_on);
        let (count, trials, began) =
            known.map_or((0, 0, now), |it| (it.count, it.trials, it.began));
        self.starts.remove(&node);
        let trials = trials.saturating_add(doubt.is_some_and(|doubt| now >= doubt.until).into());
        self.by_node.insert(
            node,
            Streak { count: count.saturating_add(tasks), trials, began, at: now, last },
        );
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

    /// One failure may have nothing to do with the rest.
    fn is_failing(&self, node: NodeId, now: Timestamp) -> bool {
        self.current(now).any(|(other, streak)| other == node && streak.count > 1)
    }

    /// The oldest task that has started elsewhere beside those of the streak, and has not failed.
    fn survivor(&self, streak: Streak, now: Timestamp) -> Option<(NodeId, Timestamp)> {
        let starts = self.starts.iter().map(|(node, at)| (*node, *at));
        let beside =
            starts.filter(|(node, at)| *at + SPELL >= streak.began && !self.is_failing(*node, now));
        beside.min_by_key(|(_, at)| *at)
    }

    pub fn doubts(&self, now: Timestamp) -> impl Iterator<Item = (NodeId, Doubt)> {
        self.current(now).filter_map(move |(node, _)| Some((node, self.doubt(node, now)?)))
    }

    pub fn doubt(&self, node: NodeId, now: Timestamp) -> Option<Doubt> {
        let (_, streak) = self.current(now).find(|(other, _)| *other == node)?;
        let (survivor, is_mixed) =
            (self.survivor(streak, now), self.mixed_at.is_some_and(|at| streak.at <= at + SPELL));
        let witness = self
            .witness(now)
            .or(survivor.filter(|(_, at)| now >= *at + QUICK).map(|(node, _)| node));
        let is_long = streak.count >= if is_mixed { SUSPICIOUS_AMONG_FAILURES } else { SUSPICIOUS };
        let fails_elsewhere = (witness, survivor) == (None, None)
            && self.current(now).any(|(other, _)| other != node && self.is_failing(other, now));
        let pause = Duration::from_secs(if witness.is_some() { 60 } else { 2 })
            * 2u32.pow(streak.trials.min(10));
        (is_long && !fails_elsewhere).then(|| Doubt {
            streak,
            witness,
            until: streak.at + pause.min(LONGEST_PAUSE),
        })
    }
}

#[test]
fn bad_boxes_are_doubted_while_tasks_last_on_another_even_one_that_failed_once() {
    let (mut streaks, now, last) = (Streaks::default(), Timestamp(1_000_000), (JobId(1), None));
    let doubted = |streaks: &Streaks, at| -> Vec<_> {
        streaks.doubts(at).map(|(node, doubt)| (node.0, doubt.witness)).collect()
    };
    streaks.fail(NodeId(1), 1, last, now);
    (1..=3).for_each(|node| streaks.start(NodeId(node), now));
    (2..=3).for_each(|node| streaks.fail(NodeId(node), 3, last, now));
    assert_eq!(doubted(&streaks, now), [(2, None), (3, None)]);
    assert_eq!(doubted(&streaks, now + QUICK), [(2, Some(NodeId(1))), (3, Some(NodeId(1)))]);
    streaks.fail(NodeId(1), 2, last, now);
    assert_eq!(doubted(&streaks, now), [], "the tasks fail everywhere");
}

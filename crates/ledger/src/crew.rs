//! The further boxes of a wide job. Each has a keeper with no task of its own, for the job's steps.
//! The grant is over when all have said so, and none can go on without the others.

use std::collections::BTreeMap;

use rota_model::{BootId, JobState, NodeId, Progress, TaskResult, Usage};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crew {
    /// Those that may still have processes.
    pub outposts: BTreeMap<NodeId, Outpost>,
    /// The first box's last report, which counts when they have none.
    pub outcome: Option<Progress>,
    /// The first of them that gave up before its time, with its last report.
    pub mishap: Option<(NodeId, Progress)>,
    pub(crate) usage: Usage,
    pub(crate) has_starved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outpost {
    pub boot: BootId,
    pub is_ready: bool,
}

impl Crew {
    /// After the last box's last report, returns one for them all, and the outpost that refused.
    pub(crate) fn hear(
        &mut self,
        node: NodeId,
        is_first: bool,
        progress: &Progress,
    ) -> Option<(Progress, Option<NodeId>)> {
        if !progress.ended {
            self.outposts.entry(node).and_modify(|outpost| outpost.is_ready = true);
        } else if is_first {
            self.outcome = Some(progress.clone());
        } else {
            self.outposts.remove(&node);
            self.usage = self.usage.and(progress.usage);
            self.has_starved |= progress.results.keys().any(|it| it.state == JobState::OutOfMemory);
            if progress.results.is_empty() || progress.evicted {
                self.mishap.get_or_insert_with(|| (node, progress.clone()));
            }
        }
        self.outcome
            .clone()
            .filter(|_| self.outposts.is_empty())
            .map(|outcome| self.sum_up(outcome))
    }

    /// The command may see its ranks die before rota knows of the box.
    pub fn discards(&self, result: TaskResult) -> bool {
        result.state == JobState::Failed && self.mishap.is_some() && !self.has_starved
    }

    fn sum_up(&self, mut outcome: Progress) -> (Progress, Option<NodeId>) {
        outcome.usage = outcome.usage.and(self.usage);
        for (mut result, tasks) in std::mem::take(&mut outcome.results) {
            match result.state {
                _ if self.discards(result) => continue,
                JobState::Failed if self.has_starved => result.state = JobState::OutOfMemory,
                _ => {}
            }
            outcome.results.insert(result, tasks);
        }
        let refusal = self.mishap.as_ref().filter(|(_, last)| last.refusal.is_some());
        if let Some((_, last)) = refusal {
            (outcome.refusal, outcome.is_refusal_passing) =
                (last.refusal.clone(), last.is_refusal_passing);
        }
        (outcome, refusal.map(|(node, _)| *node))
    }
}

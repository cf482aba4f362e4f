//! A model of a keeper and its runner.

use std::time::Duration;

use fastrand::Rng;
use rota_agent::Uptime;
use rota_ledger::Grant;
use rota_model::{Exit, GrantId, JobId, JobState, Progress, TaskResult, TaskSet};

use crate::TICK;
use crate::audit::Audit;

const RANGE_TICKS: u32 = 10;
const TASKS_PER_TICK: u32 = 3;

pub struct Keeper {
    pub id: GrantId,
    pub job: JobId,
    unstarted: TaskSet,
    /// The task, and the ticks that it has left.
    current: Option<(u32, u32)>,
    ticks: u32,
    /// When the current task started, in those.
    task_began: u32,
    pub time_limit: Option<Duration>,
    pub progress: Progress,
    pub lease_until: Option<Uptime>,
    pub cancelled: TaskSet,
    /// It only holds a wide job's steps, until it is dismissed.
    pub is_outpost: bool,
    pub is_dismissed: bool,
    pub is_suspended: bool,
    pub is_frozen: bool,
    /// Its own process is gone, and only its journal tells what it did.
    pub is_dead: bool,
    pub is_flushed: bool,
}

/// Each grant's tasks exit differently, so a result shows which attempt it came from.
pub fn exit_of(grant: GrantId) -> Exit {
    Exit::Code(grant.0 as u8)
}

impl Keeper {
    pub fn new(id: GrantId, grant: &Grant, is_outpost: bool, lease_until: Option<Uptime>) -> Self {
        Self {
            id,
            job: grant.job,
            unstarted: grant.tasks.clone(),
            current: None,
            ticks: 0,
            task_began: 0,
            time_limit: grant.shape.time_limit,
            progress: Progress::default(),
            lease_until,
            cancelled: TaskSet::default(),
            is_outpost,
            is_dismissed: false,
            is_suspended: false,
            is_frozen: false,
            is_dead: false,
            is_flushed: false,
        }
    }

    pub fn running_task(&self) -> Option<u32> {
        self.current.filter(|_| !self.is_frozen).map(|(task, _)| task)
    }

    /// Ends its processes without a result.
    pub fn kill(&mut self) {
        (self.current, self.progress.closed, self.progress.ended) = (None, true, true);
    }

    /// The keeper's own death takes its processes with it.
    pub fn die(&mut self) {
        (self.current, self.is_dead) = (None, true);
    }

    fn stand_by(&mut self, audit: &mut Audit) {
        self.current = self.unstarted.first().map(|task| (task, 0));
        (self.progress.started, self.progress.closed) = (self.unstarted.clone(), true);
        if self.is_dismissed || !self.cancelled.is_empty() {
            audit.count("requeueing");
            self.progress.results.insert(TaskResult::of(Exit::Code(0)), self.unstarted.clone());
            self.kill();
        }
    }

    pub fn step(&mut self, uptime: Uptime, audit: &mut Audit, rng: &mut Rng) {
        if self.is_dead || self.progress.ended {
            self.is_flushed |= !self.is_dead && rng.bool();
            return;
        }
        let is_frozen = self.lease_until.is_some_and(|until| uptime >= until);
        if std::mem::replace(&mut self.is_frozen, is_frozen) != is_frozen {
            audit.count(if is_frozen { "freeze" } else { "thaw" });
        }
        let is_ending = self.is_dismissed
            || self.current.is_some_and(|(task, _)| self.cancelled.contains(task));
        if is_frozen || (self.is_suspended && !is_ending) {
            return;
        }
        if self.is_outpost {
            return self.stand_by(audit);
        }
        self.ticks += 1;
        self.progress.closed |= self.ticks > RANGE_TICKS || !self.cancelled.is_empty();
        for _ in 0..TASKS_PER_TICK {
            let (task, left) = match self.current.take() {
                Some(current) => current,
                None => {
                    let Some(task) = self.unstarted.first().filter(|_| !self.progress.closed)
                    else {
                        return self.kill();
                    };
                    self.unstarted.take(&TaskSet::one(task));
                    self.progress.started.insert(task);
                    self.progress.closed = self.unstarted.is_empty();
                    self.task_began = self.ticks;
                    audit.started(self.job, task, self.id);
                    (task, audit.length_of(self.job, rng))
                }
            };
            let exit = exit_of(self.id);
            let result = match left {
                _ if self.cancelled.contains(task) => {
                    TaskResult { state: JobState::Cancelled, exit: Some(exit) }
                }
                0 => TaskResult::of(exit),
                _ if self
                    .time_limit
                    .is_some_and(|limit| TICK * (self.ticks - self.task_began) >= limit) =>
                {
                    TaskResult { state: JobState::Timeout, exit: Some(exit) }
                }
                _ => return self.current = Some((task, left - 1)),
            };
            self.progress.results.entry(result).or_default().insert(task);
            self.progress.run_time += TICK / TASKS_PER_TICK;
            audit.exited(self.job, task, self.id);
        }
    }
}

use std::sync::Arc;

use rota_model::{
    Digest, GrantId, Io, JobId, JobSpec, JobState, NodeId, Refusal, Tally, Target, TaskResult,
    TaskSet, Timestamp, Usage, limits,
};
use serde::{Deserialize, Serialize};

use crate::past::{Ending, Lap, Past, Reruns};
use crate::stopwatch::Stopwatch;
use crate::{Booking, Caller, Gate, Grant, NewJob, Shape};

/// A task that loses its box this many times is not tried again: it may be the cause.
const MOST_LOSSES: u32 = 3;

/// Each task is in exactly one place: `queued`, one of the `grants`, or one of the `past.endings`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub shape: Arc<Shape>,
    pub script: Option<Digest>,
    pub environment: Digest,
    pub submitted_at: Timestamp,
    pub queued: TaskSet,
    /// Tasks that may not start. It covers granted ones too, in case they come back.
    pub hold: TaskSet,
    /// None if no dependency stops any task.
    pub gate: Option<Box<Gate>>,
    /// It may not begin before `waiting_since`.
    pub is_early: bool,
    /// Time spent held, or waiting for other jobs, earns no place in the queue.
    pub waiting_since: Timestamp,
    /// For how long nothing of its own has kept it back, a throttle included.
    pub(crate) waited: Stopwatch,
    pub booking: Option<Arc<Booking>>,
    pub grants: Vec<GrantId>,
    pub past: Past,
}

/// A job on its way from the ledger to the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    /// Counts finished jobs from 1, so that a node can tell which it lacks.
    pub serial: u64,
    pub job: Arc<Job>,
}

impl Job {
    pub(crate) fn new(id: JobId, shape: Arc<Shape>, new: &NewJob, now: Timestamp) -> Self {
        let tasks = TaskSet::from(0..new.spec.task_count());
        let begin = new.spec.begin.map_or(now, |begin| begin.seen_from(now));
        Self {
            id,
            spec: new.spec.clone(),
            shape,
            gate: None,
            is_early: begin > now,
            waiting_since: begin.max(now),
            waited: Stopwatch::Stopped { millis: 0 },
            booking: None,
            script: new.script.as_ref().map(|script| script.digest),
            environment: new.environment.digest,
            submitted_at: now,
            hold: if new.held { tasks.clone() } else { TaskSet::default() },
            queued: tasks,
            grants: Vec::new(),
            past: Past::default(),
        }
    }

    pub fn owner(&self) -> &str {
        &self.shape.user
    }

    pub(crate) fn contents(&self) -> impl Iterator<Item = &Digest> {
        self.script.iter().chain([&self.environment])
    }

    pub fn all_tasks(&self) -> TaskSet {
        TaskSet::from(0..self.spec.task_count())
    }

    /// Whether `id` is this job's, or one of those that it reserved for its tasks.
    pub fn covers(&self, id: JobId) -> bool {
        id.0.checked_sub(self.id.0).is_some_and(|task| task < self.spec.task_count().into())
    }

    /// The one task of an array that `target` names, or None if it names the whole job.
    pub fn task_named(&self, target: Target) -> Result<Option<u32>, Refusal> {
        let task = match (target.index, &self.spec.array) {
            (None, _) if target.id == self.id => return Ok(None),
            (None, _) if self.covers(target.id) => (target.id.0 - self.id.0).try_into().ok(),
            (Some(index), Some(array)) if target.id == self.id => array.task_of(index),
            // As a job's variables name it.
            (Some(0), None) => return Ok(None),
            _ => None,
        };
        task.map(Some).ok_or(Refusal::NoSuchJob(target))
    }

    pub fn check_access(&self, caller: &Caller) -> Result<(), Refusal> {
        if caller.is_admin || caller.user == self.owner() {
            return Ok(());
        }
        Err(Refusal::NotYours { job: self.id, owner: self.owner().to_owned() })
    }

    pub fn unheld(&self) -> TaskSet {
        self.queued.without(&self.hold)
    }

    /// The tasks that wait only for resources.
    pub fn ready(&self) -> TaskSet {
        match &self.gate {
            _ if self.is_early => TaskSet::default(),
            Some(gate) => self.unheld().without(&gate.shut),
            None => self.unheld(),
        }
    }

    /// Whether it has tasks in the queue, and none that is ready.
    pub(crate) fn is_blocked(&self) -> bool {
        !self.queued.is_empty() && self.ready().is_empty()
    }

    pub(crate) fn unfinished(&self) -> u32 {
        self.spec.task_count().saturating_sub(self.past.endings.values().map(TaskSet::len).sum())
    }

    pub(crate) fn begin_at(&mut self, begin: Timestamp, now: Timestamp) {
        if self.is_early || begin > now {
            (self.is_early, self.waiting_since) = (begin > now, begin.max(now));
        }
    }

    pub fn is_throttled(&self) -> bool {
        let throttle = self.spec.array.as_ref().and_then(|array| array.throttle);
        throttle.is_some_and(|most| self.grants.len() >= most as usize)
    }

    /// Whether the job itself would allow another grant.
    pub fn is_startable(&self) -> bool {
        !self.is_throttled() && !self.ready().is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.queued.is_empty() && self.grants.is_empty()
    }

    /// How often a task that has no result has run, and where it last did.
    pub fn past_attempts(&self, task: u32) -> (u32, Option<NodeId>) {
        self.past.reruns.get(&task).map_or((0, None), |reruns| (reruns.attempts, reruns.node))
    }

    /// How often a task that has no result has lost the race for a seat.
    pub fn past_denials(&self, task: u32) -> u32 {
        self.past.reruns.get(&task).map_or(0, |reruns| reruns.denials)
    }

    /// Of the first of these tasks, in its earlier attempts.
    pub fn past_preemptions(&self, tasks: &TaskSet) -> u32 {
        tasks
            .first()
            .and_then(|task| self.past.reruns.get(&task))
            .map_or(0, |reruns| reruns.preemptions)
    }

    /// The waiting tasks that have never started.
    pub(crate) fn unrun(&self) -> TaskSet {
        self.queued.without(&self.past.reruns.keys().copied().collect())
    }

    /// After which those are of no use.
    pub fn expiry(&self) -> Option<Timestamp> {
        let worth = self.spec.worth.as_ref().filter(|_| !self.unrun().is_empty())?;
        worth.expiry(self.submitted_at, self.shape.time_limit)
    }

    pub fn most_past_attempts(&self) -> u32 {
        let ended = self.past.endings.keys().map(|ending| ending.attempts);
        ended.chain(self.past.reruns.values().map(|reruns| reruns.attempts)).max().unwrap_or(0)
    }

    pub fn ending_of(&self, task: u32) -> Option<Ending> {
        self.past.endings.iter().find(|(_, tasks)| tasks.contains(task)).map(|(ending, _)| *ending)
    }

    pub fn lap_of(&self, task: u32) -> Option<&Lap> {
        self.past
            .laps
            .get_prev(&task)
            .filter(|(first, lap)| task - *first < lap.tasks)
            .map(|(_, lap)| lap)
    }

    pub(crate) fn time(&mut self, tasks: &TaskSet, grant: &Grant, now: Timestamp, usage: Usage) {
        let usage = Usage { cpu_time: usage.cpu_time / tasks.len().max(1), ..usage };
        let room = limits::RECORDS_PER_JOB.saturating_sub(self.past.laps.len());
        for run in
            tasks.runs().take(room).filter(|_| self.spec.array.is_some() || grant.attempt > 1)
        {
            self.past.laps.insert(
                run.start,
                Lap {
                    tasks: run.len() as u32,
                    started_at: grant.granted_at,
                    ended_at: now,
                    run_time: grant.run_time(now),
                    usage,
                },
            );
        }
    }

    /// The ending that speaks for the whole job.
    pub fn worst_ending(&self) -> Option<Ending> {
        self.past.endings.keys().copied().max_by_key(|ending| match ending.result.state {
            JobState::Completed => 0,
            JobState::Cancelled => 1,
            JobState::Failed => 3,
            _ => 2,
        })
    }

    pub fn state(&self) -> JobState {
        match self.worst_ending() {
            Some(worst) if self.is_finished() => worst.result.state,
            _ if !self.grants.is_empty() => JobState::Running,
            _ if self.unheld().is_empty() => JobState::Held,
            _ => JobState::Pending,
        }
    }

    /// A grant runs one task at a time, so the rest of its range counts as pending.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::from([
            (JobState::Running, self.grants.len() as u32),
            (JobState::Held, self.queued.and(&self.hold).len()),
        ]);
        for (ending, tasks) in &self.past.endings {
            *tally.entry(ending.result.state).or_default() += tasks.len();
        }
        let pending = self.spec.task_count().saturating_sub(tally.values().sum());
        tally.insert(JobState::Pending, pending);
        tally.retain(|_, count| *count > 0);
        tally
    }

    pub(crate) fn has_rerun_among(&self, tasks: &TaskSet) -> bool {
        self.past.reruns.iter().any(|(task, reruns)| reruns.attempts > 0 && tasks.contains(*task))
    }

    pub(crate) fn end(&mut self, tasks: &TaskSet, ending: Ending) {
        if !tasks.is_empty() {
            self.past.endings.entry(ending).or_default().add(tasks);
            self.past.uncounted.push((ending, tasks.len()));
            self.past.reruns.retain(|task, _| !tasks.contains(*task));
        }
    }

    /// Ends tasks that are not running.
    pub(crate) fn cancel(&mut self, tasks: TaskSet) {
        self.give_up(tasks, JobState::Cancelled);
    }

    pub(crate) fn give_up(&mut self, mut tasks: TaskSet, state: JobState) {
        let result = TaskResult::without_exit(state);
        let reruns: Vec<_> =
            self.past.reruns.extract_if(.., |task, _| tasks.contains(*task)).collect();
        for (task, Reruns { attempts, node, .. }) in reruns {
            self.end(&tasks.take(&TaskSet::one(task)), Ending { result, node, attempts });
        }
        self.end(&tasks, Ending { result, node: None, attempts: 0 });
    }

    /// Takes back a grant whose fate can never be known. Whether it runs again is for people to say.
    pub(crate) fn disown(&mut self, id: GrantId, grant: &Grant) {
        self.grants.retain(|other| *other != id);
        // A range may have run anywhere up to its end, but its first task is sure to have started.
        if let Some(task) = grant.tasks.first() {
            let reruns = self.past.reruns.entry(task).or_default();
            (reruns.attempts, reruns.node) = (grant.attempt, Some(grant.node));
        }
        self.queued.add(&grant.tasks.without(&grant.cancelled));
        self.cancel(grant.tasks.and(&grant.cancelled));
    }

    /// Nobody would be there for an attached job when it is released, so that one is cancelled.
    pub(crate) fn hold_over(&mut self) {
        (self.hold, self.booking) = (self.all_tasks(), None);
        if self.spec.io == Io::Attached {
            let queued = std::mem::take(&mut self.queued);
            self.cancel(queued);
        }
    }

    /// For a cluster that knows the nodes by other ids.
    pub(crate) fn renumber_nodes(&mut self, mut new_id: impl FnMut(NodeId) -> NodeId) {
        for (ending, tasks) in std::mem::take(&mut self.past.endings) {
            let ending = Ending { node: ending.node.map(&mut new_id), ..ending };
            self.past.endings.entry(ending).or_default().add(&tasks);
        }
        self.past.reruns.values_mut().for_each(|reruns| reruns.node = reruns.node.map(&mut new_id));
        self.past.other_nodes.iter_mut().for_each(|node| *node = new_id(*node));
        self.past.last_grant = None;
        Arc::make_mut(&mut self.shape).shunned.clear();
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let ended = self.past.endings.keys().map(|ending| ending.node);
        let interrupted = self.past.reruns.values().map(|reruns| reruns.node);
        ended.chain(interrupted).flatten().chain(self.past.other_nodes.iter().copied())
    }

    /// Requeues a task whose attempt was cut short, or gives it up.
    pub(crate) fn interrupt(&mut self, task: u32, node: NodeId, is_loss: bool) {
        let reruns = self.past.reruns.entry(task).or_default();
        reruns.attempts = reruns.attempts.saturating_add(1);
        reruns.losses += u32::from(is_loss);
        reruns.node = Some(node);
        let Reruns { attempts, losses, node, .. } = *reruns;
        if self.spec.requeue && losses < MOST_LOSSES {
            self.queued.insert(task);
        } else {
            let result = TaskResult::without_exit(JobState::Lost);
            self.end(&TaskSet::one(task), Ending { result, node, attempts });
        }
    }
}

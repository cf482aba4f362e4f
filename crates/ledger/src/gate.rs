//! Which of a job's tasks its dependencies let through.

use rota_model::{
    Dependency, JobId, JobSpec, JobState, Milestone, Reason, Refusal, Target, TaskSet,
};
use serde::{Deserialize, Serialize};

use crate::Job;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub(crate) awaited: Vec<Awaited>,
    /// The tasks that may not start.
    pub(crate) shut: TaskSet,
    /// Those of them that never may.
    pub(crate) doomed: TaskSet,
}

/// One dependency, and what is known of it for each task of the job that has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awaited {
    pub(crate) dependency: Dependency,
    pub(crate) upstream: JobId,
    watch: Watch,
    is_over: bool,
    met: TaskSet,
    failed: TaskSet,
}

/// Which changes of a job matter to a dependent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Watch {
    /// Its first start and its end.
    Job,
    EveryTask,
    Task(u32),
}

impl Awaited {
    /// `spec` is that of the job that has the dependency.
    pub fn new(dependency: Dependency, upstream: &Job, spec: &JobSpec) -> Result<Self, Refusal> {
        let watch = match dependency {
            Dependency::Singleton => Watch::Job,
            Dependency::After(milestone, target) => match upstream.task_named(target)? {
                Some(task) => Watch::Task(task),
                None if milestone != Milestone::Each => Watch::Job,
                None if upstream.spec.array.is_some() && spec.array.is_some() => Watch::EveryTask,
                None => {
                    return Err(Refusal::Invalid(
                        "`each` goes between two arrays; write `ok`".into(),
                    ));
                }
            },
        };
        let mut awaited =
            Self { upstream: upstream.id, watch, is_over: false, ..Self::open(dependency) };
        awaited.learn(upstream, &upstream.all_tasks(), spec);
        Ok(awaited)
    }

    /// For a singleton that has nothing to wait for.
    pub(crate) fn met(spec: &JobSpec) -> Self {
        Self { met: (0..spec.task_count()).into(), ..Self::open(Dependency::Singleton) }
    }

    fn open(dependency: Dependency) -> Self {
        let (met, failed) = Default::default();
        Self { dependency, upstream: JobId(0), watch: Watch::Job, is_over: true, met, failed }
    }

    /// Of the upstream job's tasks, only `changed` may have news.
    pub(crate) fn learn(&mut self, upstream: &Job, changed: &TaskSet, spec: &JobSpec) {
        self.is_over = upstream.is_finished();
        if let (Watch::EveryTask, Some(theirs), Some(ours)) =
            (self.watch, &upstream.spec.array, &spec.array)
        {
            for (ending, tasks) in &upstream.endings {
                let is_met = ending.result.state == JobState::Completed;
                let known = if is_met { &mut self.met } else { &mut self.failed };
                known.add(&ours.counterparts(theirs, &changed.and(tasks)));
            }
        }
        // A task with no counterpart waits for the whole array.
        let (has_started, end) = match self.watch {
            Watch::Task(task) => (
                !upstream.queued.contains(task),
                upstream.ending_of(task).map(|end| end.result.state),
            ),
            _ => (upstream.started_at.is_some(), self.is_over.then(|| upstream.state())),
        };
        let milestone = match self.dependency {
            Dependency::After(milestone, _) => milestone,
            Dependency::Singleton => Milestone::End,
        };
        let is_met = match (milestone, end) {
            (Milestone::Start, _) if has_started => true,
            (_, None) => return,
            (Milestone::Start | Milestone::End, _) => true,
            (Milestone::Failure, Some(state)) => state != JobState::Completed,
            (Milestone::Success | Milestone::Each, Some(state)) => state == JobState::Completed,
        };
        let open = TaskSet::from(0..spec.task_count()).without(&self.met).without(&self.failed);
        (if is_met { &mut self.met } else { &mut self.failed }).add(&open);
    }

    fn target(&self) -> Target {
        match self.dependency {
            Dependency::After(_, target) => target,
            Dependency::Singleton => self.upstream.into(),
        }
    }
}

impl Gate {
    /// None once every task may pass.
    pub(crate) fn new(awaited: Vec<Awaited>, spec: &JobSpec) -> Option<Box<Self>> {
        let all = TaskSet::from(0..spec.task_count());
        let in_any = |tasks: fn(&Awaited) -> &TaskSet| {
            let mut union = TaskSet::default();
            awaited.iter().for_each(|one| union.add(tasks(one)));
            union
        };
        let in_all = |tasks: fn(&Awaited) -> &TaskSet| {
            awaited.iter().fold(all.clone(), |common, one| common.and(tasks(one)))
        };
        let (met, doomed) = match spec.after.is_any && !awaited.is_empty() {
            true => (in_any(|one| &one.met), in_all(|one| &one.failed)),
            false => (in_all(|one| &one.met), in_any(|one| &one.failed)),
        };
        let shut = all.without(&met);
        (!shut.is_empty()).then(|| Box::new(Self { awaited, shut, doomed }))
    }

    pub(crate) fn watches(&self) -> impl Iterator<Item = (JobId, Watch)> {
        self.awaited.iter().filter(|one| !one.is_over).map(|one| (one.upstream, one.watch))
    }

    /// Why the gate stops these tasks, if it stops them all.
    pub fn reason(&self, tasks: &TaskSet) -> Option<Reason> {
        let hopeful = tasks.without(&self.doomed);
        if hopeful.is_empty() {
            let culprit = self.awaited.iter().find(|one| !one.failed.and(tasks).is_empty())?;
            return Some(Reason::NeverAfter(culprit.target()));
        }
        let is_open = |one: &&Awaited| !hopeful.without(&one.met).without(&one.failed).is_empty();
        let first =
            self.awaited.iter().find(is_open).filter(|_| hopeful.without(&self.shut).is_empty());
        first.map(|one| Reason::After(one.target()))
    }
}

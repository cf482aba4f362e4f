//! Which of a job's tasks its dependencies let through.

use imbl::OrdMap;
use rota_model::{
    Dependency, JobId, JobSpec, JobState, Milestone, Reason, Refusal, Target, TaskSet,
};
use serde::{Deserialize, Serialize};

use crate::Job;

/// News of one job costs the same however many others are awaited: a dependency leaves `open` once
/// it is decided, and only its effect stays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub(crate) open: Watched,
    is_any: bool,
    all: TaskSet,
    /// The tasks that one dependency has decided: let through where any is enough, or else doomed.
    decided: TaskSet,
    /// The tasks for which each that has left `open` went the other way.
    unanimous: TaskSet,
    /// The first that failed.
    culprit: Option<Target>,
    /// The tasks that may not start.
    pub(crate) shut: TaskSet,
    /// Those of them that never may.
    pub(crate) doomed: TaskSet,
}

pub(crate) type Watched = OrdMap<(JobId, Watch), Vec<Awaited>>;

/// One dependency, and what is known of it for each task of the job that has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awaited {
    pub(crate) dependency: Dependency,
    upstream: JobId,
    watch: Watch,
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
        let mut awaited = Self { upstream: upstream.id, watch, ..Self::open(dependency) };
        awaited.learn(upstream, &upstream.all_tasks(), spec);
        Ok(awaited)
    }

    /// For a singleton that has nothing to wait for.
    pub(crate) fn met(spec: &JobSpec) -> Self {
        Self { met: (0..spec.task_count()).into(), ..Self::open(Dependency::Singleton) }
    }

    fn open(dependency: Dependency) -> Self {
        let (met, failed) = Default::default();
        Self { dependency, upstream: JobId(0), watch: Watch::Job, met, failed }
    }

    /// Of the upstream job's tasks, only `changed` may have news.
    pub(crate) fn learn(&mut self, upstream: &Job, changed: &TaskSet, spec: &JobSpec) {
        if let (Watch::EveryTask, Some(theirs), Some(ours)) =
            (self.watch, &upstream.spec.array, &spec.array)
        {
            for (ending, tasks) in &upstream.past.endings {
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
            _ => (
                upstream.past.started_at.is_some(),
                upstream.is_finished().then(|| upstream.state()),
            ),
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
    pub(crate) fn new(awaited: Vec<Awaited>, spec: &JobSpec) -> Box<Self> {
        let (all, is_any) =
            (TaskSet::from(0..spec.task_count()), spec.after.is_any && !awaited.is_empty());
        let (open, decided, culprit, shut, doomed) = Default::default();
        let mut gate =
            Self { open, is_any, unanimous: all.clone(), all, decided, culprit, shut, doomed };
        gate.take_in(awaited);
        Box::new(gate)
    }

    /// Takes new dependencies, or those that were taken out of `open` to hear some news.
    pub(crate) fn take_in(&mut self, awaited: Vec<Awaited>) {
        let is_any = self.is_any;
        let sides = |one: &Awaited| {
            if is_any {
                (one.met.clone(), one.failed.clone())
            } else {
                (one.failed.clone(), one.met.clone())
            }
        };
        for one in awaited {
            let (deciding, other) = sides(&one);
            self.decided.add(&deciding);
            self.culprit = self.culprit.or((!one.failed.is_empty()).then(|| one.target()));
            if deciding.len() + other.len() == self.all.len() {
                self.unanimous = self.unanimous.and(&other);
            } else {
                self.open.entry((one.upstream, one.watch)).or_default().push(one);
            }
        }
        let (mut common, mut open) = (self.unanimous.clone(), self.open.values().flatten());
        while !common.is_empty()
            && let Some(one) = open.next()
        {
            common = common.and(&sides(one).1);
        }
        let (met, doomed) =
            if is_any { (&self.decided, &common) } else { (&common, &self.decided) };
        (self.shut, self.doomed) = (self.all.without(met), doomed.clone());
    }

    /// Why the gate stops these tasks, if it stops them all.
    pub fn reason(&self, tasks: &TaskSet) -> Option<Reason> {
        let hopeful = tasks.without(&self.doomed);
        if hopeful.is_empty() {
            return self.culprit.filter(|_| !tasks.is_empty()).map(Reason::NeverAfter);
        }
        let is_open = |one: &&Awaited| !hopeful.without(&one.met).without(&one.failed).is_empty();
        let first = self
            .open
            .values()
            .flatten()
            .find(is_open)
            .filter(|_| hopeful.without(&self.shut).is_empty());
        first.map(|one| Reason::After(one.target()))
    }
}

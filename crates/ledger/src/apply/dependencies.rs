//! Passes the news of one job on to those that wait for it.

use std::sync::Arc;

use rota_model::{Dependency, JobId, Refusal, TaskSet};

use crate::gate::Watch;
use crate::index::name_hash;
use crate::{Awaited, Gate, Job, Ledger};

/// A change to a job that others wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct News {
    job: Arc<Job>,
    /// The tasks that have started or ended.
    tasks: TaskSet,
    /// The job as a whole has.
    is_milestone: bool,
}

impl News {
    pub fn between(before: &Job, job: Arc<Job>) -> Self {
        let mut tasks = before.queued.without(&job.queued);
        for (ending, ended) in &job.past.endings {
            tasks.add(
                &before
                    .past
                    .endings
                    .get(ending)
                    .map_or_else(|| ended.clone(), |old| ended.without(old)),
            );
        }
        let is_milestone = job.is_finished() || before.past.started_at != job.past.started_at;
        Self { job, tasks, is_milestone }
    }
}

impl Ledger {
    /// `settled` tells of the jobs that have left the ledger.
    pub(super) fn awaited_by(
        &self,
        job: &Job,
        settled: &[Awaited],
    ) -> Result<Vec<Awaited>, Refusal> {
        let awaited = |&dependency: &Dependency| {
            let Dependency::After(_, target) = dependency else {
                return self.namesake(job, job.id);
            };
            if !self.has_issued(target.id) {
                return Err(Refusal::NoSuchJob(target));
            }
            // So no jobs can ever wait for each other.
            Refusal::invalid_unless(target.id < job.id, "a job can depend only on earlier jobs")?;
            match self.job(target.id) {
                Some(upstream) => Awaited::new(dependency, upstream, &job.spec),
                None => {
                    let known = settled.iter().find(|one| one.dependency == dependency);
                    known.cloned().ok_or(Refusal::Retired(target.id))
                }
            }
        };
        job.spec.after.list.iter().map(awaited).collect()
    }

    /// A singleton waits for the latest job of its user and name, and then for the one before.
    fn namesake(&self, job: &Job, before: JobId) -> Result<Awaited, Refusal> {
        let hash = name_hash(job);
        let earlier = self.index.namesakes.range((hash, JobId(0))..(hash, before)).rev();
        let mut earlier = earlier.filter_map(|(_, id)| self.state.jobs.get(id));
        match earlier
            .find(|other| (&other.owner(), &other.spec.name) == (&job.owner(), &job.spec.name))
        {
            Some(upstream) => Awaited::new(Dependency::Singleton, upstream, &job.spec),
            None => Ok(Awaited::met(&job.spec)),
        }
    }

    pub(super) fn has_dependents(&self, id: JobId) -> bool {
        self.index
            .dependents
            .get_next(&(id, Watch::Job, JobId(0)))
            .is_some_and(|(job, ..)| *job == id)
    }

    /// A loop and not a recursion, since one failure may end a chain of any length.
    pub(super) fn spread_news(&mut self) {
        while let Some(news) = self.news.pop_front() {
            self.audience(&news).into_iter().for_each(|(watch, id)| self.inform(id, watch, &news));
        }
    }

    fn audience(&self, news: &News) -> Vec<(Watch, JobId)> {
        let watches = match news.is_milestone {
            true => vec![(Watch::Job, Watch::Task(u32::MAX))],
            false if news.tasks.is_empty() => Vec::new(),
            false => {
                let runs =
                    news.tasks.runs().map(|run| (Watch::Task(run.start), Watch::Task(run.end - 1)));
                runs.chain([(Watch::EveryTask, Watch::EveryTask)]).collect()
            }
        };
        let (id, dependents) = (news.job.id, &self.index.dependents);
        let watchers =
            |(first, last)| dependents.range((id, first, JobId(0))..=(id, last, JobId(u64::MAX)));
        watches
            .into_iter()
            .flat_map(watchers)
            .map(|(_, watch, dependent)| (*watch, *dependent))
            .collect()
    }

    fn inform(&mut self, id: JobId, watch: Watch, news: &News) {
        let key = (news.job.id, watch);
        let Some(job) = self.state.jobs.get(&id) else { return };
        let Some(mut awaited) = job.gate.as_ref().and_then(|gate| gate.open.get(&key)).cloned()
        else {
            return;
        };
        for one in &mut awaited {
            one.learn(&news.job, &news.tasks, &job.spec);
            if one.dependency == Dependency::Singleton
                && let Ok(next) = self.namesake(job, id)
            {
                *one = next;
            }
        }
        self.change_job(id, |job| {
            let Some(mut gate) = job.gate.take() else { return };
            gate.open.remove(&key);
            gate.take_in(awaited);
            job.pass(gate);
        });
    }
}

impl Job {
    pub(super) fn await_all(&mut self, awaited: Vec<Awaited>) {
        self.pass(Gate::new(awaited, &self.spec));
    }

    /// Ends the tasks that could never start, unless the job asked to stay.
    fn pass(&mut self, gate: Box<Gate>) {
        if !self.spec.stays_pending {
            let doomed = self.queued.take(&gate.doomed);
            self.past.error =
                self.past.error.take().or(gate.reason(&doomed).map(|reason| reason.to_string()));
            self.cancel(doomed);
        }
        self.gate = (!gate.shut.is_empty()).then_some(gate);
    }
}

//! What a node reports of a grant, and what that says of its box.

use std::sync::Arc;
use std::time::Duration;

use rota_model::{
    Exit, GrantId, Io, JobId, JobState, NodeId, Progress, Refusal, Release, TaskResult, TaskSet,
    Timestamp,
};

use super::ensure_current;
use crate::{Ending, Grant, Job, Ledger, Member, QUICK, Run};

impl Ledger {
    /// A grant that is gone was superseded, and what its node says of it no longer counts.
    pub(super) fn report(
        &mut self,
        node: NodeId,
        id: GrantId,
        progress: &Progress,
    ) -> Result<(), Refusal> {
        let mut grant = self.grant(id).ok_or(Refusal::Outdated)?.clone();
        ensure_current(grant.boot_of(node).is_some())?;
        ensure_current(progress.results.keys().all(|result| result.state.is_final()))?;

        // After a mishap it is rota that evicts, and not a shutdown.
        grant.evicted |= progress.evicted && grant.crew.iter().all(|crew| crew.mishap.is_none());
        grant.is_delivering |= progress.is_delivering && node == grant.node;
        grant.stuck.clone_from(&progress.stuck);
        let is_first = node == grant.node;
        match grant.crew.as_mut().map(|crew| crew.hear(node, is_first, progress)) {
            None => self.conclude(id, grant, progress, node),
            Some(None) => self.revise(id, grant),
            Some(Some((outcome, refuser))) => {
                let refuser = refuser.unwrap_or(grant.node);
                self.conclude(id, grant, &outcome, refuser)
            }
        }
        Ok(())
    }

    /// `progress` speaks for the whole grant. If it has a refusal, that is `node`'s.
    fn conclude(&mut self, id: GrantId, mut grant: Grant, progress: &Progress, node: NodeId) {
        let is_attached = self.job(grant.job).is_some_and(|job| job.spec.io == Io::Attached);
        let (now, before) = (self.now(), grant.tasks.clone());
        // A keeper counts from the start to the end.
        let suspended_for = now.since(grant.granted_at).saturating_sub(grant.run_time(now));
        let progress = &Progress {
            run_time: progress.run_time.saturating_sub(suspended_for),
            ..progress.clone()
        };
        self.change_job(grant.job, |job| {
            take_results(job, &mut grant, progress, now);
            if progress.ended {
                job.grants.retain(|other| *other != id);
            }
        });
        if let Some(wait) = grant.range_wait {
            let settled = if progress.ended { before } else { before.without(&grant.tasks) };
            self.count_starts(&grant, wait, settled.and(&progress.started).len());
        }
        if progress.ended {
            self.count_efficiency(&grant, progress);
            self.release(id);
            if progress.was_denied {
                self.pause_seats(&grant);
            }
            let results = progress.results.values().map(TaskSet::len).sum();
            if let Some(time) = progress.run_time.checked_div(results) {
                let (limit, cpus) = (grant.shape.time_limit, grant.shape.demand.least_cpus());
                self.account_mut(&grant.shape.user).remember(Run { time, limit, cpus });
                if !is_attached {
                    self.judge_box(&grant, progress, time);
                }
            }
            progress.refusal.as_ref().inspect(|refusal| {
                self.shun(grant.job, node, refusal, progress.is_refusal_passing)
            });
        } else {
            self.revise(id, grant);
        }
    }

    /// Or the task would lose the same race again, before the probe has seen why.
    fn pause_seats(&mut self, grant: &Grant) {
        let races = grant
            .shape
            .licenses(&self.state.policy)
            .filter_map(|(name, it)| Some((name, it.lost_race.as_ref()?)));
        self.state
            .seat_pauses
            .extend(races.map(|(name, race)| (name.clone(), self.state.now + race.pause)));
    }

    /// `time` is what each task took.
    fn judge_box(&mut self, grant: &Grant, progress: &Progress, time: Duration) {
        let (now, with) =
            (self.now(), |state| progress.results.iter().filter(move |(it, _)| it.state == state));
        if with(JobState::Completed).next().is_some() {
            self.account_mut(&grant.shape.user).streaks.succeed(grant.node, now);
            return;
        }
        let could_run = |(node, member): (NodeId, &Member)| {
            node != grant.node && grant.shape.offer(&member.host, self.policy()).is_ok()
        };
        let is_spared = self.level() >= Release::SPARES_ONLY_BOX && !self.members().any(could_run);
        let streaks = &mut self.account_mut(&grant.shape.user).streaks;
        if time < QUICK && !is_spared {
            with(JobState::Failed).for_each(|(result, tasks)| {
                streaks.fail(grant.node, tasks.len(), (grant.job, result.exit), now)
            });
        }
    }

    /// A box without the job's folder or user must not fail the whole queue, so a job fails of
    /// that only when no other box is left to try.
    fn shun(&mut self, id: JobId, node: NodeId, refusal: &str, is_passing: bool) {
        self.change_job(id, |job| _ = Arc::make_mut(&mut job.shape).shunned.insert(node));
        let Some(job) = self.state.jobs.get(&id) else { return };
        let has_hope = is_passing || self.boxes_for(job).count() >= job.shape.demand.nodes as usize;
        self.change_job(id, |job| {
            job.past.refusal = Some(refusal.into());
            if !has_hope {
                let (result, tasks) =
                    (TaskResult::of(Exit::CANNOT_START), job.queued.take(&job.ready()));
                job.end(&tasks, Ending { result, node: Some(node), attempts: 1 });
                job.past.error.get_or_insert_with(|| refusal.into());
            }
        });
    }

    pub(super) fn pardon(&mut self) {
        let queues = self.queues().filter(|(shape, _)| !shape.shunned.is_empty());
        let jobs: Vec<JobId> = queues.flat_map(|(_, jobs)| jobs).map(|(_, job)| *job).collect();
        for id in jobs {
            self.change_job(id, |job| Arc::make_mut(&mut job.shape).shunned.clear());
        }
    }
}

/// Moves out of the grant each task whose fate `progress` tells.
fn take_results(job: &mut Job, grant: &mut Grant, progress: &Progress, now: Timestamp) {
    let (node, attempts) = (Some(grant.node), grant.attempt);
    if progress.ended {
        job.past.preemptions +=
            grant.preemptions.saturating_sub(job.past_preemptions(&grant.tasks));
        job.past.denials += u32::from(progress.was_denied);
    }
    // Until its processes are gone a grant keeps a task, so that a cancel can reach them.
    let mut known = TaskSet::default();
    progress.results.values().for_each(|tasks| known.add(tasks));
    if !progress.ended && progress.started.without(&known).and(&grant.tasks).is_empty() {
        return;
    }

    let again = TaskSet::from_iter(grant.requeueing.as_ref().and_then(|it| it.again))
        .without(&grant.cancelled);
    job.time(&grant.tasks.and(&known).without(&again), grant, now, progress.usage);
    for (&result, tasks) in &progress.results {
        job.end(&grant.tasks.take(&tasks.without(&again)), Ending { result, node, attempts });
    }
    if progress.closed {
        let mut unstarted = grant.tasks.take(&grant.tasks.without(&progress.started));
        job.cancel(unstarted.take(&grant.cancelled));
        if let Some(task) = unstarted.first().filter(|_| grant.requeueing.is_some()) {
            job.past.reruns.entry(task).or_default().preemptions = grant.preemptions;
        }
        job.queued.add(&unstarted);
    }
    if job.past.error.is_none() {
        job.past.error.clone_from(&progress.error);
    }
    if !progress.ended {
        // A task has outlasted its range, so the pace is not what it was.
        job.past.pace = None;
        return;
    }

    let result = TaskResult::without_exit(JobState::Cancelled);
    job.end(&grant.tasks.take(&grant.cancelled), Ending { result, node, attempts });
    for task in grant.tasks.iter() {
        job.interrupt(task, grant.node, !grant.evicted && !progress.was_denied);
        job.past.reruns.entry(task).and_modify(|reruns| {
            reruns.preemptions = grant.preemptions;
            reruns.denials += u32::from(progress.was_denied);
        });
    }
    if job.most_past_attempts() == 0 && job.grants.len() == 1 {
        // Nothing has run after all.
        job.past.started_at = None;
    }
    job.past.run_time = job.past.run_time.saturating_add(progress.run_time);
    job.past.usage = job.past.usage.and(progress.usage);
    job.past.pace = progress.run_time.checked_div(known.len()).or(job.past.pace);
}

use std::collections::BTreeSet;
use std::sync::Arc;

use rota_model::{Exit, GrantId, JobId, JobState, NodeId, Progress, Refusal, TaskResult, TaskSet};

use super::ensure_current;
use crate::{Ending, Grant, Job, Ledger, Placement};

impl Ledger {
    /// A planner's bug, or a deposed leader's plan, stops here.
    pub(super) fn place(&mut self, placement: &Placement) -> Result<(), Refusal> {
        let Placement { job: job_id, ref tasks, node, boot, leased } = *placement;
        let job = self.state.jobs.get(&job_id).ok_or(Refusal::Outdated)?;
        let member = self.member(node).ok_or(Refusal::Outdated)?;
        let first = tasks.first().ok_or(Refusal::Outdated)?;
        let demand = &job.spec.demand;
        let charge = demand.charge_on(member.host.capacity).ok_or(Refusal::Outdated)?;
        ensure_current(member.takes_work() && member.host.boot == boot)?;
        ensure_current(!job.is_throttled() && tasks.and(&job.ready()) == *tasks)?;
        // After a power cut nobody knows which tasks of a range ran, and all share one attempt.
        ensure_current(tasks.len() == 1 || (job.spec.requeue && !job.has_rerun_among(tasks)))?;
        ensure_current(self.free_on(node).covers(charge))?;
        ensure_current(demand.licenses.iter().all(|(name, n)| self.seats_free(name) >= *n))?;

        let now = self.now();
        let grant = Grant {
            job: job_id,
            node,
            boot,
            tasks: tasks.clone(),
            cancelled: TaskSet::default(),
            attempt: job.past_attempts(first).0.saturating_add(1),
            charge,
            granted_at: now,
            born: self.age(),
            evicted: false,
            lease: leased.then_some(self.policy().node_lease),
        };
        self.state.counters.grants += 1;
        let id = GrantId(self.state.counters.grants);
        self.index.add_grant(id, &grant, demand);
        self.state.grants.insert(id, Arc::new(grant));
        self.change_job(job_id, |job| {
            job.queued.take(tasks);
            job.grants.push(id);
            job.last_grant = Some((id, node));
            job.started_at.get_or_insert(now);
        });
        Ok(())
    }

    /// A grant that is gone was superseded, and what its node says of it no longer counts.
    pub(super) fn report(
        &mut self,
        node: NodeId,
        id: GrantId,
        progress: &Progress,
    ) -> Result<(), Refusal> {
        let mut grant = self.grant(id).ok_or(Refusal::Outdated)?.clone();
        let spec = self.state.jobs.get(&grant.job).ok_or(Refusal::Outdated)?.spec.clone();
        ensure_current(grant.node == node)?;
        ensure_current(progress.results.keys().all(|result| result.state.is_final()))?;

        grant.evicted |= progress.evicted;
        self.change_job(grant.job, |job| {
            settle(job, &mut grant, progress);
            if progress.ended {
                job.grants.retain(|other| *other != id);
            }
        });
        if progress.ended {
            self.index.remove_grant(id, &grant, &spec.demand);
            self.state.grants.remove(&id);
            progress.refusal.as_ref().inspect(|refusal| self.shun(grant.job, node, refusal));
        } else {
            self.state.grants.insert(id, Arc::new(grant));
        }
        Ok(())
    }

    /// A box without the job's folder or user must not fail the whole queue, so a job fails of
    /// that only when no other box is left to try.
    fn shun(&mut self, id: JobId, node: NodeId, refusal: &str) {
        self.change_shunned(id, |shunned| _ = shunned.insert(node));
        let Some(job) = self.state.jobs.get(&id) else { return };
        let has_hope = self.boxes_for(job).next().is_some();
        self.change_job(id, |job| {
            job.refusal = Some(refusal.into());
            if !has_hope {
                let (result, tasks) =
                    (TaskResult::of(Exit::CANNOT_START), job.queued.take(&job.ready()));
                job.end(&tasks, Ending { result, node: Some(node), attempts: 1 });
                job.error.get_or_insert_with(|| refusal.into());
            }
        });
    }

    pub(super) fn pardon(&mut self) {
        let queues = self.queues().filter(|(shape, _)| !shape.shunned.is_empty());
        let jobs: Vec<JobId> = queues.flat_map(|(_, jobs)| jobs).copied().collect();
        jobs.into_iter().for_each(|job| self.change_shunned(job, BTreeSet::clear));
    }

    pub(super) fn extend_leases(&mut self) {
        for (id, grant) in self.state.grants.clone() {
            // The wait for a suspect's lease has begun, and the node cannot use a longer one.
            let trusted = self.member(grant.node).is_some_and(|node| node.suspicion.is_none());
            let lease = grant.lease_earned(self.policy().node_lease, self.age());
            if trusted && lease.is_some() {
                self.state.grants.insert(id, Arc::new(Grant { lease, ..Grant::clone(&grant) }));
            }
        }
    }

    pub(super) fn expire(&mut self, id: GrantId, suspicion: u64) -> Result<(), Refusal> {
        let grant = self.grant(id).ok_or(Refusal::Outdated)?;
        let member = self.member(grant.node).ok_or(Refusal::Outdated)?;
        ensure_current(member.suspicion == Some(suspicion))?;
        ensure_current(member.patience_with(grant, self.policy()).is_some())?;
        self.report(grant.node, id, &Progress::unknown())
    }
}

/// Moves out of the grant each task whose fate `progress` tells.
fn settle(job: &mut Job, grant: &mut Grant, progress: &Progress) {
    let (node, attempts) = (Some(grant.node), grant.attempt);
    // Until its processes are gone a grant keeps a task, so that a cancel can reach them.
    let mut known = TaskSet::default();
    progress.results.values().for_each(|tasks| known.add(tasks));
    if !progress.ended && progress.started.without(&known).and(&grant.tasks).is_empty() {
        return;
    }

    for (&result, tasks) in &progress.results {
        job.end(&grant.tasks.take(tasks), Ending { result, node, attempts });
    }
    if progress.closed {
        let mut unstarted = grant.tasks.take(&grant.tasks.without(&progress.started));
        job.cancel(unstarted.take(&grant.cancelled));
        job.queued.add(&unstarted);
    }
    if job.error.is_none() {
        job.error.clone_from(&progress.error);
    }
    if !progress.ended {
        // A task has outlasted its range, so the pace is not what it was.
        job.pace = None;
        return;
    }

    let result = TaskResult::without_exit(JobState::Cancelled);
    job.end(&grant.tasks.take(&grant.cancelled), Ending { result, node, attempts });
    for task in grant.tasks.iter() {
        job.interrupt(task, grant.node, !grant.evicted);
    }
    if job.most_past_attempts() == 0 && job.grants.len() == 1 {
        // Nothing has run after all.
        job.started_at = None;
    }
    job.run_time = job.run_time.saturating_add(progress.run_time);
    job.pace = progress.run_time.checked_div(known.len()).or(job.pace);
}

use std::sync::Arc;
use std::time::Duration;

use rota_model::{
    Cause, Exit, GrantId, Io, JobId, JobState, Measure, NodeId, Progress, Refusal, TaskResult,
    TaskSet, Timestamp,
};

use super::ensure_current;
use crate::{Crew, Ending, Grant, Job, Keep, Ledger, Meter, Outpost, Part, Placement, QUICK, Run};

impl Ledger {
    /// A planner's bug, or a deposed leader's plan, stops here.
    pub(super) fn place(
        &mut self,
        placement: &Placement,
        is_squeezed: bool,
    ) -> Result<(), Refusal> {
        let Placement { job: job_id, ref tasks, node, boot, cards, ref others, leased } =
            *placement;
        let job = self.state.jobs.get(&job_id).ok_or(Refusal::Outdated)?;
        let member = self.member(node).ok_or(Refusal::Outdated)?;
        let first = tasks.first().ok_or(Refusal::Outdated)?;
        let sites = [&[(node, cards)], &others[..]].concat();
        let mut parts = self.parts(&job.shape, &sites).ok_or(Refusal::Outdated)?;
        for part in parts.iter_mut().filter(|_| is_squeezed) {
            *part =
                part.squeezed_into(&job.shape, self.free(&Meter::Box(part.node, Measure::Memory)));
        }
        ensure_current(job.expiry().is_none_or(|expiry| self.now() <= expiry))?;
        ensure_current(member.host.boot == boot)?;
        ensure_current(
            sites.iter().all(|(node, _)| self.member(*node).is_some_and(|it| it.takes_work())),
        )?;
        ensure_current(!job.is_throttled() && tasks.and(&job.ready()) == *tasks)?;
        // The tasks of a range share one attempt.
        ensure_current(
            tasks.len() == 1 || (job.spec.allows_ranges() && !job.has_rerun_among(tasks)),
        )?;
        let until = self.end_if_started(job, &parts).ok_or(Refusal::Outdated)?;

        let (now, is_attached) = (self.now(), job.spec.io == Io::Attached);
        let charge = parts.first().map(|part| part.charge);
        let outposts = others.iter().filter_map(|(node, _)| {
            Some((*node, Outpost { boot: self.member(*node)?.host.boot, is_ready: false }))
        });
        let crew = Crew { outposts: outposts.collect(), ..Crew::default() };
        let (wait, is_first_time) = (job.waited.read(now), job.past_attempts(first).0 == 0);
        let grant = Grant {
            range_wait: (tasks.len() > 1).then_some(wait),
            crew: (!others.is_empty()).then(|| crew.into()),
            is_delivering: false,
            is_spent: false,
            suspension: None,
            dismissal: None,
            last_step: None,
            resumed_at: now,
            suspended_for: Duration::ZERO,
            lent_for: Duration::ZERO,
            preemptions: job.past_preemptions(tasks),
            job: job_id,
            node,
            boot,
            tasks: tasks.clone(),
            cancelled: TaskSet::default(),
            attempt: job.past_attempts(first).0.saturating_add(1),
            shape: job.shape.clone(),
            width: self.width(&job.shape, parts.iter().map(|part| part.charge).sum(), self.pool()),
            parts,
            until,
            extensions: 0,
            stuck: None,
            granted_at: now,
            born: self.age(),
            evicted: false,
            lease: leased.then_some(self.policy().node_lease),
        };
        self.state.counters.grants += 1;
        let id = GrantId(self.state.counters.grants);
        self.index.set_grant(id, &grant, true, &self.state.policy);
        let half_life = self.policy().half_life;
        let account = self.account_mut(&grant.shape.user);
        account.take(grant.width, now, half_life);
        if !is_attached {
            account.streaks.start(node, now);
        }
        if is_first_time && tasks.len() == 1 {
            self.tell_starts(&grant, wait, 1);
        }
        self.state.grants.insert(id, Arc::new(grant));

        self.change_job(job_id, |job| {
            // A start that is later than promised is on record, whoever planned it.
            if let Some(booking) = job.booking.take().filter(|booking| booking.is_overdue(now)) {
                job.void(&booking, Cause::Outage);
            }
            job.queued.take(tasks);
            job.grants.push(id);
            job.past.last_grant = Some((id, node));
            job.past.other_nodes = others.iter().map(|(node, _)| *node).collect();
            job.past.charge = charge;
            job.past.started_at.get_or_insert(now);
        });
        Ok(())
    }

    /// None if a start now would take more than there is (G3), or what is promised to another (G5).
    fn end_if_started(&self, job: &Job, parts: &[Part]) -> Option<Timestamp> {
        let (shape, now, length) = (&job.shape, self.now(), job.shape.length(self.policy()));
        let booking = job.booking.as_deref();
        if let Some(due) =
            booking.filter(|it| it.start <= now && !it.is_overdue(now) && it.parts == parts)
        {
            return self.has_free(shape, parts).then_some(due.until);
        }
        let refund = booking.map(|booking| Keep::refund(self, shape, booking));
        self.fits(shape, parts, now, length, refund.as_slice()).then(|| now + length)
    }

    pub(super) fn release(&mut self, id: GrantId) {
        let Some(grant) = self.state.grants.remove(&id) else { return };
        self.index.set_grant(id, &grant, false, &self.state.policy);
        self.stop_charging(&grant);
    }

    pub(super) fn stop_charging(&mut self, grant: &Grant) {
        let (now, half_life) = (self.now(), self.policy().half_life);
        if !grant.is_spent && grant.suspension.is_none() {
            self.account_mut(&grant.shape.user).vacate(grant.width, now, half_life);
            self.tell_use(grant, now);
        }
    }

    /// Stores a grant that has changed and is not over.
    pub(super) fn revise(&mut self, id: GrantId, mut grant: Grant) {
        if grant.is_delivering && grant.outposts().next().is_none() {
            self.stop_charging(&grant);
            // Nothing is left to freeze, and the outputs are worth waiting for.
            (grant.is_spent, grant.lease, grant.suspension) = (true, None, None);
        }
        let grant = Arc::new(grant);
        if let Some(old) = self.state.grants.insert(id, grant.clone()) {
            self.index.set_grant(id, &old, false, &self.state.policy);
        }
        self.index.set_grant(id, &grant, true, &self.state.policy);
    }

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
            settle(job, &mut grant, progress, now);
            if progress.ended {
                job.grants.retain(|other| *other != id);
            }
        });
        if let Some(wait) = grant.range_wait {
            let settled = if progress.ended { before } else { before.without(&grant.tasks) };
            self.tell_starts(&grant, wait, settled.and(&progress.started).len());
        }
        if progress.ended {
            self.tell_fit(&grant, progress);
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
        let streaks = &mut self.account_mut(&grant.shape.user).streaks;
        if with(JobState::Completed).next().is_some() {
            streaks.succeed(grant.node, now);
        } else if time < QUICK {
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

    /// The wait for a suspect's lease has begun, and the node cannot use a longer one.
    pub fn trusts_boxes_of(&self, grant: &Grant) -> bool {
        grant.keepers().all(|(node, _)| self.member(node).is_some_and(|it| it.suspicion.is_none()))
    }

    pub(super) fn extend_leases(&mut self) {
        for (id, grant) in self.state.grants.clone() {
            let lease = grant.lease_earned(self.policy().node_lease, self.age());
            if self.trusts_boxes_of(&grant) && lease.is_some() {
                self.state.grants.insert(id, Arc::new(Grant { lease, ..Grant::clone(&grant) }));
            }
        }
    }

    pub(super) fn expire(&mut self, id: GrantId, suspicion: u64) -> Result<(), Refusal> {
        let grant = self.grant(id).ok_or(Refusal::Outdated)?;
        let mut members = grant.keepers().filter_map(|(node, _)| Some((node, self.member(node)?)));
        let suspect = members.find(|(_, member)| member.suspicion == Some(suspicion));
        drop(members);
        let (node, member) = suspect.ok_or(Refusal::Outdated)?;
        ensure_current(member.patience_with(grant, self.policy()).is_some())?;
        self.report(node, id, &Progress::unknown())
    }
}

/// Moves out of the grant each task whose fate `progress` tells.
fn settle(job: &mut Job, grant: &mut Grant, progress: &Progress, now: Timestamp) {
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

    let again = TaskSet::from_iter(grant.dismissal.as_ref().and_then(|it| it.again))
        .without(&grant.cancelled);
    job.time(&grant.tasks.and(&known).without(&again), grant, now, progress.usage);
    for (&result, tasks) in &progress.results {
        job.end(&grant.tasks.take(&tasks.without(&again)), Ending { result, node, attempts });
    }
    if progress.closed {
        let mut unstarted = grant.tasks.take(&grant.tasks.without(&progress.started));
        job.cancel(unstarted.take(&grant.cancelled));
        if let Some(task) = unstarted.first().filter(|_| grant.dismissal.is_some()) {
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

//! Making, changing and releasing grants.

use std::sync::Arc;
use std::time::Duration;

use rota_model::{Cause, GrantId, Io, Measure, Refusal, TaskSet, Timestamp};

use super::ensure_current;
use crate::{Crew, Grant, Job, Ledger, Meter, Outpost, Part, Placement, SetAside};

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
            requeueing: None,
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
            width: self.width(
                &job.shape,
                parts.iter().map(|part| part.charge).sum(),
                self.total_capacity(),
            ),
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
            self.count_starts(&grant, wait, 1);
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
        let refund = booking.map(|booking| SetAside::refund(self, shape, booking));
        self.fits(shape, parts, now, length, refund.as_slice()).then(|| now + length)
    }

    pub(super) fn release(&mut self, id: GrantId) {
        let Some(grant) = self.state.grants.remove(&id) else { return };
        self.index.set_grant(id, &grant, false, &self.state.policy);
        self.stop_charging(&grant);
    }

    pub(super) fn stop_charging(&mut self, grant: &Grant) {
        let (now, half_life) = (self.now(), self.policy().half_life);
        if grant.is_running() {
            self.account_mut(&grant.shape.user).vacate(grant.width, now, half_life);
            self.count_use(grant, now);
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
}

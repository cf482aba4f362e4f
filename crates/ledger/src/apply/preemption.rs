//! Suspending and requeueing running tasks.
//!
//! A suspended task has a booking for its return, so it cannot be left suspended, and its later end
//! must fit every promise. Each change is tried on a copy, which costs nothing.

use rota_model::{
    Cards, Eviction, Figure, GrantId, JobId, Measure, Memory, NodeId, Refusal, Timestamp,
};

use super::ensure_current;
use crate::{
    Cell, Grant, LEEWAY, Ledger, Meter, Requeueing, SetAside, Suspension, Taker, Timeline, Victim,
    Yield,
};

impl Ledger {
    pub(super) fn switch(&mut self, victims: &[Victim], taker: &Taker) -> Result<(), Refusal> {
        let (now, policy, mut next) = (self.now(), self.policy(), self.clone());
        let (job, shape) = match taker {
            Taker::Job(placement) => {
                self.state.jobs.get(&placement.job).map(|job| (Some(job.id), &job.shape))
            }
            Taker::Turn(id) => self.grant(*id).map(|grant| (None, &grant.shape)),
        }
        .ok_or(Refusal::Outdated)?;
        let mut latest = Vec::new();
        for victim in victims {
            let grant = next.grant(victim.grant).ok_or(Refusal::Outdated)?;
            let lends =
                job.filter(|_| grant.yields_from(shape, policy).is_some_and(|from| from <= now));
            let (cause, until) = match lends.zip(grant.lendable_until(now, policy)) {
                _ if grant.turn_ends_at(shape, policy).is_some_and(|at| at <= now) => {
                    (Yield::Turn, None)
                }
                Some((job, until)) => (Yield::To(job), Some(until)),
                None => return Err(Refusal::Outdated),
            };
            latest.push(until);
            next.suspend_on_draft(victim, cause);
        }
        match taker {
            Taker::Job(placement) => next.place(placement, true)?,
            Taker::Turn(id) => {
                let waiting = self.grant(*id).and_then(|grant| grant.suspension.as_ref());
                ensure_current(waiting.is_some_and(|it| it.cause == Yield::Turn))?;
                next.suspend_on_draft(&Victim { grant: *id, held_bytes: Vec::new() }, Yield::Turn);
                next.resume_grant(*id)?;
            }
        }
        for (victim, latest) in victims.iter().zip(latest) {
            let due = next.book_return(victim.grant).ok_or(Refusal::Outdated)?;
            ensure_current(latest.is_none_or(|latest| due <= latest))?;
        }
        *self = next;
        Ok(())
    }

    /// Takes a grant off its CPUs, or its return off the books. Only a copy may be left so.
    pub fn suspend_on_draft(&mut self, victim: &Victim, cause: Yield) {
        let Some(mut grant) = self.grant(victim.grant).cloned() else { return };
        let now = self.now();
        let suspension = match grant.suspension.take() {
            Some(old) => Suspension { due: None, cause, ..*old },
            None => {
                self.stop_charging(&grant);
                self.count_preemption(&mut grant, matches!(cause, Yield::To(_)));
                let held_bytes = victim.held_bytes.clone();
                Suspension {
                    since: now,
                    due: None,
                    left: grant.until.since(now),
                    held_bytes,
                    cause,
                }
            }
        };
        grant.until = grant.end_if_resumed(&suspension, now);
        grant.suspension = Some(suspension.into());
        self.revise(victim.grant, grant);
    }

    pub(super) fn count_preemption(&mut self, grant: &mut Grant, is_for_a_job: bool) {
        grant.preemptions += u32::from(is_for_a_job);
        self.count(
            Cell::of(&grant.shape, Some(grant.node)),
            [(Figure::Preemptions, is_for_a_job.into())],
        );
    }

    /// At the earliest time from which it can run to its end. None if that end breaks a promise.
    pub(super) fn book_return(&mut self, id: GrantId) -> Option<Timestamp> {
        let (mut grant, policy) = (self.grant(id)?.clone(), self.policy());
        let suspension = grant.suspension.as_deref().filter(|it| it.due.is_none())?;
        let (timeline, mut due) = (Timeline::new(self), self.now());
        let end = loop {
            let end = grant.end_if_resumed(suspension, due);
            match timeline.next_chance(grant.owed(policy), due, end.since(due), &[])? {
                next if next == due => break end,
                next => due = next,
            }
        };
        // Whatever it keeps, it now keeps for longer, and what it is owed comes on top of that.
        let is_clear = |claim, from, keeps: &[&SetAside]| {
            end <= from || timeline.first_fit(&claim, from, end.since(from), keeps) == Some(from)
        };
        let (old_end, mut longer) = (grant.until, SetAside::default());
        for ((meter, _), has) in grant.holdings(policy).filter(|(_, has)| *has > 0) {
            is_clear((meter.clone(), has), old_end, &[]).then_some(())?;
            longer.add((meter, has), old_end..end);
        }
        let reserved = self.reserved_against(&grant.shape);
        let keeps: Vec<_> = reserved.iter().chain([&longer]).collect();
        grant.owed(policy).all(|claim| is_clear(claim, old_end.max(due), &keeps)).then_some(())?;
        grant.until = end;
        grant.suspension.as_mut()?.due = Some(due);
        self.revise(id, grant);
        Some(due)
    }

    pub(super) fn resume(&mut self, id: GrantId) -> Result<(), Refusal> {
        let suspension = self.grant(id).and_then(|grant| grant.suspension.as_ref());
        ensure_current(suspension.is_some_and(|it| it.due.is_some()))?;
        self.resume_grant(id)
    }

    pub(super) fn resume_grant(&mut self, id: GrantId) -> Result<(), Refusal> {
        let old = self.grant(id).ok_or(Refusal::Outdated)?;
        let suspension = old.suspension.as_deref().ok_or(Refusal::Outdated)?;
        let (now, policy, mut grant) = (self.now(), self.policy(), old.clone());
        let (timeline, end) = (Timeline::new(self), grant.end_if_resumed(suspension, now));
        // From `due` on it has its booking.
        let span = suspension.due.unwrap_or(end).min(end).since(now);
        // Without `--mem` it makes do with what is neither taken nor promised, or two that each
        // hold a little could wait for each other for ever.
        let is_lent = matches!(suspension.cause, Yield::To(_));
        for (part, &held) in grant
            .parts
            .iter_mut()
            .zip(&suspension.held_bytes)
            .filter(|_| old.shape.demand.memory == Memory::Share)
        {
            let (meter, whole) = (Meter::Box(part.node, Measure::Memory), part.charge.memory_bytes);
            let (more, unbooked) = (
                whole.saturating_sub(held).min(self.free(&meter)),
                if is_lent { span } else { end.since(now) },
            );
            let is_clear = unbooked.is_zero()
                || timeline.first_fit(&(meter, more), now, unbooked, &[]) == Some(now);
            part.charge.memory_bytes = whole.min(held) + if is_clear { more } else { 0 };
            ensure_current(!is_lent || span.is_zero() || part.charge.memory_bytes >= whole / 2)?;
        }
        let fits = grant.holdings(policy).filter(|((_, amount), has)| has < amount).all(
            |((meter, amount), has)| {
                let lack = amount - has;
                // A box that has come back smaller must not hold it for ever.
                let is_alone =
                    self.used(&meter) == 0 && suspension.due.is_some_and(|due| due <= now);
                (is_alone || self.free(&meter) >= lack)
                    && (span.is_zero()
                        || timeline.first_fit(&(meter, lack), now, span, &[]) == Some(now))
            },
        );
        ensure_current(fits && grant.requeueing.is_none())?;

        let (pause, half_life) = (now.since(suspension.since), policy.half_life);
        if let Yield::To(_) = suspension.cause {
            grant.lent_for += pause;
        }
        grant.suspended_for += pause;
        (grant.suspension, grant.until, grant.resumed_at) = (None, end, now);
        self.account_mut(&grant.shape.user).take(grant.width, now, half_life);
        self.revise(id, grant);
        Ok(())
    }

    pub(super) fn evict(
        &mut self,
        victims: &[GrantId],
        (id, start, sites): (JobId, Timestamp, &[(NodeId, Cards)]),
    ) -> Result<(), Refusal> {
        let (job, mut next) = (self.state.jobs.get(&id).ok_or(Refusal::Outdated)?, self.clone());
        for &victim in victims {
            let grant = next.grant(victim).ok_or(Refusal::Outdated)?;
            ensure_current(
                grant.leaves_from(&job.shape, self.policy()).is_some_and(|from| from <= self.now()),
            )?;
            let eviction = next.eviction_of(grant).ok_or(Refusal::Outdated)?;
            next.requeue_grant(victim, Requeueing { eviction, to: Some(id), again: None });
        }
        next.book(id, start, sites)?;
        *self = next;
        Ok(())
    }

    /// How the policy has a grant requeued for another job, if it does.
    pub fn eviction_of(&self, grant: &Grant) -> Option<Eviction> {
        let (spec, eviction) =
            (&self.job(grant.job)?.spec, grant.preemption(self.policy())?.eviction?);
        // What a job with a folder of its own saves there is lost.
        (spec.requeue && (spec.luggage.is_none() || eviction.checkpoint.is_none()))
            .then_some(eviction)
    }

    /// It keeps what it has until its node says that it is gone, which is then no later than its grace.
    pub fn requeue_grant(&mut self, id: GrantId, requeueing: Requeueing) {
        let Some(mut grant) = self.grant(id).cloned() else { return };
        grant.until = grant.until.min(self.now() + requeueing.eviction.grace + LEEWAY * 2);
        grant.suspension.iter_mut().for_each(|suspension| suspension.due = None);
        self.count_preemption(&mut grant, requeueing.to.is_some());
        (grant.evicted, grant.requeueing) = (true, Some(requeueing));
        self.revise(id, grant);
    }
}

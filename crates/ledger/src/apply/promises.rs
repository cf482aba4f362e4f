//! Bookings: a promise only ever moves earlier, and one that ends unkept leaves its cause (G5).

use std::sync::Arc;
use std::time::Duration;

use rota_model::api::FewJobs;
use rota_model::{Cards, Cause, JobId, NodeId, Refusal, Service, Timestamp, Voided};

use super::ensure_current;
use crate::{Booking, Job, LEEWAY, Ledger, Part, SetAside, Shape, Timeline};

/// A leader wakes when a promise is due. If none has by this much later, there was none.
const OVERSLEPT: Duration = Duration::from_secs(1);

impl Ledger {
    pub(super) fn book(
        &mut self,
        id: JobId,
        start: Timestamp,
        sites: &[(NodeId, Cards)],
    ) -> Result<(), Refusal> {
        let job = self.state.jobs.get(&id).ok_or(Refusal::Outdated)?;
        let promised = job.booking.as_ref().filter(|booking| booking.promise().is_some());
        ensure_current(
            self.now() <= start && promised.is_none_or(|booking| start <= booking.start),
        )?;
        let booking = self.booking_for(job, start, sites).ok_or(Refusal::Outdated)?;
        self.change_job(id, |job| job.booking = Some(Arc::new(booking)));
        Ok(())
    }

    fn booking_for(
        &self,
        job: &Job,
        start: Timestamp,
        sites: &[(NodeId, Cards)],
    ) -> Option<Booking> {
        let (shape, policy) = (&job.shape, self.policy());
        let parts = self.parts(shape, sites).filter(|_| job.is_startable())?;
        let mut keeps = self.reserved_against(shape);
        keeps.extend(job.booking.iter().map(|booking| SetAside::refund(self, shape, booking)));
        let length = shape.length(policy);
        let width =
            self.width(shape, parts.iter().map(|part| part.charge).sum(), self.total_capacity());
        let fits = self.fits(shape, &parts, start, length, &keeps);
        fits.then(|| Booking { start, until: start + length, parts, width })
    }

    /// None unless these are as many open boxes as the job needs, and each could run it.
    pub(super) fn parts(&self, shape: &Shape, sites: &[(NodeId, Cards)]) -> Option<Vec<Part>> {
        let part = |(at, &(node, cards)): (usize, &(NodeId, Cards))| {
            let member = self.member(node).filter(|member| member.service == Service::Open)?;
            let charge = shape.offer(&member.host, self.policy()).ok()?;
            let has_cards = cards.count() == shape.demand.gpus
                && shape.demand.card.among(&member.host.cards).covers(cards);
            let is_new = sites[..at].iter().all(|(other, _)| *other != node);
            (has_cards && is_new)
                .then(|| shape.with_cards(Part::new(node, charge), cards, &member.host))
        };
        let is_allowed =
            sites.len() == shape.demand.nodes as usize && self.check_time(shape).is_ok();
        is_allowed.then(|| sites.iter().enumerate().map(part).collect())?
    }

    pub(super) fn has_free(&self, shape: &Shape, parts: &[Part]) -> bool {
        shape.claims(parts, self.policy()).all(|(meter, amount)| self.free(&meter) >= amount)
    }

    pub(super) fn fits(
        &self,
        shape: &Shape,
        parts: &[Part],
        start: Timestamp,
        length: Duration,
        keeps: &[SetAside],
    ) -> bool {
        let (claims, keeps) = (shape.claims(parts, self.policy()), Vec::from_iter(keeps));
        Timeline::new(self).next_chance(claims, start, length, &keeps) == Some(start)
    }

    pub(super) fn reserved_against(&self, shape: &Shape) -> Vec<SetAside> {
        let closed = self.reservations().filter(|(_, it)| !it.admits(&shape.user, &shape.groups));
        closed.map(|(_, reservation)| SetAside::reserved(self, reservation)).collect()
    }

    /// `absent` is a box of the booking that the leader cannot give work to.
    pub(super) fn void(&mut self, id: JobId, absent: Option<NodeId>) -> Result<(), Refusal> {
        let job = self.state.jobs.get(&id).ok_or(Refusal::Outdated)?;
        let booking = job.booking.clone().ok_or(Refusal::Outdated)?;
        ensure_current(booking.promise().is_none() || booking.is_overdue(self.now()))?;
        let lost = absent.map(|node| Cause::BoxLost(self.node_name(node)));
        let short = (!self.has_free(&job.shape, &booking.parts)).then_some(Cause::Shortfall);
        let seen = lost.or_else(|| self.overrun_under(&job.shape, &booking)).or(short);
        let cause = seen.filter(|_| self.now() <= booking.start + LEEWAY + OVERSLEPT);
        self.change_job(id, |job| job.void(&booking, cause.unwrap_or(Cause::Outage)));
        Ok(())
    }

    fn overrun_under(&self, shape: &Shape, booking: &Booking) -> Option<Cause> {
        let mut first_to_end = shape
            .claims(&booking.parts, self.policy())
            .filter_map(|(meter, _)| self.holders(&meter).next());
        first_to_end
            .find(|(grant, _)| grant.until <= self.now())
            .map(|(grant, _)| Cause::Overrun(grant.job))
    }

    /// Makes a change that may take away what was promised, and keeps each booking that still fits.
    /// Returns the jobs whose promise is void.
    pub(super) fn rebook_after(
        &mut self,
        cause: &Cause,
        change: impl FnOnce(&mut Self),
    ) -> FewJobs {
        let lifted: Vec<_> =
            self.bookings().map(|(job, booking)| (job.id, booking.clone())).collect();
        lifted.iter().for_each(|(id, _)| self.change_job(*id, |job| job.booking = None));
        change(self);
        let mut voided = FewJobs::default();
        for (id, booking) in lifted {
            if !self.rebook(id, &booking, cause) && booking.promise().is_some() {
                voided.add(id);
            }
        }
        voided
    }

    /// Gives a job the booking that it had, if that still fits.
    pub(super) fn rebook(&mut self, id: JobId, old: &Booking, cause: &Cause) -> bool {
        let Some(job) = self.state.jobs.get(&id) else { return true };
        let sites: Vec<_> = old.parts.iter().map(|part| (part.node, part.cards)).collect();
        let booking = self.booking_for(job, old.start, &sites).map(Arc::new);
        let cause = self.overrun_under(&job.shape, old).unwrap_or_else(|| cause.clone());
        let is_kept = booking.is_some();
        self.change_job(
            id,
            |job| if is_kept { job.booking = booking } else { job.void(old, cause) },
        );
        is_kept
    }
}

impl Job {
    pub(crate) fn void(&mut self, booking: &Booking, cause: Cause) {
        self.booking = None;
        if let Some(promise) = booking.promise() {
            self.past.voided = Some(Box::new(Voided { promise, cause }));
        }
    }
}

//! The steps of a pass that keep promises and make new ones.

use std::time::Duration;

use rota_ledger::{Booking, Command, HORIZON, NEVER};

use crate::candidate::Candidate;
use crate::pass::Pass;
use crate::pool::Fit;

/// A narrower booking stays where it is, and its job starts sooner if it finds a gap.
const MOVED_FROM_WIDTH: f64 = 0.1;
/// Of the bookings that are not due. The others too start as soon as they find a gap.
const MOST_REVIEWED: usize = 64;
/// By then a slot that a user has vacated has gone to somebody.
const TURN: Duration = Duration::from_secs(1);

impl Pass<'_> {
    /// A promise is given up only once its time has passed: a box that is away may be back by then.
    pub(crate) fn void_overdue(&mut self) {
        let overdue = self.ledger.bookings().take_while(|(_, it)| it.is_overdue(self.ledger.now()));
        let voids = overdue.map(|(job, booking)| {
            let candidate = Candidate::new(self.ledger, &self.boxes, &job.shape);
            let absent = booking.parts.iter().find(|part| !candidate.can_use(part));
            Command::Void { job: job.id, absent: absent.map(|part| part.node) }
        });
        for void in voids.collect::<Vec<_>>() {
            self.decide(void);
        }
    }

    /// Starts the jobs whose booking is due, and then reviews the other bookings, oldest job first.
    pub(crate) fn keep_promises(&mut self) {
        let now = self.ledger.now();
        let order = |it: &Candidate| {
            let booking = it.booking.as_ref()?;
            let is_narrow = booking.width.dominant.fraction() < MOVED_FROM_WIDTH;
            let is_settled = is_narrow
                && booking.promise().is_some()
                && booking.parts.iter().all(|part| it.can_use(part));
            (booking.start <= now || !is_settled).then_some((booking.start > now, it.since, it.job))
        };
        let mut booked: Vec<_> = self.candidates.iter().filter_map(order).collect();
        booked.sort_unstable();
        booked.truncate(booked.partition_point(|(is_later, ..)| !is_later) + MOST_REVIEWED);
        for (.., job) in booked {
            if let Some(at) = self.candidates.iter().position(|candidate| candidate.job == job)
                && let Some(booking) = self.candidates[at].booking.clone()
            {
                self.review(at, &booking);
            }
        }
    }

    /// Starts a booked job, or moves its booking earlier, or off a box that is lost.
    fn review(&mut self, at: usize, booking: &Booking) {
        let (candidate, now) = (&self.candidates[at], self.ledger.now());
        let has_boxes = booking.parts.iter().all(|part| candidate.can_use(part));
        let (job, is_due, is_promise) =
            (candidate.job, booking.start <= now, booking.promise().is_some());
        if has_boxes
            && is_due
            && self.start_or_book(at, &Fit { start: now, parts: booking.parts.clone() })
        {
            return;
        }

        let latest = if is_promise || has_boxes { booking.start.max(now) } else { NEVER };
        let fit = self.pool().fit_by(&self.candidates[at], latest, &[]);
        let fit_later = || self.pool().earliest(&self.candidates[at], &[]);
        // Two in line that no longer fit side by side would each wait for the other for ever.
        if fit.is_none()
            && !is_promise
            && !self.is_behind_endless_task(booking)
            && let Some(later) = fit_later().filter(|later| later.start > booking.start)
        {
            self.start_or_book(at, &later);
            return;
        }
        match fit {
            Some(fit) if fit.start < booking.start || is_due || !has_boxes => {
                _ = self.start_or_book(at, &fit)
            }
            None if !is_promise && !has_boxes => {
                self.decide(Command::Void { job, absent: None });
                self.candidates.swap_remove(at);
            }
            _ => {}
        }
    }

    fn is_behind_endless_task(&self, booking: &Booking) -> bool {
        let mut grants = booking.parts.iter().flat_map(|part| self.ledger.grants_on(part.node));
        grants.any(|(_, grant)| grant.until >= HORIZON)
    }

    /// Books the jobs that have waited too long, oldest first.
    pub(crate) fn make_promises(&mut self) {
        let now = self.ledger.now();
        let is_starving = |it: &Candidate| it.booking.is_none() && it.starves_at <= now;
        while self.candidates.iter().any(is_starving) && self.may_go_on() {
            let standings = self.standings();
            let starving = self.candidates.iter().enumerate().filter(|(_, it)| is_starving(it));
            let (entitled, over): (Vec<_>, Vec<_>) = starving.partition(|(_, it)| {
                standings[it.competitor]
                    .may_book(now.since(it.since), it.starves_at.since(it.since))
            });
            let Some((at, candidate)) =
                entitled.into_iter().min_by_key(|(_, it)| (it.since, it.job))
            else {
                if over.iter().any(|(_, it)| standings[it.competitor].has_just_run()) {
                    self.wake_at(now + TURN);
                }
                return;
            };
            let fit = self.pool().earliest(candidate, &[]);
            if !fit.is_some_and(|fit| self.start_or_book(at, &fit)) {
                self.candidates.swap_remove(at);
            }
        }
    }
}

//! A grant that has given up its CPUs for a while, or has been told to go.

use std::time::Duration;

use rota_model::{Eviction, JobId, Measure, Memory, Policy, Preemption, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Claim, Grant, HORIZON, Meter, Shape};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspension {
    pub since: Timestamp,
    /// Its CPUs are booked for it from then on, so it resumes by then. None until somebody asks.
    pub due: Option<Timestamp>,
    /// What was left of its booking.
    pub left: Duration,
    /// What its processes hold on each of its boxes.
    pub held_bytes: Vec<u64>,
    pub cause: Yield,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Yield {
    To(JobId),
    Turn,
    /// By this user.
    ByHand {
        user: String,
        is_admin: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requeueing {
    pub eviction: Eviction,
    /// None if somebody asked for it.
    pub to: Option<JobId>,
    /// A task that is to run again even if it ends first, as one that requeues itself may.
    pub again: Option<u32>,
}

/// What a suspended task of this shape keeps of a claim. `held_bytes` is on that claim's box.
fn kept_of((meter, amount): &Claim, shape: &Shape, held_bytes: u64, policy: &Policy) -> u64 {
    match meter {
        Meter::Box(_, Measure::Cpus) => 0,
        Meter::Limit { rule, .. }
            if policy.limits.get(*rule).is_some_and(|it| it.measure == Measure::Cpus) =>
        {
            0
        }
        // Or nothing could ever run in its place.
        Meter::Box(_, Measure::Memory) if shape.demand.memory == Memory::Share => {
            held_bytes.min(*amount)
        }
        _ => *amount,
    }
}

impl Grant {
    /// Each claim, with how much of it the grant has now.
    pub fn holdings<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = (Claim, u64)> {
        let claims = self.shape.claims(&self.parts, policy).filter(|_| !self.is_spent);
        claims.map(move |claim| {
            let kept =
                self.suspension.as_ref().map(|it| self.kept_with(&claim, &it.held_bytes, policy));
            let has = kept.unwrap_or(claim.1);
            (claim, has)
        })
    }

    /// How much of a claim it would keep, suspended with so much memory on each box.
    pub fn kept_with(&self, claim: &Claim, held_bytes: &[u64], policy: &Policy) -> u64 {
        let mut boxes = self.parts.iter().zip(held_bytes);
        let held =
            boxes.find(|(part, _)| matches!(claim.0, Meter::Box(node, _) if node == part.node));
        kept_of(claim, &self.shape, held.map_or(u64::MAX, |(_, bytes)| *bytes), policy)
    }

    /// What is booked for its return. Only a lender has its memory booked too.
    pub fn owed<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = Claim> {
        let is_lent = self.suspension.as_ref().is_some_and(|it| matches!(it.cause, Yield::To(_)));
        let lacking = self.holdings(policy).map(|((meter, amount), has)| (meter, amount - has));
        lacking.filter(move |(meter, amount)| {
            *amount > 0 && (is_lent || !matches!(meter, Meter::Box(_, Measure::Memory)))
        })
    }

    /// An end that is not known does not move, or it would push on all who are in line behind it.
    pub(crate) fn end_if_resumed(&self, suspension: &Suspension, at: Timestamp) -> Timestamp {
        let is_endless = self.shape.time_limit.is_none() && at < HORIZON;
        (if is_endless { suspension.since } else { at }) + suspension.left
    }

    /// One that has been told to go is thawed for that.
    pub fn is_suspended(&self) -> bool {
        self.suspension.is_some() && self.requeueing.is_none()
    }

    pub fn run_time(&self, now: Timestamp) -> Duration {
        self.suspension
            .as_ref()
            .map_or(now, |it| it.since)
            .since(self.granted_at)
            .saturating_sub(self.suspended_for)
    }

    /// Whether anything else is already bringing it to an end.
    pub fn is_ending(&self) -> bool {
        self.requeueing.is_some() || self.is_broken_up() || self.cancelled == self.tasks
    }

    pub fn preemption<'a>(&self, policy: &'a Policy) -> Option<&'a Preemption> {
        self.shape.preemption(policy)
    }

    /// From when it may be made to give way to a task of this shape, if ever.
    pub fn yields_from(&self, taker: &Shape, policy: &Policy) -> Option<Timestamp> {
        let (own, theirs) = (self.preemption(policy)?, &taker.class_in(policy)?.preemption);
        let is_lent = self.suspension.as_ref().is_some_and(|it| matches!(it.cause, Yield::To(_)));
        let may = theirs.preempts.contains(self.shape.class.as_ref()?)
            && (self.preemptions < own.most_times || is_lent)
            && !self
                .suspension
                .as_ref()
                .is_some_and(|it| matches!(it.cause, Yield::ByHand { is_admin: true, .. }))
            && !self.is_ending();
        may.then(|| self.granted_at + own.protected_for)
    }

    /// From when it may be requeued for such a task. Never for one that it could do the same to.
    pub fn leaves_from(&self, taker: &Shape, policy: &Policy) -> Option<Timestamp> {
        let own = self.preemption(policy)?;
        let is_mutual = taker.class.as_ref().is_some_and(|class| own.preempts.contains(class));
        own.eviction.filter(|_| !is_mutual).and(self.yields_from(taker, policy))
    }

    /// The latest to which it may be suspended for other jobs.
    pub fn lendable_until(&self, now: Timestamp, policy: &Policy) -> Option<Timestamp> {
        let own = self.preemption(policy).filter(|own| own.may_suspend)?;
        let since = match self.suspension.as_deref() {
            Some(Suspension { cause: Yield::To(_), since, .. }) => *since,
            Some(_) => return None,
            None => now,
        };
        Some(since + own.allowance(self.shape.time_limit).saturating_sub(self.lent_for))
    }

    /// When its turn is over, if it takes turns with tasks of this shape.
    pub fn turn_ends_at(&self, taker: &Shape, policy: &Policy) -> Option<Timestamp> {
        let slice = self
            .preemption(policy)?
            .slice
            .filter(|_| self.shape.class == taker.class && !self.is_ending())?;
        match self.suspension.as_deref() {
            Some(Suspension { cause, since, .. }) => (*cause == Yield::Turn).then_some(*since),
            None => Some(self.resumed_at + slice),
        }
    }
}

//! The steps of a pass that take from running tasks, and give back to them.
//!
//! Lending, bursts and time slices are all one act: some tasks are suspended, another has their
//! CPUs, and their return is booked. Where that frees too little, tasks are requeued.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use rota_ledger::{Command, Grant, Ledger, Meter, Part, Requeueing, Shape, Taker, Yield};
use rota_model::{GrantId, JobId, Measure, Memory, Timestamp};

use crate::candidate::Candidate;
use crate::pass::Pass;
use crate::pool::{Fit, Pool};
use crate::victims::{Hunt, Prey};

/// Above any other cost, so that a lower priority always goes first.
const PRIORITY_COST: f64 = 1e9;

/// Who may get something from running tasks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claimant {
    Job(JobId),
    Turn(GrantId),
}

/// The soonest time at which more could be taken.
type Alarm = Cell<Option<Timestamp>>;

fn has_come(time: Timestamp, now: Timestamp, alarm: &Alarm) -> bool {
    alarm.set(alarm.get().into_iter().chain((time > now).then_some(time)).min());
    time <= now
}

impl Pass<'_> {
    /// Before anything else gets their CPUs.
    pub(crate) fn resume(&mut self) {
        let waiting: Vec<_> = self.ledger.returns().collect();
        for (due, id) in waiting {
            let is_here =
                |(node, _)| self.boxes.cluster.ready.contains(&node) || due <= self.ledger.now();
            let may = self.ledger.grant(id).is_some_and(|grant| grant.keepers().all(is_here));
            if !(may && self.decide(Command::Resume(id))) && due > self.ledger.now() {
                self.wake_at(due);
            }
        }
    }

    /// Starts tasks without `--mem` on the CPUs of those that somebody has suspended.
    pub(crate) fn fill_in(&mut self) {
        let by_hand = self.ledger.grants().filter(|(_, it)| {
            it.suspension.as_ref().is_some_and(|it| matches!(it.cause, Yield::ByHand { .. }))
        });
        let vacated: Vec<Part> = by_hand.flat_map(|(_, grant)| grant.parts.clone()).collect();
        while !vacated.is_empty() && self.may_go_on() {
            let (ledger, pool) = (&*self.ledger, self.pool());
            let (keys, mut order) = (self.keys(&pool), Vec::from_iter(0..self.candidates.len()));
            order.sort_by(|&a, &b| self.compare(a, b, &keys, |keys| keys.order));
            let found = order.into_iter().find_map(|at| {
                let candidate = &self.candidates[at];
                let squeeze = |part: Part| {
                    part.squeezed_into(
                        &candidate.shape,
                        ledger.free(&Meter::Box(part.node, Measure::Memory)),
                    )
                };
                let squeezed = candidate.confined_to(&vacated, squeeze);
                let is_smaller =
                    squeezed.offers.iter().any(|offer| !candidate.offers.contains(offer));
                Some((
                    at,
                    self.placement(
                        candidate,
                        &pool.fit_now(&squeezed, &[]).filter(|_| is_smaller)?,
                    )?,
                ))
            });
            drop(pool);
            match found {
                Some((at, it))
                    if self.decide(Command::Switch {
                        victims: Vec::new(),
                        taker: Taker::Job(it.clone()),
                    }) =>
                {
                    self.advance(at, false)
                }
                _ => return,
            }
        }
    }

    /// Returns whether anything has changed.
    pub(crate) fn preempt(&mut self) -> bool {
        let (mut tried, alarm, before) =
            (BTreeSet::new(), Alarm::default(), self.plan.commands.len());
        'decisions: while self.ledger.policy().preempts() && self.may_go_on() {
            for claimant in self.claimants(&alarm) {
                if tried.contains(&claimant) {
                    continue;
                }
                let has_won = match claimant {
                    Claimant::Job(job) => self.make_room(job, &alarm),
                    Claimant::Turn(id) => {
                        self.take_turn(id, &alarm).is_some_and(|it| self.decide(it))
                    }
                };
                if has_won {
                    continue 'decisions;
                }
                tried.insert(claimant);
            }
            break;
        }
        alarm.get().into_iter().for_each(|time| self.wake_at(time));
        self.plan.commands.len() > before
    }

    /// Those that preempt, in the usual order, and then those that take turns, by their wait.
    fn claimants(&self, alarm: &Alarm) -> Vec<Claimant> {
        let (ledger, policy) = (&*self.ledger, self.ledger.policy());
        let rule = |it: &Candidate| it.shape.preemption(policy);
        let preempts =
            |at: &usize| rule(&self.candidates[*at]).is_some_and(|it| !it.preempts.is_empty());
        let mut first: Vec<_> = (0..self.candidates.len()).filter(preempts).collect();
        if first.len() > 1 {
            let keys = self.keys(&self.pool());
            first.sort_by(|&a, &b| self.compare(a, b, &keys, |keys| keys.order));
        }
        let new = self.candidates.iter().filter(|it| rule(it).is_some_and(|it| it.slice.is_some()));
        let mut turns: Vec<_> = new.map(|it| (it.since, Claimant::Job(it.job))).collect();
        turns.extend(ledger.returns().filter_map(|(_, id)| {
            let grant = ledger.grant(id)?;
            let since = grant.suspension.as_ref().filter(|it| it.cause == Yield::Turn)?.since;
            // Or it would at once take the next task's CPUs.
            has_come(since + grant.preemption(policy)?.slice? / 2, ledger.now(), alarm)
                .then_some((since, Claimant::Turn(id)))
        }));
        turns.sort_unstable();
        let first = first.into_iter().map(|at| Claimant::Job(self.candidates[at].job));
        first.chain(turns.into_iter().map(|(_, claimant)| claimant)).collect()
    }

    fn make_room(&mut self, job: JobId, alarm: &Alarm) -> bool {
        let Some(at) = self.candidates.iter().position(|it| it.job == job) else { return false };
        let is_under_way = |(_, grant): (_, &Grant)| {
            grant.requeueing.as_ref().is_some_and(|it| it.to == Some(job))
        };
        if self.candidates[at].booking.is_some() && self.ledger.grants().any(is_under_way) {
            return false;
        }
        let is_booked =
            if self.borrow(&self.candidates[at], alarm).is_some_and(|it| self.decide(it)) {
                false
            } else if self.displace(&self.candidates[at], alarm).is_some_and(|it| self.decide(it)) {
                true
            } else {
                return false;
            };
        self.advance(at, is_booked);
        true
    }

    /// The tasks that could be suspended for one of this shape until `end`.
    fn lenders(&self, shape: &Shape, end: Timestamp, may_borrow: bool, alarm: &Alarm) -> Hunt<'_> {
        let (ledger, policy, now) = (&*self.ledger, self.ledger.policy(), self.ledger.now());
        let prey = ledger.grants().filter_map(|(id, grant)| {
            let cpus = f64::from(grant.parts.iter().map(|part| part.charge.cpus).sum::<u32>());
            let cost = match grant.turn_ends_at(shape, policy) {
                Some(at) => has_come(at, now, alarm)
                    .then(|| cpus + 1.0 / (1.0 + now.since(at).as_secs_f64()))?,
                None => {
                    let spare = grant
                        .lendable_until(now, policy)
                        .filter(|until| may_borrow && *until >= end)?
                        .since(end);
                    has_come(grant.yields_from(shape, policy)?, now, alarm).then_some(())?;
                    priority_cost(grant, ledger) + cpus + 1.0 / (2.0 + spare.as_secs_f64())
                }
            };
            Some((id, Prey { grant, held_bytes: Some(self.held_by(id, grant)?), cost }))
        });
        Hunt { ledger, prey: prey.collect(), end }
    }

    /// None until all its boxes have measured it, and while one could not be told to stop it.
    fn held_by(&self, id: GrantId, grant: &Grant) -> Option<Vec<u64>> {
        if let Some(suspension) = &grant.suspension {
            return Some(suspension.held_bytes.clone());
        }
        let cluster = self.boxes.cluster;
        let held =
            grant.parts.iter().map(|Part { node, charge, .. }| match grant.shape.demand.memory {
                _ if !cluster.ready.contains(node) => None,
                Memory::Share if charge.memory_bytes > 0 => {
                    cluster.samples.get(node)?.held_bytes.get(&id).copied()
                }
                _ => Some(charge.memory_bytes),
            });
        held.collect()
    }

    fn borrow(&self, candidate: &Candidate, alarm: &Alarm) -> Option<Command> {
        let (ledger, shape) = (&*self.ledger, &candidate.shape);
        let end = ledger.now() + shape.length(ledger.policy());
        let hunt = self.lenders(shape, end, shape.time_limit.is_some(), alarm);
        hunt.prey.first_key_value()?;
        let offers = self
            .open_offers(candidate)
            .into_iter()
            .filter(|part| self.has_turn_to_give(candidate, part));
        let least: Vec<_> = offers.map(|part| part.squeezed_into(shape, 0)).collect();
        let (parts, chosen) = hunt.choose(shape, &least)?;
        let victims = hunt.victims(&chosen, &parts);
        victims.first()?;

        let mut trial = ledger.clone();
        victims.iter().for_each(|victim| trial.suspend_on_draft(victim, Yield::Turn));
        let squeeze = |part: Part| {
            part.squeezed_into(shape, trial.free(&Meter::Box(part.node, Measure::Memory)))
        };
        let fit = self.fit_on(&trial, &candidate.confined_to(&parts, squeeze), ledger.now())?;
        Some(Command::Switch { victims, taker: Taker::Job(self.placement(candidate, &fit)?) })
    }

    /// Without a bound every waiting job would start, and none would get far.
    fn has_turn_to_give(&self, candidate: &Candidate, part: &Part) -> bool {
        let (ledger, meter) = (&*self.ledger, Meter::Box(part.node, Measure::Cpus));
        let rule = candidate.shape.preemption(ledger.policy());
        rule.filter(|rule| rule.slice.is_some()).is_none_or(|rule| {
            let waiting: u64 = ledger.returns_on(&meter).map(|(.., cpus)| cpus).sum();
            ledger.used(&meter) + waiting + u64::from(part.charge.cpus)
                <= ledger.capacity(&meter) * u64::from(rule.slice_ways)
        })
    }

    fn take_turn(&self, id: GrantId, alarm: &Alarm) -> Option<Command> {
        let grant = self.ledger.grant(id)?;
        let mut hunt = self.lenders(&grant.shape, grant.until, false, alarm);
        let chosen = hunt.free(grant.owed(self.ledger.policy()), Vec::new())?;
        hunt.prey.remove(&id)?;
        Some(Command::Switch {
            victims: hunt.victims(&chosen, &grant.parts),
            taker: Taker::Turn(id),
        })
    }

    fn displace(&self, candidate: &Candidate, alarm: &Alarm) -> Option<Command> {
        let (ledger, shape, now) = (&*self.ledger, &candidate.shape, self.ledger.now());
        let prey = ledger.grants().filter_map(|(id, grant)| {
            let from = grant.leaves_from(shape, ledger.policy())?;
            let eviction = ledger.eviction_of(grant).filter(|_| has_come(from, now, alarm))?;
            grant
                .keepers()
                .all(|(node, _)| self.boxes.cluster.ready.contains(&node))
                .then_some(())?;
            let worked = grant.run_time(now);
            // A checkpoint loses only its grace, and then the youngest goes first.
            let lost =
                if eviction.checkpoint.is_some() { eviction.grace + worked / 1000 } else { worked };
            let cpus = f64::from(grant.parts.iter().map(|part| part.charge.cpus).sum::<u32>());
            let cost =
                priority_cost(grant, ledger) + cpus * (lost + Duration::from_secs(1)).as_secs_f64();
            Some((id, Prey { grant, held_bytes: None, cost }))
        });
        let hunt = Hunt { ledger, prey: prey.collect(), end: now + shape.length(ledger.policy()) };
        hunt.prey.first_key_value()?;
        let (parts, victims) = hunt.choose(shape, &self.open_offers(candidate))?;

        let (mut trial, mut latest) = (ledger.clone(), None);
        for &id in &victims {
            let eviction = ledger.eviction_of(ledger.grant(id)?)?;
            trial.requeue_grant(id, Requeueing { eviction, to: None, again: None });
            latest = latest.max(Some(trial.grant(id)?.until));
        }
        let fit = self.fit_on(&trial, &candidate.confined_to(&parts, |part| part), latest?)?;
        // No work is lost for a job that could start as soon without.
        let is_needed = self.pool().fit_by(candidate, fit.start, &[]).is_none();
        is_needed.then(|| Command::Evict {
            victims,
            job: candidate.job,
            start: fit.start,
            sites: fit.sites(),
        })
    }

    /// With the cards that it would need on each, since a share of one is on no other meter.
    fn open_offers(&self, candidate: &Candidate) -> Vec<Part> {
        let host = |part: &Part| self.ledger.member(part.node).map(|member| &member.host);
        let with_cards = |(_, part): &(usize, Part)| match candidate.cards.get(&part.node) {
            Some(usable) => {
                let mut cards: Vec<_> = usable.iter().collect();
                cards.sort_by_key(|at| {
                    let meter = Meter::Card(part.node, *at);
                    let is_firm = |(grant, _): (&Grant, _)| {
                        grant.yields_from(&candidate.shape, self.ledger.policy()).is_none()
                    };
                    (self.ledger.holders(&meter).any(is_firm), self.ledger.used(&meter))
                });
                let cards = cards.into_iter().take(candidate.shape.demand.gpus as usize).collect();
                Some(candidate.shape.with_cards(*part, cards, host(part)?))
            }
            None => Some(*part),
        };
        candidate.offers.iter().filter_map(with_cards).collect()
    }

    fn fit_on(&self, trial: &Ledger, candidate: &Candidate, latest: Timestamp) -> Option<Fit> {
        Pool::new(trial, &self.boxes).fit_by(candidate, latest, &[])
    }
}

fn priority_cost(grant: &Grant, ledger: &Ledger) -> f64 {
    let policy = ledger.policy();
    let own = grant.shape.class_in(policy).map_or(0, |class| class.priority);
    PRIORITY_COST * policy.classes.iter().filter(|class| class.priority < own).count() as f64
}

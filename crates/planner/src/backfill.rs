//! The step of a pass that starts whatever delays nobody ahead.

use std::cmp::Ordering;
use std::time::Duration;

use rota_ledger::{Claim, Meter, SetAside};
use rota_model::{JobId, Order, Timestamp};

use crate::candidate::Candidate;
use crate::order::Keys;
use crate::pass::Pass;
use crate::pool::{Fit, Pool};

/// A job may delay a head of its own tier by this much, and by a third of the head's wait: most jobs
/// end long before their limit.
const TOLERANCE: Duration = Duration::from_secs(300);
/// So may one whose order key is this much smaller, since it is likely to be gone in a moment.
const FAR_AHEAD: f64 = 1.5;

/// Of the heads that are not the first in their line.
const MOST_FURTHER_HEADS: usize = 4;

/// The first in line for something, with what it is waiting for. Unlike a booking it lasts only for
/// one decision.
pub(crate) struct Head {
    pub job: JobId,
    line: Line,
    user: usize,
    /// Otherwise it is only its user's first, and stops only those of a lower tier.
    is_first: bool,
    keys: Keys,
    start: Timestamp,
    pub keep: SetAside,
}

/// Each has a head of its own, so that a wait for a seat or a card leaves no wide job unprotected.
#[derive(PartialEq)]
enum Line {
    Boxes,
    Cards,
    Shared(Meter),
}

impl Line {
    fn of(candidate: &Candidate, shortage: Option<&Claim>) -> Self {
        match shortage {
            Some((meter, _)) => Self::Shared(meter.clone()),
            None if candidate.shape.demand.gpus > 0 => Self::Cards,
            None => Self::Boxes,
        }
    }
}

impl Pass<'_> {
    pub(crate) fn backfill(&mut self) {
        while self.may_go_on()
            && let Some((at, fit)) = self.choose()
        {
            if !self.start_or_book(at, &fit) {
                self.candidates.swap_remove(at);
            }
        }
    }

    fn choose(&self) -> Option<(usize, Fit)> {
        let pool = self.pool();
        let is_free = |at: &usize| {
            pool.has_free_boxes(&self.candidates[*at])
                && pool.shortage(&self.candidates[*at]).is_none()
        };
        let mut fitting: Vec<_> = (0..self.candidates.len()).filter(is_free).collect();
        if let ([], _) | ([_], [_]) = (&fitting[..], &self.candidates[..]) {
            return fitting
                .pop()
                .and_then(|at| Some((at, pool.fit_now(&self.candidates[at], &[])?)));
        }
        let keys = self.keys(&pool);
        let heads = self.heads(&pool, &keys);
        fitting.sort_by(|&a, &b| self.compare(a, b, &keys, |keys| keys.order));
        fitting.into_iter().find_map(|at| {
            let ahead = self.ahead_of(&self.candidates[at], &keys[at], &heads);
            let keeps: Vec<_> = ahead.map(|(_, keep)| keep).collect();
            Some((at, pool.fit_now(&self.candidates[at], &keeps)?))
        })
    }

    /// One for each candidate.
    pub(crate) fn keys(&self, pool: &Pool<'_>) -> Vec<Keys> {
        let (standings, free) = (self.standings(), f64::from(pool.free_cpus()));
        let keys = self.candidates.iter().map(|it| {
            let fill =
                if pool.has_free_boxes(it) { f64::from(it.charge().cpus) / free } else { 0.0 };
            Keys::of(self.ledger, it, &standings[it.competitor], fill.min(1.0))
        });
        let (mut keys, ranked): (Vec<_>, _) = (keys.collect(), self.ranked());
        ranked.iter().enumerate().for_each(|(rank, at)| keys[*at].rank(rank, ranked.len()));
        keys
    }

    /// The candidates that the policy's order puts before fair share, first to last.
    pub(crate) fn ranked(&self) -> Vec<usize> {
        match self.ledger.policy().order {
            Order::Fair => Vec::new(),
            Order::Value => self.by_value(),
            Order::Arrival => {
                let mut all: Vec<_> = (0..self.candidates.len()).collect();
                all.sort_by_key(|at| (self.candidates[*at].since, self.candidates[*at].job));
                all
            }
        }
    }

    pub(crate) fn compare(
        &self,
        a: usize,
        b: usize,
        keys: &[Keys],
        key: fn(&Keys) -> f64,
    ) -> Ordering {
        keys[a].compare(&keys[b], key).then(self.candidates[a].job.cmp(&self.candidates[b].job))
    }

    pub(crate) fn heads(&self, pool: &Pool<'_>, keys: &[Keys]) -> Vec<Head> {
        let (booked, mut order): (Vec<_>, Vec<_>) = (0..self.candidates.len())
            .filter(|at| !self.candidates[*at].is_shelved.get())
            .partition(|at| self.candidates[*at].booking.is_some());
        // A job with a promise is the head of its line, and its booking protects it.
        let promised = booked.iter().map(|at| &self.candidates[*at]);
        let promised = promised
            .filter(|it| it.booking.as_ref().is_some_and(|booking| booking.promise().is_some()));
        let taken: Vec<_> = promised
            .map(|it| (Line::of(it, pool.shortage(it).as_ref()), it.priority(self.ledger)))
            .collect();
        order.sort_by(|&a, &b| self.compare(a, b, keys, |keys| keys.head));
        let mut heads: Vec<Head> = Vec::new();
        let fitting = self.candidates.iter().zip(keys).filter(|(it, _)| pool.has_free_boxes(it));
        let last_tier = fitting.map(|(_, keys)| keys.tier).reduce(|a, b| if a < b { b } else { a });
        for at in order {
            let candidate = &self.candidates[at];
            let shortage = pool.shortage(candidate);
            let (line, priority) =
                (Line::of(candidate, shortage.as_ref()), candidate.priority(self.ledger));
            let is_first = heads.iter().all(|head| head.line != line)
                && taken.iter().all(|(other, theirs)| *other != line || *theirs < priority);
            // A flood must not take each CPU that frees up from a user who needs two.
            let is_wronged = last_tier.is_some_and(|tier| keys[at].tier < tier)
                && heads.iter().all(|head| head.user != candidate.competitor)
                && heads.iter().filter(|head| !head.is_first).count() < MOST_FURTHER_HEADS;
            if !is_first && !is_wronged {
                continue;
            }
            let ahead: Vec<_> = heads.iter().map(|head| &head.keep).collect();
            if let Some((start, keep)) = awaited(pool, candidate, shortage, &ahead) {
                heads.push(Head {
                    job: candidate.job,
                    line,
                    user: candidate.competitor,
                    is_first,
                    keys: keys[at],
                    start,
                    keep,
                });
            }
        }
        heads
    }

    /// The jobs that the candidate may not delay, and what they are waiting for.
    pub(crate) fn ahead_of<'h>(
        &self,
        candidate: &Candidate,
        keys: &Keys,
        heads: &'h [Head],
    ) -> impl Iterator<Item = (JobId, &'h SetAside)> + use<'h> {
        let end = self.ledger.now() + candidate.shape.length(self.ledger.policy());
        let now = self.ledger.now();
        let (job, keys, has_limit) = (candidate.job, *keys, candidate.shape.time_limit.is_some());
        let is_ahead = move |head: &&Head| {
            let is_brief = has_limit && end <= head.start + TOLERANCE + head.start.since(now) / 3;
            let may_pass = is_brief || keys.order < head.keys.order - FAR_AHEAD;
            head.keys.tier < keys.tier
                || (head.keys.tier == keys.tier && head.is_first && !may_pass)
        };
        let heads = heads.iter().take_while(move |head| head.job != job).filter(is_ahead);
        heads.map(|head| (head.job, &head.keep))
    }
}

/// When the candidate could start, and what must be left alone for that. No CPUs idle for a job
/// that is still waiting for a seat.
fn awaited(
    pool: &Pool<'_>,
    candidate: &Candidate,
    shortage: Option<Claim>,
    ahead: &[&SetAside],
) -> Option<(Timestamp, SetAside)> {
    let ledger = pool.ledger;
    let Some(claim) = shortage else {
        let is_shelved = |fit: &Fit| pool.kept.iter().any(|kept| kept.ends_at(fit.start));
        let fit = pool.earliest(candidate, ahead).filter(|fit| !is_shelved(fit));
        candidate.is_shelved.set(fit.is_none());
        return fit.map(|fit| (fit.start, fit.keep(candidate, ledger)));
    };
    let (mut keep, length) = (SetAside::default(), candidate.shape.length(ledger.policy()));
    let start = pool.timeline.first_fit(&claim, ledger.now(), length, ahead)?;
    keep.add(claim, start..start + length);
    Some((start, keep))
}

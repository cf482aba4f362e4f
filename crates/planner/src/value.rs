//! The order that earns the most: jobs' values, less the cost of their waits and of what they use.
//!
//! The jobs that earn most for their size and time are played forward on one pool, with estimated
//! run times, and each is moved to wherever in the order the whole earns more.

use std::time::Duration;

use rota_ledger::Ledger;
use rota_model::{Credits, Measure, Worth};

use crate::candidate::Candidate;
use crate::forecast::likely_end;
use crate::pass::Pass;

/// So many are searched. The rest follow by what they earn for their size.
const SEARCHED: usize = 10;
const MOST_ROUNDS: usize = 3;
/// Later jobs may take the place of one that waits, so what it would earn counts for less, by this
/// part over the time that all of them take.
const DOUBT: f64 = 0.25;
const ROUNDING: f64 = 1e-6;

/// Times are in hours from now.
struct Bid {
    candidate: usize,
    width: f64,
    hours: f64,
    /// If it starts now.
    gain: f64,
    wait_cost: f64,
    has_value: bool,
    latest_start: f64,
}

fn hours(span: Duration) -> f64 {
    span.as_secs_f64() / 3600.0
}

impl Bid {
    fn new(ledger: &Ledger, (at, candidate): (usize, &Candidate)) -> Option<Self> {
        let (worth, job): (&Worth, _) =
            (candidate.shape.worth.as_deref()?, ledger.job(candidate.job)?);
        let (time, prices) =
            (candidate.estimate(ledger).mean / 3600.0, &ledger.policy().value.prices);
        let amount = |measure: &Measure| match measure {
            Measure::Named(name) => candidate
                .shape
                .demand
                .named()
                .filter(|(it, _)| *it == name)
                .map(|(_, n)| f64::from(n))
                .sum(),
            Measure::Memory => candidate.charge().memory_bytes as f64 / f64::from(1 << 30),
            _ => candidate.charge().of(measure) as f64,
        };
        let price: f64 =
            prices.iter().map(|(measure, price)| price.amount() * amount(measure) * time).sum();
        let gain = worth.after(ledger.now().since(job.submitted_at)) - price;
        // Meeting a deadline is worth something, if less than anything that has a figure.
        let is_only_due = worth.value.is_none() && worth.wait_cost.0 == 0;
        let gain = if is_only_due { Credits(1).amount() } else { gain };
        // One that is not worth its price is no better than one that says nothing.
        (gain > 0.0 || (worth.value.is_none() && worth.wait_cost.0 > 0)).then(|| Self {
            candidate: at,
            width: candidate.width.clamp(ROUNDING, 1.0),
            hours: time.max(ROUNDING),
            gain: gain.max(0.0),
            wait_cost: worth.wait_cost.amount(),
            has_value: worth.value.is_some() || is_only_due,
            latest_start: job
                .expiry()
                .map_or(f64::INFINITY, |expiry| hours(expiry.since(ledger.now()))),
        })
    }

    /// What waiting for as long as `horizon` could cost it, for each part of the pool and hour.
    fn density(&self, horizon: f64) -> f64 {
        let loss = self.wait_cost * horizon;
        let at_stake = if self.has_value && self.latest_start < horizon {
            self.gain
        } else {
            loss + self.gain * DOUBT
        };
        at_stake / (self.width * self.hours)
    }
}

/// What they earn if they start in this order, but for those that it would make too late. `running`
/// has ends and widths, latest first.
fn play(
    order: &[&Bid],
    running: &[(f64, f64)],
    horizon: f64,
    mut on_start: impl FnMut(&Bid),
) -> f64 {
    let (mut running, mut earned) = (running.to_vec(), 0.0);
    let (mut now, mut free) = (0.0, 1.0 - running.iter().map(|(_, width)| width).sum::<f64>());
    for bid in order {
        let (mut start, mut room, mut left) = (now, free, running.len());
        while room + ROUNDING < bid.width && left > 0 {
            left -= 1;
            (start, room) = (running[left].0.max(start), room + running[left].1);
        }
        let gain = bid.gain - bid.wait_cost * start.min(bid.latest_start);
        if !bid.has_value {
            earned += gain;
        }
        if start > bid.latest_start || (bid.has_value && gain <= 0.0) {
            continue;
        }
        if bid.has_value {
            earned += gain / (1.0 + DOUBT * start / horizon);
        }
        on_start(bid);
        running.truncate(left);
        let end = start + bid.hours;
        running.insert(running.partition_point(|(other, _)| *other > end), (end, bid.width));
        (now, free) = (start, room - bid.width);
    }
    earned
}

impl Pass<'_> {
    /// The candidates that are worth something, best first.
    pub(crate) fn by_value(&self) -> Vec<usize> {
        let ledger = &*self.ledger;
        let bids: Vec<_> =
            self.candidates.iter().enumerate().filter_map(|it| Bid::new(ledger, it)).collect();
        let horizon = bids.iter().map(|bid| bid.width * bid.hours).sum::<f64>();
        let horizon = bids.iter().map(|bid| bid.hours).fold(horizon, f64::max);
        let mut order: Vec<_> = bids.iter().collect();
        order.sort_by(|a, b| b.density(horizon).total_cmp(&a.density(horizon)));
        let rest = order.split_off(SEARCHED.min(order.len()));

        let grants =
            ledger.grants().map(|(_, grant)| grant).filter(|it| it.is_running() && order.len() > 1);
        let mut running: Vec<_> = grants
            .map(|it| {
                (hours(likely_end(ledger, it).since(ledger.now())), it.width.plain.fraction())
            })
            .collect();
        running.sort_by(|a, b| b.0.total_cmp(&a.0));
        let earnings = |order: &[&Bid]| play(order, &running, horizon, |_| {});
        let (mut best, count) = (earnings(&order), order.len());
        for _ in 0..MOST_ROUNDS {
            let before = best;
            for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
                let mut tried = order.clone();
                let moved = tried.remove(from);
                tried.insert(to, moved);
                let earned = earnings(&tried);
                if earned > best + ROUNDING {
                    (best, order) = (earned, tried);
                }
            }
            if best == before {
                break;
            }
        }
        let mut ranked = Vec::new();
        play(&order, &running, horizon, |bid| ranked.push(bid.candidate));
        let dropped: Vec<_> =
            order.iter().map(|bid| bid.candidate).filter(|at| !ranked.contains(at)).collect();
        ranked.extend(rest.iter().map(|bid| bid.candidate).chain(dropped));
        ranked
    }
}

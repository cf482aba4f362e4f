//! The future of every meter, from time limits alone: running tasks to their ends, and bookings.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use rota_model::{Measure, Reservation, Timestamp};
use serde::{Deserialize, Serialize};

use crate::index::MeterBook;
use crate::{Claim, Ledger, Meter, Part, Shape, Width};

/// How late a booked job may start, for a timer, a flush or an election. A promise includes it.
pub const LEEWAY: Duration = Duration::from_secs(2);
/// Tasks with no known end are taken to end after this, oldest first. So a job behind them has a
/// place in line, though no time.
pub const HORIZON: Timestamp = Timestamp(1 << 50);
/// The length of such a task.
pub const ENDLESS: Duration = Duration::from_millis(HORIZON.0);
pub const NEVER: Timestamp = Timestamp(u64::MAX);

/// A job's next task has these boxes from `start` on, and nothing may take them (G5).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booking {
    pub start: Timestamp,
    pub until: Timestamp,
    pub parts: Vec<Part>,
    pub width: Width,
}

/// Changes of one meter's level.
type Steps = Vec<(Timestamp, i128)>;

/// Amounts that some jobs must leave alone, although nothing has them yet.
#[derive(Clone, Debug, Default)]
pub struct SetAside(BTreeMap<Meter, Steps>);

pub struct Timeline<'a> {
    ledger: &'a Ledger,
    /// In order of time.
    known: RefCell<BTreeMap<Meter, Steps>>,
}

impl Booking {
    /// None behind tasks with no known end: the boxes are then only set aside.
    pub fn promise(&self) -> Option<Timestamp> {
        (self.start < HORIZON).then(|| self.start + LEEWAY)
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.promise().is_some_and(|promise| now > promise)
    }
}

impl SetAside {
    pub fn add(&mut self, (meter, amount): Claim, span: Range<Timestamp>) {
        self.shift(meter, amount.into(), span);
    }

    /// Gives a job its own booking back.
    pub fn refund(ledger: &Ledger, shape: &Shape, booking: &Booking) -> Self {
        let mut keep = Self::default();
        for (meter, amount) in shape.claims(&booking.parts, ledger.policy()) {
            keep.shift(meter, -i128::from(amount), booking.start..booking.until);
        }
        keep
    }

    /// What running tasks use of an amount that was kept for them need not be kept until they end.
    pub fn discount(&mut self, (meter, amount): Claim, span: Range<Timestamp>) {
        self.shift(meter, -i128::from(amount), span);
    }

    fn shift(&mut self, meter: Meter, amount: i128, span: Range<Timestamp>) {
        if amount != 0 && !span.is_empty() {
            self.0.entry(meter).or_default().extend([(span.start, amount), (span.end, -amount)]);
        }
    }

    /// What those whom a reservation does not admit must leave alone.
    pub fn reserved(ledger: &Ledger, reservation: &Reservation) -> Self {
        let mut keep = Self::default();
        for window in reservation.windows_from(ledger.now()) {
            for (node, member) in ledger.members().filter(|(_, m)| reservation.covers(&m.host.name))
            {
                let cpus = member.host.capacity.cpus.into();
                keep.add((Meter::Box(node, Measure::Cpus), cpus), window.clone());
            }
            for (license, &seats) in &reservation.licenses {
                let (meter, mut idle) = (Meter::Cluster(license.clone()), u64::from(seats));
                keep.add((meter.clone(), idle), window.clone());
                for (grant, amount) in ledger.holders(&meter) {
                    if reservation.admits(&grant.shape.user, &grant.shape.groups) {
                        let used = amount.min(idle);
                        idle -= used;
                        keep.discount(
                            (meter.clone(), used),
                            window.start..window.end.min(grant.until),
                        );
                    }
                }
            }
        }
        keep
    }
}

impl<'a> Timeline<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        Self { ledger, known: RefCell::default() }
    }

    /// The first time from `from` on at which the claim fits for all of `length`.
    pub fn first_fit(
        &self,
        (meter, amount): &Claim,
        from: Timestamp,
        length: Duration,
        keeps: &[&SetAside],
    ) -> Option<Timestamp> {
        let room = self.ledger.capacity(meter).checked_sub(amount + self.ledger.withheld(meter))?;
        if matches!(meter, Meter::Tenancy(..))
            || meter.counts().is_some_and(|it| self.ledger.policy().is_shared(it))
        {
            return first_gap(&self.shared_steps(meter, keeps), room.into(), from, length);
        }
        let mut kept = keeps.iter().filter_map(|keep| keep.0.get(meter)).flatten().peekable();
        let gauge = self.ledger.index.gauges.get(meter);
        let is_plain =
            |it: &MeterBook| it.booked.is_empty() && it.owed.is_empty() && it.used <= room;
        if kept.peek().is_none() && gauge.is_none_or(is_plain) {
            return Some(from);
        }
        let mut known = self.known.borrow_mut();
        let steps = known.entry(meter.clone()).or_insert_with(|| self.steps(meter));
        if kept.peek().is_none() {
            return first_gap(steps, room.into(), from, length);
        }
        let mut steps: Steps = steps.iter().chain(kept).copied().collect();
        steps.sort_by_key(|(at, _)| *at);
        first_gap(&steps, room.into(), from, length)
    }

    /// A time from `from` on before which the claims do not all fit. It is `from` only if they
    /// all fit then.
    pub fn next_chance(
        &self,
        mut claims: impl Iterator<Item = Claim>,
        from: Timestamp,
        length: Duration,
        keeps: &[&SetAside],
    ) -> Option<Timestamp> {
        claims.try_fold(from, |time, claim| self.first_fit(&claim, time, length, keeps))
    }

    /// Each of the other holders counts as one, for as long as it has or is to have any task.
    fn shared_steps(&self, meter: &Meter, keeps: &[&SetAside]) -> Steps {
        let with_kept = |meter: &Meter| {
            let mut steps = self.steps(meter);
            steps.extend(keeps.iter().filter_map(|keep| keep.0.get(meter)).flatten());
            steps.sort_by_key(|(at, _)| *at);
            steps
        };
        let mut rivals: BTreeSet<_> =
            self.ledger.rivals(meter).into_iter().map(|(it, _)| it).collect();
        let kept = keeps.iter().flat_map(|keep| keep.0.keys());
        rivals.extend(kept.filter(|it| meter.is_rival_of(it) && !self.ledger.is_held_outside(it)));
        let mut all =
            meter.counts().map(|name| with_kept(&Meter::Cluster(name.clone()))).unwrap_or_default();
        for rival in rivals {
            let mut level = 0;
            for (at, change) in with_kept(rival) {
                all.push((at, i128::from(level + change > 0) - i128::from(level > 0)));
                level += change;
            }
        }
        all.sort_by_key(|(at, _)| *at);
        all
    }

    fn steps(&self, meter: &Meter) -> Steps {
        let Some(gauge) = self.ledger.index.gauges.get(meter) else { return Steps::new() };
        let mut steps = vec![(Timestamp(0), gauge.used.into())];
        steps.extend(gauge.running.iter().map(|(&(until, _), amount)| {
            // Nobody knows when a task that has outlasted its booking will be gone.
            let until = if until <= self.ledger.now() { until + ENDLESS } else { until };
            (until, -i128::from(*amount))
        }));
        for (&(start, until, _), &amount) in &gauge.booked {
            steps.extend([(start, amount.into()), (until, -i128::from(amount))]);
        }
        for (&(due, until, _), &amount) in &gauge.owed {
            // One that is late to resume is as late to end.
            steps.extend([
                (due, amount.into()),
                (until + self.ledger.now().since(due), -i128::from(amount)),
            ]);
        }
        steps.sort_by_key(|(at, _)| *at);
        steps
    }
}

/// The first time from `from` on after which the level stays within `room` for all of `length`.
fn first_gap(steps: &Steps, room: i128, from: Timestamp, length: Duration) -> Option<Timestamp> {
    let (mut level, mut gap) = (0, Some(from));
    for instant in steps.chunk_by(|a, b| a.0 == b.0) {
        let at = instant[0].0;
        if gap.is_some_and(|start| at >= start + length) {
            break;
        }
        level += instant.iter().map(|(_, change)| change).sum::<i128>();
        gap = (level <= room).then(|| gap.unwrap_or(at.max(from)));
    }
    gap.filter(|start| *start < NEVER)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_first_gap_is_the_one_that_trying_every_instant_finds(
            spans in prop::collection::vec((0..30u64, 1..15u64, 1..4i128), 0..8),
            (room, from) in (0..5i128, 0..30u64),
            length in 1..50u64,
        ) {
            let ends = |&(at, len, amount): &(u64, u64, i128)| [(Timestamp(at), amount), (Timestamp(at + len), -amount)];
            let mut steps: Steps = spans.iter().flat_map(ends).collect();
            steps.sort_by_key(|(at, _)| *at);
            let level = |t: u64| spans.iter().filter(|(at, len, _)| (*at..at + len).contains(&t)).map(|s| s.2).sum::<i128>();
            let expected = (from..).find(|t| (*t..t + length).all(|t| level(t) <= room));
            let found = first_gap(&steps, room, Timestamp(from), Duration::from_millis(length));
            prop_assert_eq!(found, expected.map(Timestamp));
        }
    }
}

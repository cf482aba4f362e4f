//! What is kept free for some jobs although none of them has asked yet.

use std::collections::BTreeMap;

use rota_ledger::{Claim, Grant, HORIZON, Ledger, Meter, NEVER, SetAside, Shape};
use rota_model::{Class, Measure, Name, NodeId, Reason, Reservation, Resources, Timestamp};

use crate::candidate::Candidate;
use crate::pool::Boxes;

pub(crate) struct Headroom<'a> {
    purpose: Purpose<'a>,
    pub keep: SetAside,
    /// What is kept for good. Empty for a reservation.
    amounts: BTreeMap<Meter, u64>,
}

#[derive(Clone, Copy)]
enum Purpose<'a> {
    Reservation(&'a Name, &'a Reservation),
    /// The part of a class's cap that is not in use.
    Room(&'a Class),
    /// A CPU and its memory for each free GPU.
    Cards,
}

impl<'a> Headroom<'a> {
    pub fn all(ledger: &'a Ledger, boxes: &Boxes<'_>) -> Vec<Self> {
        let mut all: Vec<_> = (ledger.reservations())
            .map(|(name, it)| Self {
                keep: SetAside::reserved(ledger, it),
                ..Self::new(Purpose::Reservation(name, it))
            })
            .collect();
        all.extend((boxes.pool.gpus > 0).then(|| Self::cards(ledger, boxes)));
        for class in ledger.policy().classes.iter().filter(|class| !class.room.is_empty()) {
            all.push(Self::room(ledger, boxes, class, &all));
        }
        all
    }

    fn new(purpose: Purpose<'a>) -> Self {
        Self { purpose, keep: SetAside::default(), amounts: BTreeMap::new() }
    }

    fn add(&mut self, claim: Claim) {
        *self.amounts.entry(claim.0.clone()).or_default() += claim.1;
        self.keep.add(claim, Timestamp(0)..NEVER);
    }

    fn cards(ledger: &Ledger, boxes: &Boxes<'_>) -> Self {
        let mut kept = Self::new(Purpose::Cards);
        for &(node, capacity) in &boxes.usable {
            let beside = |cards: u32| {
                let amounts =
                    capacity.slice(if capacity.cpus > capacity.gpus { cards } else { 0 }).amounts();
                amounts.map(|(measure, amount)| (Meter::Box(node, measure), amount))
            };
            beside(capacity.gpus.saturating_sub(boxes.withheld(node).count()))
                .into_iter()
                .for_each(|claim| kept.add(claim));
            for (grant, cards) in ledger.holders(&Meter::Box(node, Measure::Gpus)) {
                for claim in beside(cards as u32) {
                    kept.keep.discount(claim, Timestamp(0)..grant.until);
                }
            }
        }
        kept
    }

    /// The room stays on the smallest boxes that have no reservation. One that moved with what is free would be scattered
    /// over boxes that a wide job needs whole.
    fn room(ledger: &Ledger, boxes: &Boxes<'_>, class: &'a Class, others: &[Self]) -> Self {
        let mut kept = Self::new(Purpose::Room(class));
        let mut nodes: Vec<_> = boxes.usable.iter().map(|(node, _)| *node).collect();
        nodes.sort_by_cached_key(|node| {
            ledger.reservations().any(|(_, it)| it.covers(&ledger.node_name(*node)))
        });
        let has_memory = class.room.iter().any(|(measure, _)| *measure == Measure::Memory);
        for (measure, cap) in &class.room {
            let on_boxes = nodes.iter().map(|node| Meter::Box(*node, measure.clone()));
            let meters: Vec<_> = match measure {
                Measure::Named(name) if !ledger.policy().is_per_node(name) => {
                    vec![Meter::Cluster(name.clone())]
                }
                _ => on_boxes.collect(),
            };
            let mut left = *cap;
            for meter in meters {
                let amount =
                    left.min(ledger.capacity(&meter).saturating_sub(kept_for_good(others, &meter)));
                left -= amount;
                if let Meter::Box(node, Measure::Cpus) = meter
                    && !has_memory
                {
                    let memory = capacity_of(ledger, node).slice(amount as u32).memory_bytes;
                    kept.add((Meter::Box(node, Measure::Memory), memory));
                }
                kept.add((meter, amount));
            }
        }
        kept.amounts.retain(|_, amount| *amount > 0);
        let members = ledger
            .grants()
            .map(|(_, grant)| grant)
            .filter(|grant| grant.is_running() && kept.serves(&grant.shape));
        kept.discount_use(ledger, &members.collect::<Vec<_>>());
        kept
    }

    /// A task that runs outside the room makes it smaller all the same, but those inside come first.
    fn discount_use(&mut self, ledger: &Ledger, grants: &[&Grant]) {
        let claims = |grant: &&Grant| {
            let claims = grant.shape.claims(&grant.parts, ledger.policy());
            claims.map(|claim| (claim, grant.until)).collect::<Vec<_>>()
        };
        let (mut uses, mut unused): (Vec<_>, _) =
            (grants.iter().flat_map(claims).collect(), self.amounts.clone());
        for is_outside in [false, true] {
            for ((meter, used), until) in &mut uses {
                let stands_in = |other: &Meter| match (&*meter, other) {
                    (Meter::Box(_, ours), Meter::Box(_, theirs)) if is_outside => ours == theirs,
                    _ => meter == other,
                };
                for (other, unused) in unused.iter_mut().filter(|(other, _)| stands_in(other)) {
                    let amount = (*used).min(*unused);
                    (*used, *unused) = (*used - amount, *unused - amount);
                    self.keep.discount((other.clone(), amount), Timestamp(0)..*until);
                }
            }
        }
    }

    fn serves(&self, shape: &Shape) -> bool {
        match self.purpose {
            Purpose::Reservation(_, reservation) => reservation.admits(&shape.user, &shape.groups),
            Purpose::Room(class) => shape.class.as_ref() == Some(&class.name),
            Purpose::Cards => shape.demand.gpus > 0,
        }
    }

    pub fn invites(&self, shape: &Shape, node: NodeId) -> bool {
        matches!(self.purpose, Purpose::Room(_))
            && self.serves(shape)
            && self.amounts.contains_key(&Meter::Box(node, Measure::Cpus))
    }

    pub fn ends_at(&self, time: Timestamp) -> bool {
        let Purpose::Reservation(_, reservation) = self.purpose else { return false };
        reservation.windows.iter().any(|window| window.end == time)
    }

    pub fn reason(&self) -> Reason {
        match self.purpose {
            Purpose::Reservation(name, _) => Reason::Reserved(name.clone()),
            Purpose::Room(class) => Reason::Room(class.name.clone()),
            Purpose::Cards => Reason::BesideCards,
        }
    }

    /// Those of `all` that the candidate must leave alone. A job so large that it could never fit
    /// beside what is kept for good may take that too.
    pub fn against<'k>(all: &'k [Self], candidate: &Candidate, ledger: &Ledger) -> Vec<&'k Self> {
        let (shape, policy) = (&candidate.shape, ledger.policy());
        let mut against: Vec<_> = all.iter().filter(|kept| !kept.serves(shape)).collect();
        if against.iter().any(|kept| !kept.amounts.is_empty()) {
            // A suspended task with no time for its return may be in line behind this very job.
            let in_line = ledger.returns().filter(|(due, _)| *due >= HORIZON);
            let held: Vec<_> = in_line
                .filter_map(|(_, id)| ledger.grant(id))
                .flat_map(|it| it.holdings(policy))
                .collect();
            let fits = |(meter, amount): Claim| {
                let held: u64 =
                    held.iter().filter(|((other, _), _)| *other == meter).map(|(_, has)| has).sum();
                let taken = held + kept_for_good(against.iter().copied(), &meter);
                ledger.capacity(&meter).saturating_sub(taken) >= amount
            };
            let mut boxes = candidate
                .offers
                .iter()
                .filter(|(_, part)| shape.claims_on(*part, policy).all(fits));
            let has_room = boxes.nth(candidate.nodes() - 1).is_some()
                && shape.shared_claims(candidate.charge(), policy).all(fits);
            against.retain(|kept| has_room || kept.amounts.is_empty());
        }
        against
    }
}

fn kept_for_good<'k, 'a: 'k>(
    all: impl IntoIterator<Item = &'k Headroom<'a>>,
    meter: &Meter,
) -> u64 {
    all.into_iter().filter_map(|kept| kept.amounts.get(meter)).sum()
}

fn capacity_of(ledger: &Ledger, node: NodeId) -> Resources {
    ledger.member(node).map(|member| member.host.capacity).unwrap_or_default()
}

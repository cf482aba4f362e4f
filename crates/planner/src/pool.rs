//! Where and when a job fits.

use rota_ledger::{Claim, Ledger, NEVER, Part, SetAside, Timeline};
use rota_model::{Cards, NodeId, Resources, Timestamp};

use crate::Cluster;
use crate::candidate::Candidate;
use crate::headroom::Headroom;

/// What stays the same all through a pass.
pub(crate) struct Boxes<'a> {
    /// With their capacity. Smallest first, so that memory and GPUs stay free for those who need them.
    pub usable: Vec<(NodeId, Resources)>,
    /// Of all members.
    pub pool: Resources,
    pub usable_fraction: f64,
    pub cluster: &'a Cluster,
}

/// One state of the ledger, between two decisions of a pass.
pub(crate) struct Pool<'a> {
    pub ledger: &'a Ledger,
    pub timeline: Timeline<'a>,
    pub kept: Vec<Headroom<'a>>,
    pub boxes: &'a Boxes<'a>,
    /// On each usable box.
    free: Vec<Resources>,
}

#[derive(Clone, Debug)]
pub(crate) struct Fit {
    pub start: Timestamp,
    pub parts: Vec<Part>,
}

fn size(capacity: Resources) -> impl Ord {
    (capacity.gpus, capacity.memory_bytes, capacity.cpus)
}

impl<'c> Boxes<'c> {
    pub fn new(ledger: &Ledger, cluster: &'c Cluster) -> Self {
        let usable = ledger
            .members()
            .filter(|(id, member)| member.takes_work() && cluster.ready.contains(id));
        let mut usable: Vec<_> = usable.map(|(id, member)| (id, member.host.capacity)).collect();
        usable.sort_by_key(|(_, capacity)| size(*capacity));
        let (pool, cpus) =
            (ledger.total_capacity(), usable.iter().map(|(_, capacity)| f64::from(capacity.cpus)));
        Self {
            usable_fraction: cpus.sum::<f64>() / f64::from(pool.cpus.max(1)),
            usable,
            pool,
            cluster,
        }
    }

    pub fn withheld(&self, node: NodeId) -> Cards {
        self.cluster.withheld.get(&node).copied().unwrap_or_default()
    }

    pub fn free<'a>(&'a self, ledger: &'a Ledger) -> impl Iterator<Item = Resources> {
        self.usable.iter().map(|(node, capacity)| capacity.minus(ledger.used_on(*node)))
    }
}

impl Fit {
    pub fn sites(&self) -> Vec<(NodeId, Cards)> {
        self.parts.iter().map(|part| (part.node, part.cards)).collect()
    }

    /// What others must leave alone so that the candidate can start then.
    pub fn keep(&self, candidate: &Candidate, ledger: &Ledger) -> SetAside {
        let (mut keep, policy) = (SetAside::default(), ledger.policy());
        let span = self.start..self.start + candidate.shape.length(policy);
        candidate.shape.claims(&self.parts, policy).for_each(|claim| keep.add(claim, span.clone()));
        keep
    }
}

impl<'a> Pool<'a> {
    pub fn new(ledger: &'a Ledger, boxes: &'a Boxes<'a>) -> Self {
        let (kept, free) = (Headroom::all(ledger, boxes), boxes.free(ledger).collect());
        Self { ledger, timeline: Timeline::new(ledger), kept, boxes, free }
    }

    pub fn free_cpus(&self) -> u32 {
        self.free.iter().copied().sum::<Resources>().cpus
    }

    /// A quick first test, which sees only CPUs, memory and GPUs, and only the present.
    pub fn has_free_boxes(&self, candidate: &Candidate) -> bool {
        let mut free =
            candidate.offers.iter().filter(|(at, part)| self.free[*at].covers(part.charge));
        free.nth(candidate.nodes() - 1).is_some()
    }

    /// A license, a resource of the cluster or a limit that stops the candidate now.
    pub fn shortage(&self, candidate: &Candidate) -> Option<Claim> {
        let (shape, policy) = (&candidate.shape, self.ledger.policy());
        let is_short = |(meter, amount): &Claim| self.ledger.free(meter) < *amount;
        shape.shared_claims(candidate.charge(), policy).find(is_short).or_else(|| {
            shape.demand.licenses.first_key_value()?;
            // A seat that goes by the box is short only if it is so on every box.
            let seat = |(_, part): &(usize, Part)| {
                shape
                    .claims_on(*part, policy)
                    .filter(|(it, _)| it.counts().is_some())
                    .find(is_short)
            };
            candidate.offers.iter().map(seat).reduce(Option::and)?
        })
    }

    pub fn earliest(&self, candidate: &Candidate, ahead: &[&SetAside]) -> Option<Fit> {
        self.fit_by(candidate, NEVER, ahead)
    }

    pub fn fit_now(&self, candidate: &Candidate, ahead: &[&SetAside]) -> Option<Fit> {
        self.fit_by(candidate, self.ledger.now(), ahead)
    }

    /// The earliest fit up to `latest` that delays no booking, takes nothing that is kept for
    /// others, and leaves alone what the jobs `ahead` are waiting for.
    pub fn fit_by(
        &self,
        candidate: &Candidate,
        latest: Timestamp,
        ahead: &[&SetAside],
    ) -> Option<Fit> {
        let against = Headroom::against(&self.kept, candidate, self.ledger);
        let keeps: Vec<_> =
            against.iter().map(|kept| &kept.keep).chain(ahead.iter().copied()).collect();
        self.fit_beside(candidate, latest, &keeps)
    }

    pub fn fit_beside(
        &self,
        candidate: &Candidate,
        latest: Timestamp,
        keeps: &[&SetAside],
    ) -> Option<Fit> {
        let (shape, policy, nodes) = (&candidate.shape, self.ledger.policy(), candidate.nodes());
        let refund =
            candidate.booking.as_ref().map(|booking| SetAside::refund(self.ledger, shape, booking));
        let keeps: Vec<_> = keeps.iter().copied().chain(&refund).collect();
        let (length, mut start) = (shape.length(policy), self.ledger.now());
        // For each box, a time before which it has no room.
        let mut chances: Vec<_> = self.by_preference(candidate).map(|part| (start, part)).collect();
        while start <= latest && start < NEVER {
            let mut parts = Vec::new();
            for (chance, part) in &mut chances {
                if *chance <= start && parts.len() < nodes {
                    let claims = shape.claims_on(*part, policy);
                    let on_box =
                        self.timeline.next_chance(claims, start, length, &keeps).unwrap_or(NEVER);
                    let (on_cards, part) = self.choose_cards(candidate, *part, start, &keeps);
                    *chance = on_box.max(on_cards);
                    parts.extend((*chance == start).then_some(part));
                }
            }
            let next = if parts.len() == nodes {
                let claims =
                    shape.shared_claims(parts.iter().map(|part| part.charge).sum(), policy);
                self.timeline.next_chance(claims, start, length, &keeps)?
            } else {
                let mut times: Vec<_> = chances.iter().map(|(chance, _)| *chance).collect();
                times.sort_unstable();
                *times.get(nodes - 1)?
            };
            if next == start {
                return Some(Fit { start, parts });
            }
            start = next;
        }
        None
    }

    /// Of boxes of one size the fullest comes first, which leaves whole boxes free for wide jobs.
    fn by_preference(&self, candidate: &Candidate) -> impl Iterator<Item = Part> + use<> {
        let (mut offers, shape) = (candidate.offers.clone(), &candidate.shape);
        offers.retain(|(_, part)| self.overload(shape, part.node).is_none());
        offers.sort_by_key(|&(at, part @ Part { node, .. })| {
            let claims = shape.claims_on(part, self.ledger.policy());
            let new_seats = match shape.demand.licenses.is_empty() {
                true => 0,
                false => claims
                    .filter(|(it, _)| it.counts().is_some() && !self.ledger.is_held(it))
                    .count(),
            };
            let is_invited = self.kept.iter().any(|kept| kept.invites(&candidate.shape, node));
            (new_seats, !is_invited, size(self.boxes.usable[at].1), self.free[at])
        });
        offers.into_iter().map(|(_, part)| part)
    }
}

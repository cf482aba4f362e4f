//! What the cluster has, and who has it now.

use std::sync::Arc;

use rota_model::{GrantId, JobId, Measure, Name, NodeId, Resources, Scope, Timestamp};

use crate::{Grant, Ledger, Portion, Shape, WHOLE_CARD, Width};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meter {
    Box(NodeId, Measure),
    /// One GPU, by its position on the box.
    Card(NodeId, usize),
    /// A license, or a resource that is not counted box by box.
    Cluster(Name),
    /// A license's seat that one user's tasks share, on one box or on all.
    Seat(Name, Arc<str>, Option<NodeId>),
    /// A box, for a license that admits one user there.
    Tenancy(Name, NodeId, Arc<str>),
    /// `rule` is a position in the policy's limits.
    Limit {
        rule: usize,
        user: Option<Arc<str>>,
        node: Option<NodeId>,
    },
}

/// An amount on a meter, never zero.
pub type Claim = (Meter, u64);

impl Ledger {
    pub fn capacity(&self, meter: &Meter) -> u64 {
        let policy = self.policy();
        match meter {
            Meter::Box(node, measure) => self.member(*node).map_or(0, |member| match measure {
                Measure::Named(name) => policy.amount_on(&member.host.name, name).into(),
                _ => member.host.capacity.of(measure),
            }),
            Meter::Card(..) => WHOLE_CARD.into(),
            Meter::Cluster(name) | Meter::Seat(name, ..) => self.seats(name),
            Meter::Tenancy(..) => 1,
            Meter::Limit { rule, .. } => policy.limits.get(*rule).map_or(0, |limit| limit.most),
        }
    }

    /// With what is not rota's to give.
    pub fn used(&self, meter: &Meter) -> u64 {
        self.granted(meter) + self.withheld(meter)
    }

    pub fn granted(&self, meter: &Meter) -> u64 {
        let shared = self.rivals(meter).into_iter().filter(|(_, gauge)| gauge.used > 0);
        self.gauge(meter).map_or(0, |gauge| gauge.used) + shared.count() as u64
    }

    pub fn free(&self, meter: &Meter) -> u64 {
        self.capacity(meter).saturating_sub(self.used(meter))
    }

    /// The grants on a meter with their amounts, by when they end.
    pub fn holders(&self, meter: &Meter) -> impl Iterator<Item = (&Grant, u64)> + use<'_> {
        let shared =
            self.rivals(meter).into_iter().flat_map(|(_, gauge)| gauge.running.iter().next_back());
        let running = self.gauge(meter).into_iter().flat_map(|gauge| &gauge.running).chain(shared);
        running.filter_map(|((_, id), amount)| Some((self.grant(*id)?, *amount)))
    }

    /// The jobs that are booked on a meter, by their start.
    pub fn booked_on(&self, meter: &Meter) -> impl Iterator<Item = JobId> + use<'_> {
        let gauges =
            self.gauge(meter).into_iter().chain(self.rivals(meter).into_iter().map(|(_, it)| it));
        gauges.flat_map(|gauge| gauge.booked.keys()).map(|(_, _, job)| *job)
    }

    /// The suspended grants that are owed some of a meter: from when, and how much.
    pub fn returns_on(
        &self,
        meter: &Meter,
    ) -> impl Iterator<Item = (Timestamp, GrantId, u64)> + use<'_> {
        let owed = self.gauge(meter).into_iter().flat_map(|gauge| &gauge.owed);
        owed.map(|(&(due, _, id), amount)| (due, id, *amount))
    }

    pub fn used_on(&self, node: NodeId) -> Resources {
        let used = |measure| self.used(&Meter::Box(node, measure));
        Resources {
            cpus: used(Measure::Cpus) as u32,
            memory_bytes: used(Measure::Memory),
            gpus: used(Measure::Gpus) as u32,
        }
    }

    /// Boxes that are down count too: they are expected back.
    pub fn total_capacity(&self) -> Resources {
        self.named_members().map(|(_, member)| member.host.capacity).sum()
    }

    /// The largest fraction that a task with this charge takes of anything that users compete for.
    pub fn width(&self, shape: &Shape, charge: Resources, pool: Resources) -> Width {
        let policy = self.policy();
        let [gpus, cpus, memory] =
            charge.amounts().map(|(measure, amount)| Portion::of(amount, pool.of(&measure)));
        let is_common = |meter: &Meter| match meter {
            Meter::Limit { rule, .. } => policy.limits[*rule].scope == Scope::Total,
            _ => true,
        };
        let shared = shape.shared_claims(charge, policy).filter(|(meter, _)| is_common(meter));
        let shared = shared.map(|(meter, amount)| Portion::of(amount, self.capacity(&meter)));
        let per_node = shape.demand.named().filter(|(name, _)| policy.is_per_node(name));
        let per_node = per_node.map(|(name, amount)| {
            let on_boxes =
                self.named_members().map(|(_, member)| policy.amount_on(&member.host.name, name));
            Portion::of(
                u64::from(amount) * u64::from(shape.demand.nodes),
                on_boxes.map(u64::from).sum(),
            )
        });
        let share = shape.demand.card.share_bytes.map(|share| {
            let cards = self.named_members().flat_map(|(_, member)| &member.host.cards);
            Portion::of(share, cards.fold(0, |sum, card| card.memory_bytes.saturating_add(sum)))
        });
        let seats = shape.licenses(policy).map(|(name, _)| Portion::of(1, self.seats(name)));
        let plain = cpus.max(memory);
        Width {
            plain,
            dominant: shared
                .chain(seats)
                .chain(per_node)
                .chain(share)
                .fold(plain.max(gpus), Ord::max),
        }
    }
}

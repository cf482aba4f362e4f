//! What the cluster has, and who has it now.

use rota_model::{JobId, Measure, NodeId, Resources, Scope};

use crate::{Grant, Ledger, Meter, Portion, Shape, WHOLE_CARD, Width};

impl Ledger {
    pub fn capacity(&self, meter: &Meter) -> u64 {
        let policy = self.policy();
        match meter {
            Meter::Box(node, measure) => self.member(*node).map_or(0, |member| match measure {
                Measure::Named(name) => policy.amount_on(&member.host.name, name).into(),
                _ => member.host.capacity.of(measure),
            }),
            Meter::Card(..) => WHOLE_CARD.into(),
            Meter::Cluster(name) => policy.total(name).into(),
            Meter::Limit { rule, .. } => policy.limits.get(*rule).map_or(0, |limit| limit.most),
        }
    }

    pub fn used(&self, meter: &Meter) -> u64 {
        self.index.gauges.get(meter).map_or(0, |gauge| gauge.used)
    }

    pub fn free(&self, meter: &Meter) -> u64 {
        self.capacity(meter).saturating_sub(self.used(meter))
    }

    /// The grants on a meter with their amounts, by when they end.
    pub fn holders(&self, meter: &Meter) -> impl Iterator<Item = (&Grant, u64)> + use<'_> {
        let running = self.index.gauges.get(meter).into_iter().flat_map(|gauge| &gauge.running);
        running.filter_map(|((_, id), amount)| Some((self.grant(*id)?, *amount)))
    }

    /// The jobs that are booked on a meter, by their start.
    pub fn booked_on(&self, meter: &Meter) -> impl Iterator<Item = JobId> + use<'_> {
        let booked = self.index.gauges.get(meter).into_iter().flat_map(|gauge| gauge.booked.keys());
        booked.map(|(_, _, job)| *job)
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
    pub fn pool(&self) -> Resources {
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
        let plain = cpus.max(memory);
        Width {
            plain,
            dominant: shared.chain(per_node).chain(share).fold(plain.max(gpus), Ord::max),
        }
    }
}

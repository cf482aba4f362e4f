//! The cheapest running tasks that free what a job is short of.

use std::collections::BTreeMap;

use rota_ledger::{Claim, Grant, Ledger, Meter, Part, Shape, Victim};
use rota_model::{GrantId, Timestamp};

/// A grant that could be made to give way.
pub(crate) struct Prey<'a> {
    pub grant: &'a Grant,
    /// What it would keep on each box if it were suspended. None if it would be requeued.
    pub held_bytes: Option<Vec<u64>>,
    pub cost: f64,
}

pub(crate) struct Hunt<'a> {
    pub ledger: &'a Ledger,
    pub prey: BTreeMap<GrantId, Prey<'a>>,
    /// Of the job that is to start.
    pub end: Timestamp,
}

impl Hunt<'_> {
    /// The boxes, and the victims. Seats come first, since their holders' CPUs may be enough too.
    pub fn choose(&self, shape: &Shape, offers: &[Part]) -> Option<(Vec<Part>, Vec<GrantId>)> {
        let (policy, nodes) = (self.ledger.policy(), shape.demand.nodes as usize);
        let charge = offers.iter().take(nodes).map(|part| part.charge).sum();
        let mut victims = self.free(shape.shared_claims(charge, policy), Vec::new())?;
        let mut parts: Vec<Part> = Vec::new();
        while parts.len() < nodes {
            let others =
                offers.iter().filter(|offer| parts.iter().all(|part| part.node != offer.node));
            let options = others.filter_map(|part| {
                Some((*part, self.free(shape.claims_on(*part, policy), victims.clone())?))
            });
            let (part, more) =
                options.min_by(|(_, a), (_, b)| self.cost(a).total_cmp(&self.cost(b)))?;
            parts.push(part);
            victims = more;
        }
        Some((parts, victims))
    }

    /// Adds to `victims` until each claim fits: the cheapest that is enough, or else the one that
    /// frees most for its cost.
    pub fn free(
        &self,
        claims: impl Iterator<Item = Claim>,
        mut victims: Vec<GrantId>,
    ) -> Option<Vec<GrantId>> {
        for (meter, amount) in claims {
            let lack = (amount + self.returning(&meter)).saturating_sub(
                self.ledger.capacity(&meter).saturating_sub(self.ledger.used(&meter)),
            );
            let stakes = if lack > 0 { self.stakes(&meter) } else { Vec::new() };
            loop {
                let (taken, open): (Vec<_>, Vec<_>) =
                    stakes.iter().partition(|(ids, _)| ids.iter().all(|id| victims.contains(id)));
                let short = lack.saturating_sub(taken.iter().map(|(_, gain)| gain).sum());
                if short == 0 {
                    break;
                }
                let rank = |(ids, gain): &(Vec<GrantId>, u64)| match *gain >= short {
                    true => (false, self.cost(ids)),
                    false => (true, self.cost(ids) / (*gain as f64).powi(2)),
                };
                let (ids, _) = open.into_iter().min_by(|a, b| {
                    rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal)
                })?;
                let new: Vec<_> = ids.iter().filter(|id| !victims.contains(id)).collect();
                victims.extend(new);
            }
        }
        Some(victims)
    }

    /// With the suspended ones on their boxes, whose returns are then booked anew.
    pub fn victims(&self, chosen: &[GrantId], parts: &[Part]) -> Vec<Victim> {
        let is_near = |grant: &Grant| {
            grant.parts.iter().any(|it| parts.iter().any(|part| part.node == it.node))
        };
        let all = self.prey.iter().filter(|(id, it)| {
            chosen.contains(id) || (it.grant.suspension.is_some() && is_near(it.grant))
        });
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|(_, it)| {
            it.grant.suspension.as_ref().map_or(self.ledger.now(), |it| it.since)
        });
        all.into_iter()
            .map(|(id, it)| Victim {
                grant: *id,
                held_bytes: it.held_bytes.clone().unwrap_or_default(),
            })
            .collect()
    }

    fn stakes(&self, meter: &Meter) -> Vec<(Vec<GrantId>, u64)> {
        let gain = |(ids, amount): (Vec<GrantId>, u64)| {
            let mut kept = 0;
            for Prey { grant, held_bytes, .. } in
                ids.iter().map(|id| self.prey.get(id)).collect::<Option<Vec<_>>>()?
            {
                let keeps = |held: &Vec<_>| {
                    grant.kept_with(&(meter.clone(), amount), held, self.ledger.policy())
                };
                kept = held_bytes.as_ref().map_or(0, keeps).max(kept);
            }
            (kept < amount).then(|| (ids, amount - kept))
        };
        self.ledger.stakes(meter).into_iter().filter_map(gain).collect()
    }

    /// What looks free, but is owed to tasks that must be back before the job ends.
    fn returning(&self, meter: &Meter) -> u64 {
        let owed = self
            .ledger
            .returns_on(meter)
            .filter(|(due, id, _)| *due < self.end && !self.prey.contains_key(id));
        owed.map(|(.., amount)| amount).sum()
    }

    fn cost(&self, ids: &[GrantId]) -> f64 {
        ids.iter().filter_map(|id| self.prey.get(id)).map(|prey| prey.cost).sum()
    }
}

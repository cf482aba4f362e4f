//! What a job takes while it runs. Resources and limits are all meters, so that one check and one
//! timeline serve for every one of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::{Claim, Meter};
use rota_model::{
    BootId, Cards, Class, Counting, Demand, Host, JobSpec, License, Limit, Measure, Memory, Name,
    NodeId, Order, Policy, Preemption, Resources, Scope, Worth,
};
use serde::{Deserialize, Serialize};

use crate::{ENDLESS, LEEWAY};

/// Jobs of one shape are alike to the planner, which need only look at the first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    pub demand: Demand,
    /// The job's own, or else its class's.
    pub time_limit: Option<Duration>,
    pub class: Option<Name>,
    pub user: Arc<str>,
    pub groups: Arc<[String]>,
    /// The box, and its kernel at the submit, that alone can see the job's folder.
    pub home: Option<(Arc<str>, BootId)>,
    /// Only where the policy goes by it.
    pub worth: Option<Box<Worth>>,
    /// An administrator has put it first.
    pub jumps: bool,
    /// The boxes that lately could not start the job, through a fault of their own.
    pub shunned: BTreeSet<NodeId>,
}

/// What a task has of one box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub node: NodeId,
    pub charge: Resources,
    pub cards: Cards,
    /// Of `WHOLE_CARD`.
    pub per_card: u32,
}

pub const WHOLE_CARD: u32 = 1 << 30;

impl Part {
    /// With no cards so far.
    pub fn new(node: NodeId, charge: Resources) -> Self {
        Self { node, charge, cards: Cards::default(), per_card: 0 }
    }

    /// A task without `--mem` that takes another's place makes do with what is free, down to half
    /// of its share. So does an exclusive one, down to its `--mem`.
    pub fn squeezed_into(mut self, shape: &Shape, free_bytes: u64) -> Self {
        let whole = self.charge.memory_bytes;
        let least = match shape.demand.memory {
            Memory::Share => whole / 2,
            Memory::Bytes(bytes) => bytes.min(whole),
            Memory::WholeBox => whole,
        };
        self.charge.memory_bytes = free_bytes.clamp(least, whole);
        self
    }
}

/// Why a box could never run a job.
#[derive(Debug)]
pub enum Misfit<'a> {
    Barred,
    /// It cannot see the job's folder.
    Abroad,
    TooSmall,
    OtherCards,
    Over(&'a Limit),
}

impl Shape {
    pub fn class_in<'a>(&self, policy: &'a Policy) -> Option<&'a Class> {
        policy.class(self.class.as_ref())
    }

    pub fn preemption<'a>(&self, policy: &'a Policy) -> Option<&'a Preemption> {
        self.class_in(policy).map(|class| &class.preemption)
    }

    pub fn new(spec: &JobSpec, user: Arc<str>, groups: Arc<[String]>, policy: &Policy) -> Self {
        let class = policy.class_for(spec, &user, &groups);
        Self {
            demand: spec.demand.clone(),
            time_limit: class.map_or(spec.time_limit, |class| class.time_limit(spec)),
            class: class.map(|class| class.name.clone()),
            user,
            groups,
            home: (policy.folder_for(spec).and_then(|folder| folder.kernel()))
                .map(|boot| (spec.origin.as_str().into(), boot)),
            worth: spec.worth.clone().filter(|_| policy.order == Order::Value),
            jumps: false,
            shunned: BTreeSet::new(),
        }
    }

    /// The same user's job, with another spec or under another policy.
    pub(crate) fn remade(&self, spec: &JobSpec, policy: &Policy) -> Self {
        let new = Self::new(spec, self.user.clone(), self.groups.clone(), policy);
        Self { shunned: self.shunned.clone(), jumps: self.jumps, ..new }
    }

    /// How long a task is booked for.
    pub fn length(&self, policy: &Policy) -> Duration {
        // One leeway for a late start, and one for the launch, the rest of a range, and the report.
        self.time_limit.map_or(ENDLESS, |limit| limit + policy.kill_grace + LEEWAY * 2)
    }

    pub fn promise_after(&self, policy: &Policy) -> Duration {
        let class = self.class_in(policy);
        class.and_then(|class| class.promise_after).unwrap_or(policy.promise_after)
    }

    /// What a task would be charged on this box.
    pub fn offer<'a>(&self, host: &Host, policy: &'a Policy) -> Result<Resources, Misfit<'a>> {
        let demand = &self.demand;
        let is_in = |names: &BTreeSet<Name>| names.iter().any(|name| name.is(&host.name));
        let is_wanted = (demand.among.is_empty() || is_in(&demand.among))
            && !is_in(&demand.excluded)
            && self
                .licenses(policy)
                .all(|(_, license)| license.on.is_empty() || is_in(&license.on))
            && demand.features.iter().all(|feature| policy.has_feature(&host.name, feature));
        if !is_wanted {
            return Err(Misfit::Barred);
        }
        if self.is_abroad_on(host) {
            return Err(Misfit::Abroad);
        }
        if demand.gpus > 0 && demand.card.among(&host.cards).count() < demand.gpus {
            return Err(Misfit::OtherCards);
        }
        let has_named =
            self.per_node(policy).all(|(name, n)| policy.amount_on(&host.name, name) >= n);
        let charge =
            demand.charge_on(host.capacity).filter(|_| has_named).ok_or(Misfit::TooSmall)?;
        // As if all its boxes were like this one, so that any choice of them keeps the limits.
        let exceeded = self.limits(policy).map(|(_, limit)| limit).find(|limit| {
            let nodes = if limit.scope == Scope::Node { 1 } else { demand.nodes };
            self.amount(&limit.measure, charge.times(nodes), nodes, policy) > limit.most
        });
        exceeded.map_or(Ok(charge), |limit| Err(Misfit::Over(limit)))
    }

    pub fn is_abroad_on(&self, host: &Host) -> bool {
        self.home.as_ref().is_some_and(|(name, boot)| host.boot != *boot && host.name != **name)
    }

    pub fn with_cards(&self, part: Part, cards: Cards, host: &Host) -> Part {
        let size = cards.iter().find_map(|at| host.cards.get(at)).map(|card| card.memory_bytes);
        // Rounded down, so that three thirds fit.
        let share = self.demand.card.share_bytes.zip(size).map(|(share, size)| {
            (u128::from(share.min(size)) * u128::from(WHOLE_CARD) / u128::from(size.max(1))) as u32
        });
        Part { cards, per_card: size.map_or(0, |_| share.unwrap_or(WHOLE_CARD).max(1)), ..part }
    }

    pub fn claims<'a>(
        &'a self,
        parts: &'a [Part],
        policy: &'a Policy,
    ) -> impl Iterator<Item = Claim> {
        let on_boxes = parts.iter().flat_map(|part| self.claims_on(*part, policy));
        on_boxes.chain(self.shared_claims(parts.iter().map(|part| part.charge).sum(), policy))
    }

    pub fn claims_on<'a>(&'a self, part: Part, policy: &'a Policy) -> impl Iterator<Item = Claim> {
        let Part { node, charge, cards, per_card } = part;
        let cards = cards.iter().map(move |at| (Meter::Card(node, at), per_card.into()));
        let seats = self.licenses(policy).flat_map(move |(name, license)| {
            let is_here = license.count == Counting::UserAndHost && self.demand.nodes == 1;
            let seat = is_here.then(|| Meter::Seat(name.clone(), self.user.clone(), Some(node)));
            let tenancy = license
                .one_user_per_box
                .then(|| Meter::Tenancy(name.clone(), node, self.user.clone()));
            [seat, tenancy].into_iter().flatten().map(|meter| (meter, 1))
        });
        // What is measured is the planner's to weigh.
        let counted = self.per_node(policy).filter(|(name, _)| !policy.loads.contains_key(name));
        let named = counted.map(|(name, n)| (Measure::Named(name.clone()), n.into()));
        let own =
            named.chain(charge.amounts()).map(move |(measure, n)| (Meter::Box(node, measure), n));
        let limits = self.limits(policy).filter(|(_, limit)| limit.scope == Scope::Node);
        let limits = limits.map(move |(rule, limit)| {
            let meter = Meter::Limit { rule, user: None, node: Some(node) };
            (meter, self.amount(&limit.measure, charge, 1, policy))
        });
        seats.chain(limits).chain(own).chain(cards).filter(|(_, amount)| *amount > 0)
    }

    /// On the meters that belong to no box. `total` is the charge of all its parts.
    pub fn shared_claims<'a>(
        &'a self,
        total: Resources,
        policy: &'a Policy,
    ) -> impl Iterator<Item = Claim> {
        let named = self.demand.named().filter(|(name, _)| !policy.is_per_node(name));
        let named = named.filter_map(|(name, amount)| {
            match (
                policy.licenses.get(name).map(|it| it.count).unwrap_or_default(),
                self.demand.nodes,
            ) {
                (Counting::Job, _) => Some((Meter::Cluster(name.clone()), amount.into())),
                (Counting::User, _) => {
                    Some((Meter::Seat(name.clone(), self.user.clone(), None), 1))
                }
                (Counting::UserAndHost, 1) => None,
                // Its boxes' seats must be free together, so it shares none.
                (Counting::UserAndHost, nodes) => {
                    Some((Meter::Cluster(name.clone()), nodes.into()))
                }
            }
        });
        let limits = self.shared_limits(policy).map(move |(meter, limit)| {
            (meter, self.amount(&limit.measure, total, self.demand.nodes, policy))
        });
        limits.chain(named).filter(|(_, amount)| *amount > 0)
    }

    /// The meters that count this shape's unfinished tasks.
    pub(crate) fn queue_meters<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = (Meter, &'a Limit)> {
        self.shared_limits(policy).filter(|(_, limit)| limit.measure == Measure::Submitted)
    }

    pub(crate) fn limits<'a>(
        &self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = (usize, &'a Limit)> {
        let limits = policy.limits.iter().enumerate();
        limits.filter(|(_, limit)| limit.binds(self.class.as_ref(), &self.groups))
    }

    fn shared_limits<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = (Meter, &'a Limit)> {
        self.limits(policy).filter_map(|(rule, limit)| {
            let user = match limit.scope {
                Scope::Job | Scope::Node => return None,
                Scope::User => Some(self.user.clone()),
                Scope::Total | Scope::Group(_) => None,
            };
            Some((Meter::Limit { rule, user, node: None }, limit))
        })
    }

    pub fn licenses<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = (&'a Name, &'a License)> {
        self.demand.licenses.keys().filter_map(|name| policy.licenses.get_key_value(name))
    }

    fn per_node<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = (&'a Name, u32)> {
        self.demand.named().filter(|(name, _)| policy.is_per_node(name))
    }

    /// What a running task counts for, on so many of its boxes.
    fn amount(&self, measure: &Measure, charge: Resources, nodes: u32, policy: &Policy) -> u64 {
        match measure {
            Measure::Jobs => 1,
            Measure::Nodes => nodes.into(),
            Measure::Gpus => u64::from(self.demand.gpus) * u64::from(nodes),
            Measure::Named(name) => {
                let asked = self.demand.named().filter(|(asked, _)| *asked == name);
                let times = if policy.is_per_node(name) { nodes } else { 1 };
                asked.map(|(_, amount)| u64::from(amount) * u64::from(times)).sum()
            }
            _ => charge.of(measure),
        }
    }
}

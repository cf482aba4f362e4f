//! Whether a job could ever run, and what to tell its owner if not.

use std::collections::BTreeMap;

use rota_model::units::format_duration;
use rota_model::{Card, Demand, Host, JobSpec, Measure, Memory, Name, Refusal, Scope, counted};

use crate::{Ledger, Misfit, Shape};

fn ensure_known<'a>(
    kind: &str,
    name: &Name,
    known: impl Iterator<Item = &'a Name> + Clone,
) -> Result<(), Refusal> {
    if known.clone().any(|other| other == name) {
        return Ok(());
    }
    let mut known: Vec<Name> = known.cloned().collect();
    known.sort_unstable();
    known.dedup();
    Err(Refusal::Unknown { kind: kind.into(), name: name.clone(), known })
}

/// Like `2 of NVIDIA L4 with 22.5G`.
fn kinds(cards: &[Card]) -> String {
    let mut counts = BTreeMap::<_, u32>::new();
    cards.iter().for_each(|card| *counts.entry(card.to_string()).or_default() += 1);
    counts
        .iter()
        .map(|(kind, count)| format!("{count} of {kind}"))
        .collect::<Vec<_>>()
        .join(" and ")
}

impl Ledger {
    /// For a submit or an edit. A job that is queued already outlives the names that it uses.
    pub(crate) fn check_admissible(&self, spec: &JobSpec, shape: &Shape) -> Result<(), Refusal> {
        let policy = self.policy();
        if let Some(class) = &spec.class {
            ensure_known("class", class, policy.classes.iter().map(|class| &class.name))?;
            if !policy
                .class(Some(class))
                .is_some_and(|class| class.matches(spec, &shape.user, &shape.groups))
            {
                return Err(Refusal::NotInClass(class.clone()));
            }
            if let Some(other) = shape.class.as_ref().filter(|other| *other != class) {
                return Err(Refusal::BoundToClass(other.clone()));
            }
        }
        for node in spec.demand.among.iter().chain(&spec.demand.excluded) {
            self.member_named(node).ok_or_else(|| Refusal::NoSuchNode(node.to_string()))?;
        }
        let mut limits = shape.limits(policy).map(|(_, limit)| limit);
        let too_many = limits.find(|limit| {
            (&limit.scope, &limit.measure) == (&Scope::Job, &Measure::Submitted)
                && u64::from(spec.task_count()) > limit.most
        });
        too_many.map_or(Ok(()), |limit| Err(Refusal::OverLimit(limit.clone())))?;
        self.check_feasible(shape)
    }

    /// Whether the limits on unfinished tasks allow so many more.
    pub(crate) fn check_queue_room(&self, shape: &Shape, tasks: u32) -> Result<(), Refusal> {
        let mut meters = shape.queue_meters(self.policy());
        let full = meters.find(|(meter, limit)| self.used(meter) + u64::from(tasks) > limit.most);
        full.map_or(Ok(()), |(_, limit)| Err(Refusal::TooManySubmitted(limit.clone())))
    }

    /// Boxes that are down count too: they are expected back.
    pub fn check_feasible(&self, shape: &Shape) -> Result<(), Refusal> {
        let (policy, demand) = (self.policy(), &shape.demand);
        let features = policy.nodes.values().flat_map(|node| &node.features);
        self.check_licenses(&demand.licenses)?;
        demand
            .resources
            .keys()
            .try_for_each(|name| ensure_known("resource", name, policy.resources.keys()))?;
        demand
            .features
            .iter()
            .try_for_each(|name| ensure_known("feature", name, features.clone()))?;
        demand.resources.iter().try_for_each(|(name, asked)| self.check_amount(name, *asked))?;
        self.check_time(shape)?;
        self.check_boxes(shape)
    }

    pub(crate) fn check_licenses(&self, licenses: &BTreeMap<Name, u32>) -> Result<(), Refusal> {
        licenses.iter().try_for_each(|(name, asked)| {
            ensure_known("license", name, self.policy().licenses.keys())?;
            self.check_amount(name, *asked)
        })
    }

    fn check_amount(&self, name: &Name, asked: u32) -> Result<(), Refusal> {
        let policy = self.policy();
        let on_boxes =
            self.named_members().map(|(_, member)| policy.amount_on(&member.host.name, name));
        let total = on_boxes.fold(self.seats(name) as u32, u32::max);
        if asked <= total {
            Ok(())
        } else {
            Err(Refusal::TooMany { name: name.clone(), asked, total })
        }
    }

    pub fn check_time(&self, shape: &Shape) -> Result<(), Refusal> {
        let Some(class) = shape.class_in(self.policy()) else { return Ok(()) };
        match class.max_time.filter(|most| shape.time_limit.is_some_and(|limit| limit > *most)) {
            Some(most) => {
                Err(Refusal::TooLong { class: class.name.clone(), most: format_duration(most) })
            }
            None => Ok(()),
        }
    }

    fn check_boxes(&self, shape: &Shape) -> Result<(), Refusal> {
        let (demand, mut boxes, mut exceeded) = (&shape.demand, 0, None);
        let mut lacks_cards = false;
        let mut too_small: Vec<&Host> = Vec::new();
        for (_, member) in self.named_members() {
            match shape.offer(&member.host, self.policy()) {
                Ok(_) if boxes + 1 >= demand.nodes => return Ok(()),
                Ok(_) => boxes += 1,
                Err(Misfit::Over(limit)) => exceeded = Some(limit),
                Err(Misfit::TooSmall) => too_small.push(&member.host),
                Err(Misfit::OtherCards) => lacks_cards = true,
                Err(Misfit::Barred | Misfit::Abroad) => {}
            }
        }
        if let Some((home, _)) = &shape.home {
            self.check_boxes(&Shape { home: None, ..shape.clone() })?;
            return Err(Refusal::TiedTo(home.to_string()));
        }
        if lacks_cards && boxes == 0 && exceeded.is_none() && too_small.is_empty() {
            let asked = format!("{}{}", counted(demand.gpus, "GPU"), demand.card);
            let hosts = self
                .named_members()
                .map(|(_, member)| &member.host)
                .filter(|host| !host.cards.is_empty());
            let present = hosts.map(|host| format!("on {}, {}", host.name, kinds(&host.cards)));
            return Err(Refusal::NoSuchCards { asked, present: present.collect() });
        }
        // The largest in whatever is short.
        let largest = too_small.into_iter().max_by_key(|Host { capacity, .. }| {
            let cpus = match demand.memory {
                Memory::Bytes(_) => capacity.cpus.min(demand.cpus.unwrap_or(1)),
                _ => capacity.cpus,
            };
            (capacity.gpus.min(demand.gpus), cpus, capacity.memory_bytes)
        });
        let demand = Box::new(Demand { licenses: Default::default(), ..demand.clone() });
        Err(match (exceeded, largest.filter(|_| boxes == 0)) {
            (Some(limit), _) => Refusal::OverLimit(limit.clone()),
            (_, Some(host)) => {
                Refusal::NoBoxFits { demand, node: host.name.clone(), capacity: host.capacity }
            }
            (None, None) => Refusal::TooFewBoxes { demand, boxes },
        })
    }
}

//! The keys of a policy file, and the checks that span several of them.

mod classes;
mod licenses;
mod preemption;
mod values;

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use self::classes::ClassTable;
use self::licenses::{LicenseTable, ResourceTable};
use self::values::{
    Amount, Count, Money, Program, Span, Weight, absolute, choose, event, name, parse, positive,
    size,
};
use super::source::Fault;
use super::{Economy, Health, NodeSettings, Notices, Order, Policy, Voters};
use crate::{Measure, Name, Resources, limits};

type Word = Spanned<String>;
/// By scope, and then by measure.
type Limits = BTreeMap<Word, BTreeMap<Word, Spanned<Amount>>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Document {
    admins: Vec<String>,
    node_lease: Option<Spanned<Span>>,
    kill_grace: Option<Span>,
    promise_after: Option<Span>,
    terminal_grace: Option<Span>,
    keep_history: Option<Spanned<Span>>,
    alike_folders: Vec<Word>,
    order: Option<Word>,
    value: ValueTable,
    share: Share,
    licenses: BTreeMap<Word, LicenseTable>,
    resources: BTreeMap<Word, ResourceTable>,
    nodes: BTreeMap<Word, Node>,
    limit: Limits,
    class: Vec<ClassTable>,
    voters: Voters,
    health: HealthTable,
    notices: NoticesTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `mounts` or `command`")]
struct HealthTable {
    mounts: Vec<Word>,
    command: Program,
    every: Option<Spanned<Span>>,
    timeout: Option<Spanned<Span>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with a `command`")]
struct NoticesTable {
    command: Program,
    on: Vec<Word>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table like `{ cpus = 2, memory = \"8G\" }`")]
struct KeepTable {
    cpus: Count,
    memory: Option<Word>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `half_life` or `weights`")]
struct Share {
    half_life: Option<Spanned<Span>>,
    weights: BTreeMap<String, Weight>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `prices` or `budget`")]
struct ValueTable {
    prices: BTreeMap<Word, Money>,
    budget: Option<Money>,
    budgets: BTreeMap<String, Money>,
    period: Option<Spanned<Span>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table like `[nodes.NAME]`")]
struct Node {
    features: Vec<Word>,
    resources: BTreeMap<Word, Count>,
    owner: Option<String>,
    keep: KeepTable,
    hours: Vec<Word>,
    only_when_idle: bool,
}

impl Document {
    /// Those that are no tables.
    pub const TOP_LEVEL_KEYS: [&str; 8] = [
        "admins",
        "node_lease",
        "kill_grace",
        "promise_after",
        "order",
        "terminal_grace",
        "keep_history",
        "alike_folders",
    ];

    pub fn read(self) -> Result<Policy, Fault> {
        let default = Policy::default();
        let orders = [("fair", Order::Fair), ("arrival", Order::Arrival), ("value", Order::Value)];
        let order = self.order.map(|word| choose(&word, &orders, |(key, _)| key)).transpose()?;
        let mut policy = Policy {
            order: order.map(|(_, order)| order).unwrap_or_default(),
            value: Economy {
                prices: Vec::new(),
                budget: self.value.budget.map(|money| money.0),
                budgets: self
                    .value
                    .budgets
                    .into_iter()
                    .map(|(who, money)| (who, money.0))
                    .collect(),
                period: positive(&self.value.period)?.unwrap_or(default.value.period),
            },
            admins: self.admins,
            node_lease: positive(&self.node_lease)?.unwrap_or(default.node_lease),
            kill_grace: self.kill_grace.map_or(default.kill_grace, |span| span.0),
            promise_after: self.promise_after.map_or(default.promise_after, |span| span.0),
            keep_history: positive(&self.keep_history)?.unwrap_or(default.keep_history),
            terminal_grace: self.terminal_grace.map_or(default.terminal_grace, |span| span.0),
            alike_folders: self.alike_folders.iter().map(absolute).collect::<Result<_, _>>()?,
            half_life: positive(&self.share.half_life)?.unwrap_or(default.half_life),
            weights: self.share.weights.into_iter().map(|(who, weight)| (who, weight.0)).collect(),
            voters: self.voters,
            health: Health {
                mounts: self.health.mounts.iter().map(absolute).collect::<Result<_, _>>()?,
                command: self.health.command.0,
                every: positive(&self.health.every)?.unwrap_or(default.health.every),
                timeout: positive(&self.health.timeout)?.unwrap_or(default.health.timeout),
            },
            notices: Notices {
                command: self.notices.command.0,
                on: self.notices.on.iter().map(event).collect::<Result<_, _>>()?,
            },
            ..default
        };
        for (word, license) in self.licenses {
            policy.licenses.insert(policy.new_name(&word)?, license.read(&word)?);
        }
        for (word, resource) in self.resources {
            let (name, (supply, load)) = (policy.new_name(&word)?, resource.read(&word)?);
            policy.loads.extend(load.map(|load| (name.clone(), load)));
            policy.resources.insert(name, supply);
        }
        let measures = policy.measures(&[Measure::Cpus, Measure::Memory, Measure::Gpus]);
        for (word, price) in &self.value.prices {
            policy.value.prices.push((choose(word, &measures, Measure::key)?, price.0));
        }
        for (word, node) in &self.nodes {
            policy.nodes.insert(name(word)?, policy.read_node(node)?);
        }
        policy.read_limits(None, &self.limit)?;
        let names: Vec<_> =
            self.class.iter().map(|class| name(&class.name)).collect::<Result<_, _>>()?;
        self.class.into_iter().try_for_each(|class| policy.read_class(class, &names))?;
        Ok(policy)
    }
}

impl Policy {
    /// `built_in`, and the licenses and resources.
    fn measures(&self, built_in: &[Measure]) -> Vec<Measure> {
        let named = self.licenses.keys().chain(self.resources.keys()).cloned().map(Measure::Named);
        built_in.iter().cloned().chain(named).collect()
    }

    /// A limit names licenses, resources and what is built in alike.
    fn new_name(&self, word: &Word) -> Result<Name, Fault> {
        let name = name(word)?;
        if self.licenses.contains_key(&name) || Measure::BUILT_IN.iter().any(|m| name.is(m.key())) {
            return Err(Fault::at(word, format!("{name} is counted already; choose another name")));
        }
        check_count(word, self.licenses.len() + self.resources.len(), "licenses and resources")?;
        Ok(name)
    }

    fn read_node(&self, node: &Node) -> Result<NodeSettings, Fault> {
        let known: Vec<Name> =
            self.resources.keys().filter(|name| self.is_per_node(name)).cloned().collect();
        let amount = |(word, count): (_, &Count)| Ok((choose(word, &known, |name| name)?, count.0));
        let memory_bytes = node.keep.memory.as_ref().map_or(Ok(0), size)?;
        Ok(NodeSettings {
            owner: node.owner.clone(),
            keep: Resources { cpus: node.keep.cpus.0, memory_bytes, gpus: 0 },
            hours: node.hours.iter().map(parse).collect::<Result<_, _>>()?,
            only_when_idle: node.only_when_idle,
            features: node.features.iter().map(name).collect::<Result<_, _>>()?,
            resources: node.resources.iter().map(amount).collect::<Result<_, Fault>>()?,
        })
    }
}

/// The planner goes through each of these lists for every request.
fn check_count(word: &Word, so_far: usize, what: &str) -> Result<(), Fault> {
    if so_far < limits::RULES {
        return Ok(());
    }
    Err(Fault::at(word, format!("a policy may have {} {what}", limits::RULES)))
}

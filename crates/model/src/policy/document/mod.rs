//! The keys of a policy file, and the checks that span several of them.

mod licenses;
mod preemption;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use self::licenses::{LicenseTable, ResourceTable};
use super::source::Fault;
use super::{
    Class, Economy, Health, Limit, NodeSettings, Notices, Order, Policy, Preemption, Scope, Voters,
    When,
};
use crate::units::{parse_duration, parse_size};
use crate::{Credits, CreditsError, Event, Measure, Name, Resources, limits};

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
struct Kept {
    cpus: Count,
    memory: Option<Word>,
}

#[derive(Default)]
struct Program(Vec<String>);

impl<'de> Deserialize<'de> for Program {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = Vec::deserialize(deserializer).map(Self);
        words.map_err(|_| {
            D::Error::custom("write a program and its arguments, like [\"sh\", \"-c\", \"...\"]")
        })
    }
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

struct Money(Credits);

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amount = f64::deserialize(deserializer).map_err(|_| CreditsError);
        amount.and_then(Credits::new).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table like `[nodes.NAME]`")]
struct Node {
    features: Vec<Word>,
    resources: BTreeMap<Word, Count>,
    owner: Option<String>,
    keep: Kept,
    hours: Vec<Word>,
    only_when_idle: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that begins with [[class]]")]
struct ClassTable {
    name: Word,
    #[serde(default)]
    when: WhenTable,
    #[serde(default)]
    priority: i32,
    default_time: Option<Spanned<Span>>,
    max_time: Option<Spanned<Span>>,
    promise_after: Option<Span>,
    idle_timeout: Option<Spanned<Span>>,
    #[serde(default)]
    limit: Limits,
    headroom: Option<Spanned<bool>>,
    #[serde(default)]
    preempts: Vec<Word>,
    on_preempt: Option<Spanned<preemption::Ways>>,
    protected_for: Option<Span>,
    max_preemptions: Option<Count>,
    max_suspended: Option<Span>,
    slice: Option<Spanned<Span>>,
    slice_ways: Option<Count>,
    #[serde(default)]
    check: Program,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table like `{ max_time = \"30m\" }`")]
struct WhenTable {
    named: bool,
    attached: Option<bool>,
    users: Option<Vec<String>>,
    max_time: Option<Span>,
    min_cpus: Count,
    max_cpus: Option<Count>,
    min_nodes: Count,
    needs: Vec<Word>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a whole number, or for memory a size like \"64G\"")]
enum Amount {
    Count(u32),
    Size(String),
}

#[derive(Default)]
struct Count(u32);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let count = u32::deserialize(deserializer).map(Self);
        count.map_err(|_| D::Error::custom("write a whole number without quotes, like 4"))
    }
}

/// In thousandths.
struct Weight(u32);

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let weight = f64::deserialize(deserializer).ok().filter(|w| (0.001..=1e6).contains(w));
        let weight = weight.map(|weight| Self((weight * 1000.0).round() as u32));
        weight.ok_or_else(|| D::Error::custom("write a weight from 0.001 to 1000000, like 2"))
    }
}

struct Span(Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_| D::Error::custom("write a duration in quotes, like \"5m\""))?;
        parse_duration(&text).map(Self).map_err(D::Error::custom)
    }
}

fn positive(span: &Option<Spanned<Span>>) -> Result<Option<Duration>, Fault> {
    match span {
        Some(span) if span.get_ref().0.is_zero() => {
            Err(Fault::at(span, "write at least one second"))
        }
        _ => Ok(span.as_ref().map(|span| span.get_ref().0)),
    }
}

fn parse<T: FromStr<Err: Display>>(word: &Word) -> Result<T, Fault> {
    word.get_ref().parse().map_err(|error| Fault::at(word, error))
}

fn name(word: &Word) -> Result<Name, Fault> {
    parse(word)
}

fn size(word: &Word) -> Result<u64, Fault> {
    parse_size(word.get_ref()).map_err(|error| Fault::at(word, error))
}

fn absolute(word: &Word) -> Result<PathBuf, Fault> {
    let path = Some(PathBuf::from(word.get_ref())).filter(|path| path.is_absolute());
    path.ok_or_else(|| Fault::at(word, "write a path that begins with /"))
}

fn event(word: &Word) -> Result<Event, Fault> {
    choose(word, &Event::ALL, |event| event.name())
}

/// The one of `known` that `word` spells.
fn choose<T: Clone>(word: &Word, known: &[T], key: fn(&T) -> &str) -> Result<T, Fault> {
    let found = known.iter().find(|item| key(item).eq_ignore_ascii_case(word.get_ref()));
    found.cloned().ok_or_else(|| Fault::unknown(word, known.iter().map(key)))
}

impl Document {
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

    fn read_limits(&mut self, class: Option<&Name>, limits: &Limits) -> Result<(), Fault> {
        let measures = self.measures(&Measure::BUILT_IN);
        for (word, amounts) in limits {
            let scope = match word.get_ref() {
                group if group.starts_with('@') => Scope::Group(group.clone()),
                group if group == "group" => {
                    return Err(Fault::at(word, "name the group, like `\"@students\".cpus = 16`"));
                }
                _ => choose(word, &Scope::BUILT_IN, Scope::key)?,
            };
            for (word, amount) in amounts {
                let measure = choose(word, &measures, Measure::key)?;
                let most = match (amount.get_ref(), &measure) {
                    (Amount::Size(size), Measure::Memory) => {
                        parse_size(size).map_err(|error| Fault::at(amount, error))?
                    }
                    (Amount::Count(count), measure) if *measure != Measure::Memory => {
                        (*count).into()
                    }
                    _ => {
                        return Err(Fault::at(
                            amount,
                            "write memory like \"64G\", and the rest like 4",
                        ));
                    }
                };
                if measure == Measure::Nodes && scope != Scope::Job {
                    return Err(Fault::at(
                        word,
                        "jobs share boxes, so only `job.nodes` can be limited; limit `cpus`",
                    ));
                }
                if matches!(
                    (&scope, &measure),
                    (Scope::Job, Measure::Jobs) | (Scope::Node, Measure::Submitted)
                ) {
                    return Err(Fault::at(word, "limit this for a user, a group or the total"));
                }
                check_count(word, self.limits.len(), "limits")?;
                self.limits.push(Limit {
                    class: class.cloned(),
                    scope: scope.clone(),
                    measure,
                    most,
                });
            }
        }
        Ok(())
    }

    fn read_class(&mut self, table: ClassTable, names: &[Name]) -> Result<(), Fault> {
        let (class, when) = (name(&table.name)?, table.when);
        if self.class(Some(&class)).is_some() {
            return Err(Fault::at(&table.name, "an earlier class has this name"));
        }
        check_count(&table.name, self.classes.len(), "classes")?;
        let (default_time, max_time) = (positive(&table.default_time)?, positive(&table.max_time)?);
        if let Some(span) =
            table.default_time.filter(|_| max_time.is_some() && default_time > max_time)
        {
            return Err(Fault::at(&span, "this is more than the class's `max_time`"));
        }
        self.read_limits(Some(&class), &table.limit)?;
        let room = match table.headroom.filter(|headroom| *headroom.get_ref()) {
            None => Vec::new(),
            Some(headroom) => {
                Some(self.cap_of(&class)).filter(|cap| !cap.is_empty()).ok_or_else(|| {
                    Fault::at(&headroom, "say how much room to keep, like `limit.total.cpus = 4`")
                })?
            }
        };
        let measures = self.measures(&[Measure::Gpus]);
        let needs = when.needs.iter().map(|word| choose(word, &measures, Measure::key));
        let when = When {
            named: when.named,
            attached: when.attached,
            users: when.users,
            max_time: when.max_time.map(|span| span.0),
            min_cpus: when.min_cpus.0,
            max_cpus: when.max_cpus.map(|count| count.0),
            min_nodes: when.min_nodes.0,
            needs: needs.collect::<Result<_, _>>()?,
        };
        let (priority, promise_after) = (table.priority, table.promise_after.map(|span| span.0));
        let usual = Preemption::default();
        let mut preemption = Preemption {
            preempts: table
                .preempts
                .iter()
                .map(|word| choose(word, names, |name| name))
                .collect::<Result<_, _>>()?,
            protected_for: table.protected_for.map_or(usual.protected_for, |span| span.0),
            most_times: table.max_preemptions.map_or(usual.most_times, |count| count.0),
            most_suspended: table.max_suspended.map(|span| span.0),
            slice: positive(&table.slice)?,
            slice_ways: table.slice_ways.map_or(usual.slice_ways, |count| count.0),
            ..usual
        };
        table
            .on_preempt
            .iter()
            .try_for_each(|ways| preemption::read(ways, self.kill_grace, &mut preemption))?;
        self.classes.push(Class {
            preemption,
            check: table.check.0,
            name: class,
            when,
            priority,
            default_time,
            max_time,
            promise_after,
            idle_timeout: positive(&table.idle_timeout)?,
            room,
        });
        Ok(())
    }

    /// The most that a class's limits let it use. A job without a limit of its own counts one CPU
    /// on each box.
    fn cap_of(&self, class: &Name) -> Vec<(Measure, u64)> {
        let most = |scope: Scope, measure: &Measure| {
            let mut own = self.limits.iter().filter(|limit| limit.class.as_ref() == Some(class));
            own.find(|limit| limit.scope == scope && limit.measure == *measure).map(|l| l.most)
        };
        let cap = |measure: Measure| {
            let usual =
                (measure == Measure::Cpus).then(|| most(Scope::Job, &Measure::Nodes).unwrap_or(1));
            let jobs = most(Scope::Total, &Measure::Jobs).zip(most(Scope::Job, &measure).or(usual));
            let by_jobs = jobs.map(|(jobs, each)| jobs.saturating_mul(each));
            let by_total = most(Scope::Total, &measure);
            let has_own = most(Scope::Job, &measure).is_some();
            let caps =
                by_total.into_iter().chain(by_jobs.filter(|_| has_own || by_total.is_none()));
            Some((measure, caps.min()?))
        };
        self.measures(&[Measure::Cpus, Measure::Memory, Measure::Gpus])
            .into_iter()
            .filter_map(cap)
            .collect()
    }
}

/// The planner goes through each of these lists for every request.
fn check_count(word: &Word, so_far: usize, what: &str) -> Result<(), Fault> {
    if so_far < limits::RULES {
        return Ok(());
    }
    Err(Fault::at(word, format!("a policy may have {} {what}", limits::RULES)))
}

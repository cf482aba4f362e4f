//! The cluster's settings. `docs/policy.md` describes them for administrators.

mod amend;
mod class;
mod document;
mod hours;
mod implied;
mod license;
mod preemption;
mod source;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::amend::{Amendment, Setting, SettingKey};
pub use self::class::{Class, Limit, Scope, When};
pub use self::hours::Hours;
pub use self::license::{Counting, License, LostRace, Probe};
pub use self::preemption::{Eviction, Preemption};
pub use self::source::PolicyError;
use crate::{Credits, Event, Folder, JobSpec, Measure, Name, Resources, takes_in};

/// Stored and sent as the text that the administrator wrote, so comments survive and a new setting
/// changes no format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Policy {
    source: String,
    /// User names, and group names after an `@`.
    pub admins: Vec<String>,
    /// How long jobs run on while their node is out of touch.
    pub node_lease: Duration,
    /// The time between SIGTERM and SIGKILL.
    pub kill_grace: Duration,
    /// How long a job waits before it is promised a start.
    pub promise_after: Duration,
    /// How long a terminal waits for somebody to pick it up.
    pub terminal_grace: Duration,
    /// How long the records of finished jobs are kept.
    pub keep_history: Duration,
    /// Below these, all boxes' copies of a folder are as good as one another.
    alike_folders: Vec<PathBuf>,
    /// Of past use.
    pub half_life: Duration,
    /// In thousandths, by user or `@group`.
    weights: BTreeMap<String, u32>,
    pub order: Order,
    pub value: Economy,
    pub licenses: BTreeMap<Name, License>,
    pub resources: BTreeMap<Name, Supply>,
    /// For those resources that are measured.
    pub loads: BTreeMap<Name, Load>,
    pub nodes: BTreeMap<Name, NodeSettings>,
    pub classes: Vec<Class>,
    /// Those of every class, and those on all jobs.
    pub limits: Vec<Limit>,
    pub voters: Voters,
    pub health: Health,
    pub notices: Notices,
}

/// Within one priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Fair,
    Arrival,
    Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Economy {
    /// For an hour of one, or of a GiB.
    pub prices: Vec<(Measure, Credits)>,
    pub budget: Option<Credits>,
    /// By user or `@group`, in place of that.
    budgets: BTreeMap<String, Credits>,
    /// In which an empty budget fills again.
    pub period: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub gauge: Gauge,
    /// In which a new task's claim fades to nothing.
    pub decay: Duration,
    /// The claim of a task that makes none. Without it the load does not hold such a task back.
    pub default: Option<u32>,
}

/// All but a command measure in percent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gauge {
    CpuBusy,
    DiskBusy,
    MemoryPressure,
    IoPressure,
    Command(Vec<String>),
}

/// What every box must pass in order to take work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub mounts: Vec<PathBuf>,
    /// Empty is none.
    pub command: Vec<String>,
    pub every: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notices {
    /// Empty is none.
    pub command: Vec<String>,
    /// What it hears of jobs that did not ask.
    pub on: BTreeSet<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Total(u32),
    PerNode(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSettings {
    pub features: BTreeSet<Name>,
    /// In place of a resource's `per_node`.
    pub resources: BTreeMap<Name, u32>,
    /// Who may pause the box.
    pub owner: Option<String>,
    /// What jobs do not get of it.
    pub keep: Resources,
    /// Empty is always.
    pub hours: Vec<Hours>,
    pub only_when_idle: bool,
}

/// Node names, in any letter case. They need not be members yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table like `[voters]`, with `prefer` or `bar`"
)]
pub struct Voters {
    pub prefer: Vec<String>,
    pub bar: Vec<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            source: String::new(),
            admins: Vec::new(),
            node_lease: Duration::from_mins(5),
            kill_grace: Duration::from_secs(30),
            promise_after: Duration::from_hours(48),
            terminal_grace: Duration::from_hours(1),
            keep_history: Duration::from_hours(24 * 730),
            alike_folders: Vec::new(),
            half_life: Duration::from_hours(7 * 24),
            weights: BTreeMap::new(),
            order: Order::Fair,
            value: Economy {
                prices: Vec::new(),
                budget: None,
                budgets: BTreeMap::new(),
                period: Duration::from_hours(7 * 24),
            },
            loads: BTreeMap::new(),
            licenses: BTreeMap::new(),
            resources: BTreeMap::new(),
            nodes: BTreeMap::new(),
            classes: Vec::new(),
            limits: Vec::new(),
            voters: Voters::default(),
            health: Health {
                mounts: Vec::new(),
                command: Vec::new(),
                every: Duration::from_secs(30),
                timeout: Duration::from_secs(10),
            },
            notices: Notices::default(),
        }
    }
}

impl Policy {
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Unlike elsewhere, letter case counts: `Ana` may be another account than `ana`.
    pub fn makes_admin(&self, user: &str, groups: &[String]) -> bool {
        self.admins.iter().any(|admin| match admin.strip_prefix('@') {
            Some(group) => groups.iter().any(|name| name == group),
            None => admin == user,
        })
    }

    /// The user's own, or else the largest of their groups', or else 1.
    pub fn weight(&self, user: &str, groups: &[String]) -> f64 {
        entry_for(&self.weights, user, groups)
            .map_or(1.0, |thousandths| f64::from(thousandths) / 1000.0)
    }

    pub fn budget(&self, user: &str, groups: &[String]) -> Option<Credits> {
        entry_for(&self.value.budgets, user, groups).or(self.value.budget)
    }

    /// Whether any running job can be made to give way.
    pub fn preempts(&self) -> bool {
        self.classes
            .iter()
            .any(|it| !it.preemption.preempts.is_empty() || it.preemption.slice.is_some())
    }

    /// Whether this is a license of which several tasks can have one seat.
    pub fn is_shared(&self, name: &Name) -> bool {
        self.licenses.get(name).is_some_and(|license| license.count != Counting::Job)
    }

    /// How much the cluster has of a license, or of a resource that is not counted box by box.
    pub fn total(&self, name: &Name) -> u32 {
        match self.resources.get(name) {
            Some(Supply::Total(total)) => *total,
            _ => self.licenses.get(name).map_or(0, |license| license.total.unwrap_or(u32::MAX)),
        }
    }

    pub fn is_per_node(&self, name: &Name) -> bool {
        matches!(self.resources.get(name), Some(Supply::PerNode(_)))
    }

    pub fn amount_on(&self, node: &str, name: &Name) -> u32 {
        let Some(Supply::PerNode(usual)) = self.resources.get(name) else { return 0 };
        *self.node(node).and_then(|settings| settings.resources.get(name)).unwrap_or(usual)
    }

    pub fn has_feature(&self, node: &str, feature: &Name) -> bool {
        self.node(node).is_some_and(|settings| settings.features.contains(feature))
    }

    pub fn node(&self, node: &str) -> Option<&NodeSettings> {
        self.nodes.iter().find(|(name, _)| name.is(node)).map(|(_, settings)| settings)
    }

    pub fn class(&self, name: Option<&Name>) -> Option<&Class> {
        name.and_then(|name| self.classes.iter().find(|class| class.name == *name))
    }

    /// The first class that matches the job. It may name a later one, but not to get round limits.
    pub fn class_for(&self, spec: &JobSpec, user: &str, groups: &[String]) -> Option<&Class> {
        let mut matching =
            self.classes.iter().filter(|class| class.matches(spec, user, groups)).peekable();
        let first = matching.peek().copied();
        let binds = |class: &Class| {
            class.max_time.is_some()
                || self.limits.iter().any(|limit| limit.class.as_ref() == Some(&class.name))
        };
        let is_named = |class: &Class| spec.class.as_ref() == Some(&class.name);
        matching
            .find(|class| is_named(class) || binds(class))
            .filter(|class| is_named(class))
            .or(first)
    }

    /// The very folder that a job must run in, if it matters.
    pub fn folder_for<'a>(&self, spec: &'a JobSpec) -> Option<&'a Folder> {
        let is_alike =
            self.alike_folders.iter().any(|top| Path::new(&spec.workdir).starts_with(top));
        spec.folder
            .as_deref()
            .filter(|_| !spec.takes_any_copy && !is_alike && spec.luggage.is_none())
    }

    pub fn has_checks_for(&self, node: &str) -> bool {
        let is_guarded = |node: &NodeSettings| node.only_when_idle || !node.hours.is_empty();
        !self.health.mounts.is_empty()
            || !self.health.command.is_empty()
            || self.node(node).is_some_and(is_guarded)
    }
}

/// The user's own, or else the largest of their groups'.
fn entry_for<T: Copy + Ord>(
    entries: &BTreeMap<String, T>,
    user: &str,
    groups: &[String],
) -> Option<T> {
    let theirs = entries.iter().filter(|(entry, _)| takes_in(entry, user, groups));
    theirs.map(|(entry, amount)| (!entry.starts_with('@'), *amount)).max().map(|(_, amount)| amount)
}

impl From<Policy> for String {
    fn from(policy: Policy) -> Self {
        policy.source
    }
}

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Io, JobSpec, Measure, Name, Preemption, takes_in};

/// A rule that matches jobs, and what it gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub name: Name,
    pub when: When,
    /// Higher goes first.
    pub priority: i32,
    pub default_time: Option<Duration>,
    pub max_time: Option<Duration>,
    pub promise_after: Option<Duration>,
    /// After which a job that has had a session, and does nothing, is ended.
    pub idle_timeout: Option<Duration>,
    /// What other jobs leave free for this class, less what its jobs are using.
    pub room: Vec<(Measure, u64)>,
    pub preemption: Preemption,
    /// Run after a task that exits with 0, which fails if this does. Empty is none.
    pub check: Vec<String>,
}

/// A job matches if it meets every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct When {
    /// The job must name the class.
    pub named: bool,
    pub attached: Option<bool>,
    pub users: Option<Vec<String>>,
    pub max_time: Option<Duration>,
    pub min_cpus: u32,
    pub max_cpus: Option<u32>,
    pub min_nodes: u32,
    /// GPUs, licenses or resources, of which the job must ask for one.
    pub needs: Vec<Measure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// None for a limit on all jobs.
    pub class: Option<Name>,
    pub scope: Scope,
    pub measure: Measure,
    pub most: u64,
}

/// Whose use is added up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Job,
    User,
    Node,
    Total,
    /// With its `@`.
    Group(String),
}

impl Class {
    /// A job that gives none gets the default, or else the maximum.
    pub fn time_limit(&self, spec: &JobSpec) -> Option<Duration> {
        spec.time_limit.or(self.default_time).or(self.max_time)
    }

    pub fn matches(&self, spec: &JobSpec, user: &str, groups: &[String]) -> bool {
        let (when, demand) = (&self.when, &spec.demand);
        let is_needed = |measure: &Measure| match measure {
            Measure::Named(name) => demand.named().any(|(asked, _)| asked == name),
            _ => demand.gpus > 0,
        };
        let has_user =
            |users: &Vec<String>| users.iter().any(|entry| takes_in(entry, user, groups));
        (!when.named || spec.class.as_ref() == Some(&self.name))
            && when.attached.is_none_or(|attached| attached == (spec.io == Io::Attached))
            && when.users.as_ref().is_none_or(has_user)
            && when.max_time.is_none_or(|most| self.time_limit(spec).is_some_and(|t| t <= most))
            && (demand.exclusive || demand.least_cpus() >= when.min_cpus)
            && when.max_cpus.is_none_or(|most| demand.exact_cpus().is_some_and(|cpus| cpus <= most))
            && demand.nodes >= when.min_nodes
            && (when.needs.is_empty() || when.needs.iter().any(is_needed))
    }
}

impl Limit {
    pub fn binds(&self, class: Option<&Name>, groups: &[String]) -> bool {
        let is_in_scope = match &self.scope {
            Scope::Group(group) => takes_in(group, "", groups),
            _ => true,
        };
        is_in_scope && (self.class.is_none() || self.class.as_ref() == class)
    }

    /// As the policy writes it.
    pub fn key(&self) -> String {
        format!("{}.{}", self.scope.key(), self.measure.key())
    }
}

impl Scope {
    pub(super) const BUILT_IN: [Self; 4] = [Self::Job, Self::User, Self::Node, Self::Total];

    pub(super) fn key(&self) -> &str {
        match self {
            Self::Job => "job",
            Self::User => "user",
            Self::Node => "node",
            Self::Total => "total",
            Self::Group(group) => group,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the limit {} = {}", self.key(), self.measure.figure(self.most))?;
        self.class.iter().try_for_each(|class| write!(f, " of the class {class}"))
    }
}

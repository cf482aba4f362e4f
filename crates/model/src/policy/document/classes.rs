//! Classes and limits.

use serde::Deserialize;
use toml::Spanned;

use super::values::{Amount, Count, Program, Span, choose, name, positive};
use super::{Limits, Word, check_count, preemption};
use crate::policy::source::Fault;
use crate::policy::{Class, Limit, Policy, Preemption, Scope, When};
use crate::units::parse_size;
use crate::{Measure, Name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that begins with [[class]]")]
pub(super) struct ClassTable {
    pub name: Word,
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

impl Policy {
    pub(super) fn read_limits(
        &mut self,
        class: Option<&Name>,
        limits: &Limits,
    ) -> Result<(), Fault> {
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

    pub(super) fn read_class(&mut self, table: ClassTable, names: &[Name]) -> Result<(), Fault> {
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

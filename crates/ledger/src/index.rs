use std::collections::BTreeSet;

use imbl::{OrdMap, OrdSet};
use rota_model::{Demand, GrantId, JobId, LicenseName, NodeId, Resources};

use crate::ledger::State;
use crate::{Grant, Job};

/// Jobs of one shape are alike to the planner, which need only look at the first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub user: String,
    pub demand: Demand,
    pub shunned: BTreeSet<NodeId>,
}

/// What can be derived from the state. It is rebuilt, not stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Index {
    /// The startable jobs.
    pub queues: OrdMap<Shape, OrdSet<JobId>>,
    pub loads: OrdMap<NodeId, Load>,
    pub seats_used: OrdMap<LicenseName, u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub used: Resources,
    pub grants: OrdSet<GrantId>,
}

impl Index {
    pub fn of(state: &State) -> Self {
        let mut index = Self::default();
        for job in state.jobs.values().filter(|job| job.is_startable()) {
            index.set_startable(job, true);
        }
        for (id, grant) in &state.grants {
            if let Some(job) = state.jobs.get(&grant.job) {
                index.add_grant(*id, grant, &job.spec.demand);
            }
        }
        index
    }

    pub fn set_startable(&mut self, job: &Job, startable: bool) {
        let (user, demand) = (job.owner.clone(), job.spec.demand.clone());
        let shape = Shape { user, demand, shunned: job.shunned.clone() };
        if startable {
            self.queues.entry(shape).or_default().insert(job.id);
        } else if let Some(queue) = self.queues.get_mut(&shape) {
            queue.remove(&job.id);
            if queue.is_empty() {
                self.queues.remove(&shape);
            }
        }
    }

    pub fn add_grant(&mut self, id: GrantId, grant: &Grant, demand: &Demand) {
        let load = self.loads.entry(grant.node).or_default();
        load.used = load.used.plus(grant.charge);
        load.grants.insert(id);
        for (license, seats) in &demand.licenses {
            *self.seats_used.entry(license.clone()).or_default() += seats;
        }
    }

    pub fn remove_grant(&mut self, id: GrantId, grant: &Grant, demand: &Demand) {
        if let Some(load) = self.loads.get_mut(&grant.node) {
            load.used = load.used.minus(grant.charge);
            load.grants.remove(&id);
            if load.grants.is_empty() {
                self.loads.remove(&grant.node);
            }
        }
        for (license, seats) in &demand.licenses {
            match self.seats_used.get_mut(license) {
                Some(used) if *used > *seats => *used -= seats,
                _ => drop(self.seats_used.remove(license)),
            }
        }
    }
}

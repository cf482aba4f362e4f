use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CardKind, Dependencies, JobSpec, Memory, Moment, Name};

/// The options of a job that `rota edit` can change. A submit makes them to the defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    pub name: Option<String>,
    pub account: Option<String>,
    pub comment: Option<String>,
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
    /// With their model.
    pub gpus: Option<(u32, Option<Name>)>,
    /// Zero is none.
    pub gpu_least_bytes: Option<u64>,
    pub gpu_share_bytes: Option<u64>,
    pub memory: Option<Memory>,
    pub exclusive: Option<bool>,
    pub licenses: Option<BTreeMap<Name, u32>>,
    pub resources: Option<BTreeMap<Name, u32>>,
    pub features: Option<BTreeSet<Name>>,
    pub among: Option<BTreeSet<Name>>,
    pub excluded: Option<BTreeSet<Name>>,
    pub time_limit: Option<Option<Duration>>,
    pub class: Option<Option<Name>>,
    pub after: Option<Dependencies>,
    pub begin: Option<Moment>,
    pub takes_any_copy: Option<bool>,
    pub throttle: Option<Option<u32>>,
}

impl Changes {
    pub fn apply_to(&self, spec: &mut JobSpec) {
        fn set<T: Clone>(field: &mut T, change: &Option<T>) {
            change.iter().for_each(|value| field.clone_from(value));
        }
        let demand = &mut spec.demand;
        set(&mut demand.nodes, &self.nodes);
        demand.cpus = self.cpus.or(demand.cpus);
        if let Some((gpus, model)) = &self.gpus {
            (demand.gpus, demand.card.model) = (*gpus, model.clone());
            if *gpus == 0 {
                demand.card = CardKind::default();
            }
        }
        let card = &mut demand.card;
        for (field, change) in [
            (&mut card.least_bytes, self.gpu_least_bytes),
            (&mut card.share_bytes, self.gpu_share_bytes),
        ] {
            *field = change.or(*field).filter(|bytes| *bytes > 0);
        }
        demand.gpus = demand.gpus.max((*card != CardKind::default()).into());
        set(&mut demand.memory, &self.memory);
        set(&mut demand.exclusive, &self.exclusive);
        set(&mut demand.licenses, &self.licenses);
        set(&mut demand.resources, &self.resources);
        set(&mut demand.features, &self.features);
        set(&mut demand.among, &self.among);
        set(&mut demand.excluded, &self.excluded);
        set(&mut spec.takes_any_copy, &self.takes_any_copy);
        set(&mut spec.name, &self.name);
        for (label, change) in
            [(&mut spec.account, &self.account), (&mut spec.comment, &self.comment)]
        {
            *label = change.clone().or(label.take()).filter(|text| !text.is_empty());
        }
        set(&mut spec.time_limit, &self.time_limit);
        set(&mut spec.class, &self.class);
        set(&mut spec.after, &self.after);
        spec.begin = self.begin.or(spec.begin);
        spec.array.iter_mut().for_each(|array| set(&mut array.throttle, &self.throttle));
    }
}

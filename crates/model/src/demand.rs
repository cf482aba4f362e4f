use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{CardKind, Measure, Name, Refusal, Resources, counted, limits, listing};

/// What each task of a job asks for: on each of its boxes, except for what the cluster counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Demand {
    pub nodes: u32,
    /// None is one, or with GPUs their share of the box's.
    pub cpus: Option<u32>,
    pub gpus: u32,
    pub card: CardKind,
    pub memory: Memory,
    pub exclusive: bool,
    pub licenses: BTreeMap<Name, u32>,
    pub resources: BTreeMap<Name, u32>,
    pub features: BTreeSet<Name>,
    /// The boxes to choose from. Empty is all.
    pub among: BTreeSet<Name>,
    pub excluded: BTreeSet<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Memory {
    /// The box's memory per CPU, for each CPU that the job has.
    Share,
    Bytes(u64),
    WholeBox,
}

impl Default for Demand {
    fn default() -> Self {
        Self {
            nodes: 1,
            cpus: None,
            gpus: 0,
            card: CardKind::default(),
            memory: Memory::Share,
            exclusive: false,
            licenses: BTreeMap::new(),
            resources: BTreeMap::new(),
            features: BTreeSet::new(),
            among: BTreeSet::new(),
            excluded: BTreeSet::new(),
        }
    }
}

impl Demand {
    /// What a task is charged on a box of this size. None if it could never fit there. A share of
    /// a GPU is charged only on its card.
    pub fn charge_on(&self, capacity: Resources) -> Option<Resources> {
        let per_card = capacity.cpus.checked_div(capacity.gpus).unwrap_or(0);
        let gpus = if self.card.share_bytes.is_some() { 0 } else { self.gpus };
        let cpus = self.cpus.unwrap_or(per_card.saturating_mul(gpus).max(1));
        let memory_bytes = match self.memory {
            Memory::Bytes(bytes) => bytes,
            Memory::WholeBox => capacity.memory_bytes,
            Memory::Share => capacity.slice(cpus).memory_bytes,
        };
        let asked = Resources { cpus, memory_bytes, gpus };
        let charge = if self.exclusive { Resources { gpus, ..capacity } } else { asked };
        capacity.covers(asked).then_some(charge)
    }

    /// Over all its boxes, whichever those are.
    pub fn least_cpus(&self) -> u32 {
        self.cpus.unwrap_or(1).saturating_mul(self.nodes)
    }

    /// None if that depends on the boxes.
    pub fn exact_cpus(&self) -> Option<u32> {
        (!self.exclusive && (self.cpus.is_some() || self.gpus == 0)).then(|| self.least_cpus())
    }

    /// The licenses and the resources.
    pub fn named(&self) -> impl Iterator<Item = (&Name, u32)> {
        self.licenses.iter().chain(&self.resources).map(|(name, amount)| (name, *amount))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        let boxes = self.among.iter().chain(&self.excluded);
        self.named()
            .map(|(name, _)| name)
            .chain(&self.features)
            .chain(boxes)
            .chain(&self.card.model)
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let ensure = Refusal::invalid_unless;
        ensure(self.least_cpus() > 0, "a job needs at least one CPU and one box")?;
        ensure(self.named().all(|(_, amount)| amount > 0), "ask for at least one of each thing")?;
        ensure(
            self.names().count() <= limits::NAMES_PER_JOB,
            "the job names too many licenses, resources, features and boxes",
        )?;
        ensure(
            self.gpus > 0 || self.card == CardKind::default(),
            "a kind of GPU is given, but no GPU",
        )?;
        ensure(
            self.card.share_bytes.is_none_or(|share| share > 0 && self.gpus == 1),
            "a share is some memory of one GPU; leave out the number of GPUs",
        )?;
        ensure(self.names().all(Name::is_valid), "a name is malformed")
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = self.cpus.or((self.gpus == 0).then_some(1));
        let memory = match self.memory {
            Memory::Share => None,
            Memory::Bytes(bytes) => Some(Measure::Memory.phrase(bytes)),
            Memory::WholeBox => Some("all of a box's memory".into()),
        };
        let gpus = (self.gpus > 0).then(|| format!("{}{}", counted(self.gpus, "GPU"), self.card));
        let on_box = [cpus.map(|cpus| counted(cpus, "CPU")), memory, gpus];
        f.write_str(&listing(on_box.into_iter().flatten()))?;
        if self.nodes > 1 {
            write!(f, " on each of {} boxes", self.nodes)?;
        }
        self.named().try_for_each(|(name, amount)| write!(f, ", {name}:{amount}"))?;
        for (label, names) in
            [("with", &self.features), ("among", &self.among), ("not on", &self.excluded)]
        {
            if !names.is_empty() {
                write!(f, "; {label} {}", listing(names))?;
            }
        }
        f.write_str(if self.exclusive { "; exclusive" } else { "" })
    }
}

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::units::format_size;
use crate::{Name, counted};

/// What a box has, or what a job is charged on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: u32,
    pub memory_bytes: u64,
    pub gpus: u32,
}

/// Something that is counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Measure {
    Cpus,
    Memory,
    Gpus,
    /// A license, or a resource that the policy names.
    Named(Name),
    Nodes,
    /// Running tasks.
    Jobs,
    /// Unfinished tasks.
    Submitted,
}

impl Resources {
    pub fn covers(self, other: Self) -> bool {
        self.cpus >= other.cpus
            && self.memory_bytes >= other.memory_bytes
            && self.gpus >= other.gpus
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_add(other.cpus),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
            gpus: self.gpus.saturating_add(other.gpus),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }

    pub fn times(self, count: u32) -> Self {
        Self {
            cpus: self.cpus.saturating_mul(count),
            memory_bytes: self.memory_bytes.saturating_mul(count.into()),
            gpus: self.gpus.saturating_mul(count),
        }
    }

    /// So many of a box's CPUs, with their share of its memory.
    pub fn slice(self, cpus: u32) -> Self {
        let per_cpu = self.memory_bytes.checked_div(self.cpus.into()).unwrap_or(0);
        Self { cpus, memory_bytes: per_cpu.saturating_mul(cpus.into()), gpus: 0 }
    }

    /// The scarcest kind first.
    pub fn amounts(self) -> [(Measure, u64); 3] {
        [Measure::Gpus, Measure::Cpus, Measure::Memory].map(|measure| {
            let amount = self.of(&measure);
            (measure, amount)
        })
    }

    pub fn of(self, measure: &Measure) -> u64 {
        match measure {
            Measure::Cpus => self.cpus.into(),
            Measure::Memory => self.memory_bytes,
            Measure::Gpus => self.gpus.into(),
            _ => 0,
        }
    }
}

impl std::iter::Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::plus)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [gpus, cpus, memory] = self.amounts().map(|(measure, amount)| measure.phrase(amount));
        write!(f, "{cpus}, {memory}")?;
        if self.gpus > 0 { write!(f, ", {gpus}") } else { Ok(()) }
    }
}

impl Measure {
    pub const BUILT_IN: [Self; 6] =
        [Self::Cpus, Self::Memory, Self::Gpus, Self::Nodes, Self::Jobs, Self::Submitted];

    /// As a policy writes it.
    pub fn key(&self) -> &str {
        match self {
            Self::Cpus => "cpus",
            Self::Memory => "memory",
            Self::Gpus => "gpus",
            Self::Named(name) => name,
            Self::Nodes => "nodes",
            Self::Jobs => "jobs",
            Self::Submitted => "submitted",
        }
    }

    pub fn figure(&self, amount: u64) -> String {
        if *self == Self::Memory { format_size(amount) } else { amount.to_string() }
    }

    pub fn phrase(&self, amount: u64) -> String {
        match self {
            Self::Cpus => counted(amount, "CPU"),
            Self::Memory => format!("{} of memory", format_size(amount)),
            Self::Gpus => counted(amount, "GPU"),
            Self::Named(name) => format!("{name}:{amount}"),
            Self::Nodes => counted(amount, "box"),
            Self::Jobs | Self::Submitted => counted(amount, "job"),
        }
    }
}

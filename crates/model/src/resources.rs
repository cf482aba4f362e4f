use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::units::format_size;

/// What a box has, or what a job is charged on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: u32,
    pub memory_bytes: u64,
}

impl Resources {
    pub fn covers(self, other: Self) -> bool {
        self.cpus >= other.cpus && self.memory_bytes >= other.memory_bytes
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_add(other.cpus),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = Memory::Bytes(self.memory_bytes);
        Demand { cpus: self.cpus, memory, licenses: BTreeMap::new() }.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Memory {
    /// The box's memory per CPU, for each CPU that the job has.
    Share,
    Bytes(u64),
    WholeBox,
}

/// Lowercase, so that `MATLAB` and `matlab` are one license.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LicenseName(String);

impl LicenseName {
    /// None unless `name` can be written in `--license NAME:N,NAME:N`.
    pub fn new(name: &str) -> Option<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.+@".contains(c);
        let fits = (1..=crate::limits::LICENSE_NAME_BYTES).contains(&name.len());
        (fits && name.chars().all(allowed)).then(|| Self(name.to_ascii_lowercase()))
    }
}

impl Borrow<str> for LicenseName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for LicenseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What each task of a job asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Demand {
    pub cpus: u32,
    pub memory: Memory,
    pub licenses: BTreeMap<LicenseName, u32>,
}

impl Default for Demand {
    fn default() -> Self {
        Self { cpus: 1, memory: Memory::Share, licenses: BTreeMap::new() }
    }
}

impl Demand {
    /// What a task is charged on a box of this size. None if it could never fit there.
    pub fn charge_on(&self, capacity: Resources) -> Option<Resources> {
        let memory_bytes = match self.memory {
            Memory::Bytes(bytes) => bytes,
            Memory::WholeBox => capacity.memory_bytes,
            Memory::Share => {
                let per_cpu = capacity.memory_bytes.checked_div(capacity.cpus.into())?;
                per_cpu.saturating_mul(self.cpus.into())
            }
        };
        Some(Resources { cpus: self.cpus, memory_bytes }).filter(|charge| capacity.covers(*charge))
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU{}", self.cpus, if self.cpus == 1 { "" } else { "s" })?;
        match self.memory {
            Memory::Share => {}
            Memory::Bytes(bytes) => write!(f, ", {} of memory", format_size(bytes))?,
            Memory::WholeBox => write!(f, ", all of a box's memory")?,
        }
        self.licenses.iter().try_for_each(|(name, seats)| write!(f, ", {name}:{seats}"))
    }
}

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{BootId, Card, Digest, NodeId, Refusal, Resources, limits};

/// What a node says of its box, each time it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// The system's, without its domain.
    pub hostname: String,
    pub addresses: Vec<SocketAddr>,
    pub capacity: Resources,
    pub cards: Vec<Card>,
    pub boot: BootId,
    pub life: Life,
    pub release: Release,
    pub lacks: BTreeSet<Lack>,
}

/// What a box cannot do for its jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    MemoryLimits,
    CpuLimits,
    /// With them a job cannot reach the GPUs of others, and keeps its shared memory at a logout.
    Namespaces,
    Mail,
}

impl Host {
    /// Whether a license server could mean this box by that name.
    pub fn answers_to(&self, host: &str) -> bool {
        let short = host.split('.').next().unwrap_or(host);
        [&self.name, &self.hostname]
            .iter()
            .any(|own| own.eq_ignore_ascii_case(short) || own.eq_ignore_ascii_case(host))
    }

    /// A box that exists only in a replay or a test.
    pub fn imagined(name: &str, capacity: Resources) -> Self {
        let (addresses, cards, boot, life, release, lacks) = Default::default();
        Self {
            name: name.into(),
            hostname: name.into(),
            addresses,
            capacity,
            cards,
            boot,
            life,
            release,
            lacks,
        }
    }
}

/// One run of one node's daemon. It tells a node from a copy of its disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    /// Counted in the node's folder.
    pub number: u64,
    pub nonce: u64,
}

impl Life {
    /// Whether the folder that this life runs from can be the one that `known` ran from.
    pub fn continues(self, known: Self) -> bool {
        self == known || self.number > known.number
    }
}

/// A version of rota.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub name: String,
    /// Rises with each version that adds a command or a policy setting.
    pub level: u32,
}

impl Release {
    /// The first level that has `Action::AmendPolicy`.
    pub const AMENDS_POLICY: u32 = 2;
    /// The first that blames no box for a job that could run nowhere else.
    pub const SPARES_ONLY_BOX: u32 = 2;
}

impl Default for Release {
    fn default() -> Self {
        Self { name: env!("CARGO_PKG_VERSION").into(), level: Self::AMENDS_POLICY }
    }
}

/// What a running node says of itself. It never goes through the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// Its copy of the ledger may be far behind.
    #[default]
    Starting,
    Fit,
    LowDisk,
    CannotLaunch(String),
    /// It is about to stop, shut down or sleep.
    Leaving,
    /// It fails a check of the policy's.
    Unhealthy(String),
    /// It is its owner's for now.
    Closed(String),
    /// The same, and its jobs are frozen.
    Paused,
}

/// What the administrators want of a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    Open,
    Drained {
        reason: String,
    },
    /// It stops being a member once it has no jobs. With `now`, they are not waited for.
    Retiring {
        now: bool,
    },
    /// Another node has its name. It is kept only until its jobs' leases are over.
    Replaced,
}

/// Whose daemons make up a cluster, and so whom it serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trust {
    Root,
    User(String),
}

impl fmt::Display for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("root"),
            Self::User(name) => f.write_str(name),
        }
    }
}

/// Whom a node may talk to. It needs this before it can receive the ledger that holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Of two rosters, the one with the higher version is the newer.
    pub version: u64,
    pub nodes: BTreeMap<NodeId, Contact>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub name: String,
    /// The hash of the node's public key.
    pub key: Digest,
    pub addresses: Vec<SocketAddr>,
    pub life: Life,
}

/// Node names end up in paths and host lists, so they keep to what a host name may hold.
pub fn check_node_name(name: &str) -> Result<(), Refusal> {
    Refusal::if_over("the node's name", name.len(), limits::NODE_NAME_BYTES)?;
    Refusal::invalid_unless(
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        "a node's name is letters, digits, dots, hyphens and underscores; choose one with --name",
    )
}

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{BootId, Digest, NodeId, Refusal, Resources, limits};

/// What a node says of its box, each time it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub addresses: Vec<SocketAddr>,
    pub capacity: Resources,
    pub boot: BootId,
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

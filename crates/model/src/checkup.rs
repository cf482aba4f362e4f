//! What `rota doctor` asks of each box, beyond its status.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkup {
    pub node: String,
    /// Whether a new connection from the asking box gets through to it.
    pub takes_calls: bool,
    /// None if the node does not answer.
    pub inside: Option<Inside>,
}

/// What a node finds on its own box.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inside {
    /// Whether a new connection gets through to the asking box.
    pub reaches_asker: bool,
    pub folder: String,
    /// The share that the folder is on.
    pub share: Option<String>,
    pub free_bytes: Option<u64>,
    /// Those of the cluster's users who have no account here.
    pub strangers: BTreeSet<String>,
    /// The mounts that let nobody in without a ticket.
    pub kerberized: Vec<String>,
    /// Why its NVIDIA cards cannot be used.
    pub driver_fault: Option<String>,
}

use rota_model::{Blob, Digest, Host, Trust};
use serde::{Deserialize, Serialize};

/// What is fixed when a cluster is founded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    pub trust: Trust,
    /// Replicated, so that any member can admit a node. Otherwise the first would be a head node.
    pub authority_key: Blob,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub key: Digest,
    pub host: Host,
    /// False between a node's admission and its first word as a member.
    pub announced: bool,
    /// Set while the node is suspect. Each spell of suspicion has a new number.
    pub suspicion: Option<u64>,
}

impl Member {
    /// Whether the ledger has no objection to giving this node work.
    pub fn takes_work(&self) -> bool {
        self.announced && self.suspicion.is_none()
    }
}

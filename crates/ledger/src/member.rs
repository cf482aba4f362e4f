use std::time::Duration;

use rota_model::{Blob, Digest, Host, Policy, Service, Trust};
use serde::{Deserialize, Serialize};

use crate::Grant;

/// What is fixed when a cluster is founded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    pub trust: Trust,
    /// Replicated, so that any member can admit a node. Otherwise the first would be a head node.
    pub authority_key: Blob,
    /// The authorities of the clusters that this one was recovered from.
    pub predecessors: Vec<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Newcomer {
    pub key: Digest,
    /// The hash of a secret that lets the node back in under a new id if its store is damaged.
    pub pass: Digest,
    pub host: Host,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub key: Digest,
    pub pass: Digest,
    pub host: Host,
    /// False between a node's admission and its first word as a member.
    pub announced: bool,
    /// Set while the node is suspect. Each spell of suspicion has a new number.
    pub suspicion: Option<u64>,
    pub service: Service,
}

impl Member {
    pub fn is_in_touch(&self) -> bool {
        self.announced && self.suspicion.is_none()
    }

    /// Whether the ledger has no objection to giving this node work.
    pub fn takes_work(&self) -> bool {
        self.is_in_touch() && self.service == Service::Open
    }

    /// Whether it will cease to be a member.
    pub fn is_going(&self) -> bool {
        matches!(self.service, Service::Retiring { .. } | Service::Replaced)
    }

    /// How long after a suspicion the grant is given up, if it ever is.
    pub fn patience_with(&self, grant: &Grant, policy: &Policy) -> Option<Duration> {
        match self.service {
            Service::Retiring { now: true } => Some(Duration::ZERO),
            _ => grant.lease.or(self.is_going().then_some(policy.node_lease)),
        }
    }
}

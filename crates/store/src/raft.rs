//! openraft's types, and the mirrors of them that rota stores and sends, so that an upgrade of
//! openraft changes no format.

use std::collections::BTreeSet;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias;
use openraft::{EmptyNode, EntryPayload};
use rota_ledger::Verdict;
use rota_model::{Blob, NodeId};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    /// An entry holds an encoded `Batch`, which is then copied as bytes until it is applied.
    /// Addresses are in the roster, not in Raft's membership.
    pub Types: D = Blob, R = Vec<Verdict>, NodeId = NodeId, Node = EmptyNode
);

pub type Raft = openraft::Raft<Types, crate::Machine>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = openraft::Membership<NodeId, EmptyNode>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
/// Its data is the snapshot file's contents.
pub type Snapshot = alias::SnapshotOf<Types, Vec<u8>>;

/// Reads what a snapshot covers from the snapshot itself.
pub fn snapshot_from(contents: Vec<u8>) -> std::io::Result<Snapshot> {
    let meta = crate::snapshot::read_meta(&contents).map_err(std::io::Error::other)?;
    Ok(Snapshot { meta, snapshot: contents })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub term: u64,
    pub leader: NodeId,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    pub term: u64,
    pub node: NodeId,
    pub committed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// Two sets while the voters are changing.
    pub voters: Vec<BTreeSet<NodeId>>,
    pub nodes: BTreeSet<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload {
    Blank,
    Batch(Blob),
    Members(Members),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    pub position: Position,
    pub payload: Payload,
}

impl From<LogId> for Position {
    fn from(LogId { leader_id, index }: LogId) -> Self {
        Self { term: leader_id.term, leader: leader_id.node_id, index }
    }
}

impl From<Position> for LogId {
    fn from(Position { term, leader, index }: Position) -> Self {
        Self::new(LeaderId { term, node_id: leader }, index)
    }
}

impl From<Vote> for Ballot {
    fn from(Vote { leader_id, committed }: Vote) -> Self {
        Self { term: leader_id.term, node: leader_id.node_id, committed }
    }
}

impl From<Ballot> for Vote {
    fn from(Ballot { term, node, committed }: Ballot) -> Self {
        Self { leader_id: LeaderId { term, node_id: node }, committed }
    }
}

impl From<&Membership> for Members {
    fn from(membership: &Membership) -> Self {
        let nodes = membership.nodes().map(|(id, _)| *id).collect();
        Self { voters: membership.get_joint_config().clone(), nodes }
    }
}

impl From<Members> for Membership {
    fn from(members: Members) -> Self {
        Self::new_with_defaults(members.voters, members.nodes)
    }
}

impl From<Entry> for LogEntry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(batch) => Payload::Batch(batch),
            EntryPayload::Membership(membership) => Payload::Members((&membership).into()),
        };
        Self { position: entry.log_id.into(), payload }
    }
}

impl From<LogEntry> for Entry {
    fn from(entry: LogEntry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Batch(batch) => EntryPayload::Normal(batch),
            Payload::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: entry.position.into(), payload }
    }
}

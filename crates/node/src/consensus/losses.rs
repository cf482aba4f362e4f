//! Notices a log that has lost committed entries, where Raft would trust it.
//!
//! A leader notices a follower's loss by itself. These are the checks for the leader's own.

use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::AppendEntriesRequest;
use rota_store::raft::Types;
use tokio::time::timeout;

use crate::node::Node;
use crate::peers::{Call, Roll};

/// Delays a lone voter's start while another box is off.
const ANSWER_TIME: Duration = Duration::from_millis(300);

/// For a lone voter: nobody can have applied an entry that is not in its log.
pub(super) async fn is_any_peer_beyond(node: &Node, last_index: Option<u64>) -> bool {
    let ask = async |peer| timeout(ANSWER_TIME, node.ask::<Roll>(peer, &Call::Roll)).await;
    let rolls = join_all(node.peers().into_iter().map(ask)).await;
    rolls.into_iter().flatten().flatten().any(|roll| roll.applied > last_index)
}

/// Whether a leader would replace an entry that this node has applied.
pub(super) fn contradicts(node: &Node, request: &AppendEntriesRequest<Types>) -> bool {
    let metrics = node.raft.metrics();
    let metrics = metrics.borrow_watched();
    // A deposed leader may well have such entries, and Raft refuses it.
    let is_current = request.vote.leader_id >= metrics.vote.leader_id;
    let Some(applied) = metrics.last_applied.filter(|_| is_current) else { return false };
    let mut named =
        request.prev_log_id.iter().chain(request.entries.iter().map(|entry| &entry.log_id));
    named.any(|id| id.index <= applied.index && id.leader_id > applied.leader_id)
}

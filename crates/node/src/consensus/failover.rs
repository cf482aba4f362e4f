//! Cuts the wait for an election short, but only on proof that the leader is dead.
//!
//! Each voter gives up its promise to the leader on its own evidence alone, and a campaign starts
//! with a trial vote. So one node's false alarm unseats nobody, though that node grants trial
//! votes for the rest of the term.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use rota_model::NodeId;
use tokio::time::{sleep, timeout};

use super::{HEARTBEAT_PERIOD, RaftCall};
use crate::NodeError;
use crate::node::{Node, changed};
use crate::peers::Call;

const PROBE_TIME: Duration = Duration::from_millis(20);
/// Between one voter's campaign and the next one's, in case the first has the shorter log.
const TURN: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// No node has this id.
const NOBODY: NodeId = NodeId(0);

pub(crate) async fn outlive_leaders(node: Arc<Node>) -> Result<Infallible, NodeError> {
    let mut leader = node.leader.subscribe();
    loop {
        let followed = leader.borrow_and_update().map(|(id, _)| id).filter(|id| *id != node.id);
        tokio::select! {
            () = changed(&mut leader) => {}
            never = watch(&node, followed.unwrap_or(NOBODY)), if followed.is_some() => match never {},
        }
    }
}

async fn watch(node: &Node, leader: NodeId) -> Infallible {
    let silence = || {
        let heard_at = node.raft.metrics().borrow_watched().last_leader_contact;
        heard_at.map_or(Duration::ZERO, |at| at.elapsed())
    };
    let overdue = HEARTBEAT_PERIOD + PROBE_TIME;
    loop {
        let pause = overdue.checked_sub(silence()).unwrap_or(silence() / 8).min(LONGEST_PAUSE);
        let is_doubted = timeout(pause, node.doubt.notified()).await.is_ok();
        let voters = node.voters();
        let turn = voters.iter().filter(|id| **id != leader).position(|id| *id == node.id);
        if let Some(turn) = turn
            && (is_doubted || silence() >= overdue)
            && forsake_dead_leader(node).await
        {
            sleep(TURN * turn as u32).await;
            let _ = node.raft.trigger().elect(true).await;
        }
    }
}

/// Returns whether the leader is proved dead. If so, this node is free to vote for another.
pub(super) async fn forsake_dead_leader(node: &Node) -> bool {
    let vote = node.raft.metrics().borrow_watched().vote;
    let leader = vote.leader_id.node_id;
    if !vote.committed || leader == node.id {
        return false;
    }
    let is_dead = async {
        tokio::select! {
            () = node.network.proof_of_death(leader) => true,
            // A leader that has been restarted says so itself.
            Ok(leads) = node.ask::<bool>(leader, &Call::Raft(RaftCall::Leads)) => !leads,
        }
    };
    let is_dead = timeout(PROBE_TIME, is_dead).await.unwrap_or(false);
    // As if the leader had stepped down without naming an heir.
    is_dead
        && node
            .raft
            .handle_transfer_leader(TransferLeaderRequest::new(vote, NOBODY, None))
            .await
            .is_ok()
}

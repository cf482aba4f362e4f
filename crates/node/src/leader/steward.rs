//! Keeps Raft's membership in step with the ledger's, and chooses the voters.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode, ReadPolicy};
use rota_ledger::{Command, Ledger};
use rota_model::{NodeId, Service};
use rota_planner::choose_voters;
use rota_store::raft::Members;
use tokio::time::{Instant, sleep};

use crate::node::{Node, changed};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Long enough to hear from every node. When all stop at once, the voters then stay as they are,
/// and any majority can come back first.
const SETTLING_TIME: Duration = Duration::from_millis(250);
/// Silence is no event, so it is looked for this often.
const REVIEW_PERIOD: Duration = Duration::from_millis(250);

pub(super) async fn run(node: &Arc<Node>, began: Instant) -> Infallible {
    let (mut roster, mut contacts, mut health) =
        (node.network.roster(), node.contacts.subscribe(), node.health.subscribe());
    // The ledger must hold all that earlier leaders committed.
    while node.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_err() {
        sleep(RETRY_PAUSE).await;
    }
    loop {
        let ledger = node.ledger();
        if let Some(change) = next_change(node, &ledger, began).await {
            if let Err(error) = node.raft.change_membership(change, true).await {
                tracing::debug!(%error, "the membership cannot change yet");
                sleep(RETRY_PAUSE).await;
            }
            continue;
        }
        if let Some(heir) = successor(node, began) {
            let _ = node.raft.trigger().transfer_leader(heir).await;
        }
        remove_nodes(node, &ledger).await;
        tokio::select! {
            () = changed(&mut roster) => {}
            () = changed(&mut contacts) => {}
            () = changed(&mut health) => {}
            () = sleep(REVIEW_PERIOD) => {}
        }
    }
}

async fn next_change(
    node: &Arc<Node>,
    ledger: &Ledger,
    began: Instant,
) -> Option<ChangeMembers<NodeId, EmptyNode>> {
    let membership = node.raft.server_metrics().borrow_watched().membership_config.clone();
    let Members { voters, nodes } = &membership.membership().into();
    let voters = match &voters[..] {
        [voters] => voters,
        // An earlier leader died between the two steps of a change.
        joint => return joint.last().cloned().map(ChangeMembers::ReplaceAllVoters),
    };
    // The cluster is still being founded.
    ledger.member(node.id)?;
    let members: BTreeSet<NodeId> = ledger.named_members().map(|(id, _)| id).collect();
    let (newcomers, leavers) = (&members - nodes, &(nodes - &members) - voters);
    if !newcomers.is_empty() {
        return Some(ChangeMembers::AddNodes(
            newcomers.into_iter().map(|id| (id, EmptyNode {})).collect(),
        ));
    }
    if !leavers.is_empty() {
        return Some(ChangeMembers::RemoveNodes(leavers));
    }
    let choose = || choose_voters(ledger, voters, node.id, |id| node.sight(id, began));
    let chosen = Some(choose()).filter(|chosen| chosen != voters)?;
    if chosen.len() < voters.len() {
        sleep(SETTLING_TIME).await;
    }
    // A change cannot be undone, nor finished, without most of the new voters.
    let silent = node.sound_out(chosen.clone(), Instant::now(), RETRY_PAUSE).await;
    (silent.len() * 2 < chosen.len() && chosen == choose()).then(|| {
        let names: Vec<_> = chosen.iter().map(|id| ledger.node_name(*id)).collect();
        tracing::info!("the voters will be {}", names.join(", "));
        ChangeMembers::ReplaceAllVoters(chosen)
    })
}

/// Who should lead instead. openraft lets a leader go on even after it has lost its vote.
fn successor(node: &Node, began: Instant) -> Option<NodeId> {
    let voters = node.voters();
    let is_staying = |id: &NodeId| node.sight(*id, began).is_staying();
    let staying = voters.iter().copied().find(is_staying);
    match voters.contains(&node.id) {
        true => staying.filter(|_| !is_staying(&node.id)),
        false => staying.or(voters.first().copied()),
    }
}

/// Whether a node that is leaving can do no more for the cluster by staying.
pub(super) async fn may_leave(node: &Arc<Node>, leaver: NodeId, began: Instant) -> bool {
    let voters = node.voters();
    // The leaver may be needed to take the vote from a voter that died a moment ago.
    let silent = node.sound_out(voters.clone(), Instant::now(), RETRY_PAUSE).await;
    let is_doubtful = silent.iter().any(|id| node.sight(*id, began).is_staying());
    let metrics = node.raft.server_metrics().borrow_watched().clone();
    let is_changing = metrics.membership_config != metrics.committed_membership_config
        || metrics.membership_config.membership().get_joint_config().len() > 1;
    let chosen = choose_voters(&node.ledger(), &node.voters(), node.id, |id| node.sight(id, began));
    let must_abdicate =
        leaver == node.id && (began.elapsed() < SETTLING_TIME || successor(node, began).is_some());
    !(is_doubtful || is_changing || must_abdicate) && chosen == node.voters()
}

/// A node that is cut off while it still votes could take the quorum with it.
async fn remove_nodes(node: &Node, ledger: &Ledger) {
    let voters = node.voters();
    for (id, member) in ledger.members().filter(|(_, member)| member.is_going()) {
        let is_needed =
            member.service != Service::Replaced && (voters.contains(&id) || id == node.id);
        if !is_needed && !ledger.is_busy(id) {
            tracing::info!(node = %id, "removing {}", member.host.name);
            let _ = node.propose_here(Command::RemoveNode(id)).await;
        }
    }
}

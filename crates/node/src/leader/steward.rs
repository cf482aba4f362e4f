//! Keeps Raft's membership in step with the ledger's, and chooses the voters.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode};
use rota_model::NodeId;
use rota_planner::choose_voters;
use rota_store::raft::Members;
use tokio::time::sleep;

use crate::node::{Node, changed};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn run(node: &Node) -> Infallible {
    let (mut roster, mut contacts) = (node.network.roster(), node.contacts.subscribe());
    loop {
        let Some(change) = next_change(node) else {
            tokio::select! {
                () = changed(&mut roster) => continue,
                () = changed(&mut contacts) => continue,
            }
        };
        if let Err(error) = node.raft.change_membership(change, true).await {
            tracing::debug!(%error, "the membership cannot change yet");
            sleep(RETRY_PAUSE).await;
        }
    }
}

fn next_change(node: &Node) -> Option<ChangeMembers<NodeId, EmptyNode>> {
    let metrics = node.raft.server_metrics();
    let Members { voters, nodes } = metrics.borrow_watched().membership_config.membership().into();
    let voters = match &voters[..] {
        [voters] => voters,
        // An earlier leader died between the two steps of a change.
        joint => return joint.last().cloned().map(ChangeMembers::ReplaceAllVoters),
    };
    let roster = node.network.roster().borrow().clone();
    let members: BTreeSet<NodeId> = roster.nodes.keys().copied().collect();
    let (newcomers, leavers) = (&members - &nodes, &(&nodes - &members) - voters);
    if !newcomers.is_empty() {
        return Some(ChangeMembers::AddNodes(
            newcomers.into_iter().map(|id| (id, EmptyNode {})).collect(),
        ));
    }
    if !leavers.is_empty() {
        return Some(ChangeMembers::RemoveNodes(leavers));
    }
    let chosen = choose_voters(voters, &(&node.ready() & &nodes));
    (chosen != *voters).then(|| {
        let names: Vec<_> =
            chosen.iter().filter_map(|id| Some(&*roster.nodes.get(id)?.name)).collect();
        tracing::info!("the voters will be {}", names.join(", "));
        ChangeMembers::ReplaceAllVoters(chosen)
    })
}

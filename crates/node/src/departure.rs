//! How a node leaves: for a while, or for good.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rota_ledger::Ledger;
use rota_transport::Expulsion;
use tokio::time::{sleep, timeout};

use crate::NodeError;
use crate::home::Stage;
use crate::node::{Node, changed, update};
use crate::peers::Call;

/// Within the five seconds for which systemd lets a program delay a sleep or a shutdown.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(4);
const POLL_PERIOD: Duration = Duration::from_millis(10);
const ANSWER_TIME: Duration = Duration::from_millis(300);
/// A shutdown signals daemon and keepers at once, and a keeper's word takes a moment.
const EVICTION_NOTICE: Duration = Duration::from_millis(100);

/// Returns when the cluster can do without this node, or when waiting would not help.
pub(crate) async fn hand_over(node: &Arc<Node>) {
    update(&node.health, |health| health.is_leaving = true);
    let hand_over = async {
        if node.ledger().grants_on(node.id).next().is_some() {
            sleep(EVICTION_NOTICE).await;
        }
        loop {
            // This also tells the leader that the node is leaving.
            let read = node.read().await;
            let may_leave = match read.leader {
                Err(_) => return,
                Ok(leader) if leader == node.id => {
                    node.peers().is_empty() || node.may_leave_here(node.id).await
                }
                Ok(leader) => matches!(
                    timeout(ANSWER_TIME, node.ask(leader, &Call::MayLeave)).await,
                    Ok(Ok(true))
                ),
            };
            if may_leave && !is_evicting(node, &read.ledger) {
                return;
            }
            sleep(POLL_PERIOD).await;
        }
    };
    let _ = timeout(HAND_OVER_TIMEOUT, hand_over).await;
}

/// Jobs whose end is reported now can run elsewhere at once, and not only after their lease.
fn is_evicting(node: &Node, ledger: &Ledger) -> bool {
    let is_shutting_down = node.health.borrow().is_shutting_down;
    ledger
        .grants_on(node.id)
        .any(|(_, grant)| !grant.is_spent && (grant.evicted || is_shutting_down))
}

pub(crate) async fn heed_expulsion(node: Arc<Node>) -> Result<Infallible, NodeError> {
    let mut expulsion = node.network.expulsion();
    let expulsion = loop {
        if let Some(expulsion) = *expulsion.borrow_and_update() {
            break expulsion;
        }
        changed(&mut expulsion).await;
    };
    node.enter(Stage::Expelled(expulsion)).await?;
    // A recovery may yet make this node's ledger the true one.
    if expulsion != Expulsion::Diverged {
        node.work.clear().await?;
    }
    Err(NodeError::expelled(expulsion))
}

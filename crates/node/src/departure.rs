//! How a node leaves: for a while, or for good.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rota_ledger::Ledger;
use rota_model::Condition;
use tokio::time::{Instant, sleep, timeout};

use crate::NodeError;
use crate::home::Stage;
use crate::node::{Node, changed, update};

/// Within the five seconds for which systemd lets a program delay a sleep or a shutdown.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(4);
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// A new leader needs a moment to hear who is there.
const HEIR_NOTICE: Duration = Duration::from_millis(300);
/// A shutdown signals daemon and keepers at once, and a keeper's word takes a moment.
const EVICTION_NOTICE: Duration = Duration::from_millis(100);

/// Returns when the cluster can do without this node, or when waiting would not help.
pub(crate) async fn hand_over(node: &Node) {
    update(&node.health, |health| health.is_leaving = true);
    let hand_over = async {
        if node.ledger().grants_on(node.id).next().is_some() {
            sleep(EVICTION_NOTICE).await;
        }
        let mut heir_seen_at = Instant::now();
        loop {
            let read = node.read().await;
            let Ok(leader) = read.leader else { return };
            let mut others = read.present.iter().filter(|(id, _)| **id != node.id);
            if others.any(|(_, other)| other.condition != Condition::Leaving) {
                heir_seen_at = Instant::now();
            }
            let has_heir = !node.peers().is_empty() && heir_seen_at.elapsed() < HEIR_NOTICE;
            let is_needed = leader == node.id || read.electorate.contains(&node.id);
            if !(has_heir && is_needed || is_evicting(node, &read.ledger)) {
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
    ledger.grants_on(node.id).any(|(_, grant)| grant.evicted || is_shutting_down)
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
    node.work.clear().await?;
    Err(NodeError::expelled(expulsion))
}

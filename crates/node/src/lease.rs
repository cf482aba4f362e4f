//! Keeps this node announced, and its jobs' leases renewed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rota_agent::Uptime;
use rota_keeper::uptime;
use rota_ledger::{Command, Ledger};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::NodeError;
use crate::node::Node;

const LONGEST_PERIOD: Duration = Duration::from_secs(10);
/// So many renewals in a row must fail before a job is frozen.
const RENEWALS_PER_LEASE: u32 = 6;

/// A linearizable read, and when it began.
pub(crate) type Confirmation = (Ledger, Uptime);

pub(crate) async fn renew(
    node: Arc<Node>,
    confirm: mpsc::Sender<Confirmation>,
) -> Result<Infallible, NodeError> {
    let mut had_quorum = true;
    loop {
        let began = uptime();
        let read = node.read().await;
        match (std::mem::replace(&mut had_quorum, read.leader.is_ok()), &read.leader) {
            (true, Err(no_quorum)) => tracing::warn!("{no_quorum}"),
            (false, Ok(_)) => tracing::info!("back in touch with a quorum"),
            _ => {}
        }
        if !had_quorum {
            continue;
        }
        if !is_announced(&node, &read.ledger) {
            node.insist(&Command::Announce { node: node.id, host: node.host.clone() }).await?;
            continue;
        }
        let current = period(&node, &read.ledger);
        let _ = confirm.send((read.ledger, began)).await;
        let urgent =
            |ledger: &Ledger| !is_announced(&node, ledger) || period(&node, ledger) < current;
        let _ = timeout(current, node.until(|ledger| urgent(ledger).then_some(()))).await;
    }
}

fn is_announced(node: &Node, ledger: &Ledger) -> bool {
    ledger.member(node.id).is_some_and(|member| member.takes_work() && member.host == node.host)
}

fn period(node: &Node, ledger: &Ledger) -> Duration {
    let leases = ledger.grants_on(node.id).filter_map(|(_, grant)| grant.lease);
    LONGEST_PERIOD.min(leases.fold(ledger.policy().node_lease, Ord::min) / RENEWALS_PER_LEASE)
}

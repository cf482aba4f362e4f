//! Keeps this node announced, and its jobs' leases renewed.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rota_agent::Uptime;
use rota_keeper::uptime;
use rota_ledger::{Command, Ledger, Meter};
use rota_model::{Host, Refusal, Resources};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::node::{Node, update};
use crate::{NodeError, host};

const LONGEST_PERIOD: Duration = Duration::from_secs(10);
const EXPULSION_PAUSE: Duration = Duration::from_secs(1);
/// So many renewals in a row must fail before a job is frozen.
const RENEWALS_PER_LEASE: u32 = 6;

/// A linearizable read, and when it began.
pub(crate) type Confirmation = (Ledger, Uptime);

pub(crate) async fn renew(
    node: Arc<Node>,
    confirm: mpsc::Sender<Confirmation>,
) -> Result<Infallible, NodeError> {
    let (mut had_quorum, mut is_name_saved) = (true, false);
    loop {
        let began = uptime();
        let read = node.read_among(Node::few_peers).await;
        match (std::mem::replace(&mut had_quorum, read.leader.is_ok()), &read.leader) {
            (true, Err(no_quorum)) => tracing::warn!("{no_quorum}"),
            (false, Ok(_)) => tracing::info!("back in touch with a quorum"),
            _ => {}
        }
        update(&node.health, |health| health.has_quorum = had_quorum);
        if !had_quorum {
            continue;
        }
        let addresses = host::addresses(node.listen)?;
        let host = offer(&node, &read.ledger, &addresses);
        let is_announced = |ledger: &Ledger| {
            let is_current = |host: &Host| *host == offer(&node, ledger, &addresses);
            let me = ledger.member(node.id);
            me.is_some_and(|me| me.is_in_touch() && is_current(&me.host))
                && !ledger.has_outgrown_level()
        };
        if !is_announced(&read.ledger) {
            match node.propose(&Command::Announce { node: node.id, host: host.clone() }).await {
                // This node has been expelled, and is about to hear why.
                Ok(Err(Refusal::Outdated)) => sleep(EXPULSION_PAUSE).await,
                Ok(verdict) => drop(verdict?),
                Err(_) => {}
            }
            continue;
        }
        let current = period(&node, &read.ledger);
        let _ = confirm.send((read.ledger, began)).await;
        // Not before, since the cluster may refuse a new name.
        if !std::mem::replace(&mut is_name_saved, true) {
            let name = host.name.clone();
            node.amend(|identity| {
                identity.name = name;
                Ok(())
            })
            .await?;
        }
        let is_urgent = |ledger: &Ledger| !is_announced(ledger) || period(&node, ledger) < current;
        let mut health = node.health.subscribe();
        let gpus = health.borrow().gpus.clone();
        tokio::select! {
            _ = timeout(current, node.until(|ledger| is_urgent(ledger).then_some(()))) => {}
            _ = health.wait_for(|health| health.gpus != gpus) => {}
        }
    }
}

/// The box as it is now, less what the policy keeps for its owner.
fn offer(node: &Node, ledger: &Ledger, addresses: &[SocketAddr]) -> Host {
    let known = ledger.member(node.id).map_or(&[][..], |me| &me.host.cards);
    let is_in_use = (0..known.len()).any(|at| ledger.used(&Meter::Card(node.id, at)) > 0);
    let cards = node.health.borrow().gpus.cards(known, is_in_use, node.most_gpus);
    let kept =
        ledger.policy().node(&node.host.name).map(|settings| settings.keep).unwrap_or_default();
    let left = node.host.capacity.minus(kept);
    // A job's share of no memory would fit.
    let cpus = if left.memory_bytes == 0 { 0 } else { left.cpus };
    let capacity = Resources { cpus, gpus: cards.len() as u32, ..left };
    Host { addresses: addresses.to_vec(), capacity, cards, ..node.host.clone() }
}

fn period(node: &Node, ledger: &Ledger) -> Duration {
    let leases = ledger.grants_on(node.id).filter_map(|(_, grant)| grant.lease);
    LONGEST_PERIOD.min(leases.fold(ledger.policy().node_lease, Ord::min) / RENEWALS_PER_LEASE)
}

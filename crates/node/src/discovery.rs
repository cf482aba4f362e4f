//! Keeps this node able to find the others.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rota_transport::{Beacons, sha256};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::node::{Node, changed};
use crate::{NodeError, blocking, host};

const SEARCH_PERIOD: Duration = Duration::from_secs(1);
/// The leader calls a node that is where it was within this time.
const FOUND_WITHIN: Duration = Duration::from_millis(300);

/// The network gets each new roster from the ledger or from a peer, and the disk from the network.
pub(crate) async fn keep_roster(node: Arc<Node>) -> Result<Infallible, NodeError> {
    let (mut roster, mut offered) = (node.network.roster(), 0);
    loop {
        let newer =
            node.until(|ledger| (ledger.roster_version() > offered).then(|| ledger.roster()));
        tokio::select! {
            newer = newer => {
                offered = newer.version;
                node.network.offer_roster(newer);
            }
            () = changed(&mut roster) => {
                let (home, roster) = (node.home.clone(), roster.borrow().clone());
                blocking(move || home.save_roster(&roster)).await?;
            }
        }
    }
}

/// While there is no quorum in reach, tries the `given` addresses and calls out on the LAN.
pub(crate) async fn find_peers(
    node: Arc<Node>,
    given: Vec<SocketAddr>,
) -> Result<Infallible, NodeError> {
    let beacons = Beacons::listen(sha256(&node.authority_certificate));
    let beacons =
        beacons.inspect_err(|error| tracing::warn!(%error, "cannot listen for lost nodes")).ok();
    let search = async {
        let mut health = node.health.subscribe();
        // The leader may not know where this node is now, but it answers a call.
        if timeout(FOUND_WITHIN, health.wait_for(|health| health.is_confirmed)).await.is_err() {
            node.call_roll(&node.few_peers()).await;
        }
        loop {
            let _ = health.wait_for(|health| !health.has_quorum).await;
            let next = Instant::now() + SEARCH_PERIOD;
            for address in host::addresses(node.listen).unwrap_or_default() {
                join_all(beacons.iter().map(|beacons| beacons.send(node.id, address))).await;
            }
            let known = node.network.connected();
            let unknown =
                given.iter().filter(|address| !known.values().any(|known| known == *address));
            join_all(unknown.map(|address| node.network.meet(*address))).await;
            sleep_until(next).await;
        }
    };
    let answer = async {
        let Some(beacons) = &beacons else { return std::future::pending().await };
        loop {
            match beacons.hear().await {
                Ok((id, address))
                    if node.few_peers().contains(&id)
                        && !node.network.connected().contains_key(&id) =>
                {
                    let _ = node.network.meet(address).await;
                }
                Ok(_) => {}
                Err(_) => sleep(SEARCH_PERIOD).await,
            }
        }
    };
    tokio::select! {
        never = search => never,
        never = answer => never,
    }
}

//! Keeps this node able to find the others.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rota_model::{NodeId, Presence};
use rota_transport::{Beacons, random, sha256};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::host::wall_clock;
use crate::node::{Node, changed};
use crate::peers::{Call, Roll};
use crate::{NodeError, blocking, host};

const ROLL_CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// Besides the voters. If each node without a quorum called all others, that load could keep it so.
const OTHERS_ASKED: usize = 3;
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

impl Node {
    /// The voters, and some others, who may know of newer ones.
    pub fn few_peers(&self) -> Vec<NodeId> {
        let voters = self.voters();
        let (mut few, mut others): (Vec<_>, Vec<_>) =
            self.peers().into_iter().partition(|id| voters.contains(id));
        others.sort_by_cached_key(|_| random::<4>());
        // After a move, only the one that `--peer` named may be in reach.
        let connected = self.network.connected();
        few.extend(
            others.iter().position(|id| connected.contains_key(id)).map(|at| others.remove(at)),
        );
        few.extend(others.into_iter().take(OTHERS_ASKED));
        few
    }

    /// Who answers. They may know of members and addresses that this node has missed.
    pub async fn call_roll(&self, peers: &[NodeId]) -> BTreeMap<NodeId, Presence> {
        let answers = peers.iter().map(|&peer| async move {
            let roll = timeout(ROLL_CALL_TIMEOUT, self.ask(peer, &Call::Roll)).await;
            let Roll { pulse, roster, connected, .. } = roll.ok()?.ok()?;
            self.network.offer_roster(roster);
            let known = self.network.connected();
            for (_, address) in connected
                .into_iter()
                .filter(|(id, _)| peers.contains(id) && !known.contains_key(id))
            {
                let network = self.network.clone();
                tokio::spawn(async move { network.meet(address).await });
            }
            Some((peer, pulse.presence(wall_clock())))
        });
        let own = (self.id, self.pulse().presence(wall_clock()));
        join_all(answers).await.into_iter().flatten().chain([own]).collect()
    }
}

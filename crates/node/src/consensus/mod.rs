//! openraft, wired to rota's network and store.

mod failover;
mod incoming;
mod losses;
mod outgoing;
pub(crate) mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::{Config, SnapshotPolicy};
use rota_model::NodeId;
use rota_store::raft::Raft;
use rota_store::{LogStore, Machine};
use rota_transport::Network;
use tokio::sync::Notify;

pub(crate) use self::failover::outlive_leaders;
pub(crate) use self::incoming::answer;
pub(crate) use self::wire::RaftCall;
use crate::NodeError;
use crate::home::Stage;
use crate::leader::Contacts;
use crate::node::{Node, update};

const HEARTBEAT_PERIOD: Duration = Duration::from_millis(100);

pub(crate) async fn start(
    id: NodeId,
    network: Arc<Network>,
    contacts: Arc<Contacts>,
    log: LogStore,
    machine: Machine,
) -> Result<Raft, NodeError> {
    let config = Config {
        heartbeat_interval: HEARTBEAT_PERIOD.as_millis() as u64,
        // A follower waits for the maximum, then for a random time between the two.
        election_timeout_min: 300,
        election_timeout_max: 450,
        // Until `follow` has looked for losses.
        enable_elect: false,
        enable_pre_vote: Some(true),
        // A leader that restarts may have sent entries that it had not flushed.
        enable_leader_restore: Some(false),
        broadcast_submitted_on_append: Some(true),
        // The machine says when, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 64,
        install_snapshot_timeout: 600_000,
        backoff: Some("10ms 20ms ...200ms".into()),
        ..Config::default()
    };

    let dialer = outgoing::Dialer { network, contacts };
    Ok(Raft::new(id, config.into(), dialer, log, machine).await.map_err(std::io::Error::other)?)
}

/// Keeps `Node::leader` current, and returns when Raft stops. `last_index` is the log's at the start.
pub(crate) async fn follow(
    node: Arc<Node>,
    last_index: Option<u64>,
) -> Result<Infallible, NodeError> {
    let mut metrics = node.raft.metrics();
    if node.voters().into_iter().eq([node.id]) {
        if losses::is_any_peer_beyond(&node, last_index).await {
            node.enter(Stage::Forgetful).await?;
            node.start_over.notify_one();
            return std::future::pending().await;
        }
        // Alone, there is nobody to wait for.
        node.raft.trigger().elect(false).await.map_err(Box::new)?;
    }
    node.raft.runtime_config().elect(true);
    loop {
        let leader = {
            let metrics = metrics.borrow_watched();
            metrics.running_state.clone().map_err(Box::new)?;
            metrics.current_leader.map(|leader| (leader, metrics.current_term))
        };
        if update(&node.leader, |known| *known = leader)
            && let Some((leader, term)) = leader
        {
            let roster = node.network.roster().borrow().clone();
            let name = roster.nodes.get(&leader).map_or(&node.host.name, |contact| &contact.name);
            tracing::info!(node = %leader, term, "{name} leads");
        }
        metrics.changed().await.map_err(|_| Box::new(Fatal::Stopped))?;
    }
}

pub(crate) async fn take_snapshots(
    node: Arc<Node>,
    due: Arc<Notify>,
) -> Result<Infallible, NodeError> {
    loop {
        due.notified().await;
        tracing::debug!("taking a snapshot");
        node.raft.trigger().snapshot().await.map_err(Box::new)?;
    }
}

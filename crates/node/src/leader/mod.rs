//! What a node does while it leads.

mod contacts;
mod sequencer;
mod steward;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openraft::ReadPolicy;
use rota_ledger::{Command, Verdict};
use rota_model::{NodeId, Timestamp};
use rota_planner::{Watch, agreed_time};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::contacts::{Contacts, Pulse};
use self::sequencer::Proposal;
use crate::host::wall_clock;
use crate::node::{Node, changed};
use crate::{NodeError, lock};

const MOST_WAITING_PROPOSALS: usize = 1024;
const LEASE_REVIEW: Duration = Duration::from_millis(250);
/// Shown as up. Longer than the silence that stops grants, so that a busy box does not flicker.
const UP_WITHIN: Duration = Duration::from_millis(1500);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(1);

/// One spell as leader.
pub(crate) struct Office {
    began: Instant,
    /// The cluster's time, and when it was that.
    clock: Mutex<(Timestamp, Instant)>,
    proposals: mpsc::Sender<Proposal>,
}

/// Why a proposal has no verdict.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Miss {
    NotLogged,
    Unknown,
}

/// A copy that has applied `index` holds every write that was done when this was asked for.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Barrier {
    pub index: u64,
    pub at: Timestamp,
    pub up: BTreeSet<NodeId>,
}

impl Office {
    fn now(&self, node: &Node) -> Timestamp {
        let voters = node.voters();
        let mut walls = node.contacts.wall_clocks(&voters);
        walls.extend(voters.contains(&node.id).then(wall_clock));
        let mut clock = lock(&self.clock);
        let counted = clock.0 + clock.1.elapsed();
        let agreed = agreed_time(counted, walls, voters.len());
        if agreed != counted {
            *clock = (agreed, Instant::now());
        }
        agreed
    }
}

impl Node {
    pub async fn propose_here(&self, command: Command) -> Result<Verdict, Miss> {
        let office = self.office.borrow().clone().ok_or(Miss::NotLogged)?;
        let (reply, verdict) = oneshot::channel();
        office.proposals.send(Proposal { command, reply }).await.map_err(|_| Miss::NotLogged)?;
        verdict.await.unwrap_or(Err(Miss::Unknown))
    }

    pub async fn barrier_here(&self) -> Option<Barrier> {
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        let office = self.office.borrow().clone()?;
        let index = linearizer.read_log_id().index();
        Some(Barrier { index, at: office.now(self), up: self.heard_fit_within(UP_WITHIN) })
    }
}

pub(crate) async fn lead_when_elected(node: Arc<Node>) -> Result<Infallible, NodeError> {
    let mut leader = node.leader.subscribe();
    loop {
        let is_us = leader.borrow_and_update().is_some_and(|(id, _)| id == node.id);
        tokio::select! {
            () = changed(&mut leader) => {}
            never = lead(&node), if is_us => match never {},
        }
        node.office.send_replace(None);
    }
}

async fn lead(node: &Node) -> Infallible {
    let (proposals, queue) = mpsc::channel(MOST_WAITING_PROPOSALS);
    let began = Instant::now();
    let office =
        Arc::new(Office { began, clock: Mutex::new((node.ledger().now(), began)), proposals });
    node.office.send_replace(Some(office.clone()));
    tokio::select! {
        never = sequencer::run(node, &office, queue) => never,
        never = steward::run(node) => never,
        never = watch_leases(node, &office) => never,
    }
}

async fn watch_leases(node: &Node, office: &Office) -> Infallible {
    let mut watch = Watch::default();
    loop {
        sleep(LEASE_REVIEW).await;
        let (ledger, now) = (node.ledger(), office.began.elapsed());
        let mut heard = node.contacts.heard_since(office.began);
        heard.insert(node.id, now);
        for command in watch.review(&ledger, &heard, now, office.now(node)) {
            match &command {
                Command::Suspect(id) => {
                    tracing::warn!(node = %id, "{} is silent; its leases run out", ledger.node_name(*id));
                }
                Command::Expire { grant, .. } => {
                    let job = ledger.grant(*grant).map(|grant| grant.job.0);
                    tracing::warn!(job, %grant, "giving up on a silent node's job");
                }
                _ => {}
            }
            // What is still due comes up again in the next review.
            let _ = node.propose_here(command).await;
        }
    }
}

/// Spares the cluster an election's wait.
pub(crate) async fn hand_over(node: &Node) {
    node.fit.send_replace(false);
    let voters = node.voters();
    let heir = node.ready().into_iter().find(|id| voters.contains(id));
    if let Some(heir) = heir.filter(|_| node.raft.is_leader())
        && node.raft.trigger().transfer_leader(heir).await.is_ok()
    {
        let mut leader = node.leader.subscribe();
        let taken = leader.wait_for(|leader| leader.is_some_and(|(id, _)| id != node.id));
        let _ = timeout(HAND_OVER_TIMEOUT, taken).await;
    }
}

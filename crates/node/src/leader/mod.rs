//! What a node does while it leads.

mod contacts;
mod herald;
pub(crate) mod probes;
mod sequencer;
mod steward;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use rota_ledger::{Command, Verdict};
use rota_model::{Name, NodeId, Presence, Timestamp};
use rota_planner::{LeaseWatch, agreed_time};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

pub(crate) use self::contacts::Contacts;
use self::sequencer::Proposal;
use crate::NodeError;
use crate::node::{Node, changed};

const MOST_WAITING_PROPOSALS: usize = 1024;
const LEASE_REVIEW: Duration = Duration::from_millis(250);

/// One spell as leader.
pub(crate) struct Office {
    began: Instant,
    /// The ledger's age then. It may have been more, which the ledger makes up for.
    age: Duration,
    /// The cluster's time, and when it was that.
    clock: Mutex<(Timestamp, Instant)>,
    proposals: mpsc::Sender<Proposal>,
    /// How long the last answer of each license's probe may be trusted.
    fresh_until: Mutex<BTreeMap<Name, Instant>>,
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
    pub present: BTreeMap<NodeId, Presence>,
    pub electorate: BTreeSet<NodeId>,
    pub unprobed: BTreeSet<Name>,
}

impl Office {
    fn age(&self) -> Duration {
        self.age + self.began.elapsed()
    }

    fn now(&self, node: &Node) -> Timestamp {
        let voters = node.voters();
        let walls = node.wall_clocks(&voters);
        let mut clock = self.clock.lock();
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

    pub async fn may_leave_here(self: &Arc<Self>, leaver: NodeId) -> bool {
        let office = self.office.borrow().clone();
        let Some(office) = office else { return false };
        steward::may_leave(self, leaver, office.began).await
    }

    pub async fn barrier_here(&self) -> Option<Barrier> {
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        let office = self.office.borrow().clone()?;
        let index = linearizer.read_log_id().index();
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let configs = [&metrics.membership_config, &metrics.committed_membership_config];
        let electorate = configs.into_iter().flat_map(|config| config.voter_ids()).collect();
        let at = office.now(self);
        Some(Barrier {
            index,
            at,
            present: self.present(at),
            electorate,
            unprobed: office.unprobed(&self.replica.borrow().ledger),
        })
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

async fn lead(node: &Arc<Node>) -> Infallible {
    let (proposals, queue) = mpsc::channel(MOST_WAITING_PROPOSALS);
    let began = Instant::now();
    let office = Arc::new(Office {
        began,
        age: node.ledger().age(),
        clock: Mutex::new((node.ledger().now(), began)),
        proposals,
        fresh_until: Mutex::default(),
    });
    node.office.send_replace(Some(office.clone()));
    tokio::select! {
        never = sequencer::run(node, &office, queue) => never,
        never = steward::run(node, began) => never,
        never = probes::run(node, &office) => never,
        never = waits::run(node, &office) => never,
        never = herald::run(node) => never,
        never = watch_leases(node, &office) => never,
    }
}

async fn watch_leases(node: &Node, office: &Office) -> Infallible {
    let mut watch = LeaseWatch::default();
    loop {
        sleep(LEASE_REVIEW).await;
        let (ledger, now) = (node.ledger(), office.began.elapsed());
        let mut heard = node.contacts.heard_since(office.began);
        heard.insert(node.id, now);
        for command in watch.review(&ledger, &heard, now, office.age()) {
            match &command {
                Command::Suspect(id) => {
                    tracing::warn!(node = %id, "{} is silent; its leases run out", ledger.node_name(*id));
                }
                Command::ExpireLease { grant, .. } => {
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

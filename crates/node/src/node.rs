use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use rota_keeper::{Site, Work, Zygote};
use rota_ledger::Ledger;
use rota_model::{Blob, Host, NodeId, Policy, Trust};
use rota_store::Replica;
use rota_store::raft::Raft;
use rota_transport::Network;
use tokio::sync::{Notify, watch};

use crate::accounts::Accounts;
use crate::archive::Archive;
use crate::health::Health;
use crate::home::{Home, Identity, Stage};
use crate::leader::{Contacts, Office};
use crate::luggage::Depot;
use crate::{NodeError, blocking};
use parking_lot::Mutex;

/// What the daemon's tasks share.
pub(crate) struct Node {
    pub id: NodeId,
    pub home: Arc<Home>,
    /// As it was at the start. Its addresses may change.
    pub host: Host,
    pub listen: SocketAddr,
    pub trust: Trust,
    pub authority_certificate: Blob,

    pub raft: Raft,
    pub replica: watch::Receiver<Arc<Replica>>,
    pub archive: Archive,
    pub network: Arc<Network>,

    /// The leader and its term, as far as this node knows.
    pub leader: watch::Sender<Option<(NodeId, u64)>>,
    /// Told when the leader is slow to answer.
    pub doubt: Notify,
    /// Set while this node leads.
    pub office: watch::Sender<Option<Arc<Office>>>,
    pub contacts: Arc<Contacts>,

    pub health: watch::Sender<Health>,
    pub accounts: Accounts,
    /// How many of the box's GPUs jobs may have.
    pub most_gpus: Option<u32>,
    pub site: Site,
    pub work: Work,
    pub depot: Depot,
    pub zygote: Arc<Mutex<Zygote>>,
    /// Sent on after each new start marker.
    pub marked: watch::Sender<()>,
    pub start_over: Notify,
}

impl Node {
    /// This node's copy, which may be behind.
    pub fn ledger(&self) -> Ledger {
        self.replica.borrow().ledger.clone()
    }

    /// Waits until `probe` finds something in this node's copy.
    pub async fn until<T>(&self, mut probe: impl FnMut(&Ledger) -> Option<T>) -> T {
        let mut replica = self.replica.clone();
        loop {
            if let Some(found) = probe(&replica.borrow_and_update().ledger) {
                return found;
            }
            changed(&mut replica).await;
        }
    }

    pub async fn policy_other_than(&self, known: &Arc<Policy>) {
        self.until(|ledger| (!Arc::ptr_eq(ledger.shared_policy(), known)).then_some(())).await;
    }

    pub async fn amend(
        &self,
        change: impl FnOnce(&mut Identity) -> Result<(), NodeError> + Send + 'static,
    ) -> Result<(), NodeError> {
        let home = self.home.clone();
        blocking(move || home.amend(change)).await
    }

    pub async fn enter(&self, stage: Stage) -> Result<(), NodeError> {
        self.amend(|identity| {
            identity.stage = stage;
            Ok(())
        })
        .await
    }

    pub fn voters(&self) -> BTreeSet<NodeId> {
        self.raft.voter_ids().collect()
    }
}

/// A sender goes only as the daemon stops, and then there is nothing left to wake for.
pub(crate) async fn changed<T>(receiver: &mut watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        std::future::pending().await
    }
}

/// Wakes the receivers only for a new value.
pub(crate) fn update<T: Clone + PartialEq>(
    sender: &watch::Sender<T>,
    change: impl FnOnce(&mut T),
) -> bool {
    sender.send_if_modified(|current| {
        let before = current.clone();
        change(current);
        before != *current
    })
}

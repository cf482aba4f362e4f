//! What members ask of one another. Each call has a stream of its own.

use std::convert::Infallible;
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use rota_format::Link;
use rota_ledger::Command;
use rota_model::{GrantId, NodeId, Roster};
use rota_transport::{Caller, Calls, Network};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::consensus::{self, RaftCall};
use crate::node::Node;
use crate::{NodeError, join};

/// The first message on a stream.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    Raft(RaftCall),
    /// Answered by a `Result<Verdict, Miss>`.
    Propose(Box<Command>),
    /// Answered by an `Option<Barrier>`.
    Barrier,
    /// Answered by a `Roster`.
    Roster,
    /// Answered by the first few of the `Finished` jobs with these serials.
    History(RangeInclusive<u64>),
    /// The stream then leads to a reader of this file.
    Read {
        user: String,
        path: PathBuf,
    },
    /// Answered by whether the grant's keeper is there. If so, the stream then leads to it.
    Attach(GrantId),
}

impl Call {
    /// Heartbeats go before the log, and the log before bulk.
    fn priority(&self) -> i32 {
        match self {
            Self::Raft(call) => call.priority(),
            Self::Propose(_) | Self::Barrier | Self::Roster => 1,
            Self::History(_) | Self::Read { .. } | Self::Attach(_) => 0,
        }
    }

    pub async fn open(&self, network: &Arc<Network>, peer: NodeId) -> io::Result<Link> {
        let mut link = network.open(peer, self.priority()).await.map_err(io::Error::other)?;
        link.tx.send(self).await?;
        Ok(link)
    }
}

impl Node {
    pub fn peers(&self) -> Vec<NodeId> {
        let roster = self.network.roster().borrow().clone();
        roster.nodes.keys().copied().filter(|id| *id != self.id).collect()
    }

    pub async fn ask<T: DeserializeOwned>(&self, peer: NodeId, call: &Call) -> io::Result<T> {
        call.open(&self.network, peer).await?.rx.recv().await
    }
}

pub(crate) async fn serve(node: Arc<Node>, mut calls: Calls) -> Result<Infallible, NodeError> {
    loop {
        let (caller, link) =
            calls.recv().await.ok_or(io::Error::other("the network has closed"))?;
        let node = node.clone();
        tokio::spawn(async move {
            let served = match caller {
                Caller::Member(_) => answer(&node, link).await,
                Caller::Applicant => join::hear(&node, link).await,
            };
            if let Err(error) = served {
                tracing::trace!(?caller, %error, "a call broke off");
            }
        });
    }
}

async fn answer(node: &Arc<Node>, mut link: Link) -> io::Result<()> {
    match link.rx.recv().await? {
        Call::Raft(call) => consensus::answer(node, call, link).await,
        Call::Propose(command) => link.tx.send(&node.propose_here(*command).await).await,
        Call::Barrier => link.tx.send(&node.barrier_here().await).await,
        Call::Roster => {
            let roster: Arc<Roster> = node.network.roster().borrow().clone();
            link.tx.send(&roster).await
        }
        Call::History(serials) => {
            let page = node.archive.with(|history| history.page_of(serials)).await;
            link.tx.send(&page.map_err(io::Error::other)?).await
        }
        Call::Read { user, path } => {
            link.splice(node.open_reader(&user, path).await?).await;
            Ok(())
        }
        Call::Attach(grant) => {
            let keeper = node.reach_keeper(grant).await?;
            link.tx.send(&keeper.is_some()).await?;
            if let Some(keeper) = keeper {
                link.splice(keeper).await;
            }
            Ok(())
        }
    }
}

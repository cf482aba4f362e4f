//! What members ask of one another. Each call, and each series of entries or heartbeats, has a stream.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use rota_format::Link;
use rota_ledger::Command;
use rota_model::session::Knock;
use rota_model::{Audience, GrantId, Name, NodeId, Notice, Roster};
use rota_transport::{Caller, Calls, Network};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::consensus::{self, RaftCall};
use crate::health::Pulse;
use crate::luggage::Consignment;
use crate::node::Node;
use crate::{NodeError, join};

/// The first message on a stream.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    Raft(RaftCall),
    /// Answered by a `Result<Verdict, Miss>`.
    Propose(Box<Command>, Pulse),
    /// Answered by an `Option<Barrier>`.
    Barrier(Pulse),
    /// Asks the leader whether the caller has handed over all that it can. Answered by a `bool`.
    MayLeave,
    /// Answered by a `Pulse`.
    Pulse,
    /// Answered by a `Roll`.
    Roll,
    /// Answered by the first few of the `Finished` jobs with these serials.
    History(RangeInclusive<u64>),
    /// The stream then leads to a reader of this file.
    Read {
        user: String,
        path: PathBuf,
    },
    /// Answered by whether the grant's keeper is there. If so, the stream then leads to it.
    Attach(GrantId, Box<Knock>),
    /// Answered by whether this task has opened its output file.
    HasOpened(GrantId, u32),
    /// Answered by the `Usage` of these grants so far, and their `Option<Transfer>`.
    Usage(Vec<GrantId>),
    /// Answered by whether sendmail took it.
    Mail(Notice),
    /// Answered by where the grant's processes take TCP connections.
    Listeners(GrantId),
    /// Answered by a `Result<(), String>`. The stream then leads to a porter.
    Carry(GrantId, Consignment),
    /// Runs this license's probe. Answered by a `Result<Features, ProbeFailure>`.
    Probe(Name),
    /// Answered by whether the grant's keeper took it.
    Signal(GrantId, u8, Audience),
    /// With the cluster's users. Answered by an `Inside`.
    Checkup(BTreeSet<String>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Roll {
    pub pulse: Pulse,
    pub roster: Roster,
    /// The index of the last entry that it has applied.
    pub applied: Option<u64>,
    pub connected: BTreeMap<NodeId, SocketAddr>,
}

impl Call {
    /// Heartbeats go before the log, and the log before bulk.
    fn priority(&self) -> i32 {
        match self {
            Self::Raft(call) => call.priority(),
            Self::Pulse => 3,
            Self::Propose(..) | Self::Barrier(_) | Self::MayLeave | Self::Roll => 1,
            Self::History(_)
            | Self::Read { .. }
            | Self::Attach(..)
            | Self::Listeners(_)
            | Self::Probe(_)
            | Self::Checkup(_)
            | Self::Signal(..)
            | Self::HasOpened(..)
            | Self::Usage(_)
            | Self::Mail(_) => 0,
            Self::Carry(..) => -1,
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
                Caller::Member(peer) => answer(&node, peer, link).await,
                Caller::Applicant => join::hear(&node, link).await,
            };
            if let Err(error) = served {
                tracing::trace!(?caller, %error, "a call broke off");
            }
        });
    }
}

async fn answer(node: &Arc<Node>, peer: NodeId, mut link: Link) -> io::Result<()> {
    match link.rx.recv().await? {
        Call::Raft(call) => consensus::answer(node, call, link).await,
        Call::Propose(command, pulse) => {
            node.contacts.note(peer, pulse);
            link.tx.send(&node.propose_here(*command).await).await
        }
        Call::Barrier(pulse) => {
            node.contacts.note(peer, pulse);
            link.tx.send(&node.barrier_here().await).await
        }
        Call::Checkup(users) => link.tx.send(&node.look_inside(peer, users).await).await,
        Call::MayLeave => link.tx.send(&node.may_leave_here(peer).await).await,
        Call::Pulse => link.tx.send(&node.pulse()).await,
        Call::Roll => {
            let applied = node.replica.borrow().index;
            let roster = Roster::clone(&node.network.roster().borrow());
            link.tx
                .send(&Roll {
                    pulse: node.pulse(),
                    roster,
                    applied,
                    connected: node.network.connected(),
                })
                .await
        }
        Call::HasOpened(grant, task) => {
            link.tx.send(&node.has_opened_output(grant, task).await?).await
        }
        Call::Usage(grants) => link.tx.send(&node.usage_here(&grants).await).await,
        Call::Mail(notice) => link.tx.send(&crate::mail::send_mail(&notice).await).await,
        Call::History(serials) => {
            let page = node.archive.with(|history| history.page_of(serials)).await;
            link.tx.send(&page.map_err(io::Error::other)?).await
        }
        Call::Read { user, path } => {
            link.splice(node.open_reader(&user, path).await?).await;
            Ok(())
        }
        Call::Probe(license) => link.tx.send(&node.probe_here(&license).await).await,
        Call::Signal(grant, signal, audience) => {
            link.tx.send(&node.signal_here(grant, signal, audience).await.is_ok()).await
        }
        Call::Listeners(grant) => link.tx.send(&node.listeners_here(grant).await?).await,
        Call::Carry(grant, consignment) => {
            let porter = node.porter_at_origin(grant, peer, consignment).await;
            link.tx.send(&porter.as_ref().map(drop)).await?;
            if let Ok(porter) = porter {
                link.splice(porter).await;
            }
            Ok(())
        }
        Call::Attach(grant, knock) => {
            let keeper = node.reach_keeper(grant, &knock).await?;
            link.tx.send(&keeper.is_some()).await?;
            if let Some(keeper) = keeper {
                link.splice(keeper).await;
            }
            Ok(())
        }
    }
}

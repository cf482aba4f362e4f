use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use openraft::raft::TransferLeaderRequest;
use rota_format::Link;
use rota_store::raft::{Ballot, snapshot_from};

use super::failover::forsake_dead_leader;
use super::losses::contradicts;
use super::wire::{Append, Appended, Cast, RaftCall};
use crate::blocking;
use crate::home::Stage;
use crate::node::Node;
use rota_transport::Expulsion;

pub(crate) async fn answer(node: &Arc<Node>, call: RaftCall, link: Link) -> io::Result<()> {
    let Link { mut rx, mut tx } = link;
    match call {
        RaftCall::Append { .. } => {
            let requests = stream::unfold((rx, node.clone()), |(mut rx, node)| async {
                let request = rx.recv::<Append>().await.ok()?.into();
                if contradicts(&node, &request) {
                    node.network.expel(Expulsion::Diverged);
                }
                let is_member = node.network.expulsion().borrow().is_none();
                is_member.then_some((request, (rx, node)))
            });
            let mut results = std::pin::pin!(node.raft.stream_append(requests));
            while let Some(result) = results.next().await {
                tx.send(&(Appended::from(result.map_err(io::Error::other)?), node.pulse())).await?;
            }
            Ok(())
        }
        RaftCall::Vote { candidacy, is_trial } => {
            let response = match is_trial {
                true => {
                    forsake_dead_leader(node).await;
                    node.raft.pre_vote(candidacy.into()).await
                }
                false => node.raft.vote(candidacy.into()).await,
            };
            tx.send(&(Cast::from(response.map_err(io::Error::other)?), node.pulse())).await
        }
        RaftCall::Snapshot(ballot) => {
            let contents = rx.recv_bulk().await?;
            tracing::info!(bytes = contents.len(), "catching up from a snapshot");
            let snapshot = blocking(|| snapshot_from(contents)).await?;
            let installed = node.raft.install_full_snapshot(ballot.into(), snapshot).await;
            tx.send(&Ballot::from(installed.map_err(io::Error::other)?.vote)).await
        }
        RaftCall::Leads => tx.send(&node.raft.is_leader()).await,
        RaftCall::Forgetful => {
            node.enter(Stage::Forgetful).await.map_err(io::Error::other)?;
            node.start_over.notify_one();
            tx.send(&()).await
        }
        RaftCall::Transfer { from, to, last } => {
            let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
            let handled = node.raft.handle_transfer_leader(request).await;
            handled.map_err(io::Error::other)?.map_err(io::Error::other)?;
            tx.send(&()).await
        }
    }
}

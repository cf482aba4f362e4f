use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use openraft::EmptyNode;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use parking_lot::Mutex;
use rota_format::{Link, Receiver};
use rota_model::NodeId;
use rota_store::raft::{Ballot, Snapshot, Types, Vote};
use rota_transport::Network;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::HEARTBEAT_PERIOD;
use super::wire::{Append, Appended, Cast, RaftCall};
use crate::health::Pulse;
use crate::leader::Contacts;
use crate::peers::Call;

/// An unanswered heartbeat holds up the next, which a follower with a slow disk still needs.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(250);
const VOTE_TIMEOUT: Duration = Duration::from_secs(2);
/// Only for a peer whose disk hangs: QUIC notices a dead one sooner.
const APPEND_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_UNANSWERED_APPENDS: usize = 32;

#[derive(Clone)]
pub(super) struct Dialer {
    pub network: Arc<Network>,
    pub contacts: Arc<Contacts>,
}

pub(super) struct Line {
    dialer: Dialer,
    peer: NodeId,
    is_heartbeat: bool,
    /// How many entries the peer has said that it has.
    acknowledged: AtomicU64,
    /// The stream of the last heartbeat, if that went well.
    open_link: Mutex<Option<Link>>,
}

impl RaftNetworkFactory<Types> for Dialer {
    type Network = Line;

    async fn new_client(&mut self, peer: NodeId, _: &EmptyNode) -> Line {
        Line::new(self.clone(), peer, false)
    }

    async fn new_heartbeat_client(&mut self, peer: NodeId, _: &EmptyNode) -> Line {
        Line::new(self.clone(), peer, true)
    }
}

type Reply<T> = Result<T, RPCError<Types>>;

async fn within<T>(limit: Duration, exchange: impl Future<Output = io::Result<T>>) -> Reply<T> {
    let outcome = timeout(limit, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    outcome.map_err(|error| Unreachable::new(&error).into())
}

impl Line {
    fn new(dialer: Dialer, peer: NodeId, is_heartbeat: bool) -> Self {
        Self { dialer, peer, is_heartbeat, acknowledged: 0.into(), open_link: Mutex::default() }
    }

    async fn open(&self, call: RaftCall) -> io::Result<Link> {
        Call::Raft(call).open(&self.dialer.network, self.peer).await
    }

    async fn hear<T: DeserializeOwned>(&self, rx: &mut Receiver) -> io::Result<T> {
        let (reply, pulse): (T, Pulse) = rx.recv().await?;
        self.dialer.contacts.note(self.peer, pulse);
        Ok(reply)
    }

    /// Raft would go on counting a peer that has lost entries, and never send them again.
    async fn hear_appended(&self, rx: &mut Receiver) -> io::Result<Appended> {
        let appended = self.hear(rx).await?;
        match appended {
            Appended::Through(Some(last)) => {
                _ = self.acknowledged.fetch_max(last.index + 1, Relaxed)
            }
            // A heartbeat names only an entry that the peer has acknowledged.
            Appended::Conflict { at, .. }
                if self.is_heartbeat || at.index < self.acknowledged.load(Relaxed) =>
            {
                self.open(RaftCall::Forgetful).await?.rx.recv::<()>().await?;
                return Err(io::Error::other("the peer has lost entries"));
            }
            _ => {}
        }
        Ok(appended)
    }

    /// Raft reads the whole snapshot anew for each try, and applies nothing meanwhile. Heartbeats go
    /// on calling the peer.
    async fn await_peer(&self) {
        loop {
            sleep(HEARTBEAT_PERIOD).await;
            if self.dialer.network.connected().contains_key(&self.peer) {
                return;
            }
        }
    }

    async fn canvass(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Reply<VoteResponse<Types>> {
        within(VOTE_TIMEOUT, async {
            let mut link =
                self.open(RaftCall::Vote { candidacy: request.into(), is_trial }).await?;
            self.hear::<Cast>(&mut link.rx).await.map(Into::into)
        })
        .await
    }

    /// Opening and closing a stream for each would double the packets of an idle cluster.
    async fn beat(&self, request: AppendEntriesRequest<Types>) -> Reply<AppendResult<Types>> {
        let kept = self.open_link.lock().take();
        within(HEARTBEAT_TIMEOUT, async {
            let mut link = match kept {
                Some(link) => link,
                None => self.open(RaftCall::Append { is_heartbeat: true }).await?,
            };
            link.tx.send(&Append::from(request)).await?;
            let reply = self.hear_appended(&mut link.rx).await?;
            *self.open_link.lock() = matches!(reply, Appended::Through(_)).then_some(link);
            Ok(reply.into())
        })
        .await
    }
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Reply<AppendResult<Types>> {
        let mut replies = self.stream_append(stream::iter([request]), option).await?;
        replies.next().await.unwrap_or_else(|| Err(Unreachable::from_string("no reply").into()))
    }

    /// Sends each request without waiting for the reply to the last.
    fn stream_append<'s, S>(
        &'s mut self,
        mut requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Reply<BoxStream<'s, Reply<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let line = &*self;
        Box::pin(async move {
            if line.is_heartbeat {
                return Ok(requests.then(|request| line.beat(request)).boxed());
            }
            let call = RaftCall::Append { is_heartbeat: false };
            let Link { rx, mut tx } = within(APPEND_TIMEOUT, line.open(call)).await?;
            let (expect, expected) = mpsc::channel(MOST_UNANSWERED_APPENDS);
            // Dropped with the stream of replies, which ends the task.
            let mut sending = JoinSet::new();
            sending.spawn(async move {
                while let Some(request) = requests.next().await
                    && expect.send(()).await.is_ok()
                    && tx.send(&Append::from(request)).await.is_ok()
                {}
            });
            let replies = stream::unfold(Some((rx, expected, sending)), move |state| async move {
                let (mut rx, mut expected, sending) = state?;
                expected.recv().await?;
                let reply = within(APPEND_TIMEOUT, line.hear_appended(&mut rx)).await;
                let goes_on = matches!(reply, Ok(Appended::Through(_)));
                Some((reply.map(Into::into), goes_on.then_some((rx, expected, sending))))
            });
            Ok(replies.boxed())
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Reply<VoteResponse<Types>> {
        self.canvass(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Reply<VoteResponse<Types>> {
        self.canvass(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = within(option.hard_ttl(), async {
            let mut link = match self.open(RaftCall::Snapshot(vote.into())).await {
                Ok(link) => link,
                Err(error) => {
                    drop(snapshot);
                    self.await_peer().await;
                    return Err(error);
                }
            };

            link.tx.send_bulk(&snapshot.snapshot).await?;
            link.rx.recv::<Ballot>().await
        });
        tokio::select! {
            ballot = send => Ok(SnapshotResponse::new(ballot?.into())),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Reply<TransferLeaderResponse<Types>> {
        let call = RaftCall::Transfer {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        within(VOTE_TIMEOUT, async { self.open(call).await?.rx.recv().await.map(Ok) }).await
    }
}

//! Serves the Unix socket that commands talk to.

mod attach;
pub(crate) mod backup;
mod invitations;
mod jobs;
mod listing;
mod logs;
mod quota;
mod recovery;
mod this_box;
mod watch;
mod writes;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Uid;
use rota_format::{Link, MAX_FRAME_BYTES, Receiver, Sender};
use rota_model::Refusal;
use rota_model::api::{Failure, Reply, Request, VERSION};
use rota_model::attach::CHUNK_BYTES;
use rota_planner::shares;
use tokio::net::UnixListener;
use tokio::time::sleep;

use self::quota::{Quota, Quotas};
use crate::accounts::Visitor;
use crate::node::Node;
use crate::{NodeError, blocking, views};

/// One client's connection.
struct Conversation {
    node: Arc<Node>,
    visitor: Visitor,
}

/// Why a request got no full answer.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("the client has gone: {0}")]
    Gone(#[from] io::Error),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Failed(refusal.into())
    }
}

pub(crate) async fn serve(
    node: Arc<Node>,
    listener: UnixListener,
) -> Result<Infallible, NodeError> {
    let mut quotas = Quotas::default();
    loop {
        match listener
            .accept()
            .await
            .and_then(|(socket, _)| Ok((socket.peer_cred()?.uid(), socket)))
        {
            Ok((uid, socket)) => {
                let quota = quotas.connect(uid, uid == Uid::effective().as_raw());
                tokio::spawn(converse(node.clone(), socket.into(), uid, quota));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(
    node: Arc<Node>,
    link: Link,
    uid: u32,
    quota: Result<Quota, Failure>,
) -> io::Result<()> {
    let Link { mut rx, mut tx } = link;
    let greet = async {
        let quota = quota?;
        rx.limit_to(size_of_val(&VERSION) + 1);
        match rx.recv().await? {
            VERSION => Ok((Conversation { visitor: node.identify(uid).await?, node }, quota)),
            client => Err(Halt::Failed(Failure::Version {
                client,
                node: VERSION,
                release: node.host.release.name.clone(),
            })),
        }
    };
    let (conversation, quota) = match greet.await {
        Ok(greeted) => greeted,
        Err(Halt::Failed(failure)) => return tx.send(&Reply::Failed(failure)).await,
        Err(Halt::Gone(error)) => return Err(error),
    };
    loop {
        rx.limit_to(MAX_FRAME_BYTES);
        let mut turn = quota.turn(rx.next_length().await?).await;
        let request = rx.recv().await?;
        // These last as long as a job does, and are bounded as connections.
        if matches!(
            request,
            Request::Wait(_) | Request::Watch | Request::Logs(_) | Request::Attach(..)
        ) {
            turn.take();
            rx.limit_to(2 * CHUNK_BYTES);
        }
        match conversation.answer(request, &mut rx, &mut tx).await {
            Ok(()) => {}
            Err(Halt::Failed(failure)) => tx.send(&Reply::Failed(failure)).await?,
            Err(Halt::Gone(error)) => return Err(error),
        }
    }
}

impl Conversation {
    async fn answer(
        &self,
        request: Request,
        rx: &mut Receiver,
        tx: &mut Sender,
    ) -> Result<(), Halt> {
        let node = &self.node;
        let last = match request {
            Request::Write { id, write } => Reply::Done(self.write(id, write).await?),
            Request::Invite { valid_for } => Reply::Invitation(self.invite(valid_for).await?),
            Request::Invitations => Reply::Invitations(self.invitations().await?),
            Request::Checkups => Reply::Checkups(node.check_all(&self.visitor.user).await),
            Request::Status => {
                let (read, node) = (node.read().await, node.clone());
                let status = move || {
                    read.label(views::status(&read, &node.host.name, node.network.warning()))
                };
                Reply::Status(blocking(status).await)
            }
            Request::Policy => {
                let read = node.read().await;
                Reply::Policy(read.label(read.ledger.policy().clone()))
            }
            Request::Job(target) => self.show(target, false).await?,
            Request::Why(target) => self.show(target, true).await?,
            Request::Rehearse(write) => self.rehearse(write).await?,
            Request::Shares => {
                let read = node.read().await;
                let shares = move || read.label(shares(&read.ledger.at(read.at), &read.cluster()));
                Reply::Shares(blocking(shares).await)
            }
            Request::Jobs(query) => self.list(query, tx).await?,
            Request::Wait(target) => while_listening(rx, self.wait(target, Some(tx))).await?,
            Request::Logs(request) => while_listening(rx, self.send_logs(request, tx)).await?,
            Request::Signal(target, signal, audience) => {
                self.signal(target, signal, audience).await?
            }
            Request::Licenses => {
                let read = node.read().await;
                Reply::Licenses(
                    blocking(move || read.label(views::seats(&read.ledger.at(read.at)))).await,
                )
            }
            Request::Report { since, until } => {
                let read = node.read().await;
                let until = until.unwrap_or(read.at).min(read.at + Duration::from_millis(1));
                let period = since.seen_from(read.at).min(until)..until;
                Reply::Report(
                    blocking(move || read.label(read.ledger.report_on(period, read.at))).await,
                )
            }
            Request::Watch => while_listening(rx, self.watch(tx)).await?,
            Request::Pause(span) => self.pause(span).await?,
            Request::StopHere(targets) => self.stop_here(&targets).await?,
            Request::Backup => self.back_up(tx).await?,
            Request::Restore => Reply::Restored(self.restore(rx).await?),
            Request::Recover => return self.recover(tx).await,
            Request::Attach(spot, knock) => return self.attach(spot, *knock, rx, tx).await,
            Request::Listeners(spot) => self.listeners(spot).await?,
        };
        Ok(tx.send(&last).await?)
    }
}

/// A client that waits says nothing, so whatever is heard from it is its end.
async fn while_listening(
    rx: &mut Receiver,
    work: impl Future<Output = Result<Reply, Halt>>,
) -> Result<Reply, Halt> {
    tokio::select! {
        last = work => last,
        _ = rx.recv::<()>() => Err(io::Error::from(io::ErrorKind::ConnectionAborted).into()),
    }
}

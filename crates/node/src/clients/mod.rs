//! Serves the Unix socket that commands talk to.

mod attach;
mod jobs;
mod logs;
mod writes;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rota_format::{Link, Receiver, Sender};
use rota_model::Refusal;
use rota_model::api::{Failure, Reply, Request, VERSION};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

use crate::accounts::Visitor;
use crate::node::Node;
use crate::{NodeError, blocking, views};

/// One client's connection.
struct Session {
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
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(converse(node.clone(), socket))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(node: Arc<Node>, socket: UnixStream) -> io::Result<()> {
    let uid = socket.peer_cred()?.uid();
    let Link { mut rx, mut tx } = socket.into();
    let visitor = match rx.recv().await? {
        VERSION => node.identify(uid).await,
        client => Err(Failure::Version { client, node: VERSION }),
    };
    let session = match visitor {
        Ok(visitor) => Session { node, visitor },
        Err(failure) => return tx.send(&Reply::Failed(failure)).await,
    };
    loop {
        let request = rx.recv().await?;
        match session.answer(request, &mut rx, &mut tx).await {
            Ok(()) => {}
            Err(Halt::Failed(failure)) => tx.send(&Reply::Failed(failure)).await?,
            Err(Halt::Gone(error)) => return Err(error),
        }
    }
}

impl Session {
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
            Request::Status => {
                let (read, node) = (node.read().await, node.clone());
                let status =
                    move || read.label(views::status(&read, &node.host.name, &node.voters()));
                Reply::Status(blocking(status).await)
            }
            Request::Policy => {
                let read = node.read().await;
                Reply::Policy(read.label(read.ledger.policy().clone()))
            }
            Request::Job(target) => self.show(target).await?,
            Request::Jobs { all, user } => self.list(all, user, tx).await?,
            Request::Wait(target) => while_listening(rx, self.wait(target, Some(tx))).await?,
            Request::Logs(request) => while_listening(rx, self.send_logs(request, tx)).await?,
            Request::Attach(job) => return self.attach(job, rx, tx).await,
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

//! The daemon's calls to the processes that its zygote forks.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rota_format::Link;
use rota_keeper::{Call, Directive, Order};
use rota_model::session::Knock;
use rota_model::{Audience, GrantId, Transfer, Usage};

use crate::blocking;
use crate::node::{Node, changed};

pub(crate) fn is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset};
    matches!(error.kind(), ConnectionRefused | ConnectionReset | BrokenPipe)
}

impl Node {
    pub async fn fork(self: &Arc<Self>, order: Order, wire: Option<OwnedFd>) -> io::Result<Link> {
        let grant =
            if let Order::Keep(assignment) = &order { Some(assignment.grant) } else { None };
        let node = self.clone();
        let socket = blocking(move || {
            let mut zygote = node.zygote.lock();
            let marker = grant.map(|grant| node.work.mark(grant)).transpose()?;
            zygote.fork(marker.map(OwnedFd::from).or(wire))
        });
        let socket = socket.await?;
        self.marked.send_replace(());
        socket.set_nonblocking(true)?;
        let mut link = Link::from(tokio::net::UnixStream::from_std(socket)?);
        link.tx.send(&order).await?;
        Ok(link)
    }

    pub async fn has_opened_output(
        self: &Arc<Self>,
        grant: GrantId,
        task: u32,
    ) -> io::Result<bool> {
        let node = self.clone();
        Ok(blocking(move || node.work.has_opened_output(grant, task)).await?)
    }

    pub async fn usage_here(&self, grants: &[GrantId]) -> (Usage, Option<Transfer>) {
        let mut total = Usage::default();
        for grant in grants {
            if let Ok(mut keeper) = self.work.call(*grant, Call::Usage).await {
                total = total.and(keeper.rx.recv().await.unwrap_or_default());
            }
        }
        (total, self.depot.transfer(grants))
    }

    pub async fn signal_here(
        &self,
        grant: GrantId,
        signal: u8,
        audience: Audience,
    ) -> io::Result<()> {
        self.work
            .call(grant, Call::Control)
            .await?
            .tx
            .send(&Directive::Signal(signal, audience))
            .await
    }

    pub async fn listeners_here(&self, grant: GrantId) -> io::Result<Vec<SocketAddr>> {
        self.work.call(grant, Call::Listeners).await?.rx.recv().await
    }

    /// A link to a process that reads `path` as `user`. A relative one is in the node's folder.
    pub async fn open_reader(self: &Arc<Self>, user: &str, path: PathBuf) -> io::Result<Link> {
        let order =
            Order::Read { account: self.account(user).await?, path: self.home.dir.join(path) };
        self.fork(order, None).await
    }

    /// A link to a session, once its job is launched. None if its keeper is gone.
    pub async fn reach_keeper(&self, grant: GrantId, knock: &Knock) -> io::Result<Option<Link>> {
        let (mut marked, mut is_sure) = (self.marked.subscribe(), false);
        loop {
            match self.work.call(grant, Call::Attach(knock.clone().into())).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if is_gone(&error) && is_sure => return Ok(None),
                // A marker that is being made refuses too, between its bind and its listen.
                Err(error) if is_gone(&error) => {
                    let zygote = self.zygote.clone();
                    blocking(move || drop(zygote.lock())).await;
                    is_sure = true;
                    continue;
                }
                called => return called.map(Some),
            }
            tokio::select! {
                biased;
                () = changed(&mut marked) => {}
                () = self.until(|ledger| ledger.has_released(grant, self.id).then_some(())) => return Ok(None),
            }
        }
    }
}

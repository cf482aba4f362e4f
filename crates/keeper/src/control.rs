//! The keeper's socket, and its link to whichever daemon is running.

use std::io;

use rota_format::Link;
use rota_model::Usage;
use rota_model::session::Knock;
use tokio::net::UnixListener;
use tokio::sync::{mpsc, watch};

use crate::family::Family;
use crate::{Call, Directive, News, listeners};

pub(crate) struct Control {
    /// The latest goes to each daemon that calls.
    pub news: watch::Sender<Option<News>>,
    pub usage: watch::Sender<Usage>,
    pub directives: mpsc::Receiver<Directive>,
}

impl Control {
    /// Also returns the connections of clients.
    pub fn start(
        daemon: Link,
        listener: UnixListener,
        family: Family,
    ) -> (Self, mpsc::Receiver<(Knock, Link)>) {
        let (news, told) = watch::channel(None);
        let (usage, measured) = watch::channel(Usage::default());
        let (obey, directives) = mpsc::channel(8);
        let (attach, attachments) = mpsc::channel(1);
        tokio::spawn(serve(daemon, told.clone(), obey.clone()));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (told, obey, attach) = (told.clone(), obey.clone(), attach.clone());
                let (usage, family) = (*measured.borrow(), family.clone());
                tokio::spawn(async move {
                    let mut link = Link::from(socket);
                    match link.rx.recv().await {
                        Ok(Call::Control) => drop(serve(link, told, obey).await),
                        Ok(Call::Attach(knock)) => drop(attach.send((*knock, link)).await),
                        Ok(Call::Listeners) => {
                            drop(link.tx.send(&listeners::of(family.members())).await)
                        }
                        Ok(Call::Usage) => drop(link.tx.send(&usage).await),
                        Ok(Call::Resident) => drop(link.tx.send(&family.usage().peak_bytes).await),
                        Err(_) => {}
                    }
                });
            }
        });
        (Self { news, usage, directives }, attachments)
    }
}

async fn serve(
    mut daemon: Link,
    mut news: watch::Receiver<Option<News>>,
    obey: mpsc::Sender<Directive>,
) -> io::Result<()> {
    loop {
        tokio::select! {
            Ok(()) = news.changed() => {
                let latest = news.borrow_and_update().clone();
                // One who has hung up may have left a directive.
                if let Some(latest) = latest {
                    let _ = daemon.tx.send(&latest).await;
                }
            }
            directive = daemon.rx.recv() => drop(obey.send(directive?).await),
        }
    }
}

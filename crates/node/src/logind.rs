//! Has systemd wait with a sleep or a shutdown until this node has handed over.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::StreamExt;
use rota_keeper::uptime;
use zbus::{Connection, OwnedFd, Proxy};

use crate::node::{Node, update};
use crate::{NodeError, departure};

pub(crate) async fn heed(node: Arc<Node>) -> Result<Infallible, NodeError> {
    if let Err(error) = follow(&node).await {
        tracing::debug!(%error, "without logind, this node gets no notice of sleep");
    }
    std::future::pending().await
}

async fn follow(node: &Arc<Node>) -> zbus::Result<()> {
    let bus = Connection::system().await?;
    let (name, path) = ("org.freedesktop.login1", "/org/freedesktop/login1");
    let logind = Proxy::new(&bus, name, path, "org.freedesktop.login1.Manager").await?;
    let sleeps = logind.receive_signal("PrepareForSleep").await?.map(|signal| (signal, false));
    let shutdowns = logind.receive_signal("PrepareForShutdown").await?.map(|signal| (signal, true));
    let mut signals = futures_util::stream::select(sleeps, shutdowns);
    let request = ("sleep:shutdown", "rota", "Handing this box's vote to another", "delay");
    let mut delay: Option<OwnedFd> = Some(logind.call("Inhibit", &request).await?);
    while let Some((signal, is_shutdown)) = signals.next().await {
        let is_coming: bool = signal.body().deserialize()?;
        update(&node.health, |health| {
            (health.is_leaving, health.is_shutting_down) = (is_coming, is_coming && is_shutdown);
            health.awake_since = uptime();
        });
        if is_coming {
            tracing::info!(
                "this box is about to {}",
                if is_shutdown { "shut down" } else { "sleep" }
            );
            departure::hand_over(node).await;
            delay.take();
        } else {
            delay.replace(logind.call("Inhibit", &request).await?);
        }
    }
    Ok(())
}

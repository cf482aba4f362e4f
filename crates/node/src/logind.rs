//! Dealings with systemd-logind: notice of a sleep or a shutdown, idle sleep, and who is at the desk.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rota_keeper::uptime;
use rota_ledger::Ledger;
use tokio::time::{sleep, timeout};
use zbus::{Connection, OwnedFd, OwnedObjectPath, OwnedVariant, Proxy, Variant};

use crate::node::{Node, update};
use crate::{NodeError, departure};

const NAME: &str = "org.freedesktop.login1";
/// A stream of short jobs does not ask for the lock each time.
const AWAKE_FOR: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(3);

async fn manager() -> zbus::Result<Proxy<'static>> {
    Proxy::new(
        &Connection::system().await?,
        NAME,
        "/org/freedesktop/login1",
        "org.freedesktop.login1.Manager",
    )
    .await
}

/// While the box has jobs it does not count as idle. It still sleeps when somebody tells it to.
pub(crate) async fn keep_awake(node: Arc<Node>) -> Result<Infallible, NodeError> {
    let Ok(logind) = manager().await else { return std::future::pending().await };
    let has_jobs = |ledger: &Ledger| ledger.used_on(node.id).cpus > 0;
    loop {
        node.until(|ledger| has_jobs(ledger).then_some(())).await;
        let _lock: zbus::Result<OwnedFd> =
            logind.call("Inhibit", &("idle", "rota", "Jobs are running", "block")).await;
        loop {
            sleep(AWAKE_FOR).await;
            if !has_jobs(&node.ledger()) {
                break;
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Desk(Option<Proxy<'static>>);

impl Desk {
    /// Why the box is not idle. Logins over the network do not count: people submit through those.
    pub async fn occupant(&mut self) -> Option<String> {
        match timeout(ANSWER_TIME, self.active_user()).await {
            Ok(Ok(user)) => user.map(|user| format!("{user} is using it")),
            _ => {
                self.0 = None;
                Some("it takes jobs only when idle, and logind does not say whether it is".into())
            }
        }
    }

    async fn active_user(&mut self) -> zbus::Result<Option<String>> {
        let logind = match &self.0 {
            Some(logind) => logind,
            None => self.0.insert(manager().await?),
        };
        let sessions: Vec<(String, u32, String, String, OwnedObjectPath)> =
            logind.call("ListSessions", &()).await?;
        for (_, _, user, _, path) in sessions.into_iter().filter(|(.., seat, _)| !seat.is_empty()) {
            let session =
                Proxy::new(logind.connection(), NAME, path, "org.freedesktop.DBus.Properties")
                    .await?;
            let facts: HashMap<String, OwnedVariant> =
                session.call("GetAll", &"org.freedesktop.login1.Session").await?;
            let is =
                |key: &str, value: Variant<'_>| facts.get(key).is_some_and(|fact| **fact == value);
            if is("Class", "user".into())
                && is("Active", true.into())
                && is("IdleHint", false.into())
            {
                return Ok(Some(user));
            }
        }
        Ok(None)
    }
}

/// Has systemd wait with a sleep or a shutdown until this node has handed over.
pub(crate) async fn heed(node: Arc<Node>) -> Result<Infallible, NodeError> {
    if let Err(error) = follow(&node).await {
        tracing::debug!(%error, "without logind, this node gets no notice of sleep");
    }
    std::future::pending().await
}

async fn follow(node: &Arc<Node>) -> zbus::Result<()> {
    let logind = manager().await?;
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

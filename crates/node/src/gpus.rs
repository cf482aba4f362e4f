//! Follows the box's NVIDIA cards, through a probe.

use std::convert::Infallible;
use std::io::{self};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rota_format::Link;
use rota_model::{Card, Cards};
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::GPU_PROBE_ARGUMENT;
use crate::NodeError;
use crate::node::{Node, update};

/// A driver that is not kept loaded takes a second or two for each card.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_secs(3);
const RETRY_PAUSE_WITHOUT_DRIVER: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum GpuReport {
    #[default]
    NoDriver,
    Broken(String),
    /// With who is using each outside rota. A card that does not answer is left out.
    Cards(Vec<(Card, Option<String>)>),
}

pub(crate) struct Probe {
    _process: Child,
    link: Link,
}

impl GpuReport {
    pub fn seen(&self) -> impl Iterator<Item = &Card> {
        let cards = if let Self::Cards(cards) = self { &cards[..] } else { &[] };
        cards.iter().map(|(card, _)| card)
    }

    /// Why each of the cards that the ledger knows cannot be handed out.
    pub fn withheld(&self, known: &[Card]) -> Vec<(usize, String)> {
        let trouble = |card: &Card| match self {
            Self::NoDriver => Some("its driver is gone".into()),
            Self::Broken(error) => Some(format!("its driver fails: {error}")),
            Self::Cards(seen) => match seen.iter().find(|(other, _)| other.uuid == card.uuid) {
                Some((_, user)) => {
                    user.as_ref().map(|user| format!("it is in use outside rota, by {user}"))
                }
                None => Some("it does not answer".into()),
            },
        };
        known.iter().enumerate().filter_map(|(at, card)| Some((at, trouble(card)?))).collect()
    }

    /// What the node should say it has. Grants and bookings know cards by their place in the list,
    /// and jobs should wait for a driver that is broken, so the list outlasts both.
    pub fn cards(&self, known: &[Card], is_in_use: bool, most: Option<u32>) -> Vec<Card> {
        let most = most.map_or(Cards::MOST, |most| Cards::MOST.min(most as usize));
        match self {
            Self::Cards(_) if !is_in_use => self.seen().take(most).cloned().collect(),
            Self::NoDriver if !is_in_use => Vec::new(),
            _ => known.to_vec(),
        }
    }
}

impl Probe {
    /// With what it sees first. None if it has ended.
    pub async fn start() -> (Option<Self>, GpuReport) {
        let spawn = || {
            let (ours, theirs) = tokio::net::UnixStream::pair()?;
            let mut command = Command::new("/proc/self/exe");
            command.arg0("rota").arg(GPU_PROBE_ARGUMENT).process_group(0).kill_on_drop(true);
            command
                .stdin(Stdio::null())
                .stdout(OwnedFd::from(theirs.into_std()?))
                .stderr(Stdio::null());
            io::Result::Ok(Self { _process: command.spawn()?, link: ours.into() })
        };
        match spawn() {
            Ok(probe) => probe.next().await,
            Err(error) => (None, GpuReport::Broken(error.to_string())),
        }
    }

    async fn next(mut self) -> (Option<Self>, GpuReport) {
        match timeout(PATIENCE, self.link.rx.recv()).await {
            Ok(Ok(report @ GpuReport::Cards(_))) => (Some(self), report),
            Ok(Ok(report)) => (None, report),
            Ok(Err(_)) => (None, GpuReport::Broken("its library crashed".into())),
            Err(_) => (None, GpuReport::Broken("its library hangs".into())),
        }
    }
}

pub(crate) async fn watch(
    node: Arc<Node>,
    mut probe: Option<Probe>,
) -> Result<Infallible, NodeError> {
    loop {
        let report;
        (probe, report) = match probe {
            Some(probe) => probe.next().await,
            None => {
                let has_driver = node.health.borrow().gpus != GpuReport::NoDriver;
                sleep(if has_driver { RETRY_PAUSE } else { RETRY_PAUSE_WITHOUT_DRIVER }).await;
                Probe::start().await
            }
        };
        update(&node.health, |health| health.gpus = report);
    }
}

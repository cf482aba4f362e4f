//! Follows the box's NVIDIA cards. The driver's library can hang or crash when the driver breaks, so
//! a process of its own loads it.

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Uid, User};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use procfs::process::Process;
use rota_format::{Link, frame};
use rota_model::{Card, Cards};
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::NodeError;
use crate::node::{Node, update};

/// A program that runs a node must call `run_gpu_probe` when this is its first argument.
pub const GPU_PROBE_ARGUMENT: &str = "gpu-probe";
const PERIOD: Duration = Duration::from_secs(1);
/// A driver that is not kept loaded takes a second or two for each card.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_secs(3);
const RETRY_PAUSE_WITHOUT_DRIVER: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Sight {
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

impl Sight {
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
    pub async fn start() -> (Option<Self>, Sight) {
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
            Err(error) => (None, Sight::Broken(error.to_string())),
        }
    }

    async fn next(mut self) -> (Option<Self>, Sight) {
        match timeout(PATIENCE, self.link.rx.recv()).await {
            Ok(Ok(sight @ Sight::Cards(_))) => (Some(self), sight),
            Ok(Ok(sight)) => (None, sight),
            Ok(Err(_)) => (None, Sight::Broken("its library crashed".into())),
            Err(_) => (None, Sight::Broken("its library hangs".into())),
        }
    }
}

pub(crate) async fn watch(
    node: Arc<Node>,
    mut probe: Option<Probe>,
) -> Result<Infallible, NodeError> {
    loop {
        let sight;
        (probe, sight) = match probe {
            Some(probe) => probe.next().await,
            None => {
                let has_driver = node.health.borrow().gpus != Sight::NoDriver;
                sleep(if has_driver { RETRY_PAUSE } else { RETRY_PAUSE_WITHOUT_DRIVER }).await;
                Probe::start().await
            }
        };
        update(&node.health, |health| health.gpus = sight);
    }
}

/// Reports on standard output until the driver fails or the daemon is gone.
pub fn run_gpu_probe() -> io::Result<()> {
    let mut out = io::stdout();
    let mut tell = |sight: &Sight| out.write_all(&frame(sight)).and_then(|()| out.flush());
    let nvml = match Nvml::init() {
        Ok(nvml) => nvml,
        Err(NvmlError::LibloadingError(_)) => return tell(&Sight::NoDriver),
        Err(error) => return tell(&Sight::Broken(error.to_string())),
    };
    loop {
        match nvml.device_count() {
            Ok(count) => {
                let cards = (0..count).flat_map(|index| look_at(&nvml.device_by_index(index)?));
                tell(&Sight::Cards(cards.collect()))?;
            }
            Err(error) => return tell(&Sight::Broken(error.to_string())),
        }
        std::thread::sleep(PERIOD);
    }
}

fn look_at(device: &Device<'_>) -> Result<(Card, Option<String>), NvmlError> {
    let card = Card {
        uuid: device.uuid()?,
        model: device.name()?,
        // A card that shares the box's memory does not say.
        memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
        minor: device.minor_number().ok(),
    };
    // A desktop, and a browser that also computes, are in both lists.
    let drawing = device.running_graphics_processes().unwrap_or_default();
    let computing = match device.running_compute_processes() {
        Err(
            NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FailedToLoadSymbol(_),
        ) => Vec::new(),
        listed => listed?,
    };
    let computing = computing.into_iter().map(|it| it.pid);
    let mut strangers =
        computing.filter(|pid| drawing.iter().all(|it| it.pid != *pid) && !is_of_a_job(*pid));
    Ok((card, strangers.next().map(describe)))
}

fn is_of_a_job(pid: u32) -> bool {
    let stat = |pid| Process::new(pid).and_then(|process| process.stat()).ok();
    let mut line = std::iter::successors(stat(pid.cast_signed()), |child| stat(child.ppid));
    let groups = Process::new(pid.cast_signed()).and_then(|process| process.cgroups());
    line.any(|stat| stat.comm == "rota-keeper")
        || groups
            .is_ok_and(|groups| groups.into_iter().any(|group| group.pathname.contains("/grant-")))
}

fn describe(pid: u32) -> String {
    let known = || {
        let process = Process::new(pid.cast_signed()).ok()?;
        let uid = Uid::from_raw(process.uid().ok()?);
        let user =
            User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
        Some(format!("{user} (process {pid}, {})", process.stat().ok()?.comm))
    };
    known().unwrap_or_else(|| format!("process {pid}"))
}

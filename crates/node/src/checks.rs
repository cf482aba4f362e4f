//! The policy's conditions for a box to take work: its mounts, a command, its hours, and nobody
//! at its desk.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use procfs::process::Process;
use rota_model::{Condition, Hours, Policy, listing};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::node::{Node, update};
use crate::{NodeError, hook, logind};

const PERIOD: Duration = Duration::from_secs(1);
const MOUNT_TIMEOUT: Duration = Duration::from_secs(5);

/// What the checks of one policy found.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub policy: Arc<Policy>,
    pub condition: Condition,
}

impl PartialEq for Finding {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.policy, &other.policy) && self.condition == other.condition
    }
}

pub(crate) async fn watch(node: Arc<Node>) -> Result<Infallible, NodeError> {
    let mut mounts = Mounts(None);
    loop {
        let policy = node.ledger().shared_policy().clone();
        tokio::select! {
            () = node.policy_other_than(&policy) => {}
            never = follow(&node, &policy, &mut mounts), if policy.has_checks_for(&node.host.name) => match never {},
        }
    }
}

async fn follow(node: &Node, policy: &Arc<Policy>, mounts: &mut Mounts) -> Infallible {
    let (health, settings) =
        (&policy.health, policy.node(&node.host.name).cloned().unwrap_or_default());
    let (mut complaint, mut due_at, mut desk) = (None, Instant::now(), logind::Desk::default());
    loop {
        if !health.command.is_empty() && Instant::now() >= due_at {
            let variables = [("ROTA_NODE", node.host.name.clone())];
            complaint = hook::run(&health.command, &variables, &[], health.timeout).await.err();
            due_at = Instant::now() + health.every;
        }
        let ailment = mounts.check(&health.mounts).await;
        let ailment =
            ailment.or_else(|| complaint.as_ref().map(|it| format!("its health command {it}")));
        let closure = match closed_by(&settings.hours) {
            None if settings.only_when_idle => desk.occupant().await,
            closure => closure,
        };
        let condition = ailment.map(Condition::Unhealthy).or(closure.map(Condition::Closed));
        let finding = Finding {
            policy: policy.clone(),
            condition: condition.clone().unwrap_or(Condition::Fit),
        };
        if update(&node.health, |health| health.finding = Some(finding))
            && let Some(Condition::Unhealthy(text)) = condition
        {
            tracing::warn!("no jobs start here, since {text}");
        }
        sleep(PERIOD).await;
    }
}

fn closed_by(hours: &[Hours]) -> Option<String> {
    let now = jiff::ZonedDateTime::now();
    let (day, minute) = (
        now.weekday().to_monday_zero_offset() as u32,
        now.hour() as u32 * 60 + now.minute() as u32,
    );
    let is_open = hours.is_empty() || hours.iter().any(|hours| hours.contains(day, minute));
    (!is_open).then(|| format!("it takes jobs only {}", listing(hours.iter().map(Hours::text))))
}

/// The look that is under way. One that hangs is not repeated, or threads would pile up.
struct Mounts(Option<(PathBuf, JoinHandle<bool>)>);

impl Mounts {
    async fn check(&mut self, required: &[PathBuf]) -> Option<String> {
        for path in required {
            let (path, look) = self.0.get_or_insert_with(|| {
                let own = path.clone();
                (path.clone(), tokio::task::spawn_blocking(move || is_mounted(&own)))
            });
            let Ok(found) = timeout(MOUNT_TIMEOUT, look).await else {
                return Some(format!("the mount {} does not answer", path.display()));
            };
            let (path, _) = self.0.take()?;
            if !found.unwrap_or(false) {
                return Some(format!("{} is not mounted", path.display()));
            }
        }
        None
    }
}

fn is_mounted(path: &Path) -> bool {
    // This makes an automounter mount it, and goes to the server.
    let place = nix::sys::statvfs::statvfs(path).ok().and_then(|_| path.canonicalize().ok());
    let mounts = Process::myself().and_then(|me| me.mountinfo()).into_iter().flatten();
    mounts
        .filter(|mount| mount.fs_type != "autofs")
        .any(|mount| Some(&mount.mount_point) == place.as_ref())
}

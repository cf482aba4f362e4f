//! The folders on this box of the jobs whose files travel: `grant-N` for each task to run in, and
//! `job-N-BOOT` for the inputs that an array's tasks share.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rota_keeper::{Account, Work};
use rota_ledger::Ledger;
use rota_model::{BootId, GrantId, JobId, NodeId, Transfer};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::node::Node;
use crate::{NodeError, blocking};

const SWEEP_PERIOD: Duration = Duration::from_secs(2);
/// To one box. The rest wait, however many tasks end while that box is away.
const DELIVERIES_AT_ONCE: usize = 4;

#[derive(Default)]
pub(crate) struct Depot {
    transfers: Mutex<BTreeMap<GrantId, Transfer>>,
    /// Whether an array's shared inputs are here. Locked while they come.
    shared: Mutex<BTreeMap<JobId, Arc<tokio::sync::Mutex<bool>>>>,
    turns: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

impl Depot {
    /// Relative to the node's folder.
    pub fn folder_of(grant: GrantId) -> PathBuf {
        Path::new(Work::DEPOT).join(format!("grant-{grant}"))
    }

    /// Inputs are not flushed, so a new boot starts anew.
    pub(super) fn shared_folder(job: JobId, boot: BootId) -> PathBuf {
        Path::new(Work::DEPOT).join(format!("job-{job}-{:x}", boot.0))
    }

    pub(super) async fn make(folder: PathBuf, account: Option<Account>) -> io::Result<()> {
        blocking(move || {
            fs::create_dir_all(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
            fs::set_permissions(folder.parent().unwrap_or(&folder), Permissions::from_mode(0o711))?;
            account.map_or(Ok(()), |account| chown(&folder, Some(account.uid), Some(account.gid)))
        })
        .await
    }

    pub(super) fn shared(&self, job: JobId) -> Arc<tokio::sync::Mutex<bool>> {
        self.shared.lock().entry(job).or_default().clone()
    }

    pub(super) fn turns(&self, origin: &str) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(DELIVERIES_AT_ONCE));
        self.turns.lock().entry(origin.into()).or_insert_with(new).clone()
    }

    pub(super) fn note(&self, grant: GrantId, change: impl FnOnce(&mut Transfer)) {
        change(self.transfers.lock().entry(grant).or_default());
    }

    pub(super) fn forget(&self, grant: GrantId) {
        self.transfers.lock().remove(&grant);
    }

    pub fn transfer(&self, grants: &[GrantId]) -> Option<Transfer> {
        let transfers = self.transfers.lock();
        grants.iter().filter_map(|grant| transfers.get(grant).cloned()).reduce(Transfer::and)
    }
}

/// An old copy of the ledger only keeps things for longer.
pub(crate) async fn sweep(node: Arc<Node>) -> Result<Infallible, NodeError> {
    loop {
        sleep(SWEEP_PERIOD).await;
        let (ledger, dir, me) = (node.ledger(), node.home.dir.join(Work::DEPOT), node.id);
        node.depot.shared.lock().retain(|job, _| ledger.job(*job).is_some());
        node.depot.transfers.lock().retain(|grant, _| !ledger.has_released(*grant, me));
        blocking(move || {
            let folders = fs::read_dir(dir).into_iter().flatten().flatten();
            let over = folders
                .filter(|it| is_over(&ledger, me, &it.file_name().to_string_lossy()) == Some(true));
            over.for_each(|folder| Work::remove_tree(&folder.path()));
        })
        .await;
    }
}

fn is_over(ledger: &Ledger, node: NodeId, name: &str) -> Option<bool> {
    let mut parts = name.split('-');
    match (parts.next()?, parts.next()?.parse().ok()?) {
        ("grant", id) => Some(ledger.has_released(GrantId(id), node)),
        ("job", id) => Some(ledger.has_issued(JobId(id)) && ledger.job(JobId(id)).is_none()),
        _ => None,
    }
}

//! What a node keeps on disk: the Raft log, a snapshot of the ledger, and the history.

pub mod raft;

#[cfg(test)]
mod formats;
mod history;
mod log;
mod machine;
mod reserve;
mod segments;
mod snapshot;

use std::path::Path;

pub use history::{History, HistoryError};
pub use log::LogStore;
pub use machine::{Machine, Replica, work_on};
pub use reserve::{MayBeFull, Reserve};
use rota_format::file::{AtPath, Fault, FileError, sync_parent};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    History(#[from] HistoryError),
}

impl From<StoreError> for std::io::Error {
    fn from(error: StoreError) -> Self {
        Self::other(error)
    }
}

impl StoreError {
    /// Whether something that the node had stored is gone, so that it must not vote.
    pub fn is_loss(&self) -> bool {
        match self {
            Self::File(FileError { fault: Fault::Io(error), .. }) => {
                error.kind() == std::io::ErrorKind::NotFound
                    || error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error())
            }
            // A version that changes these formats changes that of the identity, which has been read.
            Self::File(_) => true,
            Self::History(_) => false,
        }
    }
}

pub const LOG_DIR: &str = "raft-log";
const SNAPSHOT: &str = "snapshot";
const HISTORY: [&str; 3] = ["history.db", "history.db-wal", "history.db-shm"];

/// Makes an empty store in `dir`, unless there is one.
pub fn create(dir: &Path) -> Result<(), FileError> {
    Reserve::of(dir).spend(|| segments::create(&dir.join(LOG_DIR)))
}

pub fn open(dir: &Path) -> Result<(LogStore, Machine), StoreError> {
    let (reserve, snapshot) = (Reserve::of(dir), dir.join(SNAPSHOT));
    let log = LogStore::open(&dir.join(LOG_DIR), reserve.clone())?;
    let machine = Machine::open(&snapshot, History::open(dir)?, reserve)?;
    if log.purged_index() > machine.replica().borrow().index {
        Err(Fault::Damaged(0)).at(&snapshot)?;
    }
    Ok((log, machine))
}

/// Moves the log and the snapshot out of the way, and the history too unless it is to be kept.
pub fn set_aside(dir: &Path, keep_history: bool) -> Result<(), FileError> {
    move_aside(dir, &[LOG_DIR, SNAPSHOT])?;
    move_aside(dir, if keep_history { &[] } else { &HISTORY })
}

/// Only the latest of each is kept.
fn move_aside(dir: &Path, names: &[&str]) -> Result<(), FileError> {
    for path in names.iter().map(|name| dir.join(name)).filter(|path| path.exists()) {
        let aside = path.with_added_extension("old");
        if aside.is_dir() {
            std::fs::remove_dir_all(&aside).at(&aside)?;
        }
        std::fs::rename(&path, aside).and_then(|()| sync_parent(&path)).at(&path)?;
    }
    Ok(())
}

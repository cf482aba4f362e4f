//! What a node keeps on disk: the Raft log, a snapshot of the ledger, and the history.

pub mod raft;

mod history;
mod log;
mod machine;
mod segments;
mod snapshot;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use history::{History, HistoryError};
pub use log::LogStore;
pub use machine::{Machine, Replica};
use rota_format::file::{AtPath, FileError};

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

const LOG_DIR: &str = "raft-log";

pub fn exists(dir: &Path) -> bool {
    dir.join(LOG_DIR).exists()
}

/// Whether a node has ever run on this store.
pub fn is_used(dir: &Path) -> bool {
    std::fs::read_dir(dir.join(LOG_DIR)).is_ok_and(|mut files| files.next().is_some())
}

/// Makes a store that exists and is not used.
pub fn create(dir: &Path) -> Result<(), FileError> {
    let path = dir.join(LOG_DIR);
    std::fs::create_dir_all(&path).at(&path)
}

/// Opens the store in `dir`, or makes an empty one.
pub fn open(dir: &Path) -> Result<(LogStore, Machine), StoreError> {
    let history = History::open(&dir.join("history.db"))?;
    Ok((LogStore::open(&dir.join(LOG_DIR))?, Machine::open(&dir.join("snapshot"), history)?))
}

/// A panic ends the process, so nobody lives to see a poisoned lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Disk space that is kept back, so that a node on a full disk can go on voting.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rota_format::file::{Fault, FileError};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

const FILE: &str = "reserve";
const MOST_BYTES: u64 = 16 << 20;
/// Small, since whatever filled the disk takes what is not used at once.
const STEP_BYTES: u64 = 512 << 10;
const MOST_LOW_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug)]
pub struct Reserve(PathBuf);

pub trait MayBeFull {
    fn is_full(&self) -> bool;
}

impl MayBeFull for io::Error {
    fn is_full(&self) -> bool {
        matches!(self.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}

impl MayBeFull for FileError {
    fn is_full(&self) -> bool {
        matches!(&self.fault, Fault::Io(error) if error.is_full())
    }
}

impl Reserve {
    pub fn of(node_dir: &Path) -> Self {
        Self(node_dir.into())
    }

    /// Tries `write` again with more room for as long as it lacks room and some is left to give.
    pub fn spend<T, E: MayBeFull>(&self, mut write: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        loop {
            match write() {
                Err(error) if error.is_full() && self.give().unwrap_or(false) => {}
                done => return done,
            }
        }
    }

    /// Returns whether the disk is low, and refills the reserve if not. It takes twice the room
    /// to stop being low, so that the answer does not flicker.
    pub fn review(&self, was_low: bool) -> io::Result<bool> {
        let disk = statvfs(&self.0)?;
        let [free, size] =
            [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        let (wanted, low) =
            (MOST_BYTES.min(size / 8), MOST_LOW_BYTES.min(size / 10) << u8::from(was_low));
        // Some file systems do not count inodes, and then have none in all.
        if free < low || (disk.f_files > 0 && disk.f_favail < 16) {
            return Ok(true);
        }
        let file = self.open()?;
        let lacking = wanted.saturating_sub(file.metadata()?.len());
        if lacking > 0 && free >= low + lacking {
            fallocate(file.as_fd(), FallocateFlags::empty(), 0, wanted)?;
        }
        Ok(false)
    }

    fn give(&self) -> io::Result<bool> {
        let file = self.open()?;
        let bytes = file.metadata()?.len();
        file.set_len(bytes.saturating_sub(STEP_BYTES))?;
        // A journaling file system hands the blocks out only once this is recorded.
        file.sync_all().map(|()| bytes > 0)
    }

    fn open(&self) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(false).open(self.0.join(FILE))
    }
}

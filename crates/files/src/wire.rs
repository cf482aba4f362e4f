//! What a sender and a receiver say.
//!
//! The sender offers files in batches. The receiver says how much of each it has, from an earlier
//! try or as a whole file, with the checksum of that much. The sender then sends the rest of each,
//! or all of it if its own beginning differs.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use ring::digest::{Context, SHA256};
use rota_model::{Blob, Digest};
use serde::{Deserialize, Serialize};

pub(crate) const PIECE_BYTES: u64 = 128 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Offer {
    TotalBytes(u64),
    Batch(Vec<Entry>),
    /// Then for each file of the batch: this, its `Bytes`, and the `Sum` of the whole.
    From(u64),
    Bytes(Blob),
    Sum(Digest),
    End,
    Failed(Trouble),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// For each file of the batch.
    Have(Vec<(u64, Digest)>),
    /// With what the user should know.
    Done(Vec<String>),
    Failed(Trouble),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub(crate) path: OsString,
    pub(crate) mode: u32,
    pub(crate) kind: Kind,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Kind {
    Folder,
    File {
        bytes: u64,
        modified: Duration,
    },
    /// It travels as text, and is never followed.
    Link(OsString),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Trouble {
    #[error("cannot read {0}")]
    Source(String),
    #[error("cannot write {0}")]
    Destination(String),
    /// Another try may well succeed.
    #[error("the transfer broke off: {0}")]
    Cut(String),
}

impl Trouble {
    pub fn cut(cause: impl Display) -> Self {
        Self::Cut(cause.to_string())
    }

    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Source(describe(path, &cause))
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Destination(describe(path, &cause))
    }

    pub(crate) fn confusion() -> Self {
        Self::cut("the other side makes no sense")
    }
}

fn describe(path: &Path, cause: &io::Error) -> String {
    // The kernel's refusals have a number, and that of a way out of the folder has none.
    match (cause.kind(), cause.raw_os_error()) {
        (io::ErrorKind::PermissionDenied, None) => {
            format!("{}: a link leads out of the job's folder", path.display())
        }
        _ => format!("{}: {cause}", path.display()),
    }
}

pub(crate) fn short_hash(name: &OsStr) -> u64 {
    let mut sum = Checksum::new();
    sum.add(name.as_encoded_bytes());
    sum.digest().0.into_iter().fold(0, |hash, byte| hash << 8 | u64::from(byte))
}

#[derive(Clone)]
pub(crate) struct Checksum(Context);

impl Checksum {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    /// Of a file's next so many bytes, or of all that it has left.
    pub fn of(file: &mut impl Read, bytes: u64) -> io::Result<Self> {
        let mut sum = Self::new();
        io::copy(&mut file.take(bytes), &mut sum)?;
        Ok(sum)
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn digest(&self) -> Digest {
        let mut digest = Digest([0; 32]);
        digest.0.copy_from_slice(self.0.clone().finish().as_ref());
        digest
    }
}

impl io::Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

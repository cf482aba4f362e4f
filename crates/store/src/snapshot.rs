//! The snapshot file: a block that says what it covers, then a block with the ledger.

use std::path::{Path, PathBuf};

use rota_format::decode_large;
use rota_format::file::{self, AtPath, Fault, FileError, Format};
use rota_ledger::Ledger;
use serde::{Deserialize, Serialize};

use crate::raft::{LogId, Members, Position, SnapshotMeta, StoredMembership};
use parking_lot::Mutex;

pub(crate) const FORMAT: Format = Format { magic: *b"rotasnap", version: 1 };

#[derive(Serialize, Deserialize)]
pub(crate) struct Cover {
    through: Option<Position>,
    members_since: Option<Position>,
    members: Members,
}

pub(crate) fn encode(meta: &SnapshotMeta, ledger: &Ledger) -> Vec<u8> {
    let mut contents = FORMAT.seal(&Cover {
        through: meta.last_log_id.map(Into::into),
        members_since: meta.last_membership.log_id().map(Into::into),
        members: meta.last_membership.membership().into(),
    });
    file::push_block(&mut contents, ledger);
    contents
}

pub(crate) fn read_meta(contents: &[u8]) -> Result<SnapshotMeta, Fault> {
    ledger_block(contents)?;
    let Cover { through, members_since, members } = FORMAT.unseal(contents)?;
    let last_membership = StoredMembership::new(members_since.map(Into::into), members.into());
    Ok(SnapshotMeta { last_log_id: through.map(Into::into), last_membership })
}

pub(crate) fn read_ledger(contents: &[u8]) -> Result<Ledger, Fault> {
    Ok(decode_large(ledger_block(contents)?)?)
}

fn ledger_block(contents: &[u8]) -> Result<&[u8], Fault> {
    let mut blocks = FORMAT.blocks(contents)?;
    blocks.nth(1).ok_or(Fault::Damaged(blocks.offset()))
}

pub(crate) struct SnapshotFile {
    pub path: PathBuf,
    through: Mutex<Option<LogId>>,
}

impl SnapshotFile {
    pub fn new(path: &Path, through: Option<LogId>) -> Self {
        Self { path: path.into(), through: Mutex::new(through) }
    }

    /// A snapshot that was being built while a newer one was installed must not replace it.
    pub fn save_if_newer(&self, contents: &[u8]) -> Result<(), FileError> {
        let newer = read_meta(contents).at(&self.path)?.last_log_id;
        let mut through = self.through.lock();
        if newer >= *through {
            file::replace(&self.path, contents)?;
            *through = newer;
        }
        Ok(())
    }
}

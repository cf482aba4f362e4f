//! The node's folder, and the files in it that say who the node is.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use nix::unistd::Uid;
use rota_format::SocketDir;
use rota_format::file::{self, AtPath, FileError, Format};
use rota_ledger::Charter;
use rota_model::api::SOCKET;
use rota_model::{NodeId, Roster, Trust};
use rota_transport::Credentials;
use serde::{Deserialize, Serialize};

use crate::NodeError;

const IDENTITY: Format = Format { magic: *b"rotaself", version: 1 };
const ROSTER: Format = Format { magic: *b"rotapeer", version: 1 };

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: NodeId,
    pub name: String,
    pub listen: SocketAddr,
    pub trust: Trust,
    pub credentials: Credentials,
    /// Kept by a founder until the ledger has it.
    pub charter: Option<Charter>,
}

/// Locked for as long as this lives.
pub(crate) struct Home {
    pub dir: PathBuf,
    _lock: File,
    is_new: bool,
}

impl Home {
    pub fn claim(dir: &Path) -> Result<Self, NodeError> {
        let unusable = |cause| NodeError::Folder { dir: dir.into(), cause };
        let is_new = !dir.exists();
        // Other users need a way through to the socket and their scripts, and to nothing else.
        let passage = if Uid::effective().is_root() { 0o011 } else { 0 };
        umask(Mode::empty());
        let made = DirBuilder::new().recursive(true).mode(0o700 | passage).create(dir);
        umask(Mode::from_bits_truncate(0o077));
        made.map_err(unusable)?;
        let lock = File::open(dir).map_err(unusable)?;
        let metadata = lock.metadata().map_err(unusable)?;
        if metadata.uid() != Uid::effective().as_raw() {
            return Err(NodeError::FolderNotOurs(dir.into()));
        }
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => NodeError::FolderInUse(dir.into()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        lock.set_permissions(Permissions::from_mode(metadata.mode() | passage))
            .map_err(unusable)?;
        let dir = dir.canonicalize().map_err(unusable)?;
        if is_new {
            file::sync_parent(&dir).map_err(unusable)?;
        }
        Ok(Self { dir, _lock: lock, is_new })
    }

    /// Anyone who can reach the socket may connect: the kernel says who they are.
    pub fn listen(&self) -> Result<UnixListener, FileError> {
        let path = self.dir.join(SOCKET);
        let bind = || -> io::Result<UnixListener> {
            // A killed daemon leaves its socket behind.
            let _ = fs::remove_file(&path);
            let listener = UnixListener::bind(SocketDir::open(&self.dir)?.address(SOCKET))?;
            fs::set_permissions(&path, Permissions::from_mode(0o666))?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        bind().at(&path)
    }

    pub fn identity(&self) -> Result<Option<Identity>, FileError> {
        IDENTITY.load(&self.dir.join("identity"))
    }

    pub fn save_identity(&self, identity: &Identity) -> Result<(), FileError> {
        IDENTITY.save(&self.dir.join("identity"), identity)
    }

    pub fn roster(&self) -> Result<Roster, FileError> {
        ROSTER.load(&self.dir.join("roster")).map(Option::unwrap_or_default)
    }

    pub fn save_roster(&self, roster: &Roster) -> Result<(), FileError> {
        ROSTER.save(&self.dir.join("roster"), roster)
    }

    pub fn leave(&self) {
        let _ = fs::remove_file(self.dir.join(SOCKET));
        if self.is_new {
            // Succeeds only if the node never got as far as writing to it.
            let _ = fs::remove_dir(&self.dir);
        }
    }
}

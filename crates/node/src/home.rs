//! The node's folder, and the files in it that say who the node is.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::sys::stat::{Mode, umask};
use nix::unistd::Uid;
use parking_lot::Mutex;
use rota_format::SocketDir;
use rota_format::file::{self, AtPath, FileError, Format};
use rota_ledger::Charter;
use rota_model::api::SOCKET;
use rota_model::{Blob, Digest, NodeId, Roster, Timestamp, Trust};
use rota_store::{LOG_DIR, Reserve};
use rota_transport::{Credentials, Expulsion};
use serde::{Deserialize, Serialize};

use crate::NodeError;

pub(crate) const IDENTITY: Format = Format { magic: *b"rotaself", version: 1 };
pub(crate) const PAUSE: Format = Format { magic: *b"rotapaus", version: 1 };
pub(crate) const ROSTER: Format = Format { magic: *b"rotapeer", version: 1 };

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: NodeId,
    pub name: String,
    pub listen: SocketAddr,
    pub trust: Trust,
    pub credentials: Credentials,
    /// Serves as an invitation, for this node alone.
    pub pass: Blob,
    /// As in the charter.
    pub predecessors: Vec<Digest>,
    pub lives: u64,
    pub birthmark: Birthmark,
    pub stage: Stage,
}

/// Saved before each step that it calls for, so that a start after a crash can finish the step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// This node is making a new cluster, of whatever its store holds.
    Founding(Charter),
    /// Any store in the folder is that of an earlier id. An heir keeps the history and the jobs.
    Admitted {
        is_heir: bool,
    },
    Member,
    /// The leader has found that this node lost entries which it had acknowledged.
    Forgetful,
    Expelled(Expulsion),
}

/// What the file system gave the log's folder, and would not give a copy of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Birthmark {
    inode: u64,
    created: Option<SystemTime>,
}

impl Birthmark {
    /// A new kernel may report times that an old one did not.
    pub fn matches(self, other: Self) -> bool {
        self.inode == other.inode && self.created.zip(other.created).is_none_or(|(a, b)| a == b)
    }
}

/// Locked for as long as this lives.
pub(crate) struct Home {
    pub dir: PathBuf,
    pub reserve: Reserve,
    folder: File,
    amending: Mutex<()>,
    is_new: bool,
}

/// Other users need a way through to the socket and their scripts, and to nothing else.
fn passage() -> u32 {
    if Uid::effective().is_root() { 0o011 } else { 0 }
}

impl Home {
    pub fn claim(dir: &Path) -> Result<Self, NodeError> {
        let unusable = |cause| NodeError::Folder { dir: dir.into(), cause };
        let is_new = !dir.exists();
        umask(Mode::empty());
        let made = DirBuilder::new().recursive(true).mode(0o700 | passage()).create(dir);
        umask(Mode::from_bits_truncate(0o077));
        made.map_err(unusable)?;

        let folder = File::open(dir).map_err(unusable)?;
        let metadata = folder.metadata().map_err(unusable)?;
        if metadata.uid() != Uid::effective().as_raw() {
            return Err(NodeError::FolderNotOurs(dir.into()));
        }
        folder.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => NodeError::FolderInUse(dir.into()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        if let Some(name) = stranger_in(dir).map_err(unusable)? {
            return Err(NodeError::FolderNotEmpty { dir: dir.into(), name });
        }
        // Whoever else could write there could lead the daemon astray with a link.
        if metadata.mode() & 0o022 != 0 {
            folder
                .set_permissions(Permissions::from_mode(metadata.mode() & !0o022))
                .map_err(unusable)?;
        }
        let dir = dir.canonicalize().map_err(unusable)?;
        if is_new {
            file::sync_parent(&dir).map_err(unusable)?;
        }
        Ok(Self { reserve: Reserve::of(&dir), dir, folder, amending: Mutex::default(), is_new })
    }

    /// Anyone who can reach the socket may connect: the kernel says who they are.
    pub fn listen(&self) -> Result<UnixListener, FileError> {
        let path = self.dir.join(SOCKET);
        let bind = || -> io::Result<UnixListener> {
            let mode = self.folder.metadata()?.mode() | passage();
            self.folder.set_permissions(Permissions::from_mode(mode))?;
            // A killed daemon leaves its socket behind.
            let _ = fs::remove_file(&path);
            let listener = UnixListener::bind(SocketDir::open(&self.dir)?.address(SOCKET))?;
            fs::set_permissions(&path, Permissions::from_mode(0o666))?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        self.reserve.spend(bind).at(&path)
    }

    pub fn identity(&self) -> Result<Option<Identity>, FileError> {
        IDENTITY.load(&self.dir.join("identity"))
    }

    pub fn save_identity(&self, identity: &Identity) -> Result<(), FileError> {
        self.reserve.spend(|| IDENTITY.save(&self.dir.join("identity"), identity))
    }

    pub fn amend(
        &self,
        change: impl FnOnce(&mut Identity) -> Result<(), NodeError>,
    ) -> Result<(), NodeError> {
        let _one_at_a_time = self.amending.lock();
        let mut identity = self.identity()?.ok_or(NodeError::FolderIncomplete(self.dir.clone()))?;
        let before = identity.clone();
        change(&mut identity)?;
        if identity != before {
            self.save_identity(&identity)?;
        }
        Ok(())
    }

    /// None if there is no log.
    pub fn birthmark(&self) -> Option<Birthmark> {
        let metadata = fs::metadata(self.dir.join(LOG_DIR)).ok()?;
        Some(Birthmark { inode: metadata.ino(), created: metadata.created().ok() })
    }

    /// None if the file is lost. The ledger has the roster too.
    pub fn roster(&self) -> Option<Roster> {
        ROSTER.load(&self.dir.join("roster")).ok().flatten()
    }

    pub fn save_roster(&self, roster: &Roster) -> Result<(), FileError> {
        self.reserve.spend(|| ROSTER.save(&self.dir.join("roster"), roster))
    }

    pub fn pause(&self) -> Option<Timestamp> {
        PAUSE.load(&self.dir.join("pause")).ok().flatten().flatten()
    }

    pub fn save_pause(&self, until: Option<Timestamp>) -> Result<(), FileError> {
        self.reserve.spend(|| PAUSE.save(&self.dir.join("pause"), &until))
    }

    pub fn leave(&self) {
        let _ = fs::remove_file(self.dir.join(SOCKET));
        if self.is_new {
            // Succeeds only if the node never got as far as writing to it.
            let _ = fs::remove_dir(&self.dir);
        }
    }
}

/// A file that shows a folder without a node to be somebody's own, as after a slip like `--dir .`.
fn stranger_in(dir: &Path) -> io::Result<Option<PathBuf>> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(PathBuf::from(entry?.file_name())));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    if names.iter().any(|name| name == "identity" || name == LOG_DIR) {
        return Ok(None);
    }
    // The daemon's own log may be there before the daemon is.
    let is_expected = |name: &PathBuf| {
        ["lost+found", SOCKET, "identity.new"].iter().any(|known| name == *known)
            || name.extension().is_some_and(|extension| extension == "log")
    };
    Ok(names.into_iter().find(|name| !is_expected(name)))
}

//! The files of the grants on this node: `N.sock`, `N.journal` and `N.script`, and the folders of
//! jobs whose files travel.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::unistd::Uid;
use rota_format::file::{AtPath, FileError};
use rota_format::{Link, SocketDir};
use rota_model::{BootId, GrantId, Progress};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::cell::Cell;
use crate::journal::Journal;
use crate::{Call, Cgroup, Directive, News, family};

pub(crate) const JOURNAL: &str = "journal";
pub(crate) const SCRIPT: &str = "script";
const SOCKET: &str = "sock";
const WITNESS: &str = "intact";
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn path(node_dir: &Path, grant: GrantId, kind: &str) -> PathBuf {
    work_dir(node_dir).join(format!("{grant}.{kind}"))
}

fn work_dir(node_dir: &Path) -> PathBuf {
    node_dir.join("work")
}

/// The daemon's view of them. All but `call` block.
pub struct Work {
    node_dir: PathBuf,
    sockets: SocketDir,
}

impl Work {
    /// In the node's folder. It holds the folders of jobs whose files travel.
    pub const DEPOT: &str = "files";

    /// One that a job has had for itself. It may be so deep that `remove_dir_all` would overflow the stack.
    pub fn remove_tree(path: &Path) {
        let run = |program, options: &[&str]| {
            let mut command = Command::new(program);
            command
                .args(options)
                .arg(path)
                .stderr(Stdio::null())
                .status()
                .is_ok_and(|it| it.success())
        };
        let is_gone =
            fs::remove_dir(path).err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound);
        // Go and Nix leave folders that their owner may not write. Root needs no `chmod`, which follows a link.
        if !is_gone && !run("rm", &["-rf"]) && !Uid::effective().is_root() {
            run("chmod", &["-R", "u+rwX"]);
            run("rm", &["-rf"]);
        }
    }

    pub fn open(node_dir: &Path) -> Result<Self, FileError> {
        let path = work_dir(node_dir);
        fs::create_dir_all(&path).at(&path)?;
        // Users must reach their scripts, and nothing else.
        fs::set_permissions(&path, Permissions::from_mode(0o711)).at(&path)?;
        Ok(Self { node_dir: node_dir.into(), sockets: SocketDir::open(&path).at(&path)? })
    }

    /// The grants that were launched and not yet forgotten.
    pub fn markers(&self) -> Result<BTreeSet<GrantId>, FileError> {
        let path = work_dir(&self.node_dir);
        let entries = fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let grant = |entry: &fs::DirEntry| entry.path().file_stem()?.to_str()?.parse().ok();
        Ok(entries.at(&path)?.iter().filter_map(grant).map(GrantId).collect())
    }

    /// Makes the start marker, which is the keeper's socket. It exists before the keeper does, so
    /// a daemon whose call is refused knows that nothing more will start under this grant.
    pub fn mark(&self, grant: GrantId) -> io::Result<UnixListener> {
        UnixListener::bind(self.socket(grant))
    }

    pub async fn call(&self, grant: GrantId, call: Call) -> io::Result<Link> {
        let mut link = Link::from(UnixStream::connect(self.socket(grant)).await?);
        link.tx.send(&call).await?;
        Ok(link)
    }

    /// What a keeper that is gone had done, and whether its record is whole. Returns once its
    /// processes are gone too.
    pub fn inquest(&self, grant: GrantId, boot: BootId) -> Result<(Progress, bool), FileError> {
        let record = Journal::read(&path(&self.node_dir, grant, JOURNAL))?.unwrap_or_default();
        let progress = record.progress();
        let cgroup = record.cell.as_ref().and_then(|cell| cell.cgroup.as_ref());
        if let Some(origin) = record.origin.filter(|origin| origin.boot == boot && !progress.ended)
        {
            family::kill_orphans(&origin, cgroup);
        }
        record.cell.iter().for_each(Cell::remove_files);
        cgroup.into_iter().for_each(Cgroup::remove);
        Ok((progress, !record.is_damaged))
    }

    /// Whether the folder has been emptied since `vouch`, so that a missing marker proves nothing.
    pub fn may_have_lost_markers(&self) -> bool {
        !work_dir(&self.node_dir).join(WITNESS).exists()
    }

    pub fn vouch(&self) -> Result<(), FileError> {
        let path = work_dir(&self.node_dir).join(WITNESS);
        fs::write(&path, "").at(&path)
    }

    /// Until then, the task's output file may hold what an earlier job wrote.
    pub fn has_opened_output(&self, grant: GrantId, task: u32) -> Result<bool, FileError> {
        let record = Journal::read(&path(&self.node_dir, grant, JOURNAL))?;
        Ok(record.is_some_and(|record| record.has_opened_output(task)))
    }

    /// Kills the jobs of a node that is no more, and removes their files.
    pub async fn clear(&self) -> Result<(), FileError> {
        for grant in self.markers()? {
            if let Ok(mut keeper) = self.call(grant, Call::Control).await {
                let _ = keeper.tx.send(&Directive::Kill).await;
                let ended = async {
                    while let Ok(News::Progress(Progress { ended: false, .. })) =
                        keeper.rx.recv().await
                    {}
                };
                let _ = timeout(KILL_TIMEOUT, ended).await;
            }
            self.forget(grant)?;
        }
        let folders = fs::read_dir(self.node_dir.join(Self::DEPOT)).into_iter().flatten().flatten();
        folders.for_each(|folder| Self::remove_tree(&folder.path()));
        Ok(())
    }

    pub fn forget(&self, grant: GrantId) -> Result<(), FileError> {
        for path in [SCRIPT, JOURNAL, SOCKET].map(|kind| path(&self.node_dir, grant, kind)) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed.at(&path)?,
            }
        }
        Ok(())
    }

    fn socket(&self, grant: GrantId) -> String {
        self.sockets.address(&format!("{grant}.{SOCKET}"))
    }
}

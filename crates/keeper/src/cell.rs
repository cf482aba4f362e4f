//! What a grant has to itself on its box: a cgroup, a temporary folder, and perhaps namespaces.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rota_format::file::{AtPath, FileError};
use rota_model::Memory;
use serde::{Deserialize, Serialize};

use crate::{Account, Assignment, Cgroup, Work, docker, rendezvous};

const TEMPORARY: &str = "tmp";
const SHARED_MEMORY: &str = "/dev/shm";
const RUNTIME_FOLDERS: &str = "/run/user";
/// rota's own process in the group is not the job's to pay for.
const RUNNER_BYTES: u64 = 2 << 20;
const NONE: Option<&str> = None;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cell {
    pub cgroup: Option<Cgroup>,
    pub temporary: PathBuf,
    /// For `XDG_RUNTIME_DIR`.
    pub runtime: PathBuf,
    /// The socket of a Docker daemon, whose containers are to join the job.
    pub docker: Option<PathBuf>,
}

impl Cell {
    /// The calling process moves into the namespaces, and so do all that it starts.
    pub fn make(assignment: &Assignment) -> Result<Self, FileError> {
        let (site, account) = (&assignment.site, assignment.account.as_ref());
        let prefix = format!("rota-{}-", assignment.job);
        let folder = tempfile::TempDir::with_prefix_in(prefix, &site.scratch).at(&site.scratch)?;
        let temporary = folder.path().join(TEMPORARY);
        make_private(&temporary, account).at(&temporary)?;
        // As in /tmp, so that a script can remove its own folder.
        fs::set_permissions(&folder, Permissions::from_mode(0o1733)).at(folder.path())?;
        let runtime = if site.has_namespaces { seclude(assignment)? } else { None };
        let cgroup = site.tree.as_ref().map(|tree| confine(tree, assignment)).transpose()?;
        let _ = folder.keep();
        let docker = docker::daemon_of(&assignment.environment);
        Ok(Self {
            cgroup,
            docker,
            runtime: runtime.unwrap_or_else(|| temporary.clone()),
            temporary,
        })
    }

    /// The group that the runner goes into.
    pub fn inner_cgroup(&self) -> Result<Option<Cgroup>, FileError> {
        let inner = |cgroup: &Cgroup| {
            if self.docker.is_some() { cgroup.beside_containers() } else { Ok(cgroup.clone()) }
        };
        self.cgroup.as_ref().map(inner).transpose()
    }

    /// Leaves the temporary folder as a first task would find it.
    pub fn tidy(&self) {
        let left = self.temporary.read_dir().into_iter().flatten().flatten();
        for entry in left.filter(|it| {
            !docker::is_own_file(&it.file_name()) && it.file_name() != rendezvous::FOLDER
        }) {
            fs::remove_file(entry.path()).unwrap_or_else(|_| Work::remove_tree(&entry.path()));
        }
    }

    pub fn remove_files(&self) {
        Work::remove_tree(&self.temporary);
        self.wrapper().into_iter().for_each(Work::remove_tree);
    }

    /// systemd-tmpfiles deletes old files in /tmp, unless a folder above them is locked. A script may
    /// want the lock of its own folder.
    pub fn lock_files(&self) -> Option<File> {
        File::open(self.wrapper()?).ok().inspect(|folder| _ = folder.try_lock_shared())
    }

    /// The folder around the temporary one. A journal of 0.1.0 has none.
    fn wrapper(&self) -> Option<&Path> {
        self.temporary.parent().filter(|_| self.temporary.ends_with(TEMPORARY))
    }
}

fn make_private(folder: &Path, account: Option<&Account>) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(folder)?;
    account.map_or(Ok(()), |account| chown(folder, Some(account.uid), Some(account.gid)))
}

fn confine(tree: &Cgroup, assignment: &Assignment) -> Result<Cgroup, FileError> {
    let group = tree.add(&format!("grant-{}", assignment.grant))?;
    tree.limit_memory_gently(assignment.box_memory_bytes);
    group.limit_cpus(assignment.charge.cpus);
    if assignment.spec.demand.memory != Memory::Share {
        group
            .limit_memory(assignment.charge.memory_bytes.saturating_add(RUNNER_BYTES))
            .inspect_err(|_| group.remove())?;
    }
    Ok(group)
}

/// Hides the GPUs of others. And when a user other than root logs out, systemd deletes their shared
/// memory, their IPC objects and their runtime folder, so the job gets its own. So does
/// any wide job, since MPI names its shared memory after a host name that boxes may share. Returns that folder.
fn seclude(assignment: &Assignment) -> Result<Option<PathBuf>, FileError> {
    let user = assignment.account.as_ref().filter(|it| it.uid != 0 || assignment.hosts.len() > 1);
    let hidden: Vec<_> =
        assignment.hidden_devices.iter().filter(|device| device.exists()).collect();
    if user.is_none() && hidden.is_empty() {
        return Ok(None);
    }
    let ipc = user.map_or(CloneFlags::empty(), |_| CloneFlags::CLONE_NEWIPC);
    // The box's later mounts still reach the job.
    let entered = unshare(CloneFlags::CLONE_NEWNS | ipc)
        .and_then(|()| mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE));
    entered.map_err(io::Error::from).at(Path::new("/"))?;
    for device in hidden {
        mount(Some("/dev/null"), device, NONE, MsFlags::MS_BIND, NONE)
            .map_err(io::Error::from)
            .at(device)?;
    }
    let Some(user) = user else { return Ok(None) };
    let cover = |folder: &str, options: &str| {
        let (folder, flags) = (Path::new(folder), MsFlags::MS_NOSUID | MsFlags::MS_NODEV);
        if !folder.is_dir() || is_needed(folder, assignment) {
            return Ok(false);
        }
        let mounted = mount(Some("tmpfs"), folder, Some("tmpfs"), flags, Some(options));
        mounted.map(|()| true).map_err(io::Error::from).at(folder)
    };
    cover(SHARED_MEMORY, "mode=1777")?;
    // At its usual path, which Podman remembers.
    let runtime = cover(RUNTIME_FOLDERS, "mode=755")?
        .then(|| Path::new(RUNTIME_FOLDERS).join(user.uid.to_string()));
    if let Some(folder) = &runtime {
        make_private(folder, Some(user)).at(folder)?;
    }
    Ok(runtime)
}

pub(crate) fn needs_shared_memory_of_box(assignment: &Assignment) -> bool {
    is_needed(Path::new(SHARED_MEMORY), assignment)
}

/// Whether the job is known to use what the box has in `folder`.
fn is_needed(folder: &Path, assignment: &Assignment) -> bool {
    let Assignment { spec, script, environment, site, node_dir, workdir, .. } = assignment;
    let name = folder.as_os_str().as_bytes();
    let files = [false, true].into_iter().filter_map(|stderr| spec.io.file(stderr));
    let paths = [workdir.as_os_str(), site.scratch.as_os_str(), node_dir.as_os_str()];
    let words = spec.command.iter().map(AsRef::as_ref).chain(paths).map(OsStr::as_bytes);
    // Every session's variables name its runtime folder.
    let variables = (folder == Path::new(SHARED_MEMORY)).then_some(&environment.variables[..]);
    let mut texts =
        words.chain(files.map(|file| file.bytes())).chain(script.as_deref()).chain(variables);
    texts.any(|text| text.windows(name.len()).any(|part| part == name))
}

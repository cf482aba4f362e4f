//! Control groups, v2 and v1. A node has a tree of its own, with one group for each grant.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use procfs::process::Process;
use rota_format::file::{AtPath, FileError};
use rota_model::Usage;
use serde::{Deserialize, Serialize};

/// Under v2, beside the trees. There a stop of the daemon's service or session does not reach them.
const KEEPERS: &str = "rota-keepers";
const CPU_PERIOD_MICROS: u64 = 100_000;

/// The folder of each controller that may be used. Under v2 they are one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    is_v2: bool,
    memory: PathBuf,
    cpu: Option<PathBuf>,
    cpuacct: Option<PathBuf>,
    freezer: Option<PathBuf>,
    /// As `/proc/PID/cgroup` names it.
    name: PathBuf,
}

/// How many of a group's processes the kernel has killed for memory.
pub(crate) struct KillCount(File);

/// Where this process is in the hierarchy of a v1 controller, or with None in that of v2: the
/// hierarchy's mount, the name of the group at that mount, and the way down from there.
fn own_place(controller: Option<&str>) -> Option<(PathBuf, PathBuf, PathBuf)> {
    let me = Process::myself().ok()?;
    let group = me.cgroups().ok()?.into_iter().find(|group| match controller {
        Some(name) => group.controllers.iter().any(|other| other == name),
        None => group.hierarchy == 0,
    })?;
    me.mountinfo().ok()?.into_iter().find_map(|mount| {
        let is_it = match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2",
        };
        let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok().filter(|_| is_it)?;
        Some((mount.mount_point, mount.root.into(), below.into()))
    })
}

fn write(dir: &Path, file: &str, value: impl ToString) -> Result<(), FileError> {
    let path = dir.join(file);
    // Not `fs::write`, which would try to create a file that this kernel lacks.
    let opened = File::options().write(true).open(&path);
    opened
        .and_then(|mut file| io::Write::write_all(&mut file, value.to_string().as_bytes()))
        .at(&path)
}

fn read(dir: &Path, file: &str) -> String {
    fs::read_to_string(dir.join(file)).unwrap_or_default()
}

/// From lines like `oom_kill 1`.
fn field(text: &str, key: &str) -> u64 {
    let value =
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or(0)
}

/// Lets the groups below a v2 group use a controller.
fn delegate(dir: &Path, controller: &str) -> bool {
    read(dir, "cgroup.subtree_control").split_whitespace().any(|name| name == controller)
        || write(dir, "cgroup.subtree_control", format!("+{controller}")).is_ok()
}

/// A group and all below it, as containers make them, the deepest first.
fn with_subgroups(dir: &Path) -> Vec<PathBuf> {
    let (mut groups, mut next) = (vec![dir.to_owned()], 0);
    while let Some(entries) = groups.get(next).map(fs::read_dir) {
        let entries = entries.into_iter().flatten().flatten();
        groups.extend(
            entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()),
        );
        next += 1;
    }
    groups.reverse();
    groups
}

impl Cgroup {
    /// Makes a node's tree. None if this process may not limit memory.
    pub fn tree(name: &str) -> Option<Self> {
        let tree = Self::v2_base().or_else(Self::v1_base)?.child(name);
        tree.make_tree().ok().map(|()| tree)
    }

    /// The highest group that this process may change: the root, or the one that systemd gives a user.
    fn v2_base() -> Option<Self> {
        let (mount, root, own) = own_place(None)?;
        let is_ours = |below: &&Path| {
            access(&mount.join(below).join("cgroup.procs"), AccessFlags::W_OK).is_ok()
        };
        let below = own.ancestors().filter(is_ours).last()?;
        let dir = Some(mount.join(below)).filter(|dir| delegate(dir, "memory"))?;
        let (cpu, also) = (delegate(&dir, "cpu").then(|| dir.clone()), Some(dir.clone()));
        Some(Self {
            is_v2: true,
            memory: dir,
            cpu,
            cpuacct: also.clone(),
            freezer: also,
            name: root.join(below),
        })
    }

    /// This process's own groups, whose limits then hold for the jobs too.
    fn v1_base() -> Option<Self> {
        let own = |controller| {
            let (mount, _, below) = own_place(Some(controller))?;
            Some(mount.join(below)).filter(|dir| access(dir, AccessFlags::W_OK).is_ok())
        };
        let (_, root, below) = own_place(Some("memory"))?;
        let [cpu, cpuacct, freezer] = ["cpu", "cpuacct", "freezer"].map(own);
        Some(Self {
            is_v2: false,
            memory: own("memory")?,
            cpu,
            cpuacct,
            freezer,
            name: root.join(below),
        })
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        let [cpu, cpuacct, freezer] = [&self.cpu, &self.cpuacct, &self.freezer]
            .map(|dir| dir.as_ref().map(|dir| dir.join(name)));
        Self {
            is_v2: self.is_v2,
            memory: self.memory.join(name),
            cpu,
            cpuacct,
            freezer,
            name: self.name.join(name),
        }
    }

    pub fn limits_cpus(&self) -> bool {
        self.cpu.is_some()
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    fn dirs(&self) -> BTreeSet<&PathBuf> {
        [&self.cpu, &self.cpuacct, &self.freezer]
            .into_iter()
            .flatten()
            .chain([&self.memory])
            .collect()
    }

    fn make(&self) -> Result<(), FileError> {
        self.dirs().into_iter().try_for_each(|dir| match fs::create_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            // Runtimes read their limits there, in order to size their heaps and pools.
            made => {
                made.and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755))).at(dir)
            }
        })
    }

    fn make_tree(&self) -> Result<(), FileError> {
        self.make()?;
        if self.is_v2 {
            write(
                &self.memory,
                "cgroup.subtree_control",
                if self.limits_cpus() { "+memory +cpu" } else { "+memory" },
            )?;
        }
        Ok(())
    }

    /// Makes a group in this tree.
    pub(crate) fn add(&self, name: &str) -> Result<Self, FileError> {
        let group = self.child(name);
        // The last process of an earlier daemon removes the tree if it finds it empty.
        group.make().or_else(|_| self.make_tree().and_then(|()| group.make()))?;
        Ok(group)
    }

    /// Under v2 a group that has processes can have no groups with limits of their own below it.
    /// So where containers may join the job, its tasks go one level down.
    pub(crate) fn beside_containers(&self) -> Result<Self, FileError> {
        if self.is_v2 { self.add("tasks") } else { Ok(self.clone()) }
    }

    /// With no swap, which would only turn a quick end into a box that crawls.
    pub(crate) fn limit_memory(&self, bytes: u64) -> Result<(), FileError> {
        if self.is_v2 {
            let _ = write(&self.memory, "memory.swap.max", 0);
            return write(&self.memory, "memory.max", bytes);
        }
        // The second limit includes the first, so which must change first depends on the direction.
        let first = write(&self.memory, "memory.limit_in_bytes", bytes);
        if write(&self.memory, "memory.memsw.limit_in_bytes", bytes).is_err() {
            let _ = write(&self.memory, "memory.swappiness", 0);
        }
        first.or_else(|_| write(&self.memory, "memory.limit_in_bytes", bytes))
    }

    /// Does nothing while more is in use. v1 refuses that by itself, and v2 would kill for it.
    pub(crate) fn limit_memory_gently(&self, bytes: u64) {
        let is_set = || read(&self.memory, "memory.max").trim().parse() == Ok(bytes);
        if !self.is_v2 || (!is_set() && self.usage().peak_bytes <= bytes) {
            let _ = self.limit_memory(bytes);
        }
    }

    pub(crate) fn limit_cpus(&self, cpus: u32) {
        let (Some(dir), quota) = (&self.cpu, u64::from(cpus) * CPU_PERIOD_MICROS) else { return };
        // v1 refuses a quota above that of a group further up, which then holds.
        let _ = write(dir, if self.is_v2 { "cpu.max" } else { "cpu.cfs_quota_us" }, quota);
    }

    /// For `clone3`, which starts a process inside a v2 group.
    pub(crate) fn door(&self) -> Option<File> {
        self.is_v2.then(|| File::open(&self.memory).ok())?
    }

    /// The process must have one thread. Moving a whole process waits for an RCU grace period of
    /// several milliseconds, which v1 spares a thread that moves itself.
    pub(crate) fn enter(&self) -> Result<(), FileError> {
        self.dirs()
            .into_iter()
            .try_for_each(|dir| write(dir, if self.is_v2 { "cgroup.procs" } else { "tasks" }, 0))
    }

    /// Takes this process out of the daemon's group.
    pub(crate) fn shelter(&self) {
        if self.is_v2 {
            let dir = self.memory.with_file_name(KEEPERS);
            let _ = fs::create_dir(&dir);
            let _ = write(&dir, "cgroup.procs", 0);
        }
    }

    pub(crate) fn processes(&self) -> Vec<i32> {
        let lists = with_subgroups(&self.memory).into_iter().map(|dir| read(&dir, "cgroup.procs"));
        // A process of another PID namespace shows as 0.
        lists
            .flat_map(|list| {
                list.lines()
                    .filter_map(|pid| pid.parse().ok())
                    .filter(|pid| *pid > 0)
                    .collect::<Vec<_>>()
            })
            .collect()
    }

    /// A group that v1 has frozen cannot even be killed. So there `stop` signals the processes
    /// while none of them can fork, and the group is thawed again.
    pub(crate) fn freeze(&self, stop: impl FnOnce()) {
        match &self.freezer {
            Some(dir) if self.is_v2 && write(dir, "cgroup.freeze", 1).is_ok() => {}
            Some(dir) if write(dir, "freezer.state", "FROZEN").is_ok() => {
                // One that waits for a dead mount never freezes.
                let tries =
                    (0..100).take_while(|_| read(dir, "freezer.state").trim() == "FREEZING");
                tries.for_each(|_| sleep(Duration::from_millis(1)));
                stop();
                self.thaw();
            }
            _ => stop(),
        }
    }

    /// Returns whether that was enough, with no signal to undo.
    pub(crate) fn thaw(&self) -> bool {
        let Some(dir) = &self.freezer else { return false };
        if !self.is_v2 {
            let _ = write(dir, "freezer.state", "THAWED");
        }
        self.is_v2 && write(dir, "cgroup.freeze", 0).is_ok()
    }

    pub(crate) fn kill(&self) {
        if self.is_v2 {
            let _ = write(&self.memory, "cgroup.kill", 1);
        }
    }

    pub(crate) fn kill_count(&self) -> Option<KillCount> {
        File::open(self.memory.join(if self.is_v2 {
            "memory.events"
        } else {
            "memory.oom_control"
        }))
        .ok()
        .map(KillCount)
    }

    /// As of now. Cached files do not count, since they give way before anything is killed.
    pub(crate) fn usage(&self) -> Usage {
        let (memory, cpu) = (read(&self.memory, "memory.stat"), self.cpuacct.as_deref());
        let (kinds, cpu_nanos) = match self.is_v2 {
            true => (
                ["anon", "shmem"],
                cpu.map(|dir| field(&read(dir, "cpu.stat"), "usage_usec") * 1000),
            ),
            false => (
                ["total_rss", "total_shmem"],
                cpu.and_then(|dir| read(dir, "cpuacct.usage").trim().parse().ok()),
            ),
        };
        let peak_bytes = kinds.iter().map(|kind| field(&memory, kind)).sum();
        Usage { cpu_time: Duration::from_nanos(cpu_nanos.unwrap_or(0)), peak_bytes }
    }

    /// With cached files.
    pub(crate) fn peak_bytes(&self) -> u64 {
        let file = if self.is_v2 { "memory.peak" } else { "memory.max_usage_in_bytes" };
        read(&self.memory, file).trim().parse().unwrap_or(0)
    }

    /// Whatever has processes stays.
    pub(crate) fn remove(&self) {
        for dir in self.dirs().into_iter().filter(|dir| fs::remove_dir(dir).is_err()) {
            with_subgroups(dir).into_iter().for_each(|dir| _ = fs::remove_dir(dir));
        }
    }

    /// A tree stays while it has any group.
    pub fn remove_if_empty(&self) {
        self.dirs().into_iter().for_each(|dir| _ = fs::remove_dir(dir));
    }
}

impl KillCount {
    pub fn read(&self) -> u64 {
        let mut bytes = [0; 256];
        let length = self.0.read_at(&mut bytes, 0).unwrap_or(0);
        field(&String::from_utf8_lossy(&bytes[..length]), "oom_kill")
    }
}

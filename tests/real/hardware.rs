//! Boxes made of namespaces: each has a network interface, a small disk and a boot id.
//!
//! The namespaces have no names and go with their processes, so the host's network is untouched.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::run::{Run, destroy, is_alive, until};

/// For `must_skip`.
pub const NEEDS: &[&str] = &["root", "ip", "nft", "nsenter", "mkfs.ext4", "xfs_io"];
const DISK_BYTES: u64 = 96 << 20;

pub struct Hardware {
    root: PathBuf,
    /// A process in each network namespace. The first is the switch's.
    holders: Vec<Child>,
}

fn hold_namespace() -> Child {
    let mut holder = Command::new("unshare");
    holder
        .args(["--net", "sh", "-c", "echo; exec cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut holder = holder.spawn().unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    holder
}

fn network_of(pid: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/net")).ok()
}

impl Hardware {
    pub fn new(root: &Path, size: u8) -> Self {
        let hardware =
            Self { root: root.into(), holders: (0..=size).map(|_| hold_namespace()).collect() };
        hardware.shell(0, "ip link add switch up type bridge");
        for node in 1..=size {
            let pid = hardware.holder(node);
            hardware.shell(
                0,
                &format!(
                    "ip link add port{node} up master switch type veth peer name eth0 netns {pid}"
                ),
            );
            hardware.shell(node, "ip link set lo up && ip link set eth0 up");
            hardware.renumber(node, 0);
            fs::create_dir(hardware.file(node, "")).unwrap();
            File::create(hardware.file(node, "img")).unwrap().set_len(DISK_BYTES).unwrap();
            // No blocks are kept back for root, so that a full disk is full for the daemon too.
            Command::new("mkfs.ext4")
                .args(["-q", "-m0", "-b4096"])
                .arg(hardware.file(node, "img"))
                .ok();
            hardware.power_on(node);
        }
        hardware
    }

    fn holder(&self, node: u8) -> i32 {
        self.holders[usize::from(node)].id().cast_signed()
    }

    fn file(&self, node: u8, extension: &str) -> PathBuf {
        self.root.join(format!("n{node}")).with_extension(extension)
    }

    fn enter(&self, node: u8) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.holder(node).to_string()]);
        command
    }

    /// Runs in the box's network namespace.
    pub fn shell(&self, node: u8, text: &str) {
        self.enter(node).args(["sh", "-ec", text]).ok();
    }

    /// Runs on the box whatever is added as arguments.
    pub fn boot(&self, node: u8) -> Command {
        let script = r#"mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@""#;
        let mut command = self.enter(node);
        command.args(["unshare", "--mount", "sh", "-c", script]).arg(self.file(node, "boot"));
        command
    }

    /// Gives the box the address `10.0.SUBNET.NODE`, and no other.
    pub fn renumber(&self, node: u8, subnet: u8) {
        self.shell(
            node,
            &format!("ip address flush eth0; ip address add 10.0.{subnet}.{node}/16 dev eth0"),
        );
    }

    /// `deaf` no longer hears `speaker`, which still hears it.
    pub fn block(&self, speaker: u8, deaf: u8) {
        let chain =
            "add table ip cut; add chain ip cut input { type filter hook input priority 0; }";
        self.shell(
            deaf,
            &format!("nft '{chain}; add rule ip cut input ip saddr 10.0.0.{speaker} drop'"),
        );
    }

    pub fn heal(&self) {
        (1..self.holders.len() as u8).for_each(|node| self.shell(node, "nft flush ruleset"));
    }

    /// Takes whatever room the disk has now.
    pub fn fill_disk(&self, node: u8) {
        let mut filler = File::options()
            .create(true)
            .append(true)
            .open(self.file(node, "").join("filler"))
            .unwrap();
        for piece in [1 << 20, 4096] {
            while std::io::Write::write_all(&mut filler, &vec![0; piece]).is_ok() {}
        }
    }

    pub fn free_disk(&self, node: u8) {
        fs::remove_file(self.file(node, "").join("filler")).unwrap();
        // Or a power cut would bring the file back.
        File::open(self.file(node, "")).unwrap().sync_all().unwrap();
    }

    /// While it is frozen, every write to the disk waits.
    pub fn freeze_disk(&self, node: u8, is_frozen: bool) {
        let verb = if is_frozen { "--freeze" } else { "--unfreeze" };
        Command::new("fsfreeze").arg(verb).arg(self.file(node, "")).ok();
    }

    /// The processes on the box.
    pub fn processes(&self, node: u8) -> Vec<Pid> {
        let (holder, all) =
            (self.holder(node), procfs::process::all_processes().unwrap().flatten());
        let network = network_of(holder).unwrap();
        let is_here = |pid: &i32| {
            *pid != holder && network_of(*pid).as_ref() == Some(&network) && is_alive(*pid)
        };
        all.map(|process| process.pid).filter(is_here).map(Pid::from_raw).collect()
    }

    pub fn cut_power(&self, nodes: &[u8]) {
        let processes = || nodes.iter().flat_map(|node| self.processes(*node));
        let signal = |signal| processes().inspect(|pid| _ = kill(*pid, signal)).count();
        // Stopped first, so that none lives to record another's death.
        until("the processes to stop", || signal(Signal::SIGSTOP) == signal(Signal::SIGSTOP));
        until("the processes to end", || processes().map(destroy).count() == 0);
        for &node in nodes {
            // From here on, the file system writes nothing that it has not written.
            Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(self.file(node, "")).ok();
        }
        for &node in nodes {
            // Other boxes' namespaces keep the old file mounted, so the disk goes on as a copy.
            Command::new("cp").args([self.file(node, "img"), self.file(node, "copy")]).ok();
            fs::rename(self.file(node, "copy"), self.file(node, "img")).unwrap();
            Command::new("umount").arg("--lazy").arg(self.file(node, "")).ok();
            self.power_on(node);
        }
    }

    fn power_on(&self, node: u8) {
        fs::write(self.file(node, "boot"), fs::read("/proc/sys/kernel/random/uuid").unwrap())
            .unwrap();
        Command::new("mount")
            .args(["-o", "loop"])
            .args([self.file(node, "img"), self.file(node, "")])
            .ok();
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        for node in 1..self.holders.len() as u8 {
            Command::new("umount").arg("--lazy").arg(self.file(node, "")).outcome();
        }
        for holder in &mut self.holders {
            let _ = holder.kill().and(holder.wait());
        }
    }
}

//! A cluster of real nodes in a temporary folder, and the means to drive it as a user does.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::net::Ipv4Addr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{FDTarget, Process};
use serde_json::Value;
use tempfile::TempDir;

use crate::hardware::Hardware;
use crate::run::{PATIENCE, Run, destroy, is_alive, until};

/// Shell text that returns once the test has called `open_gate`.
pub const GATE: &str = "until [ -e gate ]; do sleep 0.02; done";

/// Nodes are numbered from 1, and named `n1`, `n2` and so on.
pub struct Lab {
    /// Without it the nodes share this box's disk and its loopback.
    pub hardware: Option<Hardware>,
    root: TempDir,
    /// Each lab has loopback addresses of its own, so a node that restarts finds its port free.
    subnet: u32,
    daemons: Mutex<BTreeMap<u8, Child>>,
}

impl Lab {
    pub fn empty() -> Self {
        static LABS: AtomicU32 = AtomicU32::new(0);
        let root = tempfile::Builder::new().prefix("rota-test-").tempdir().unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        let subnet = (std::process::id() * 251 + LABS.fetch_add(1, Relaxed)) % 0xfe00 + 0x100;
        let lab = Self { hardware: None, root, subnet, daemons: Mutex::default() };
        fs::create_dir(lab.path("")).unwrap();
        fs::set_permissions(lab.path(""), Permissions::from_mode(0o1777)).unwrap();
        lab
    }

    /// Returns when all the nodes are up, with 2 CPUs each, and the voters are chosen.
    pub fn of(size: u8) -> Self {
        let lab = Self::empty();
        lab.form(size);
        lab
    }

    /// Each node has a disk, a network interface and a boot of its own.
    pub fn of_boxes(size: u8) -> Self {
        let mut lab = Self::empty();
        lab.hardware = Some(Hardware::new(lab.root.path(), size));
        lab.form(size);
        lab
    }

    fn form(&self, size: u8) {
        self.start(1, "");
        (2..=size).for_each(|node| self.join(node, 1));
        self.await_health(size);
    }

    /// Returns when node 1 sees `size` nodes up, and as many voters as that calls for.
    pub fn await_health(&self, size: u8) {
        let voters = [5, 3, 1].into_iter().find(|voters| *voters <= size).unwrap();
        let began = Instant::now();
        until("the cluster to form", || {
            let status = self.rota(1, "status --json").outcome().stdout;
            assert!(began.elapsed() < PATIENCE / 2, "the cluster does not form: {status}");
            let Ok(status) = serde_json::from_str::<Value>(&status) else { return false };
            let count = |key: &str, value: Value| {
                status["nodes"].as_array().unwrap().iter().filter(|n| n[key] == value).count()
            };
            status["stale"] == false
                && status["nodes"].as_array().unwrap().len() == usize::from(size)
                // Jobs that fail on purpose can make a box suspect.
                && count("state", "up".into()) + count("state", "suspect".into()) == usize::from(size)
                && count("voter", true.into()) == usize::from(voters)
        });
    }

    pub fn dir(&self, node: u8) -> PathBuf {
        self.root.path().join(format!("n{node}"))
    }

    /// In the folder that commands and jobs run in.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("home").join(name)
    }

    pub fn address(&self, node: u8) -> Ipv4Addr {
        Ipv4Addr::from(127 << 24 | self.subnet << 8 | u32::from(node))
    }

    /// `rota` with these arguments, quoted as for a shell.
    pub fn rota(&self, node: u8, arguments: &str) -> Command {
        let copy = self.root.path().join("rota");
        let program = if copy.exists() { &copy } else { Path::new(env!("CARGO_BIN_EXE_rota")) };
        let mut command = Command::new(program);
        command.args(shell_words::split(arguments).unwrap()).stdin(Stdio::null());
        // No node may hold up the sleep of the box that runs the tests.
        command.env("DBUS_SYSTEM_BUS_ADDRESS", self.bus_address());
        // Those boxes share this folder, but with a boot of their own each they cannot prove it.
        command.envs(self.hardware.iter().map(|_| ("ROTA_ANY_COPY", "1")));
        command.env("ROTA_DIR", self.dir(node)).current_dir(self.path(""));
        command
    }

    /// Shell text for a job, in which `rota` is this build.
    pub fn with_rota(&self, text: &str) -> String {
        let program = self.rota(1, "").get_program().to_owned();
        format!("PATH={}:$PATH; {text}", Path::new(&program).parent().unwrap().display())
    }

    pub fn bus_address(&self) -> String {
        format!("unix:path={}", self.path("bus").display())
    }

    /// Other users may have no way to the build folder.
    pub fn share_binary(&self) {
        // A copy made by this process could still be open in another test's child when it is run.
        Command::new("cp").arg(env!("CARGO_BIN_EXE_rota")).arg(self.root.path()).ok();
    }

    /// `options` override the defaults.
    pub fn up(&self, node: u8, options: &str) -> Command {
        let mut command = self.rota(node, &format!("up {options}"));
        let defaults = [
            ("--name", format!("n{node}")),
            (
                "--listen",
                if self.hardware.is_some() {
                    "0.0.0.0".into()
                } else {
                    self.address(node).to_string()
                },
            ),
            ("--cpus", "2".into()),
            ("--mem", "2G".into()),
        ];
        for (option, value) in defaults.iter().filter(|(option, _)| !options.contains(option)) {
            command.arg(option).arg(value);
        }
        command.env("TMPDIR", self.path(""));
        match &self.hardware {
            Some(hardware) => wrap(hardware.boot(node), &command),
            None => command,
        }
    }

    pub fn start(&self, node: u8, options: &str) {
        self.start_with(node, &mut self.up(node, options));
    }

    /// Returns when the node takes commands.
    pub fn start_with(&self, node: u8, up: &mut Command) {
        let log = File::options().create(true).append(true).open(self.log_path(node)).unwrap();
        let starts = || self.log(node).matches(" is up on ").count();
        let before = starts();
        let child = up.stdout(Stdio::null()).stderr(log).process_group(0).spawn().unwrap();
        let pid = child.id().cast_signed();
        assert!(self.daemons.lock().unwrap().insert(node, child).is_none());
        until("a node to start", || {
            assert!(is_alive(pid), "n{node} did not start");
            starts() > before
        });
    }

    pub fn join(&self, node: u8, inviter: u8) {
        self.start(node, &format!("--join {}", self.rota(inviter, "invite").ok()));
    }

    pub fn pid(&self, node: u8) -> Pid {
        Pid::from_raw(self.daemons.lock().unwrap()[&node].id().cast_signed())
    }

    /// That of the node's tree of cgroups.
    pub fn cgroup_name(&self, node: u8) -> String {
        let folder = fs::metadata(self.dir(node)).unwrap();
        format!("rota-{}-{}", folder.dev(), folder.ino())
    }

    pub fn has_process_in_state(&self, state: char) -> bool {
        let mut stats =
            self.processes().into_iter().flat_map(|pid| Process::new(pid.as_raw())?.stat());
        stats.any(|stat| stat.state == state && !stat.comm.starts_with("rota"))
    }

    pub fn signal(&self, node: u8, signal: Signal) {
        kill(self.pid(node), signal).unwrap();
    }

    /// Returns when the daemon is gone.
    pub fn end(&self, node: u8, signal: Signal) {
        self.signal(node, signal);
        let mut child = self.daemons.lock().unwrap().remove(&node).unwrap();
        child.wait().unwrap();
    }

    pub fn kill(&self, node: u8) {
        self.end(node, Signal::SIGKILL);
    }

    /// Waits for a daemon to stop by itself.
    #[track_caller]
    pub fn await_exit(&self, node: u8, message: &str) {
        let has_exited =
            || self.daemons.lock().unwrap().get_mut(&node).unwrap().try_wait().unwrap().is_some();
        until("a daemon to exit", has_exited);
        self.daemons.lock().unwrap().remove(&node);
        assert!(self.log(node).lines().last().unwrap().contains(message), "{}", self.log(node));
    }

    /// Ends every process of these boxes, and loses what they had not flushed.
    pub fn cut_power(&self, nodes: &[u8]) {
        self.hardware.as_ref().unwrap().cut_power(nodes);
        nodes.iter().for_each(|node| self.kill(*node));
    }

    /// Empties a node's folder, as a reinstall does.
    pub fn wipe(&self, node: u8) {
        Command::new("find").arg(self.dir(node)).args(["-mindepth", "1", "-delete"]).ok();
    }

    fn log_path(&self, node: u8) -> PathBuf {
        self.dir(node).with_extension("log")
    }

    pub fn log(&self, node: u8) -> String {
        fs::read_to_string(self.log_path(node)).unwrap_or_default()
    }

    pub fn status(&self, node: u8) -> Value {
        self.rota(node, "status --json").json()
    }

    /// What `asked` says of `node`, or null.
    pub fn node(&self, asked: u8, node: u8) -> Value {
        let status = self.status(asked);
        let mut nodes = status["nodes"].as_array().unwrap().iter();
        nodes.find(|entry| entry["name"] == format!("n{node}")).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn await_voters(&self, asked: u8, expected: &[u8]) {
        until(&format!("the voters to be {expected:?}"), || {
            let status = self.status(asked);
            let voters =
                status["nodes"].as_array().unwrap().iter().filter(|node| node["voter"] == true);
            voters.map(|node| number(&node["name"])).eq(expected.iter().copied())
        });
    }

    pub fn leader(&self, asked: u8) -> u8 {
        number(&self.status(asked)["leader"])
    }

    pub fn policy(&self, text: &str) {
        self.write("policy.toml", text);
        self.rota(1, "policy apply policy.toml").ok();
    }

    /// A policy from `deploy`, with some of its text replaced.
    pub fn example(&self, name: &str, changes: &[(&str, &str)]) {
        let text = fs::read_to_string(format!("{}/deploy/{name}.toml", env!("CARGO_MANIFEST_DIR")));
        self.policy(&changes.iter().fold(text.unwrap(), |text, (old, new)| {
            assert!(text.contains(old), "{old}");
            text.replace(old, new)
        }));
    }

    /// Returns when the cluster is whole again, under another leader or the same.
    pub fn kill_leader(&self, size: u8) {
        let leader = self.leader(1);
        self.kill(leader);
        self.start(leader, "");
        self.await_health(size);
    }

    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) {
        until(&format!("job {id} to be {state}"), || self.job(1, id)["state"] == state);
    }

    #[track_caller]
    pub fn await_why(&self, id: &str, text: &str) {
        let mut last = String::new();
        until(&format!("job {id} to say {text:?}"), || {
            let why = self.rota(1, &format!("why {id}")).ok();
            if why != last {
                println!("{why}");
                last = why;
            }
            last.contains(text)
        });
    }

    /// Submits shell text, and returns the job's id.
    pub fn submit(&self, node: u8, options: &str, text: &str) -> String {
        self.rota(node, &format!("submit {options} -- sh -c")).arg(text).ok()
    }

    pub fn job(&self, node: u8, id: &str) -> Value {
        self.rota(node, &format!("job {id} --json")).json()
    }

    /// The job's record, once it has ended in whatever way.
    pub fn ended(&self, node: u8, id: &str) -> Value {
        self.rota(node, &format!("wait {id}")).outcome();
        self.job(node, id)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// As a program of shell text.
    pub fn install(&self, name: &str, text: &str) {
        self.write("text", format!("#!/bin/sh\n{text}"));
        // A file that this process has open for writing could not be run.
        Command::new("install").args([self.path("text"), self.path(name)]).ok();
    }

    /// Empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_lines(&self, name: &str, count: usize) -> Vec<String> {
        until(&format!("{count} lines in {name}"), || {
            self.read(name).matches('\n').count() >= count
        });
        self.read(name).lines().map(String::from).collect()
    }

    pub fn open_gate(&self) {
        self.write("gate", "");
    }

    /// The keepers, jobs and commands that came from this lab.
    fn processes(&self) -> Vec<Pid> {
        let is_inside = |path: &Path| path.starts_with(self.root.path());
        let is_keeper = |process: &Process| {
            let mut files = process.fd().into_iter().flatten().flatten();
            process.stat().is_ok_and(|stat| stat.comm.starts_with("rota-"))
                && files.any(|file| matches!(file.target, FDTarget::Path(path) if is_inside(&path)))
        };
        let all = procfs::process::all_processes().unwrap().flatten();
        all.filter(|process| process.cwd().is_ok_and(|cwd| is_inside(&cwd)) || is_keeper(process))
            .map(|process| Pid::from_raw(process.pid))
            .collect()
    }
}

/// `outer`, which is made to run `inner`.
pub fn wrap(mut outer: Command, inner: &Command) -> Command {
    outer.arg(inner.get_program()).args(inner.get_args()).stdin(Stdio::null());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(inner.get_current_dir().unwrap());
    outer
}

/// The number in a node's name.
#[track_caller]
pub fn number(name: &Value) -> u8 {
    name.as_str().expect("a node's name")[1..].parse().unwrap()
}

impl Drop for Lab {
    fn drop(&mut self) {
        let daemons = self.daemons.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        for child in daemons.values_mut() {
            let _ = child.kill().and(child.wait());
        }
        until("the lab's processes to end", || {
            self.processes().into_iter().map(destroy).count() == 0
        });
        // Killed keepers leave their groups behind.
        let mut find = Command::new("find");
        find.args(["/sys/fs/cgroup", "-depth", "-type", "d", "(", "-path", ""]);
        for node in (1..10).filter(|node| self.dir(*node).exists()) {
            let tree = format!("*/{}", self.cgroup_name(node));
            find.args(["-o", "-path", &tree, "-o", "-path", &format!("{tree}/*")]);
        }
        find.args([")", "-exec", "rmdir", "{}", "+"]).outcome();
        if std::thread::panicking() {
            if std::env::var_os("ROTA_TEST_KEEP").is_some() {
                self.root.disable_cleanup(true);
                println!("kept {}", self.root.path().display());
            }
            for node in (1..10).filter(|node| self.log_path(*node).exists()) {
                let log = self.log(node);
                let last = log.lines().skip(log.lines().count().saturating_sub(40));
                last.for_each(|line| println!("n{node}: {line}"));
            }
        }
    }
}

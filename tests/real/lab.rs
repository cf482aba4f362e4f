//! A cluster of real nodes in a temporary folder, and the means to drive it as a user does.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};
use procfs::process::{FDTarget, Process};
use serde_json::Value;
use tempfile::TempDir;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Shell text that returns once the test has called `open_gate`.
pub const GATE: &str = "until [ -e gate ]; do sleep 0.02; done";

/// Nodes are numbered from 1, and named `n1`, `n2` and so on.
pub struct Lab {
    root: TempDir,
    /// Each lab has loopback addresses of its own, so a node that restarts finds its port free.
    subnet: u32,
    daemons: Mutex<BTreeMap<u8, Child>>,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn outcome(&mut self) -> Outcome;

    /// Standard output, without its last line end.
    #[track_caller]
    fn ok(&mut self) -> String {
        let outcome = self.outcome();
        assert_eq!(outcome.code, 0, "{outcome:?}");
        outcome.stdout.trim_end().into()
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    fn fails(&mut self, code: i32, message: &str) {
        let outcome = self.outcome();
        assert!(outcome.code == code && outcome.stderr.contains(message), "{outcome:?}");
    }
}

impl Run for Command {
    fn outcome(&mut self) -> Outcome {
        self.stdout(Stdio::piped()).stderr(Stdio::piped());
        finish(self.spawn().unwrap())
    }
}

pub fn finish(child: Child) -> Outcome {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let code = output.status.code().unwrap_or(-1);
    Outcome { code, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Says so if `test` must be skipped. With `ROTA_TEST_ALL` set, as in CI, none may be.
pub fn lacks_root(test: &str) -> bool {
    let lacks = !Uid::effective().is_root();
    if lacks {
        assert!(std::env::var_os("ROTA_TEST_ALL").is_none(), "{test} needs root");
        // Not `eprintln!`, which the test harness would swallow.
        writeln!(io::stderr(), "skipped {test}: it needs root").unwrap();
    }
    lacks
}

pub fn is_alive(pid: i32) -> bool {
    Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

impl Lab {
    pub fn empty() -> Self {
        static LABS: AtomicU32 = AtomicU32::new(0);
        let root = tempfile::Builder::new().prefix("rota-test-").tempdir().unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        let subnet = (std::process::id() * 251 + LABS.fetch_add(1, Relaxed)) % 0xfe00 + 0x100;
        let lab = Self { root, subnet, daemons: Mutex::default() };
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

    pub fn form(&self, size: u8) {
        self.start(1, "");
        (2..=size).for_each(|node| self.join(node, 1));
        let voters = [5, 3, 1].into_iter().find(|voters| *voters <= size).unwrap();
        until("the cluster to form", || {
            let status = self.status(1);
            let count = |key: &str, value: Value| {
                status["nodes"].as_array().unwrap().iter().filter(|n| n[key] == value).count()
            };
            count("state", "up".into()) == usize::from(size)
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
        command.env("ROTA_DIR", self.dir(node)).current_dir(self.path(""));
        command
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
            ("--listen", self.address(node).to_string()),
            ("--cpus", "2".into()),
            ("--mem", "2G".into()),
        ];
        for (option, value) in defaults.iter().filter(|(option, _)| !options.contains(option)) {
            command.arg(option).arg(value);
        }
        command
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

    pub fn signal(&self, node: u8, signal: Signal) {
        let pid = self.daemons.lock().unwrap()[&node].id();
        kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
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

    fn log_path(&self, node: u8) -> PathBuf {
        self.dir(node).with_extension("log")
    }

    pub fn log(&self, node: u8) -> String {
        fs::read_to_string(self.log_path(node)).unwrap_or_default()
    }

    pub fn status(&self, node: u8) -> Value {
        self.rota(node, "status --json").json()
    }

    pub fn leader(&self, asked: u8) -> u8 {
        number(&self.status(asked)["leader"])
    }

    pub fn policy(&self, text: &str) {
        self.write("policy.toml", text);
        self.rota(1, "policy apply policy.toml").ok();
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

/// The number in a node's name.
#[track_caller]
pub fn number(name: &Value) -> u8 {
    name.as_str().expect("a node's name")[1..].parse().unwrap()
}

impl Drop for Lab {
    fn drop(&mut self) {
        let daemons = self.daemons.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        for child in daemons.values_mut() {
            child.kill().and(child.wait()).unwrap();
        }
        until("the lab's processes to end", || {
            self.processes().into_iter().map(|pid| kill(pid, Signal::SIGKILL)).count() == 0
        });
        if std::thread::panicking() {
            for node in (1..10).filter(|node| self.log_path(*node).exists()) {
                let log = self.log(node);
                let last = log.lines().skip(log.lines().count().saturating_sub(40));
                last.for_each(|line| println!("n{node}: {line}"));
            }
        }
    }
}

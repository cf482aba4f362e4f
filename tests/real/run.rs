//! Running commands, and waiting for things.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};
use procfs::process::Process;
use serde_json::Value;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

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

/// Says so if `test` must be skipped for lack of `needs`, which are programs, or `root`. With
/// `ROTA_TEST_ALL` set, as in CI, none may be.
pub fn must_skip(test: &str, needs: &[&str]) -> bool {
    let has = |need: &str| match need {
        "root" => Uid::effective().is_root(),
        program => Command::new("sh").args(["-c", "command -v $0", program]).outcome().code == 0,
    };
    let Some(lack) = needs.iter().find(|need| !has(need)) else { return false };
    assert!(std::env::var_os("ROTA_TEST_ALL").is_none(), "{test} needs {lack}");
    // Not `eprintln!`, which the test harness would swallow.
    writeln!(io::stderr(), "skipped {test}: it needs {lack}").unwrap();
    true
}

pub fn is_alive(pid: i32) -> bool {
    Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

/// A keeper may be ended while it has its job's v1 cgroup frozen, where not even SIGKILL works.
pub fn destroy(pid: Pid) {
    let _ = kill(pid, Signal::SIGKILL);
    let groups =
        Process::new(pid.as_raw()).and_then(|process| process.cgroups()).into_iter().flatten();
    for group in
        groups.filter(|it| it.controllers == ["freezer"] && it.pathname.contains("/grant-"))
    {
        let _ = std::fs::write(
            format!("/sys/fs/cgroup/freezer{}/freezer.state", group.pathname),
            "THAWED",
        );
    }
}

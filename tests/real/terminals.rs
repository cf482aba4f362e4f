//! Terminals, through a real pty at this end too.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use nix::sys::signal::Signal;
use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::lab::{GATE, Lab, wrap};
use crate::run::{Run, must_skip, until};

/// Somebody's terminal, with a command in it.
struct Screen {
    master: File,
    client: Child,
    unread: String,
}

impl Screen {
    fn new(command: &Command) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        tcsetwinsize(&master, size(30, 100)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = || open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        let mut leader = Command::new("setsid");
        leader.arg("--ctty");
        let mut leader = wrap(leader, command);
        leader.env("TERM", "xterm").env("SHELL", "/bin/sh").env("PS1", "ready> ");
        let client = leader.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        Self { master: master.into(), client, unread: String::new() }
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Self {
        until(&format!("{text:?} on the screen"), || {
            let mut bytes = Vec::new();
            let _ = self.master.read_to_end(&mut bytes);
            print!("{}", String::from_utf8_lossy(&bytes));
            self.unread += &String::from_utf8_lossy(&bytes);
            self.unread.contains(text)
        });
        self.unread = self.unread.split_once(text).unwrap().1.into();
        self
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn exits(&mut self, code: i32) {
        until("the client to exit", || self.client.try_wait().unwrap().is_some());
        assert_eq!(self.client.wait().unwrap().code(), Some(code));
        assert!(tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ECHO));
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.client.kill().and(self.client.wait());
    }
}

fn size(ws_row: u16, ws_col: u16) -> Winsize {
    Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }
}

#[test]
fn a_shell_has_its_size_its_resizes_and_its_ctrl_c() {
    let lab = Lab::of(2);
    let mut screen = Screen::new(&lab.rota(1, "run --on n2 --pty"));
    screen.sees("ready> ").types("stty size; echo $ROTA_NODE\r").sees("30 100\r\nn2");
    tcsetwinsize(&screen.master, size(50, 70)).unwrap();
    screen.types("until stty size | grep '50 7.'; do sleep 0.02; done\r").sees("50 70");
    screen
        .types("sh -c 'echo asl\"\"eep; exec sleep 600'\r")
        .sees("asleep")
        .types("\x03")
        .sees("ready> ");
    screen.types("exit 5\r").exits(5);
    assert_eq!(lab.rota(1, "run --pty -- sh -c 'test -t 0 && cat && echo typed'").ok(), "typed");
}

#[test]
fn python_and_vim_work() {
    if must_skip("the test of Python and vim", &["python3", "vim.tiny"]) {
        return;
    }
    let lab = Lab::of(1);
    let mut python = Screen::new(&lab.rota(1, "run --pty -- python3 -q"));
    python.sees(">>> ").types("6 * 7\r").sees("42").sees(">>> ").types("\x04").exits(0);
    let mut vim = Screen::new(&lab.rota(1, "run --pty -- vim.tiny -u NONE note"));
    vim.sees("\"note\"").types("ihello\x1b:wq\r").exits(0);
    assert_eq!(lab.read("note"), "hello\n");
}

#[test]
fn a_terminal_outlives_the_leader_its_daemon_and_its_client() {
    let lab = Lab::of(3);
    let leader = lab.leader(1);
    let [desk, far] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    let mut first = Screen::new(&lab.rota(desk, &format!("run --on n{far} --pty")));
    first.sees("ready> ").types("x=4\r").sees("ready> ");
    lab.kill(leader);
    first.types("echo ${x}1\r").sees("41");
    lab.start(leader, "");
    for (node, signal, answer) in [(far, Signal::SIGKILL, 2), (desk, Signal::SIGTERM, 3)] {
        lab.end(node, signal);
        first.types(&format!("echo ${{x}}{answer}\r"));
        lab.start(node, "");
        first.sees(&format!("4{answer}"));
    }

    // More than is kept comes while nobody looks, and the job is not held up.
    first
        .types(&format!("echo ${{x}}4; {GATE}; seq 900000; echo ${{x}}5; echo > done\r"))
        .sees("44");
    drop(first);
    lab.open_gate();
    lab.await_lines("done", 1);
    let mut second = Screen::new(&lab.rota(leader, "attach 1"));
    second.sees("picked up").sees("900000\r\n45").types("~d").sees("detached").exits(0);

    let mut third = Screen::new(&lab.rota(far, "attach 1 --resume"));
    third.sees("picked up").types("echo ${x}6\r").sees("46");
    Screen::new(&lab.rota(desk, "attach 1")).sees("ready> ").types("exit ${x:-9}\r").exits(9);
    let mut fourth = Screen::new(&lab.rota(desk, "attach 1 --resume"));
    third.sees("picked up elsewhere").exits(3);
    fourth.sees("picked up").types("exit $x\r").exits(4);
}

#[test]
fn a_terminal_that_is_left_or_idle_for_too_long_is_ended() {
    let lab = Lab::of(1);
    lab.policy("terminal_grace = '1s'\n[[class]]\nname = 'brief'\nwhen = { named = true }\nidle_timeout = '2s'");
    Screen::new(&lab.rota(1, "run --pty")).sees("ready> ");
    assert_eq!(lab.ended(1, "1")["state"], "cancelled");
    assert!(lab.rota(1, "why 1").ok().contains("nobody picked its terminal up within 1s"));

    let mut idle = Screen::new(&lab.rota(1, "run --pty --class brief"));
    idle.sees("ready> ").types("timeout 4 sh -c 'while :; do :; done'; echo wor''ked\r");
    idle.sees("worked").sees("it was idle for 2s").exits(129);
}

//! Sleep, shutdown and power cuts.

use std::collections::HashMap;
use std::io::{PipeReader, Read};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use futures_util::StreamExt;
use serde_json::json;
use zbus::{Connection, MessageStream, OwnedObjectPath, Variant};

use crate::boxes::await_state;
use crate::hardware::NEEDS;
use crate::lab::{GATE, Lab};
use crate::run::{Run, must_skip, until};

/// Plays logind on a bus of its own.
struct Logind {
    runtime: tokio::runtime::Runtime,
    bus: Connection,
    messages: MessageStream,
}

impl Logind {
    fn new(lab: &Lab) -> (Self, std::process::Child) {
        let mut daemon = Command::new("dbus-daemon");
        daemon.args(["--session", "--print-address", "--address", &lab.bus_address()]);
        let mut daemon = daemon
            .current_dir(lab.path(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        daemon.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (bus, messages) = runtime.block_on(async {
            let bus =
                zbus::connection::Builder::address(&*lab.bus_address()).build().await.unwrap();
            let messages = MessageStream::from(&bus);
            bus.request_name("org.freedesktop.login1").await.unwrap();
            (bus, messages)
        });
        (Self { runtime, bus, messages }, daemon)
    }

    fn signal(&self, name: &str, is_coming: bool) {
        let (path, interface) = ("/org/freedesktop/login1", "org.freedesktop.login1.Manager");
        self.runtime
            .block_on(self.bus.emit_signal(None::<&str>, path, interface, name, &is_coming))
            .unwrap();
    }

    /// Returns when the node that has asked for a delay lets `name` go ahead.
    fn prepare_for(&mut self, name: &str) {
        let mut released = self.grant_lock("sleep:shutdown");
        self.signal(name, true);
        assert_eq!(released.read(&mut [0]).unwrap(), 0);
    }

    /// Answers one look at the sessions: there is one at the desk, and one over the network.
    fn tell_sessions(&mut self, is_idle: bool) {
        let path = OwnedObjectPath::try_from("/session").unwrap();
        let sessions = vec![("1", 1u32, "remote", "", &path), ("2", 2, "ana", "seat0", &path)];
        let facts = HashMap::from([
            ("Class", Variant::from("user")),
            ("Active", true.into()),
            ("IdleHint", is_idle.into()),
        ]);
        self.runtime.block_on(async {
            while let Some(Ok(call)) = self.messages.next().await {
                match call.header().member().map(|member| member.as_str()) {
                    Some("ListSessions") => {
                        self.bus.reply(&call.header(), &sessions).await.unwrap()
                    }
                    Some("GetAll") => return self.bus.reply(&call.header(), &facts).await.unwrap(),
                    _ => {}
                }
            }
        });
    }

    /// Waits for a node to ask for it. The pipe ends when the node lets go.
    fn grant_lock(&mut self, kind: &str) -> PipeReader {
        let (released, lock) = std::io::pipe().unwrap();
        self.runtime.block_on(async {
            while let Some(Ok(call)) = self.messages.next().await {
                let what = call.body().deserialize::<(String, String, String, String)>();
                if what.is_ok_and(|(what, ..)| what == kind) {
                    let lock = zbus::OwnedFd::from(OwnedFd::from(lock));
                    return self.bus.reply(&call.header(), &lock).await.unwrap();
                }
            }
        });
        released
    }
}

#[test]
fn a_box_takes_jobs_only_when_its_desk_is_idle_and_then_stays_awake_for_them() {
    if must_skip("the test of an idle desk", &["dbus-daemon"]) {
        return;
    }
    let lab = Lab::empty();
    let (mut logind, mut bus) = Logind::new(&lab);
    lab.start(1, "");
    lab.policy("nodes.n1.only_when_idle = true");
    let job = lab.submit(1, "", GATE);
    logind.tell_sessions(false);
    await_state(&lab, 1, "closed", "ana is using it");
    assert_eq!(lab.job(1, &job)["state"], "pending");

    logind.tell_sessions(true);
    let mut released = logind.grant_lock("idle");
    assert_eq!(lab.job(1, &job)["state"], "running");
    lab.open_gate();
    assert_eq!(released.read(&mut [0]).unwrap(), 0);
    bus.kill().and(bus.wait()).unwrap();
}

#[test]
fn a_box_hands_over_before_it_sleeps_and_gives_up_its_jobs_before_it_shuts_down() {
    if must_skip("the test of sleep", &["dbus-daemon"]) {
        return;
    }
    let lab = Lab::empty();
    let (mut logind, mut bus) = Logind::new(&lab);
    lab.start(1, "");
    let join = format!("--join {}", lab.rota(1, "invite").ok());
    lab.start_with(2, lab.up(2, &join).env("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/dev/null"));
    lab.await_health(2);
    let job = lab.submit(1, "", &format!("echo $ROTA_NODE >> started; {GATE}"));
    assert_eq!(lab.await_lines("started", 1), ["n1"]);

    logind.prepare_for("PrepareForSleep");
    lab.signal(1, nix::sys::signal::Signal::SIGSTOP);
    lab.rota(2, "run -- true").ok();
    lab.signal(1, nix::sys::signal::Signal::SIGCONT);
    logind.signal("PrepareForSleep", false);
    assert_eq!(lab.job(2, &job)["attempts"], 1);

    logind.prepare_for("PrepareForShutdown");
    lab.kill(1);
    assert_eq!(lab.await_lines("started", 2), ["n1", "n2"]);
    bus.kill().and(bus.wait()).unwrap();
}

#[test]
fn a_power_cut_loses_no_acknowledged_job_and_requeues_at_once() {
    if must_skip("the test of a power cut", NEEDS) {
        return;
    }
    let lab = Lab::of_boxes(3);
    let running = lab.submit(1, "", &format!("echo >> started; {GATE}"));
    let once = lab.submit(1, "--no-requeue", &format!("echo >> started; {GATE}"));
    lab.await_lines("started", 2);
    let held: Vec<_> = (0..20).map(|n| lab.submit(n % 3 + 1, "--hold", "true")).collect();
    lab.cut_power(&[1, 2, 3]);
    (1..=3).for_each(|node| lab.start(node, ""));

    assert!(held.iter().all(|job| lab.job(2, job)["state"] == "held"));
    lab.await_lines("started", 3);
    until("the other job's end", || lab.job(1, &once)["state"] == "lost");
    lab.open_gate();
    let end = lab.ended(1, &running);
    assert_eq!((&end["state"], &end["attempts"]), (&json!("completed"), &json!(2)));
}

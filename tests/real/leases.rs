//! Jobs on a node that is out of touch, or that cannot start them.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::lab::{GATE, Lab, number, wrap};
use crate::run::{Run, is_alive, must_skip, until};

/// Writes its attempt's number fifty times a second.
const TICKER: &str =
    "echo $$ >> pids; until [ -e gate ]; do echo $ROTA_ATTEMPT >> ticks; sleep 0.02; done";

fn parent(pid: i32) -> i32 {
    procfs::process::Process::new(pid).unwrap().stat().unwrap().ppid
}

/// A shell that is caught in `vfork` waits behind its stopped child, with its own stop still pending.
fn is_stopped(pid: i32) -> bool {
    let status = procfs::process::Process::new(pid).unwrap().status().unwrap();
    let is_stop_pending = status.shdpnd & (1 << (Signal::SIGSTOP as u32 - 1)) != 0;
    status.state.starts_with('T') || (status.state.starts_with('D') && is_stop_pending)
}

#[test]
fn a_job_whose_daemon_stays_dead_is_frozen_before_it_runs_elsewhere() {
    let lab = Lab::of(3);
    lab.policy("node_lease = '3s'");
    let job = lab.submit(1, "", TICKER);
    let once = lab.submit(1, "--no-requeue", &format!("echo >> once; {GATE}"));
    let first = lab.await_lines("pids", 1)[0].parse().unwrap();
    lab.await_lines("once", 1);
    let node = number(&lab.job(1, &job)["node"]);
    let other = node % 3 + 1;
    assert_eq!(number(&lab.job(1, &once)["node"]), node);

    lab.kill(node);
    lab.await_lines("pids", 2);
    assert!(is_stopped(first));
    assert_eq!(lab.ended(other, &once)["state"], "lost");
    lab.start(node, "");
    until("the first attempt to be killed", || !is_alive(first));
    lab.open_gate();

    let end = lab.ended(node, &job);
    assert_eq!((&end["state"], &end["attempts"]), (&json!("completed"), &json!(2)));
    let ticks = lab.read("ticks");
    assert!(ticks.lines().is_sorted() && ticks.starts_with('1'), "the attempts overlap");
    assert_eq!(lab.read("once"), "\n");
}

#[test]
fn a_job_that_must_leave_while_its_lease_is_over_is_requeued_and_has_not_failed() {
    let lab = Lab::of(3);
    lab.policy("node_lease = '3s'");
    let job = lab.submit(1, "", TICKER);
    let first = lab.await_lines("pids", 1)[0].parse().unwrap();
    (1..=3).for_each(|node| lab.kill(node));
    until("the job to be frozen", || is_stopped(first));
    kill(Pid::from_raw(parent(parent(first))), Signal::SIGTERM).unwrap();
    until("the job to be killed", || !is_alive(first));
    lab.open_gate();
    (1..=3).for_each(|node| lab.start(node, ""));
    assert_eq!(lab.ended(1, &job)["state"], "completed");
}

#[test]
fn a_job_does_not_outlive_all_of_its_guardians() {
    let lab = Lab::of(1);
    lab.submit(1, "", "sleep 600 & echo $$ >> pids; echo $! >> pids; wait");
    let pids: Vec<i32> =
        lab.await_lines("pids", 2).iter().map(|pid| pid.parse().unwrap()).collect();
    let guardians = [parent(pids[0]), parent(parent(pids[0]))].map(Pid::from_raw);
    lab.kill(1);
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        guardians.iter().for_each(|pid| kill(*pid, signal).unwrap());
    }
    until("the job to end", || !pids.iter().any(|pid| is_alive(*pid)));
}

#[test]
fn without_a_quorum_jobs_freeze_and_then_go_on() {
    let lab = Lab::of(3);
    lab.policy("node_lease = '2s'");
    let job = lab.submit(1, "", TICKER);
    let pid = lab.await_lines("pids", 1)[0].parse().unwrap();
    let node = number(&lab.job(1, &job)["node"]);
    let others: Vec<u8> = (1..=3).filter(|other| *other != node).collect();
    others.iter().for_each(|other| lab.kill(*other));
    until("the job to freeze", || is_stopped(pid));
    lab.start(others[0], "");
    until("the job to thaw", || !is_stopped(pid));
    lab.open_gate();
    assert_eq!(lab.ended(node, &job)["attempts"], 1);
}

#[test]
fn a_job_is_not_given_to_a_node_that_has_just_died() {
    let lab = Lab::empty();
    lab.start(1, "--cpus 0");
    (2..=3).for_each(|node| lab.join(node, 1));
    until("three nodes", || lab.status(1)["may_fail"] == 1 && lab.node(1, 2)["state"] == "up");
    lab.kill(2);
    let job = lab.submit(1, "", "true");
    until("the job to start", || lab.job(1, &job)["state"] != "pending");
    assert_eq!(lab.job(1, &job)["node"], "n3");
}

#[test]
fn a_shutdowns_sigterm_requeues_a_job_at_once() {
    let lab = Lab::of(3);
    let job = lab.submit(1, "", TICKER);
    let pid = lab.await_lines("pids", 1)[0].parse().unwrap();
    let node = number(&lab.job(1, &job)["node"]);
    let family = [pid, parent(pid), parent(parent(pid))];
    lab.signal(node, Signal::SIGTERM);
    for pid in family {
        let _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
    }
    lab.await_lines("pids", 2);
    lab.open_gate();
    assert_eq!(lab.ended(node % 3 + 1, &job)["state"], "completed");
}

#[test]
fn a_box_that_cannot_launch_is_set_aside_at_no_cost_and_tried_again() {
    let lab = Lab::of(1);
    // The daemon's sockets follow the folder, and a keeper's files cannot.
    let (work, moved) = (lab.dir(1).join("work"), lab.dir(1).join("moved"));
    fs::rename(&work, &moved).unwrap();
    let job = lab.submit(1, "--no-requeue", "echo $ROTA_ATTEMPT");
    until("the box to be set aside", || lab.node(1, 1)["state"] == "unfit");
    assert!(lab.rota(1, "status").ok().contains("could not launch a job"));
    for entry in fs::read_dir(&moved).unwrap() {
        fs::remove_file(entry.unwrap().path()).unwrap();
    }
    fs::rename(&moved, &work).unwrap();
    assert_eq!(lab.ended(1, &job)["state"], "completed");
    assert_eq!(lab.rota(1, &format!("logs {job}")).ok(), "1");
}

#[test]
fn a_box_without_the_jobs_folder_fails_none_of_its_tasks() {
    if must_skip("the test of a missing mount", &["root", "unshare"]) {
        return;
    }
    let lab = Lab::empty();
    fs::create_dir_all(lab.path("shared/project")).unwrap();
    let mut hide = std::process::Command::new("unshare");
    hide.args(["--mount", "sh", "-c", r#"mount -t tmpfs none shared && exec "$@""#, "sh"]);
    lab.start_with(1, &mut wrap(hide, &lab.up(1, "")));
    lab.join(2, 1);
    lab.await_health(2);
    let there = |arguments| {
        let mut command = lab.rota(1, arguments);
        command.current_dir(lab.path("shared/project"));
        command
    };
    let job = there("submit --wait --no-requeue --array 1-20 -- true").ok();
    assert_eq!(
        (&lab.job(1, &job)["attempts"], &lab.job(1, &job)["nodes"]),
        (&json!(1), &json!(["n2"]))
    );
    lab.write("input", "all of it");
    assert_eq!(
        there("run -- cat").stdin(fs::File::open(lab.path("input")).unwrap()).ok(),
        "all of it"
    );

    let job = there("submit --hold -- true").ok();
    fs::remove_dir_all(lab.path("shared/project")).unwrap();
    lab.rota(1, &format!("release {job}")).ok();
    lab.rota(1, &format!("wait {job}")).fails(1, "shared/project: No such file");
}

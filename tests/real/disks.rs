//! Disks fill up, stall and rot.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::hardware::NEEDS;
use crate::lab::{GATE, Lab, number};
use crate::run::{Run, is_alive, must_skip, until};

fn log_file(lab: &Lab, node: u8) -> PathBuf {
    lab.dir(node).join("raft-log/0000000001.log")
}

fn change(path: PathBuf, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn end_of(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte != 0).unwrap()
}

#[test]
fn a_damaged_log_is_healed_from_the_peers_and_its_jobs_run_on() {
    let lab = Lab::of(3);
    let finished = lab.submit(1, "--wait", "true");
    let job = lab.submit(1, "", &format!("echo >> started; {GATE}"));
    lab.await_lines("started", 1);
    let node = number(&lab.job(1, &job)["node"]);
    lab.kill(node);
    change(log_file(&lab, node), |bytes| bytes[500] ^= 1);
    lab.start(node, "");
    assert!(lab.log(node).contains("damaged at byte"));
    lab.await_health(3);

    lab.kill(node);
    fs::remove_dir_all(lab.dir(node).join("raft-log")).unwrap();
    lab.start(node, "");
    lab.await_health(3);
    lab.open_gate();
    assert_eq!(lab.ended(node, &job)["attempts"], 1);
    assert_eq!(lab.job(node, &finished)["node"], format!("n{node}"));
    assert_eq!(lab.read("started"), "\n");
}

#[test]
fn a_torn_write_is_dropped_and_lost_entries_are_noticed() {
    let lab = Lab::of(3);
    lab.kill(3);
    change(log_file(&lab, 3), |bytes| {
        let end = end_of(bytes) + 20;
        bytes.resize(bytes.len().max(end + 10), 0);
        bytes[end..end + 10].fill(7);
    });
    lab.start(3, "");
    lab.await_health(3);
    assert!(lab.log(3).contains("cut short") && !lab.log(3).contains("new id"));

    let before = end_of(&fs::read(log_file(&lab, 3)).unwrap());
    let jobs = [(); 3].map(|()| lab.submit(3, "--hold", "true"));
    // With node 2 stopped, the last of these needs node 3's word.
    lab.signal(2, nix::sys::signal::Signal::SIGSTOP);
    lab.submit(3, "--hold", "true");
    lab.signal(2, nix::sys::signal::Signal::SIGCONT);
    lab.kill(3);
    change(log_file(&lab, 3), |bytes| bytes[before + 40..].fill(0));
    lab.start(3, "");
    until("the node to start over", || lab.log(3).contains("has lost entries"));
    lab.await_health(3);
    assert!(jobs.iter().all(|job| lab.job(3, job)["state"] == "held"));
}

/// Returns a pair whose voter is down, and has lost a job that the other node has.
fn pair_with_a_lost_tail() -> (Lab, String) {
    let lab = Lab::of(2);
    let before = end_of(&fs::read(log_file(&lab, 1)).unwrap());
    let jobs = [(); 4].map(|()| lab.submit(1, "--hold", "true"));
    lab.job(2, &jobs[3]);
    lab.kill(1);
    change(log_file(&lab, 1), |bytes| bytes.truncate(before));
    (lab, jobs[3].clone())
}

#[test]
fn a_lone_voter_that_has_lost_entries_does_not_lead() {
    let (lab, job) = pair_with_a_lost_tail();
    lab.start(1, "");
    until("the voter to notice", || lab.log(1).contains("has lost entries"));
    lab.rota(2, "recover --yes").ok();
    assert_eq!(lab.job(2, &job)["state"], "held");
    lab.kill(1);
    lab.join(1, 2);
    assert_eq!(lab.job(1, &job)["state"], "held");
}

#[test]
fn a_node_does_not_follow_a_leader_that_has_lost_entries() {
    let (lab, job) = pair_with_a_lost_tail();
    lab.kill(2);
    lab.start(1, "");
    lab.status(1);
    lab.start(2, "");
    lab.await_exit(2, "leader has lost changes");
    lab.rota(2, "recover --yes").ok();
    lab.start(2, "");
    assert_eq!(lab.job(2, &job)["state"], "held");
}

#[test]
fn a_job_whose_files_are_damaged_or_deleted_does_not_run_twice() {
    let lab = Lab::of(1);
    for (count, is_deleted) in [(1, true), (2, false)] {
        let job = lab.submit(1, "--no-requeue", &format!("echo $$ >> pids; {GATE}"));
        let pid = lab.await_lines("pids", count)[count - 1].parse().unwrap();
        lab.kill(1);
        let work = lab.dir(1).join("work");
        if is_deleted {
            fs::remove_dir_all(work).unwrap();
        } else {
            lab.open_gate();
            let socket = work.join("2.sock");
            until("the keeper to end", || {
                std::os::unix::net::UnixStream::connect(&socket).is_err()
            });
            change(work.join("2.journal"), |bytes| bytes[40] ^= 1);
        }
        lab.start(1, "");
        assert_eq!(lab.ended(1, &job)["state"], "lost");
        assert!(!is_alive(pid) && lab.read("pids").lines().count() == count);
    }
}

#[test]
fn a_damaged_history_is_never_served() {
    let lab = Lab::of(2);
    let marked = lab.submit(1, "--wait", "true # find me");
    // Enough for a snapshot, after which no replay of the log makes the record again.
    for n in 0..3 {
        lab.write("job.sh", format!("#!/bin/sh\n#{n}{}\n", "x".repeat(1 << 20)));
        lab.rota(1, "submit --wait job.sh").ok();
    }
    until("a snapshot", || lab.dir(2).join("snapshot").exists());
    let listing = lab.rota(1, "jobs --all --json").json();
    let record = lab.job(1, &marked);
    let files = || ["history.db", "history.db-wal"].map(|name| lab.dir(2).join(name));

    lab.end(2, nix::sys::signal::Signal::SIGTERM);
    for file in files().into_iter().filter(|file| file.exists()) {
        change(file, |bytes| {
            while let Some(at) = bytes.windows(7).position(|window| window == b"find me") {
                bytes[at] = b'm';
            }
        });
    }
    lab.start(2, "");
    assert_eq!(lab.job(2, &marked), record);
    assert!(lab.log(2).contains("dropping a damaged record"));

    lab.kill(2);
    files().into_iter().for_each(|file| fs::write(file, [7; 8192]).unwrap());
    lab.start(2, "");
    assert_eq!(lab.rota(2, "jobs --all --json").json(), listing);
}

#[test]
fn a_lone_node_refuses_a_damaged_log() {
    let lab = Lab::of(1);
    lab.submit(1, "--hold", "true");
    lab.kill(1);
    change(log_file(&lab, 1), |bytes| bytes[100] ^= 1);
    lab.up(1, "").fails(1, "`rota restore` a backup");
}

#[test]
fn a_box_with_a_full_disk_takes_no_jobs_but_votes_and_returns() {
    if must_skip("the test of a full disk", NEEDS) {
        return;
    }
    let lab = Lab::of_boxes(3);
    let hardware = lab.hardware.as_ref().unwrap();
    until("the reserve", || {
        fs::metadata(lab.dir(1).join("reserve")).is_ok_and(|file| file.len() > 0)
    });
    hardware.fill_disk(1);
    until("the box to be unfit", || lab.node(2, 1)["reason"] == "its disk is nearly full");
    lab.kill(3);
    for n in 0..12 {
        hardware.fill_disk(1);
        lab.write(
            "job.sh",
            format!("#!/bin/sh\necho $ROTA_NODE >> ran\n#{n}{}\n", "x".repeat(300_000)),
        );
        lab.rota(1, "submit --wait job.sh").ok();
    }
    assert_eq!(lab.read("ran"), "n2\n".repeat(12));
    hardware.fill_disk(1);
    lab.kill(1);
    lab.start(1, "");
    lab.rota(1, "run -- true").ok();
    hardware.free_disk(1);
    until("the box to return", || lab.node(2, 1)["state"] == "up");
}

#[test]
fn disks_that_stall_cause_no_election() {
    if must_skip("the test of slow disks", NEEDS) {
        return;
    }
    let lab = Lab::of_boxes(3);
    let hardware = lab.hardware.as_ref().unwrap();
    let elections =
        || (1..=3).map(|node| lab.log(node).matches(" leads").count()).collect::<Vec<_>>();
    let before = elections();
    for stalled in [&[1][..], &[2, 3], &[1, 2, 3]] {
        stalled.iter().for_each(|node| hardware.freeze_disk(*node, true));
        let submit =
            lab.rota(2, "submit --hold -- true").stdout(std::process::Stdio::null()).spawn();
        // The stall's length: more than twice what a silent leader is given.
        std::thread::sleep(Duration::from_secs(2));
        stalled.iter().for_each(|node| hardware.freeze_disk(*node, false));
        assert!(submit.unwrap().wait().unwrap().success());
    }
    assert_eq!(elections(), before);
}

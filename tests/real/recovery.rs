//! Life without a quorum, and the ways back.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::json;

use crate::lab::{GATE, Lab};
use crate::run::{Run, is_alive, until};

#[test]
fn without_a_quorum_reads_are_stale_and_writes_name_the_missing() {
    let lab = Lab::of(3);
    let job = lab.submit(3, "--hold", "true");
    lab.job(3, &job);
    (1..=2).for_each(|node| lab.kill(node));
    let status = lab.status(3);
    assert_eq!((&status["stale"], &status["leader"]), (&json!(true), &json!(null)));
    let outcome = lab.rota(3, &format!("job {job}")).outcome();
    assert!(outcome.stdout.contains("held") && outcome.stderr.contains("stale"));
    lab.rota(3, "submit -- true").fails(3, "bring back n1, n2");
    lab.start(2, "");
    assert_eq!(lab.submit(3, "--wait", "true"), "2");
}

#[test]
fn a_survivor_becomes_a_new_cluster_that_the_others_can_join() {
    let lab = Lab::of(3);
    lab.policy("[licenses.matlab]\ntotal = 1");
    let finished = lab.submit(3, "--wait", "true");
    let jobs =
        [(); 4].map(|()| lab.submit(3, "--cpus 2", &format!("echo $$ > $ROTA_NODE; {GATE}")));
    let pids = ["n1", "n2", "n3"].map(|node| lab.await_lines(node, 1)[0].parse().unwrap());
    lab.rota(3, "recover --yes").fails(2, "has a quorum");
    let nodes = jobs.each_ref().map(|job| lab.job(3, job)["node"].clone());
    (1..=2).for_each(|node| lab.kill(node));

    let outcome = lab.rota(3, "recover").outcome();
    assert!(outcome.code == 2 && outcome.stdout.contains("is lost"), "{outcome:?}");
    lab.rota(3, "recover --yes").ok();
    for (job, node) in jobs.iter().zip(nodes) {
        assert_eq!(lab.job(3, job)["state"], if node == "n3" { "running" } else { "held" });
    }
    assert_eq!(lab.job(3, &finished)["node"], "n1");
    assert!(lab.submit(3, "--hold --license matlab", "true").parse::<u64>().unwrap() > 1_000_000);
    lab.rota(3, "job 999").fails(2, "there is no job");

    // The old cluster comes back, and the two leave each other alone.
    (1..=2).for_each(|node| lab.start(node, ""));
    assert_eq!(lab.status(1)["stale"], false);
    assert_eq!(lab.status(3)["nodes"].as_array().unwrap().len(), 1);
    for node in [1, 2] {
        lab.kill(node);
        lab.join(node, 3);
    }
    lab.await_health(3);
    until("the old cluster's jobs to end", || pids.map(is_alive) == [false, false, true]);
    lab.open_gate();
    lab.rota(1, "release").args(&jobs).ok();
    lab.rota(1, "wait").args(&jobs).ok();
}

#[test]
fn a_copy_of_the_last_folder_can_be_recovered() {
    let lab = Lab::of(2);
    let job = lab.submit(1, "--hold", "true");
    (1..=2).for_each(|node| lab.kill(node));
    Command::new("cp").arg("-a").args([lab.dir(1), lab.dir(3)]).ok();
    lab.up(3, "").fails(2, "see `rota recover`");
    lab.rota(3, "recover --yes").ok();
    lab.start(3, "");
    assert_eq!(lab.job(3, &job)["state"], "held");
}

#[test]
fn a_backup_of_a_live_cluster_comes_back_in_another() {
    let lab = Lab::of(3);
    lab.policy("[licenses.matlab]\ntotal = 1");
    let finished = lab.submit(2, "--array 1-3", "exit $ROTA_TASK_ID");
    let record = lab.ended(2, &finished);
    lab.write("job.sh", format!("#!/bin/sh\necho $COLOR >> ran; {GATE}"));
    let submit = || lab.rota(3, "submit --license matlab job.sh").env("COLOR", "red").ok();
    let jobs = [submit(), submit()];
    lab.await_lines("ran", 1);
    lab.rota(2, "backup saved").ok();
    assert_eq!(std::fs::metadata(lab.path("saved")).unwrap().mode() & 0o077, 0);

    lab.rota(1, "cancel").args(&jobs).ok();
    lab.policy("");
    assert!(lab.rota(3, "restore saved").ok().contains("had 3 more already"));
    assert_eq!(lab.ended(1, &jobs[1])["state"], "cancelled");
    assert!(lab.rota(1, "policy show").ok().contains("matlab]\ntotal = 1"));

    lab.start(4, "");
    let saved = std::fs::read(lab.path("saved")).unwrap();
    lab.write("cut", &saved[..saved.len() - 17]);
    lab.rota(4, "restore cut").fails(2, "no whole backup");
    assert!(lab.rota(4, "restore saved").ok().contains("2 unfinished, 1 finished"));
    assert!(lab.rota(4, "restore saved").ok().contains("0 unfinished, 0 finished"));
    assert_eq!(lab.job(4, &finished), record);
    assert!(jobs.iter().all(|job| lab.job(4, job)["state"] == "held"));
    lab.open_gate();
    lab.rota(4, "release").args(&jobs).ok();
    lab.rota(4, "wait").args(&jobs).ok();
    assert_eq!(lab.read("ran"), "red\n".repeat(3));

    lab.start(5, "");
    lab.submit(5, "--hold", "true");
    lab.rota(5, "restore saved").fails(2, "has a job 1 of its own");
}

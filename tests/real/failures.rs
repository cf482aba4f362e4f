//! Daemons die, and jobs do not notice.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::lab::{GATE, Lab};
use crate::run::{Run, finish, is_alive, until};

/// From lines like `began 7` and `ended 7`: the most tasks that ran at once, or what ran wrongly.
fn most_at_once(log: &str, tasks: &[String]) -> Result<usize, String> {
    let mut events = BTreeMap::<&str, Vec<&str>>::new();
    let (mut running, mut most) = (0, 0);
    for (event, task) in log.lines().filter_map(|line| line.split_once(' ')) {
        events.entry(task).or_default().push(event);
        running = if event == "began" { running + 1 } else { running - 1 };
        most = most.max(running);
    }
    for task in tasks {
        match events.remove(task.as_str()).unwrap_or_default()[..] {
            ["began", "ended"] => {}
            ref other => return Err(format!("{task}: {other:?}")),
        }
    }
    events.keys().next().map_or(Ok(most), |task| Err(format!("nobody submitted {task}")))
}

#[test]
fn the_check_sees_a_lost_a_repeated_and_an_extra_task() {
    let check = |log: &str| most_at_once(&log.replace(", ", "\n"), &["1".into(), "2".into()]);
    assert_eq!(check("began 1, ended 1, began 2, ended 2"), Ok(1));
    assert_eq!(check("began 1, began 2, ended 1, ended 2"), Ok(2));
    assert!(check("began 1, ended 1").is_err());
    assert!(check("began 1, ended 1, began 2, ended 2, began 1, ended 1").is_err());
    assert!(check("began 1, ended 1, began 2, ended 2, began 3, ended 3").is_err());
}

#[test]
fn jobs_run_once_within_their_seats_while_leaders_are_killed() {
    let lab = Lab::of(3);
    lab.policy("[licenses.matlab]\ntotal = 2");
    let text = "echo began $ROTA_JOB_ID >> log; sleep 0.03; echo ended $ROTA_JOB_ID >> log";
    let jobs: Vec<String> = std::thread::scope(|scope| {
        let lab = &lab;
        let submit = |node| {
            let is_up = || lab.rota(node, "policy show").outcome().code == 0;
            let mut submit = lab.rota(node, "submit --license matlab -- sh -c");
            submit.arg(text);
            // Exit code 3 promises that nothing was done: the node was down.
            loop {
                match submit.outcome() {
                    outcome if outcome.code == 3 => until("the node", is_up),
                    outcome if outcome.code == 0 => return outcome.stdout.trim().to_owned(),
                    outcome => panic!("{outcome:?}"),
                }
            }
        };
        let submitters = [1, 2, 3].map(|node| scope.spawn(move || [(); 30].map(|()| submit(node))));
        for round in 1..=3 {
            lab.await_lines("log", round * 10);
            let leader = lab.leader(1);
            lab.kill(leader);
            assert_ne!(lab.leader(leader % 3 + 1), leader);
            lab.start(leader, "");
        }
        submitters.into_iter().flat_map(|submitter| submitter.join().unwrap()).collect()
    });
    lab.rota(2, "wait").args(&jobs).ok();
    assert_eq!(most_at_once(&lab.read("log"), &jobs), Ok(2));
    for node in 1..=3 {
        let all = lab.rota(node, "jobs --all --json").json();
        assert_eq!(all.as_array().unwrap().len(), 90);
        assert!(all.as_array().unwrap().iter().all(|job| job["attempts"] == 1));
    }
}

#[test]
fn jobs_finish_with_every_daemon_dead_and_the_queue_survives() {
    let lab = Lab::of(3);
    let submit = |code| lab.submit(1, "--cpus 2", &format!("echo $$ >> pids; {GATE}; exit {code}"));
    let running = [0, 3, 42].map(|code| (submit(code), code));
    let waiting = lab.submit(2, "", "echo ran");
    let held = lab.submit(3, "--hold", "true");
    let pids = lab.await_lines("pids", 3);

    (1..=3).for_each(|node| lab.kill(node));
    assert!(pids.iter().all(|pid| is_alive(pid.parse().unwrap())));
    lab.open_gate();
    until("the jobs to end", || !pids.iter().any(|pid| is_alive(pid.parse().unwrap())));
    [3, 1, 2].into_iter().for_each(|node| lab.start(node, ""));

    for (id, code) in running {
        let job = lab.ended(2, &id);
        assert_eq!((&job["exit_code"], &job["attempts"]), (&code.into(), &1.into()));
    }
    assert_eq!(lab.ended(3, &waiting)["state"], "completed");
    assert_eq!(lab.rota(1, &format!("logs {waiting}")).ok(), "ran");
    assert_eq!(lab.job(1, &held)["state"], "held");
    assert_eq!(lab.read("pids").lines().count(), 3);
}

#[test]
fn wait_run_and_follow_carry_on_through_their_own_nodes_death() {
    let lab = Lab::of(3);
    let leader = lab.leader(1);
    let text = format!("echo before; echo >> started; {GATE}; echo after");
    let job = lab.submit(1, "", &text);
    let run = format!("run -- sh -c '{text}'");
    let commands = [run.as_str(), &format!("logs --follow {job}"), &format!("wait {job}")];
    let clients: Vec<_> = [leader, leader % 3 + 1]
        .into_iter()
        .flat_map(|node| commands.map(|command| (lab.rota(node, command), command)))
        .map(|(mut client, command)| (client.stdout(Stdio::piped()).spawn().unwrap(), command))
        .collect();
    lab.await_lines("started", 3);
    for (client, _) in &clients {
        let process = procfs::process::Process::new(client.id().cast_signed()).unwrap();
        until("a client to connect", || {
            let mut files = process.fd().unwrap().flatten();
            files.any(|file| matches!(file.target, procfs::process::FDTarget::Socket(_)))
                && process.stat().unwrap().state == 'S'
        });
    }
    lab.kill(leader);
    assert_ne!(lab.leader(leader % 3 + 1), leader);
    lab.start(leader, "");
    lab.open_gate();
    for (client, command) in clients {
        let outcome = finish(client);
        let expected = if command.starts_with("wait") { "" } else { "before\nafter\n" };
        assert_eq!((outcome.code, &*outcome.stdout), (0, expected), "{command}");
    }
}

#[test]
fn a_newcomer_catches_up_from_a_snapshot_and_fetches_the_history() {
    let lab = Lab::of(1);
    // Large scripts bring snapshots soon, and many entries let the log be purged.
    let jobs: Vec<_> = (0..100)
        .map(|n| {
            lab.write("job.sh", format!("#!/bin/sh\nexit {n}\n#{}\n", "x".repeat(200_000)));
            lab.rota(1, "submit --output /dev/null job.sh").ok()
        })
        .collect();
    let held = lab.submit(1, "--hold", "true");
    lab.rota(1, "wait").args(&jobs).outcome();
    let log_files = || fs::read_dir(lab.dir(1).join("raft-log")).unwrap().flatten();
    until("the log to be purged", || !log_files().any(|file| file.file_name() == "0000000001.log"));

    lab.join(2, 1);
    assert_eq!(lab.job(2, &held)["state"], "held");
    assert!(lab.log(2).contains("catching up from a snapshot"));
    assert_eq!(lab.rota(2, "jobs --all --json").json(), lab.rota(1, "jobs --all --json").json());
    assert_eq!(lab.job(2, &jobs[7])["exit_code"], 7);

    lab.kill(1);
    lab.start(1, "");
    assert_eq!(lab.job(1, &jobs[99])["exit_code"], 99);
    assert_eq!(lab.job(1, &held)["state"], "held");
}

#[test]
fn a_node_that_is_stopped_leaves_its_jobs_running() {
    let lab = Lab::of(1);
    let job = lab.submit(1, "", &format!("echo >> started; {GATE}"));
    lab.await_lines("started", 1);
    lab.end(1, Signal::SIGTERM);
    lab.start(1, "");
    assert_eq!(lab.job(1, &job)["state"], "running");
    lab.open_gate();
    assert_eq!(lab.ended(1, &job)["state"], "completed");
    assert_eq!(lab.read("started"), "\n");
}

#[test]
fn the_demonstration_holds() {
    assert!(Lab::empty().rota(1, "demo").ok().contains("ran exactly once"));
}

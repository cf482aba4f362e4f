//! `rota run`.

use std::fs::File;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::Lab;
use crate::run::{Run, finish, is_alive, until};

#[test]
fn run_passes_all_three_streams_and_the_status_across_nodes() {
    let lab = Lab::empty();
    lab.start(1, "--cpus 0");
    lab.join(2, 1);
    let input: String = (0..500_000).map(|n| format!("{n}\n")).collect();
    lab.write("input", &input);
    let mut run = lab.rota(1, "run -- sh -c 'cat; echo $ROTA_NODE >&2; exit 7'");
    let outcome = run.stdin(File::open(lab.path("input")).unwrap()).outcome();
    assert!(outcome.code == 7 && outcome.stderr.ends_with("n2\n"), "{}", outcome.stderr);
    assert!(outcome.stdout == input);
    lab.rota(1, "run -- sh -c 'kill -KILL $$'").fails(137, "");
    lab.rota(1, "run -- missing").fails(127, "cannot run missing");
}

#[test]
fn the_job_ends_with_its_client() {
    let lab = Lab::of(1);
    for (count, signal) in (1..).zip([Signal::SIGINT, Signal::SIGKILL]) {
        let client = lab.rota(1, "run -- sh -c 'echo $$ >> pids; exec sleep 600'").spawn().unwrap();
        let pid = lab.await_lines("pids", count)[count - 1].parse().unwrap();
        kill(Pid::from_raw(client.id().cast_signed()), signal).unwrap();
        assert_ne!(finish(client).code, 0);
        until("the job to end", || !is_alive(pid));
        assert_eq!(lab.ended(1, &count.to_string())["state"], "cancelled");
    }
}

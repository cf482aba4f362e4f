//! `rota run` and `rota attach`, without a terminal.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{GATE, Lab};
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

#[test]
fn signals_are_passed_on_and_a_second_interrupt_cancels() {
    let lab = Lab::of(2);
    let script = "for s in USR1 INT; do trap \"echo $s >> heard\" $s; done; echo >> heard; while :; do sleep 0.02; done";
    let mut client = lab.rota(1, "run --on n2 -- sh -c");
    let mut client = client
        .arg(format!("echo; {script}"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    client.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    lab.await_lines("heard", 1);
    let signal = |signal| kill(Pid::from_raw(client.id().cast_signed()), signal).unwrap();
    signal(Signal::SIGUSR1);
    lab.await_lines("heard", 2);
    signal(Signal::SIGINT);
    assert_eq!(lab.await_lines("heard", 3), ["", "USR1", "INT"]);
    until("the job to be cancelled", || {
        let state = lab.job(1, "1")["state"].clone();
        state == "cancelled"
            || kill(Pid::from_raw(client.id().cast_signed()), Signal::SIGINT).is_err()
    });
    assert_ne!(finish(client).code, 0);
}

#[test]
fn attach_runs_a_command_inside_a_running_job() {
    let lab = Lab::of(2);
    let job = lab.submit(
        1,
        "--on n2 --name dev",
        &format!("cat /proc/self/cgroup > own; echo $TMPDIR >> own; {GATE}"),
    );
    let inside =
        lab.rota(1, "attach dev -- sh -c 'cat /proc/self/cgroup; echo $TMPDIR; exit 3'").outcome();
    until("the job to have written the same", || lab.read("own") == inside.stdout);
    assert_eq!(inside.code, 3);
    lab.rota(1, &format!("attach {job} -- missing")).fails(127, "cannot run missing");
    lab.rota(1, &format!("attach {job} --on n1 -- true")).fails(2, "does not run on n1");

    let mut guest = lab
        .rota(
            1,
            &format!("attach {job} -- sh -c 'trap \"\" HUP TERM; echo $$ > pid; exec sleep 600'"),
        )
        .spawn()
        .unwrap();
    let pid = lab.await_lines("pid", 1)[0].parse().unwrap();
    guest.kill().and(guest.wait()).unwrap();
    until("the step to end with its client", || !is_alive(pid));
    lab.open_gate();
    lab.rota(1, &format!("wait {job}")).ok();
    lab.rota(1, &format!("attach {job} -- true")).fails(2, "only a running job");
}

//! Jobs that give way: by the policy, in turns, or by hand.

use serde_json::json;

use crate::lab::{GATE, Lab};
use crate::run::{Run, until};

/// Shell text that appends a line to `file` every so often, until the gate opens.
fn ticking(file: &str) -> String {
    format!("until [ -e gate ]; do echo >> {file}; sleep 0.02; done")
}

/// Shell text that fails if `file` grows meanwhile.
fn stands_still(file: &str) -> String {
    format!("sleep 0.3; a=$(wc -l < {file}); sleep 0.5; [ $a = $(wc -l < {file}) ]")
}

fn await_tick(lab: &Lab, file: &str) {
    lab.await_lines(file, lab.read(file).len() + 1);
}

#[test]
fn a_job_saves_its_work_for_a_seat_and_still_gets_the_right_answer() {
    let lab = Lab::of(3);
    lab.example("checkpoint", &[]);
    let sum = "i=0 sum=0; [ -e saved ] && . ./saved; echo $i >> starts
        trap 'stop=1' USR1
        while [ $i -lt 1000 ]; do
          [ -z \"$stop\" ] || { echo i=$i sum=$sum > saved; exit 1; }
          if [ $i = 400 ] && [ ! -e gate ]; then echo > halfway; sleep 0.02; else i=$((i + 1)); sum=$((sum + i)); fi
        done
        echo $sum > answer";
    let long = lab.submit(1, "--license matlab:4", sum);
    lab.await_lines("halfway", 1);

    let coursework =
        lab.submit(2, "--time 20m --license matlab", &format!("echo > has-seat; {GATE}"));
    lab.await_lines("has-seat", 1);
    assert_eq!(lab.job(3, &long)["state"], "pending");
    lab.kill_leader(3);
    lab.open_gate();
    lab.rota(1, &format!("wait {long} {coursework}")).ok();
    assert_eq!([lab.read("starts"), lab.read("answer")], ["0\n400\n", "500500\n"]);
    assert_eq!(lab.job(1, &long)["preemptions"], 1);
}

#[test]
fn a_job_that_ignores_the_signal_is_killed_after_its_grace() {
    let lab = Lab::of(1);
    lab.example("checkpoint", &[("\"2m\"", "'1s'")]);
    let long =
        lab.submit(1, "--license matlab:4", &format!("trap '' USR1; echo >> starts; {GATE}"));
    lab.await_lines("starts", 1);
    lab.submit(1, "--wait --time 1m --license matlab", "true");
    lab.await_lines("starts", 2);
    lab.open_gate();
    assert_eq!(lab.ended(1, &long)["state"], "completed");
}

#[test]
fn a_burst_stops_every_long_job_and_all_go_on_though_the_leader_dies() {
    let lab = Lab::of(3);
    lab.example("burst", &[]);
    let wide = lab.submit(
        1,
        "--nodes 3",
        &lab.with_rota(&format!("rota step -- sh -c '{}'", ticking("ticks"))),
    );
    let long = lab.submit(1, "--array 1-3", &format!("echo >> started; {}", ticking("ticks")));
    lab.await_lines("started", 3);

    let text = format!(
        "{} && echo > stood; until [ -e over ]; do sleep 0.02; done",
        stands_still("ticks")
    );
    let burst = lab.submit(2, "--class burst --nodes 3 --cpus 2", &text);
    lab.await_lines("stood", 1);
    lab.await_why(&wide, &format!("it has lent its CPUs to job {burst}"));
    assert_eq!(lab.job(1, &long)["tasks"]["suspended"], 3);
    lab.kill_leader(3);
    lab.write("over", "");
    lab.open_gate();
    lab.rota(1, &format!("wait {wide} {long} {burst}")).ok();
    assert_eq!(lab.await_lines("started", 3).len(), 3);
}

#[test]
fn jobs_take_turns_with_all_their_boxes() {
    let lab = Lab::of(3);
    lab.example("time-slices", &[("\"10m\"", "'1s'")]);
    let submit = |name| {
        let task = format!("until [ -e gate ]; do echo {name} >> ticks; sleep 0.05; done");
        lab.submit(
            1,
            "--nodes 2 --on n1,n2 --cpus 2",
            &lab.with_rota(&format!("rota step -- sh -c '{task}'")),
        )
    };
    let jobs = [submit("a"), submit("b")].join(" ");
    let turns = || {
        lab.read("ticks")
            .lines()
            .collect::<Vec<_>>()
            .chunk_by(|a, b| a == b)
            .filter(|run| run.len() >= 8)
            .count()
    };
    until("three turns", || turns() >= 3);
    lab.kill_leader(3);
    let before = turns();
    until("three more turns", || turns() >= before + 3);
    lab.open_gate();
    lab.rota(1, &format!("wait {jobs}")).ok();
}

#[test]
fn a_suspended_job_stands_still_with_its_time_limit() {
    let lab = Lab::of(1);
    let job = lab.submit(1, "--cpus 2 --time 4s", &ticking("ticks"));
    await_tick(&lab, "ticks");
    lab.rota(1, &format!("suspend {job}")).ok();
    lab.await_why(&job, "has suspended it, until `rota resume`");
    lab.submit(1, "--wait", &format!("{} && sleep 4", stands_still("ticks")));
    lab.kill_leader(1);
    assert_eq!(lab.job(1, &job)["state"], "suspended");
    lab.rota(1, &format!("resume {job}")).ok();
    await_tick(&lab, "ticks");
    assert_eq!(lab.ended(1, &job)["state"], "timeout");
}

#[test]
fn people_signal_requeue_and_cancel_jobs() {
    let lab = Lab::of(3);
    let job =
        lab.submit(1, "--on n3", &format!("trap 'echo >> heard' USR2; echo >> starts; {GATE}"));
    lab.await_lines("starts", 1);
    lab.rota(2, &format!("signal usr2 {job}")).ok();
    lab.await_lines("heard", 1);
    // More often than a job may be interrupted.
    for starts in 2..7 {
        lab.rota(2, &format!("requeue {job}")).ok();
        lab.await_lines("starts", starts);
    }
    lab.rota(2, &format!("suspend {job}")).ok();
    lab.rota(2, &format!("cancel {job}")).ok();
    assert_eq!(
        (&lab.ended(1, &job)["state"], &lab.node(1, 3)["memory_bytes_used"]),
        (&json!("cancelled"), &json!(0))
    );

    let once = lab.submit(1, "--no-requeue", GATE);
    lab.await_state(&once, "running");
    lab.rota(1, &format!("requeue {once}")).fails(2, "runs only once");
}

//! The policies in `deploy`, with real users and jobs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::lab::{GATE, Lab};
use crate::run::{Run, must_skip, until};
use crate::users::{OTHER, OWNER, by};

/// Three boxes with 2 CPUs and 2 GiB each. None if the test must be skipped.
fn lab(example: &str) -> Option<Lab> {
    if must_skip(&format!("the story {example}"), &["root"]) {
        return None;
    }
    let lab = Lab::of(3);
    lab.share_binary();
    lab.example(example, &[]);
    Some(lab)
}

fn submit(lab: &Lab, user: &str, options: &str, text: &str) -> String {
    by(user, lab.rota(2, &format!("submit {options} -- sh -c"))).arg(text).ok()
}

fn share(lab: &Lab, user: &str) -> Value {
    let shares = lab.rota(3, "share --json").json();
    shares.as_array().unwrap().iter().find(|share| share["user"] == user).unwrap().clone()
}

#[test]
fn long_jobs_leave_a_seat_for_coursework() {
    let Some(lab) = lab("seats-for-coursework") else { return };
    let long =
        submit(&lab, OWNER, "--array 1-9 --license matlab", &format!("echo >> started; {GATE}"));
    lab.await_lines("started", 3);
    submit(&lab, OTHER, "--wait --time 20m --license matlab", "true");
    let why = lab.rota(1, &format!("why {long}")).ok();
    assert!(
        why.contains("the limit total.matlab = 3 of the class long (in use: daemon 3)"),
        "{why}"
    );
    assert_eq!(lab.await_lines("started", 3).len(), 3);
}

#[test]
fn a_newcomer_gets_the_next_slot_and_then_half_of_them() {
    let Some(lab) = lab("fair-share") else { return };
    lab.write("started", "");
    fs::set_permissions(lab.path("started"), Permissions::from_mode(0o666)).unwrap();
    // Each task runs until the test makes a file of its name.
    let task =
        "me=$(id -un)-$ROTA_TASK_ID; echo $me >> started; until [ -e $me ]; do sleep 0.02; done";
    submit(&lab, OWNER, "--array 1-500 --no-requeue --time 1m", task);
    lab.await_lines("started", 6);
    submit(&lab, OTHER, "--array 1-20 --no-requeue", task);

    // The oldest task ends each time, and the shares must outlive a leader.
    for ended in 0..12 {
        if ended == 4 {
            lab.kill_leader(3);
        }
        lab.write(&lab.await_lines("started", 6)[ended], "");
        let started = lab.await_lines("started", 7 + ended);
        let newcomers = started[ended + 1..].iter().filter(|task| task.starts_with(OTHER)).count();
        assert_eq!(newcomers, 3.min(ended + 1), "{started:?}");
    }
    let (first, second) = (share(&lab, OWNER), share(&lab, OTHER));
    assert_eq!([&first["running"], &second["running"]], [3, 3]);
    assert_eq!([&first["due"], &second["due"]], [0.5, 0.5]);
    assert!(first["past_average"].as_f64() > second["past_average"].as_f64());
}

#[test]
fn interactive_jobs_start_at_once_and_a_wide_jobs_promise_stays() {
    let Some(lab) = lab("interactive-and-wide") else { return };
    submit(&lab, OWNER, "--array 1-6 --time 30m", &format!("echo >> started; {GATE}"));
    lab.await_lines("started", 4);
    let wide = submit(&lab, OTHER, "--nodes 2 --cpus 2 --time 1h", "true");
    let promise = lab.job(1, &wide)["promised_start"].clone();
    assert!(
        promise.is_string()
            && lab.rota(3, &format!("why {wide}")).ok().contains("promised a start by")
    );

    let leader = lab.leader(1);
    lab.kill(leader);
    lab.start(leader, "");
    for user in [OWNER, OTHER] {
        assert_eq!(by(user, lab.rota(3, "run -- id -un")).ok(), user);
    }
    assert_eq!(lab.job(2, &wide)["promised_start"], promise);
    assert_eq!(lab.await_lines("started", 4).len(), 4);
    lab.open_gate();
    let end = lab.ended(1, &wide);
    assert!(end["state"] == "completed" && end["started_at"].as_str() < promise.as_str(), "{end}");
}

#[test]
fn a_big_memory_job_leaves_its_cpus_to_jobs_that_fit_beside_it() {
    let Some(lab) = lab("memory") else { return };
    lab.kill(1);
    lab.start(1, "--cpus 4 --mem 64G");
    lab.await_health(3);
    let small = submit(&lab, OWNER, "--array 1-4 --mem 1G", GATE);
    until("the small jobs to start", || lab.job(1, &small)["tasks"]["running"] == 4);
    assert_eq!(lab.node(1, 1)["cpus_used"], 0);

    let big = submit(&lab, OTHER, "--mem 62G", &format!("echo > big; {GATE}"));
    lab.await_lines("big", 1);
    let more = submit(&lab, OWNER, "--array 1-3 --mem 1G", GATE);
    until("the jobs that fit to start", || lab.job(1, &more)["tasks"]["running"] == 2);
    let why = lab.rota(1, &format!("why {more}")).ok();
    assert!(why.contains("it needs 1G of memory") && why.contains("nobody 62G"), "{why}");
    lab.open_gate();
    lab.rota(1, &format!("wait {small} {big} {more}")).ok();
}

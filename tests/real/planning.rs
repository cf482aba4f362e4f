//! Who runs next, as users see it: dependencies, wide jobs, cards, edits, reservations and `why`.

use serde_json::json;

use crate::lab::{GATE, Lab};
use crate::run::{Run, until};

#[test]
fn dependencies_hold_through_the_death_of_the_leader() {
    let lab = Lab::of(3);
    let first = lab.submit(1, "--array 1-2", &format!("{GATE}; [ $ROTA_TASK_ID = 1 ]"));
    let each =
        lab.submit(2, &format!("--array 1-2 --after each:{first}"), "echo $ROTA_TASK_ID >> each");
    let doomed = lab.submit(3, &format!("--after {first}"), "true");
    let stays = lab.submit(3, &format!("--dependency afterok:{first} --stay-pending"), "true");
    let cleanup = lab.submit(1, &format!("--after failed:{first}"), "true");
    assert!(lab.rota(2, &format!("why {cleanup}")).ok().contains("it depends on job 1"));
    let leader = lab.leader(1);
    lab.kill(leader);
    lab.start(leader, "");
    lab.open_gate();

    assert_eq!(lab.ended(1, &cleanup)["state"], "completed");
    assert_eq!(lab.ended(2, &each)["tasks"]["cancelled"], 1);
    assert_eq!(lab.read("each"), "1\n");
    lab.rota(3, &format!("wait {doomed}")).fails(1, "dependency on job 1 can never be met");
    assert_eq!(lab.job(1, &stays)["state"], "pending");

    // The first job is now only in the history.
    lab.rota(2, &format!("edit {stays} --after ok:{first}_1")).ok();
    assert_eq!(lab.ended(1, &stays)["state"], "completed");
    lab.rota(3, &format!("submit --wait --after any:{first} -- true")).ok();
    lab.rota(3, &format!("submit --wait --after {first} -- true")).fails(1, "can never be met");
    lab.rota(3, "submit --after 999 -- true").fails(2, "there is no job 999");
}

#[test]
fn a_wide_job_has_all_its_boxes_or_none() {
    let lab = Lab::of(3);
    let narrow = lab.submit(1, "--on n2", GATE);
    let wide = lab.submit(
        2,
        "--nodes 3 --cpus 2",
        "echo $ROTA_NODES > wide; until [ -e end ]; do sleep 0.02; done",
    );
    let why = lab.rota(3, &format!("why {wide}")).ok();
    assert!(why.contains("2 CPUs on each of 3 boxes, and finds that on 2"), "{why}");
    assert!(
        why.contains("estimated start") && why.contains(&format!("job {narrow} has no time limit")),
        "{why}"
    );
    let used = || [1, 2, 3].map(|node| lab.node(1, node)["cpus_used"].clone());
    assert_eq!(used(), [0, 1, 0]);

    lab.open_gate();
    assert_eq!(lab.await_lines("wide", 1), ["n1,n2,n3"]);
    assert_eq!(used(), [2, 2, 2]);
    lab.write("end", "");
    assert_eq!(lab.ended(3, &wide)["nodes"], json!(["n1", "n2", "n3"]));
    assert_eq!(used(), [0, 0, 0]);
}

#[test]
fn an_edit_changes_a_waiting_job_and_extends_a_running_one() {
    let lab = Lab::of(1);
    let extended = lab.submit(1, "--time 4s", &format!("echo > started; {GATE}"));
    let waiting = lab.submit(1, "--cpus 2 --begin +1h", "true");
    lab.await_lines("started", 1);
    lab.rota(1, &format!("edit {extended} --time 1h")).ok();
    lab.rota(1, &format!("edit {extended} --mem 1G")).fails(2, "only its time limit");

    // This one starts later and has the same limit, so its end shows that the old limit has passed.
    let witness = lab.submit(1, "--time 4s", GATE);
    assert_eq!(lab.ended(1, &witness)["state"], "timeout");
    lab.rota(1, &format!("edit {waiting} --cpus 1 --begin +1s --name renamed")).ok();
    assert_eq!(lab.ended(1, &waiting)["name"], "renamed");
    lab.open_gate();
    assert_eq!(lab.ended(1, &extended)["state"], "completed");
}

#[test]
fn a_reservation_holds_jobs_back_and_a_dry_run_says_so() {
    let lab = Lab::of(1);
    lab.rota(1, "reservation add updates --begin +1h --time 2h --weeks 2").ok();
    assert_eq!(lab.rota(1, "submit --dry-run --time 10m -- true").ok(), "the job would start now");
    let answer = lab.rota(1, "submit --dry-run --time 2h -- true").ok();
    assert!(
        answer.contains("the reservation updates") && answer.contains("estimated start"),
        "{answer}"
    );
    assert_eq!(lab.rota(1, "jobs --all --json").ok(), "[]");

    let job = lab.submit(1, "--time 2h", "true");
    assert!(lab.rota(1, "jobs").ok().contains("reservation updates"));
    assert_eq!(
        lab.rota(1, "reservation list --json").json()[0]["windows"].as_array().unwrap().len(),
        2
    );
    // With nothing else happening, only the planner's own wake-up can start the job.
    lab.rota(1, "reservation add updates --begin now --time 2s").ok();
    until("the job to run", || lab.job(1, &job)["state"] == "completed");
    lab.rota(1, "reservation remove updates").fails(2, "there is no reservation");
}

#[test]
fn a_new_policy_says_what_it_changes_and_a_refused_one_changes_nothing() {
    let lab = Lab::of(1);
    lab.policy("licenses.matlab.total = 2");
    let job = lab.submit(1, "--hold --license matlab:2", "true");
    lab.write(
        "new.toml",
        "[licenses.matlab]\ntotal = 1\n[[class]]\nname = 'all'\ndefault_time = '1h'",
    );
    let rehearsal = lab.rota(1, "policy apply --dry-run new.toml").ok();
    for line in [
        "changed licenses.matlab.total from 2 to 1",
        "class.all.default_time = \"1h\"",
        "unable ever to start",
    ] {
        assert!(rehearsal.contains(line), "{rehearsal}");
    }
    lab.write("bad.toml", "[[class]]\nname = 'all'\npriorty = 1");
    for command in ["check", "apply"] {
        let message =
            "line 3, key class.all.priorty: \"priorty\" is unknown; the nearest is \"priority\"";
        lab.rota(1, &format!("policy {command} bad.toml")).fails(2, message);
    }
    assert_eq!(lab.rota(1, "policy show").ok(), "licenses.matlab.total = 2");

    assert!(rehearsal.starts_with(&lab.rota(1, "policy apply new.toml").ok()));
    lab.rota(1, &format!("release {job}")).ok();
    assert!(lab.rota(1, &format!("why {job}")).ok().contains("matlab:2, and the policy has 1"));
    assert_eq!(lab.job(1, &job)["time_limit_seconds"], 3600);
}

#[test]
fn a_replay_needs_no_node_and_cannot_see_a_run_time_in_advance() {
    let lab = Lab::empty();
    let schedule = |run_times: [u32; 2]| {
        let record = |job, run_time| {
            format!("{job} {job} 0 {run_time} 4 -1 -1 4 900 -1 1 {job} -1 -1 -1 -1 -1 -1\n")
        };
        let records = [record(1, 100), record(2, run_times[0]), record(3, run_times[1])];
        lab.write("log.swf", format!("; MaxProcs: 4\n{}", records.concat()));
        assert!(lab.rota(1, "sim log.swf --schedule out.csv").ok().contains("0 broken"));
        lab.read("out.csv")
    };
    assert_eq!(
        schedule([900, 10]),
        "job,start,end,promised\n1,1,101,\n2,101,1001,\n3,1001,1011,\n"
    );
    assert_eq!(schedule([10, 900]), "job,start,end,promised\n1,1,101,\n2,101,111,\n3,111,1011,\n");
    lab.rota(1, "sim out.csv").fails(2, "line 1 is not 18 numbers");
}

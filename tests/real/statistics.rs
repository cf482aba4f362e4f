//! Reports, replays, metrics, events and `top`.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::lab::{GATE, Lab};
use crate::run::{Run, finish, must_skip, until};

/// Between two of a job's times.
fn seconds(job: &Value, from: &str, to: &str) -> f64 {
    let time = |key: &str| job[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    time(to).duration_since(time(from)).as_secs_f64()
}

#[track_caller]
fn assert_near(figure: &Value, expected: f64, tolerance: f64) {
    assert!((figure.as_f64().unwrap() - expected).abs() <= tolerance, "{figure} is not {expected}");
}

/// Three jobs that take turns on one seat.
fn queue_for_a_seat(lab: &Lab) -> [Value; 3] {
    lab.policy("licenses.matlab.total = 1");
    let ids = [(); 3].map(|()| lab.submit(1, "--license matlab --cpus 2", "sleep 1.5"));
    ids.map(|id| lab.ended(1, &id))
}

#[test]
fn a_report_has_the_true_figures_on_every_node_and_through_a_failover() {
    let lab = Lab::of(3);
    let mut ran = queue_for_a_seat(&lab).to_vec();
    ran.push(lab.ended(1, &lab.submit(2, "", "exit 3")));
    let held = lab.submit(3, "--hold --array 1-4", "true");
    lab.rota(1, &format!("cancel {held}")).ok();

    let report = lab.rota(1, "report --json").json();
    let (total, user) = (&report["total"], &report["users"][0]);
    assert_eq!(
        ["completed", "failed", "cancelled", "lost"].map(|state| &report["jobs"][state]),
        [3, 1, 4, 0]
    );
    assert_eq!([&user["jobs"], &total["submitted"], &total["started"]], [8, 8, 4]);
    assert_eq!([&total["share_cancelled_waiting"], &total["share_started_at_once"]], [0.5, 0.5]);
    let waited: f64 = ran.iter().map(|job| seconds(job, "submitted_at", "started_at")).sum();
    let used = ran
        .iter()
        .map(|job| seconds(job, "started_at", "ended_at") * job["cpus"].as_f64().unwrap());
    assert_near(&report["mean_wait_seconds"], waited / 4.0, 0.001);
    assert_near(&user["allocated_cpu_seconds"], used.sum(), 0.001);
    assert_eq!(
        report["findings"][1],
        "100% of all waiting was for matlab seats, while CPUs sat idle."
    );
    assert_eq!(report["sizes"][1]["name"], "2 CPUs");

    let gist = |report: Value| {
        ["jobs", "total", "waits", "reasons", "users", "nodes", "sizes"]
            .map(|key| report[key].clone())
    };
    let first = gist(report);
    lab.kill_leader(3);
    lab.join(4, 1);
    lab.await_health(4);
    (1..=4).for_each(|node| assert_eq!(gist(lab.rota(node, "report --json").json()), first));

    lab.ended(1, &lab.submit(4, "--array 1-300", "true"));
    assert_eq!(lab.rota(2, "report --json").json()["total"]["started"], 304);
    assert!(
        lab.rota(2, "report --by size --csv")
            .ok()
            .lines()
            .nth(2)
            .unwrap()
            .starts_with("2 CPUs,3,3,3,")
    );
    assert!(lab.rota(2, "report --html").ok().contains("<svg"));
    assert!(lab.rota(2, "report --since 2001-01-01 --until 2001-02-01").ok().contains("No job"));
    lab.rota(2, "report --since 1d --until 2d").fails(2, "ends before it begins");
}

#[test]
fn a_throttle_is_no_wait_a_suspension_no_work_and_idle_time_counts() {
    let lab = Lab::of(1);
    lab.policy("licenses.matlab.total = 1");
    lab.ended(1, &lab.submit(1, "--array 1-3%1 --no-requeue --license matlab", "sleep 0.6"));
    let id = lab.submit(1, "--time 10s", &format!("echo >began; {GATE}"));
    lab.await_lines("began", 1);
    lab.rota(1, &format!("suspend {id}")).ok();
    let report = || lab.rota(1, "report --json").json();
    until("the seat to have been idle for most of the time", || {
        report()["resources"][2]["share"].as_f64().unwrap() < 0.4
    });
    lab.open_gate();
    lab.rota(1, &format!("resume {id}")).ok();
    let job = lab.ended(1, &id);
    let total = report()["total"].take();
    assert_eq!(total["share_started_at_once"], 1.0);
    assert!(
        total["share_of_time_limit_used"].as_f64().unwrap() * 10.0
            < seconds(&job, "started_at", "ended_at") / 2.0
    );
}

#[test]
fn a_replay_has_the_real_waits_and_tells_a_seat_from_a_box() {
    let lab = Lab::of(3);
    lab.rota(1, "what-if").fails(2, "no job ran");
    let waited: f64 =
        queue_for_a_seat(&lab).iter().map(|job| seconds(job, "submitted_at", "started_at")).sum();
    let total = |change| lab.rota(2, &format!("what-if --json {change}")).json()["total"].take();
    for key in ["real_wait_seconds", "wait_before_seconds", "wait_after_seconds"] {
        assert_near(&total("--box 64,64G")[key], waited / 3.0, waited / 30.0);
    }
    assert_eq!(total("--seats matlab:+2")["wait_after_seconds"], 0.0);
    lab.write("other.toml", "limit.user.cpus = 1");
    assert!(
        lab.rota(1, "what-if --policy other.toml")
            .ok()
            .contains("3 jobs that could no longer start")
    );
    lab.rota(1, "what-if --seats stata:2").fails(2, "it has matlab");

    lab.write("jobs.txt", "User|Submit|Start|End|AllocTRES\nana|2027-01-01T00:00:00|2027-01-01T02:00:00|2027-01-01T03:00:00|cpu=8\n");
    assert!(
        lab.rota(9, "what-if --sacct jobs.txt --box 8,8G")
            .ok()
            .contains("falls by 100%, from 2h to 0s")
    );
    let log = lab.rota(1, "report --swf").ok();
    assert_eq!(log.lines().filter(|line| line.split(' ').count() == 18).count(), 3);
}

#[test]
fn metrics_and_alert_rules_pass_prometheus_own_checks() {
    let lab = Lab::empty();
    lab.start(1, &format!("--metrics {}:9682", lab.address(1)));
    lab.await_health(1);
    queue_for_a_seat(&lab);
    let url = format!("http://{}:9682/metrics", lab.address(1));
    let served =
        crate::browser::agent().get(url).call().unwrap().body_mut().read_to_string().unwrap();
    for text in [&served, &lab.rota(1, "metrics").ok()] {
        for sample in [
            "rota_tasks_ended_total{state=\"completed\"} 3",
            "rota_node_cpus{node=\"n1\"} 2",
            "rota_quorum 1",
        ] {
            assert!(
                text.lines().any(|line| line.trim_end_matches(".0") == sample),
                "{sample} in {text}"
            );
        }
    }
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
    let rules = std::fs::read_to_string(format!("{folder}/alerts.yml")).unwrap();
    for name in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("rota_"))
    {
        assert!(served.contains(&format!("# TYPE {name} ")), "{name}");
    }
    if !must_skip("the check of metrics by Prometheus", &["promtool"]) {
        let check = |text: &str| {
            lab.write("metrics", text);
            Command::new("promtool")
                .args(["check", "metrics"])
                .stdin(File::open(lab.path("metrics")).unwrap())
                .outcome()
        };
        assert_eq!(check(&served).code, 0, "{:?}", check(&served));
        assert_ne!(check(&served.replace("_total", "")).code, 0);
        Command::new("promtool").args(["check", "rules", "alerts.yml"]).current_dir(folder).ok();
    }
}

#[test]
fn events_tell_of_jobs_and_nodes_through_a_change_of_leader() {
    let lab = Lab::of(3);
    let leader = lab.leader(1);
    let node = leader % 3 + 1;
    let mut events =
        lab.rota(node, "events").stdout(File::create(lab.path("events")).unwrap()).spawn().unwrap();
    let values = |pointer: &str| -> Vec<Value> {
        let text = lab.read("events");
        text.lines()
            .flat_map(serde_json::from_str::<Value>)
            .filter_map(|event| event.pointer(pointer).cloned())
            .collect()
    };
    let await_value =
        |pointer, value: &str| until(value, || values(pointer).contains(&json!(value)));
    await_value("/event", "start");
    let id = lab.submit(node, &format!("--hold --on n{node}"), GATE);
    await_value("/job/state", "held");
    lab.kill(leader);
    await_value("/node/state", "down");
    lab.rota(node, &format!("release {id}")).ok();
    await_value("/job/state", "running");
    lab.open_gate();
    await_value("/job/state", "completed");
    assert_eq!(
        values("/job/state").iter().filter(|state| *state != "pending").collect::<Vec<_>>(),
        ["held", "running", "completed"]
    );
    events.kill().and(events.wait()).unwrap();
}

#[test]
fn top_shows_the_queue_as_text_until_it_is_quit() {
    let lab = Lab::of(1);
    lab.rota(1, "top").fails(2, "needs a terminal");
    lab.submit(1, "--hold --name a\u{202e}b", "true");
    let mut top = lab.rota(1, "run --pty -- sh -c");
    top.arg(lab.with_rota("rota top"))
        .stdin(Stdio::piped())
        .stdout(File::create(lab.path("screen")).unwrap());
    let mut top = top.spawn().unwrap();
    until("the queue", || {
        ["leader", "held", "a\\u{202e}b"].iter().all(|word| lab.read("screen").contains(word))
    });
    top.stdin.as_mut().unwrap().write_all(b"q").unwrap();
    assert_eq!(finish(top).code, 0);
}

//! When a box takes no work: for its health, for failing jobs, or for the person at its desk.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;

use crate::lab::{GATE, Lab, wrap};
use crate::run::{Run, is_alive, must_skip, until};
use crate::users::{OTHER, OWNER, by};

#[track_caller]
pub fn await_state(lab: &Lab, node: u8, state: &str, reason: &str) {
    until(&format!("n{node} to be {state}"), || {
        let node = lab.node(1, node);
        node["state"] == state && node["reason"].as_str().unwrap_or_default().contains(reason)
    });
}

#[test]
fn a_box_takes_work_only_while_its_mounts_and_its_health_command_pass() {
    let lab = Lab::of(2);
    let folder = lab.path("").display().to_string();
    let command =
        format!("['sh', '-c', '[ ! -e {folder}/$ROTA_NODE ] || {{ echo no fan; exit 1; }}']");
    lab.write("n1", "");
    lab.policy(&format!("[health]\nmounts = ['/proc']\ncommand = {command}\nevery = '1s'"));
    let job = lab.submit(1, "--on n1", "true");
    await_state(&lab, 1, "unfit", "its health command fails: no fan");
    assert_eq!(lab.rota(1, "run -- printenv ROTA_NODE").ok(), "n2");
    assert_eq!(lab.job(1, &job)["state"], "pending");
    fs::remove_file(lab.path("n1")).unwrap();
    lab.rota(1, &format!("wait {job}")).ok();

    lab.policy(&format!("health.mounts = ['{folder}']"));
    await_state(&lab, 2, "unfit", "is not mounted");
    lab.policy("health = { command = ['sleep', '100'], timeout = '1s' }");
    await_state(&lab, 2, "unfit", "takes over 1s");
}

#[test]
fn a_box_that_lacks_a_program_is_set_aside_before_it_eats_the_queue() {
    for as_array in [false, true] {
        let lab = Lab::of(3);
        for node in ["n2", "n3"] {
            fs::create_dir(lab.path(node)).unwrap();
            symlink("/bin/sleep", lab.path(node).join("solver")).unwrap();
        }
        let options = if as_array { "--hold --array 1-200" } else { "--hold" };
        let jobs: Vec<_> = (0..if as_array { 1 } else { 200 })
            .map(|_| lab.submit(2, options, "$ROTA_NODE/solver 0.1"))
            .collect();
        lab.rota(1, &format!("release {}", jobs.join(" "))).ok();
        lab.rota(1, &format!("wait {}", jobs.join(" "))).outcome();

        let all = lab.rota(1, "jobs --all --json").json();
        let failures = |job: &Value| {
            job["tasks"]["failed"].as_u64().unwrap_or((job["state"] == "failed").into())
        };
        let failed: u64 = all.as_array().unwrap().iter().map(failures).sum();
        assert!((3..=6).contains(&failed), "{failed} failed");
        let reason = lab.node(2, 1)["reason"].to_string();
        assert!(
            reason.contains("in a row failed here") && reason.contains("exit code 127"),
            "{reason}"
        );
    }
}

#[test]
fn a_box_without_the_users_account_is_skipped_and_another_number_does_no_harm() {
    if must_skip("the test of accounts", &["root"]) {
        return;
    }
    let lab = Lab::of(1);
    lab.share_binary();
    let join = format!("--join {}", lab.rota(1, "invite").ok());
    lab.write("passwd", "root:x:0:0::/:/bin/sh\ndaemon:x:4321:1::/:/bin/sh\n");
    let mut boot = Command::new("unshare");
    boot.args(["--mount", "sh", "-c", r#"mount --bind passwd /etc/passwd && exec "$@""#, "sh"]);
    lab.start_with(2, &mut wrap(boot, &lab.up(2, &format!("{join} --mem 1G"))));
    lab.await_health(2);
    assert_eq!(by(OWNER, lab.rota(1, "run --on n2 -- id -u")).ok(), "4321");
    assert_eq!(by("games", lab.rota(1, "run -- printenv ROTA_NODE")).ok(), "n1");
    by("games", lab.rota(1, "run --on n2 -- true")).fails(126, "n2 has no user games");
}

#[test]
fn a_box_keeps_cpus_and_hours_for_its_owner() {
    let lab = Lab::empty();
    lab.start_with(1, lab.up(1, "--cpus 4 --mem 8G").env("TZ", "UTC"));
    lab.policy("nodes.n1.keep = { cpus = 1, memory = '2G' }");
    until("the box to shrink", || lab.node(1, 1)["cpus"] == 3);
    assert_eq!(lab.node(1, 1)["memory_bytes"], 6u64 << 30);

    let day = |when| Command::new("date").args(["-u", "+%a", "-d", when]).env("LC_ALL", "C").ok();
    lab.policy(&format!("nodes.n1.hours = ['{}']", day("+3 days")));
    let job = lab.submit(1, "", "true");
    await_state(&lab, 1, "closed", "it takes jobs only");
    assert_eq!(lab.job(1, &job)["state"], "pending");
    lab.policy(&format!("nodes.n1.hours = ['{}-{}']", day("now"), day("+1 day")));
    lab.rota(1, &format!("wait {job}")).ok();
}

#[test]
fn without_a_quorum_an_owner_can_pause_the_box_and_users_can_stop_their_own_jobs() {
    if must_skip("the test of a box's owner", &["root"]) {
        return;
    }
    let lab = Lab::of(3);
    lab.share_binary();
    lab.policy(&format!("nodes.n1.owner = '{OWNER}'"));
    let job = by(OTHER, lab.rota(1, "submit --on n1 -- sh -c"))
        .arg(format!("echo $$ > pid; {GATE}"))
        .ok();
    let pid = lab.await_lines("pid", 1)[0].parse().unwrap();
    lab.kill(2);
    lab.kill(3);

    by(OTHER, lab.rota(1, "node pause")).fails(2, "nodes.n1.owner");
    by(OWNER, lab.rota(1, "node pause --for 1h")).ok();
    assert_eq!(lab.node(1, 1)["state"], "paused");
    by(OWNER, lab.rota(1, &format!("cancel --here {job}"))).fails(2, "belongs to nobody");
    by(OTHER, lab.rota(1, &format!("cancel --here {job}"))).ok();
    until("the job to be gone", || !is_alive(pid));
    lab.start(2, "");
    assert_eq!(lab.ended(1, &job)["state"], "cancelled");
}

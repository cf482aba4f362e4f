//! Several users on one cluster, played by accounts that every Linux has.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::User;

use crate::lab::{GATE, Lab, wrap};
use crate::run::{Run, must_skip, until};

pub const OWNER: &str = "daemon";
pub const OTHER: &str = "nobody";

pub fn account(name: &str) -> User {
    User::from_name(name).unwrap().unwrap()
}

pub fn by(name: &str, mut command: Command) -> Command {
    command.uid(account(name).uid.as_raw()).gid(account(name).gid.as_raw());
    command
}

#[test]
fn one_user_can_neither_change_nor_read_anothers_job() {
    if must_skip("the test of access to jobs", &["root"]) {
        return;
    }
    let lab = Lab::of(3);
    lab.share_binary();
    lab.write("job.sh", format!("#!/bin/sh\nid; echo >> started; {GATE}"));
    let job = by(OWNER, lab.rota(1, "submit job.sh secret")).ok();
    lab.await_lines("started", 1);

    for verb in [
        "cancel",
        "hold",
        "release",
        "logs",
        "suspend",
        "resume",
        "requeue",
        "signal TERM",
        "edit --comment x",
    ] {
        by(OTHER, lab.rota(2, &format!("{verb} {job}"))).fails(2, "belongs to daemon");
    }
    for command in [
        "invite",
        "invite --list",
        "invite --revoke all",
        "node remove n1",
        "node drain n1",
        "policy apply /dev/null",
        "policy set kill_grace=1s",
        "reservation add mine --begin +1h --time 1h",
        "node pause",
    ] {
        by(OTHER, lab.rota(2, command)).fails(2, "only an administrator");
    }
    let show = format!("job {job} --json");
    assert!(!by(OTHER, lab.rota(3, &show)).ok().contains("secret"));
    assert!(by(OWNER, lab.rota(3, &show)).ok().contains("secret"));
    for dir in (1..=3).map(|node| lab.dir(node)) {
        let files = Command::new("find").arg(dir).args(["-type", "f"]).ok();
        for file in files.lines() {
            by(OTHER, Command::new("cat")).arg(file).fails(1, "");
        }
    }

    let identity = Command::new("id").arg(OWNER).ok();
    assert_eq!(by(OWNER, lab.rota(3, &format!("logs {job}"))).ok(), identity);
    let output = fs::metadata(lab.path(&format!("rota-{job}.out"))).unwrap();
    assert_eq!(output.uid(), account(OWNER).uid.as_raw());

    let streams = "run -- sh -c 'cat /dev/stdin; echo out > /dev/stdout'";
    assert_eq!(by(OTHER, lab.rota(1, streams)).ok(), "out");
    by(OTHER, lab.rota(1, "node drain n1")).fails(2, "only an administrator");
    for command in ["backup file", "restore job.sh", "recover --yes"] {
        by(OTHER, lab.rota(1, command)).fails(2, "only root");
    }
    by(OTHER, lab.rota(1, "submit --notify end --mail-to=-Cmine -- true")).fails(2, "address");

    lab.policy(&format!("admins = ['{OTHER}']"));
    by(OTHER, lab.rota(2, &format!("cancel {job}"))).ok();
    assert_eq!(lab.ended(1, &job)["state"], "cancelled");
}

#[test]
fn a_link_gives_a_user_none_of_roots_files() {
    if must_skip("the test of links", &["root"]) {
        return;
    }
    let lab = Lab::of(1);
    lab.share_binary();
    lab.write("private", "root's own");
    fs::set_permissions(lab.path("private"), Permissions::from_mode(0o600)).unwrap();
    symlink("private", lab.path("link")).unwrap();
    by(OWNER, lab.rota(1, "submit --wait --output link -- echo mine")).fails(126, "denied");
    by(OWNER, lab.rota(1, "logs 1")).fails(3, "denied");
    by(OWNER, lab.rota(1, "submit --wait --input link -- cat")).fails(126, "denied");
    assert!(!lab.read("rota-2.out").contains("root's own"));
    assert_eq!(lab.read("private"), "root's own");
}

#[test]
fn a_user_can_stop_neither_the_daemon_nor_the_end_of_their_job() {
    if must_skip("the test of a job's mischief", &["root", "python3"]) {
        return;
    }
    let lab = Lab::of(1);
    lab.share_binary();
    let submit = |options: &str, text: &str| {
        by(OWNER, lab.rota(1, &format!("submit {options} -- sh -c {}", shell_words::quote(text))))
    };

    let deep = "touch out; /usr/bin/python3 -c 'import os; [os.mkdir(\"d\") or os.chdir(\"d\") for _ in range(30000)]'";
    submit("--wait --fetch out", deep).ok();
    until("a deep folder to go", || fs::read_dir(lab.dir(1).join("files")).unwrap().count() == 0);

    let stops_its_runner = "runner=$PPID; (trap '' TERM; while kill -0 $$; do :; done; kill -STOP $runner; exec sleep 600) &";
    submit("--wait --time 1s", stops_its_runner).outcome();

    let mut few_files = Command::new("prlimit");
    few_files.arg("--nofile=6");
    let job = by(OWNER, wrap(few_files, &submit("", "true"))).ok();
    lab.ended(1, &job);
    assert!(!lab.log(1).contains("cannot run a job on this box"));

    submit(&format!("--name {} --output {}", "n".repeat(200), "%x/".repeat(100)), "true")
        .fails(2, "a path");
}

#[test]
fn an_ordinary_users_cluster_serves_that_user_alone() {
    if must_skip("the test of a personal cluster", &["root"]) {
        return;
    }
    let lab = Lab::empty();
    lab.share_binary();
    fs::create_dir(lab.dir(1)).unwrap();
    chown(lab.dir(1), Some(account(OWNER).uid.as_raw()), None).unwrap();
    lab.start_with(1, &mut by(OWNER, lab.up(1, "")));
    assert_eq!(by(OWNER, lab.rota(1, "run -- id -un")).ok(), OWNER);
    by(OTHER, lab.rota(1, "run -- true")).fails(2, "belongs to daemon");
    lab.rota(1, "run -- true").fails(2, "belongs to daemon");
    let invitation = by(OWNER, lab.rota(1, "invite")).ok();
    lab.up(2, &format!("--join {invitation}")).fails(1, "all run as daemon");
}

//! What holds a job in. `scripts/guest` runs these under cgroup v2 too, with only BusyBox's tools.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{GATE, Lab, wrap};
use crate::run::{Run, is_alive, must_skip, until};
use crate::users::{OWNER, account, by};

/// Shell text that fills so many MiB, and keeps them until it is ended.
fn hog(mebibytes: u32) -> String {
    format!(
        "dd if=/dev/zero bs={mebibytes}M count=1 | {{ head -c1 >/dev/null; echo >> full; {GATE}; }}"
    )
}

#[test]
fn a_job_over_its_memory_ends_as_out_of_memory_and_its_neighbor_is_untouched() {
    if must_skip("the test of a memory limit", &["root"]) {
        return;
    }
    let lab = Lab::of(1);
    let neighbor = lab.submit(1, "--mem 64M", &hog(40));
    lab.await_lines("full", 1);
    let greedy = "dd if=/dev/zero of=/dev/null bs=600M count=1; echo $? > seen";
    let job = lab.submit(1, "--mem 64M", greedy);
    let end = lab.ended(1, &job);
    assert!(end["state"] == "out_of_memory" && end["attempts"] == 1, "{end}");
    assert_eq!(lab.read("seen"), "137\n");
    assert!((60 << 20..80 << 20).contains(&end["peak_memory_bytes"].as_u64().unwrap()), "{end}");
    let why = lab.rota(1, &format!("why {job}")).ok();
    assert!(why.contains("on n1: its peak was") && why.contains("a limit of 64M"), "{why}");

    let array = lab.submit(
        1,
        "--mem 64M --array 1-40",
        &format!("[ $ROTA_TASK_ID != 20 ] || {{ {greedy}; }}"),
    );
    let tasks = lab.ended(1, &array)["tasks"].clone();
    assert_eq!([&tasks["out_of_memory"], &tasks["completed"]], [1, 39]);
    lab.open_gate();
    assert_eq!(lab.ended(1, &neighbor)["state"], "completed");
}

#[test]
fn when_the_box_runs_short_the_job_furthest_over_its_share_goes() {
    if must_skip("the test of shares of memory", &["root"]) {
        return;
    }
    let lab = Lab::empty();
    lab.start(1, "--cpus 4 --mem 400M");
    // Alone, a job may have more than its share.
    lab.rota(1, "run -- dd if=/dev/zero of=/dev/null bs=200M count=1").ok();
    let large = lab.submit(1, "--cpus 3", &hog(260));
    lab.await_lines("full", 1);
    let over = lab.submit(1, "", "dd if=/dev/zero of=/dev/null bs=200M count=1");
    assert_eq!(lab.ended(1, &over)["state"], "out_of_memory");
    lab.open_gate();
    assert_eq!(lab.ended(1, &large)["state"], "completed");
}

#[test]
fn a_restart_with_less_memory_kills_no_running_job() {
    if must_skip("the test of a smaller box", &["root"]) {
        return;
    }
    let lab = Lab::empty();
    lab.start(1, "--cpus 64 --mem 640M");
    let large = lab.submit(1, "", &hog(100));
    lab.await_lines("full", 1);
    lab.end(1, Signal::SIGTERM);
    lab.start(1, "--cpus 4 --mem 64M");
    lab.submit(1, "--wait --mem 20M", "true");
    lab.open_gate();
    assert_eq!(lab.ended(1, &large)["state"], "completed");
}

#[test]
fn a_job_is_held_to_its_cpus_and_reports_its_use_while_it_runs() {
    if must_skip("the test of a CPU limit", &["root"]) {
        return;
    }
    let lab = Lab::of(1);
    let spin = "{ until [ -e gate ]; do :; done; } &";
    let job =
        lab.submit(1, "", &format!("cat /proc/self/cgroup > groups; {spin} {spin} {}", hog(50)));
    until("the job's use to show", || {
        let job = lab.job(1, &job);
        job["cpu_seconds"].as_f64() > Some(0.5)
            && job["peak_memory_bytes"].as_u64() > Some(50 << 20)
    });
    let (quota, expected) = match is_v2() {
        true => (group(&lab.read("groups"), "cpu").join("cpu.max"), "100000 100000\n"),
        false => (group(&lab.read("groups"), "cpu").join("cpu.cfs_quota_us"), "100000\n"),
    };
    assert_eq!(fs::read_to_string(&quota).unwrap(), expected);
    lab.open_gate();
    assert!(lab.ended(1, &job)["cpu_seconds"].as_f64() > Some(0.5));
    assert!(lab.rota(1, &format!("job {job}")).ok().contains("% of 1 CPU"));
    until("the cgroup to be removed", || !quota.exists());
}

#[test]
fn a_child_that_leaves_its_session_and_ignores_sigterm_is_gone_after_a_cancel() {
    let lab = Lab::of(1);
    lab.policy("kill_grace = '1s'");
    lab.write("child", "trap '' TERM; echo $$ >> pids; while :; do sleep 1; done");
    let job = lab.submit(1, "", &format!("(setsid sh child &); {GATE}"));
    let pid = lab.await_lines("pids", 1)[0].parse().unwrap();
    lab.rota(1, &format!("cancel {job}")).ok();
    assert_eq!(lab.ended(1, &job)["state"], "cancelled");
    assert!(!is_alive(pid));
}

#[test]
fn what_a_killed_keeper_leaves_is_found_by_its_cgroup() {
    if must_skip("the test of a killed keeper", &["root"]) {
        return;
    }
    let lab = Lab::of(1);
    lab.write("child", "echo $$ >> pids; while :; do sleep 1; done");
    let text = format!(
        "(env -i setsid sh child &); echo $TMPDIR >> keeper; echo $ROTA_KEEPER >> keeper; {GATE}"
    );
    let job = lab.submit(1, "--no-requeue", &text);
    let (pid, told) =
        (lab.await_lines("pids", 1)[0].parse().unwrap(), lab.await_lines("keeper", 2));
    kill(Pid::from_raw(told[1].split('.').next().unwrap().parse().unwrap()), Signal::SIGKILL)
        .unwrap();
    assert_eq!(lab.ended(1, &job)["state"], "lost");
    assert!(!is_alive(pid) && !Path::new(&told[0]).exists());
}

#[test]
fn a_paused_box_freezes_its_jobs_and_can_still_cancel_them() {
    let lab = Lab::of(1);
    let count = |file| format!("while :; do echo >> {file}; sleep 0.02; done");
    let [kept, cancelled] = ["kept", "cancelled"].map(|file| lab.submit(1, "", &count(file)));
    lab.await_lines("kept", 1);
    lab.await_lines("cancelled", 1);
    lab.rota(1, "node pause").ok();
    lab.rota(1, &format!("cancel {cancelled}")).ok();
    assert_eq!(lab.ended(1, &cancelled)["state"], "cancelled");

    // A restart takes far longer than a round of the loop.
    let before = lab.read("kept");
    lab.kill(1);
    lab.start(1, "");
    until("the node to say that it is paused", || lab.node(1, 1)["state"] == "paused");
    assert_eq!(lab.job(1, &kept)["state"], "suspended");
    assert_eq!(lab.read("kept"), before);
    lab.rota(1, "node unpause").ok();
    lab.await_lines("kept", before.len() + 1);
}

fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// From the text of `/proc/PID/cgroup`.
fn group(groups: &str, controller: &str) -> PathBuf {
    let fields = groups.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
    let mut fields =
        fields.filter(|fields| is_v2() || fields[1].split(',').any(|name| name == controller));
    let mount = Path::new("/sys/fs/cgroup").join(if is_v2() { "" } else { controller });
    mount.join(&fields.next().unwrap()[2][1..])
}

#[test]
fn an_ordinary_user_gets_limits_where_a_cgroup_is_theirs_and_is_told_where_none_is() {
    if must_skip("the test of a delegated cgroup", &["root"]) {
        return;
    }
    let lab = Lab::empty();
    lab.share_binary();
    let uid = Some(account(OWNER).uid.as_raw());
    fs::create_dir(lab.dir(1)).unwrap();
    chown(lab.dir(1), uid, None).unwrap();
    lab.start_with(1, &mut by(OWNER, lab.up(1, "")));
    assert!(by(OWNER, lab.rota(1, "status")).ok().contains("not enforced"));
    let greedy = "run --mem 32M -- dd if=/dev/zero of=/dev/null bs=64M count=1";
    by(OWNER, lab.rota(1, greedy)).ok();
    assert!(
        by(OWNER, lab.rota(1, "job 1 --json")).json()["peak_memory_bytes"].as_u64()
            > Some(64 << 20)
    );
    lab.kill(1);

    // As systemd gives each user one, with their programs further down.
    let own = group(&fs::read_to_string("/proc/self/cgroup").unwrap(), "memory");
    let given = (if is_v2() { Path::new("/sys/fs/cgroup") } else { &own }).join(lab.cgroup_name(1));
    fs::create_dir_all(given.join("terminal")).unwrap();
    Command::new("chown").args(["-R", OWNER]).arg(&given).ok();
    // The daemon begins once the test has moved it.
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        r#"echo $$ > pid; until [ -e moved ]; do sleep 0.02; done; exec "$@""#,
        "sh",
    ]);
    std::thread::scope(|scope| {
        scope.spawn(|| lab.start_with(1, &mut by(OWNER, wrap(shell, &lab.up(1, "")))));
        fs::write(given.join("terminal/cgroup.procs"), &lab.await_lines("pid", 1)[0]).unwrap();
        lab.write("moved", "");
    });
    by(OWNER, lab.rota(1, greedy)).fails(137, "ran out of memory");
}

//! What a job is given, and how it ends.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::lab::{GATE, Lab};
use crate::run::{Run, finish, is_alive, until};

#[test]
fn an_array_compresses_and_checksums_as_a_plain_loop_does() {
    let lab = Lab::of(3);
    let text = "#!/bin/sh\ngzip -n < in/$ROTA_TASK_ID | tee $1/$ROTA_TASK_ID.gz | sha256sum\n";
    lab.write("pack.sh", text);
    ["in", "loop", "array"].iter().for_each(|dir| fs::create_dir(lab.path(dir)).unwrap());
    for n in 1..=60u64 {
        let lines = (0..n * 200).map(|i| format!("{}\n", i * i % (n * 97)));
        lab.write(&format!("in/{n}"), lines.collect::<String>());
    }
    let plain = "for n in $(seq 60); do ROTA_TASK_ID=$n sh pack.sh loop > loop/$n.sum; done";
    Command::new("sh").args(["-c", plain]).current_dir(lab.path("")).ok();

    let job = lab.rota(2, "submit --wait --array 1-60 --output array/%a.sum pack.sh array").ok();
    assert_eq!(lab.job(3, &job)["tasks"]["completed"], 60);
    for name in (1..=60).flat_map(|n| [format!("{n}.gz"), format!("{n}.sum")]) {
        let bytes = |dir| fs::read(lab.path(dir).join(&name)).unwrap();
        assert!(!bytes("loop").is_empty() && bytes("loop") == bytes("array"), "{name} differs");
    }
}

#[test]
fn a_job_gets_the_script_and_surroundings_of_its_submit() {
    let lab = Lab::of(1);
    let script =
        "\u{feff}#!/bin/sh\r\necho \"$PWD|$(umask)|$COLOR|$1|$ROTA_NODE|$ROTA_ATTEMPT\"\r\n";
    lab.write("job.sh", script);
    let submit =
        format!("umask 027; exec {} submit --hold job.sh 'a b'", env!("CARGO_BIN_EXE_rota"));
    let mut shell = Command::new("sh");
    shell.args(["-c", &submit]).env("ROTA_DIR", lab.dir(1)).env("COLOR", "deep red");
    let job = shell.current_dir(lab.path("")).ok();
    lab.write("job.sh", "exit 1");
    lab.rota(1, &format!("release {job}")).ok();
    lab.rota(1, &format!("wait {job}")).ok();
    let home = lab.path("").canonicalize().unwrap();
    let expected = format!("{}|0027|deep red|a b|n1|1\n", home.display());
    assert_eq!(lab.read(&format!("rota-{job}.out")), expected);
    assert!(!lab.log(1).contains("deep red"));
}

#[test]
fn an_array_takes_lists_steps_and_a_throttle() {
    let lab = Lab::of(1);
    let text = "mkdir alone && echo $ROTA_TASK_ID >> seen && sleep 0.01 && rmdir alone";
    let job = lab.submit(1, "--array 1-9:4,20,22%1", text);
    assert_eq!(lab.ended(1, &job)["tasks"]["completed"], 5);
    assert_eq!(lab.read("seen"), "1\n5\n9\n20\n22\n");
}

#[test]
fn one_task_of_an_array_fails_or_is_cancelled_alone() {
    let lab = Lab::of(1);
    let job = lab.submit(1, "--hold --array 1-500", "test $ROTA_TASK_ID != 321");
    lab.rota(1, &format!("cancel {job}_400")).ok();
    lab.rota(1, &format!("release {job}")).ok();
    lab.rota(1, &format!("wait {job}")).fails(1, "498 completed, 1 failed, 1 cancelled");
    assert_eq!(lab.job(1, &format!("{job}_321"))["exit_code"], 1);
    assert_eq!(lab.job(1, &format!("{job}_400"))["state"], "cancelled");
}

#[test]
fn a_time_limit_is_sigterm_then_sigkill() {
    let lab = Lab::of(1);
    lab.policy("kill_grace = '1s'");
    let job = lab.submit(1, "--time 1s", "trap 'echo warned' TERM; while :; do sleep 0.05; done");
    let end = lab.ended(1, &job);
    assert_eq!((&end["state"], &end["signal"]), (&json!("timeout"), &json!(9)));
    assert!(lab.rota(1, &format!("logs {job}")).ok().contains("warned"));
}

#[test]
fn neither_a_cancel_nor_an_end_leaves_a_descendant() {
    let lab = Lab::of(1);
    lab.policy("kill_grace = '1s'");
    let escape = "(setsid env -i sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 600' &)";
    let ends = lab.submit(1, "", &format!("{escape}; {GATE}"));
    let cancelled = lab.submit(1, "", &format!("{escape}; sleep 600"));
    let pids = lab.await_lines("pids", 2);
    lab.open_gate();
    lab.rota(1, &format!("cancel {cancelled}")).ok();
    assert_eq!(lab.ended(1, &cancelled)["state"], "cancelled");
    assert_eq!(lab.ended(1, &ends)["state"], "completed");
    assert!(!pids.iter().any(|pid| is_alive(pid.parse().unwrap())));
}

#[test]
fn jobs_wait_for_cpus_memory_and_seats_and_say_so() {
    let lab = Lab::of(1);
    lab.policy("[licenses.matlab]\ntotal = 1");
    let first = lab.submit(1, "--mem 1500M --license matlab", GATE);
    let seat = lab.submit(1, "--mem 1M --license MATLAB:1", "true");
    let memory = lab.submit(1, "--mem 1G", "true");
    until("the first job", || lab.job(1, &first)["state"] == "running");
    assert!(lab.rota(1, &format!("why {seat}")).ok().contains("matlab:1, with 0 of 1 free"));
    assert!(lab.rota(1, &format!("why {memory}")).ok().contains("it needs 1G of memory"));
    lab.rota(1, &format!("hold {seat}")).ok();
    lab.open_gate();
    lab.rota(1, &format!("wait {first} {memory}")).ok();
    assert_eq!(lab.job(1, &seat)["state"], "held");
}

#[test]
fn a_command_that_cannot_start_is_a_failed_job_that_says_why() {
    let lab = Lab::of(1);
    lab.write("data", "");
    lab.write("job.py", "#!/no/such/python\n");
    for (submit, error) in [
        ("-- ./missing", "./missing: No such file"),
        ("-- missing", "missing: it is not in the job's PATH"),
        ("-- ./data", "./data: it is not executable"),
        ("job.py", "/no/such/python: No such file"),
        ("--output data/out -- true", "data/out: Not a directory"),
    ] {
        let job = lab.ended(1, &lab.rota(1, &format!("submit {submit}")).ok());
        assert_eq!(job["state"], "failed");
        assert!(job["error"].as_str().unwrap().contains(error), "{job}");
    }
}

#[test]
fn a_jobs_text_cannot_steer_a_terminal() {
    let lab = Lab::of(1);
    let job = lab.submit(1, "--hold --name 'a\u{202e}b'", "\u{1b}[2J");
    for command in ["jobs".into(), format!("job {job}")] {
        assert!(!lab.rota(1, &command).ok().contains(['\u{1b}', '\u{202e}']));
    }
}

#[test]
fn following_a_log_shows_nothing_of_an_earlier_jobs_file() {
    let lab = Lab::of(1);
    for _ in 0..5 {
        lab.write("out", "OLD");
        let job = lab.submit(1, "--hold --output out", "echo new and longer");
        let mut follow = lab.rota(1, &format!("logs --follow {job}"));
        let mut follow = follow.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        follow.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        lab.rota(1, &format!("release {job}")).ok();
        assert_eq!(finish(follow).stdout, "new and longer\n");
    }
}

#[test]
fn an_arrays_logs_are_all_of_its_files() {
    let lab = Lab::of(3);
    let text = format!("echo $ROTA_TASK_ID; echo >> started; {GATE}");
    let by_node = lab.submit(1, "--array 1-6 --output %N.out", &text);
    lab.await_lines("started", 6);
    lab.open_gate();
    lab.ended(1, &by_node);
    assert_eq!(lab.rota(2, &format!("logs {by_node}")).ok().lines().count(), 6);

    let by_task = lab.submit(1, "--wait --array 1-3 --output %a.out", &text);
    fs::remove_file(lab.path("1.out")).unwrap();
    let outcome = lab.rota(2, &format!("logs {by_task}")).outcome();
    assert_eq!((outcome.code, &*outcome.stdout), (3, "2\n3\n"));
    let held = lab.submit(1, "--hold --array 1-1000000", "true");
    assert_eq!(lab.rota(2, &format!("logs {held}")).ok(), "");
}

//! Scripts as people write and save them, and the notices that they ask for.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::lab::{Lab, wrap};
use crate::run::Run;

const SCRIPT: &str = "#!/bin/bash -l
#SBATCH --job-name=\"two words\" -A lab7   # for the grant
#SBATCH --ntasks=1 -c 2 --mem=100Mb
#SBATCH -t 0-1:00 --array=[3-4]%1
#SBATCH --output=logs/%a.out
#ROTA --time 2h
shopt -q login_shell && module load $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK $1
";

#[test]
fn a_slurm_script_runs_the_same_however_it_was_saved() {
    let lab = Lab::of(1);
    let saved = [
        SCRIPT.into(),
        format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n")),
        format!("\n {SCRIPT}"),
    ];
    for (text, notice) in saved.iter().zip(["", "Windows line endings", "blanks before"]) {
        lab.write("job.sh", text);
        let mut shell = Command::new("bash");
        shell.args(["-c", r#"module() { echo "$@"; }; export -f module; exec "$@""#, "bash"]);
        let outcome = wrap(shell, &lab.rota(1, "submit --wait --mem 200M job.sh word")).outcome();
        assert!(outcome.code == 0 && outcome.stderr.contains(notice), "{outcome:?}");
        let job = lab.job(1, outcome.stdout.trim());
        let seen =
            ["name", "account", "cpus", "memory_bytes", "time_limit_seconds"].map(|key| &job[key]);
        assert_eq!(json!(seen), json!(["two words", "lab7", 2, 200 << 20, 7200]));
        assert!(lab.read("logs/4.out").ends_with("load 4 2 word\n"));
        assert_eq!(lab.read("job.sh"), *text);
        fs::remove_dir_all(lab.path("logs")).unwrap();
    }
}

#[test]
fn another_sites_names_are_refused_with_the_choices() {
    let lab = Lab::of(1);
    lab.policy("class = [{ name = 'short', when.named = true }]");
    for (line, message) in [
        ("-p batch", "line 2: --partition=batch names no class of this cluster, which has short"),
        ("--qos=long", "class.long.when.named=true"),
        ("--reservation=workshop", "rota reservation add"),
        ("--gres=gpu:a100:1", "no box has 1 GPU of model a100"),
    ] {
        lab.write("job.sh", format!("#!/bin/sh\n#SBATCH {line}\ntrue"));
        lab.rota(1, "submit job.sh").fails(2, message);
    }
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -p batch\ntrue");
    assert_eq!(lab.job(1, &lab.rota(1, "submit --class short job.sh").ok())["class"], "short");
}

#[test]
fn notices_go_through_any_boxs_sendmail_and_the_policys_command_and_a_name_stays_text() {
    let lab = Lab::of(1);
    if lab.node(1, 1)["lacks"].as_array().unwrap().contains(&json!("mail")) {
        lab.rota(1, "submit --hold --notify end -- true").fails(0, "no mail will be sent");
    }
    let folder = lab.path("").display().to_string();
    lab.write("sendmail.sh", format!("#!/bin/sh\n{{ echo \"$@\"; cat; }} > {folder}/draft; cat {folder}/draft >> {folder}/mail"));
    // Written by another process, so that no child of this one has it open when it is run.
    Command::new("cp").args([lab.path("sendmail.sh"), lab.path("sendmail")]).ok();
    fs::set_permissions(lab.path("sendmail"), Permissions::from_mode(0o755)).unwrap();
    let join = format!("--join {}", lab.rota(1, "invite").ok());
    lab.start_with(2, lab.up(2, &join).env("PATH", format!("{folder}:/usr/bin:/bin")));
    lab.await_health(2);
    let tell = format!("echo \"$ROTA_EVENT $ROTA_EXIT_CODE $ROTA_JOB_NAME\" >> {folder}/told");
    lab.policy(&format!("notices = {{ command = ['sh', '-c', '{tell}'], on = ['fail'] }}"));

    lab.rota(1, "submit --wait -- true").ok();
    lab.rota(1, "submit --wait --name '$(touch x); é' -- false").outcome();
    assert_eq!(lab.await_lines("told", 1), ["fail 1 $(touch x); é"]);
    lab.rota(1, "submit --mail-to '|rm' --notify end -- true").fails(2, "mail address");
    // A box with a real sendmail would mail for real.
    if lab.node(1, 1)["lacks"].as_array().unwrap().contains(&json!("mail")) {
        lab.rota(1, "submit --wait --name 'é' --notify start,end --mail-to me@example.org -- true")
            .ok();
        let mail = lab.await_lines("mail", 28);
        assert_eq!(mail[..2], ["-i -- me@example.org", "To: me@example.org"]);
        assert!(
            mail[2].starts_with("Subject: =?UTF-8?B?") && mail.contains(&"State: completed".into())
        );
    }
}

//! Licenses, against a stand-in server from which jobs and people at their desks take seats.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::lab::{GATE, Lab};
use crate::run::{Run, until};

/// The server is the folder `seats`, with a file `USER HOST PID` for each checkout.
const LMUTIL: &str = r#"cd "$(dirname "$0")"
[ -e hangs ] && exec sleep 600
[ -e down ] && { echo 'Error getting status: Cannot connect to license server system. (-15,570:115)'; exit 1; }
seats=$(ls seats | cut -d' ' -f1,2 | sort -u)
echo "Users of MATLAB:  (Total of 4 licenses issued;  Total of $(echo -n "$seats" | grep -c '') licenses in use)"
[ -z "$seats" ] || echo "$seats" | sed 's|.*|    & /dev/tty (v50) (keys/27000 301), start Mon 3/9 22:07|'
"#;
const MATLAB: &str = r#"[ -e rush ] && { rm rush; touch 'seats/a desk 1' 'seats/b desk 2' 'seats/c desk 3' 'seats/d desk 4'; }
seat="$(id -un) $ROTA_NODE"
if [ "$({ echo "$seat"; ls seats | cut -d' ' -f1,2; } | sort -u | wc -l)" -gt 4 ]; then
  echo 'License checkout failed. Maximum number of users for MATLAB reached.' | tee -a denials; exit 1
fi
touch "seats/$seat $$"; sh -c "$2"; rm "seats/$seat $$"
"#;

fn lab_with_server() -> Lab {
    let lab = Lab::of(3);
    fs::create_dir(lab.path("seats")).unwrap();
    lab.install("lmutil", LMUTIL);
    lab.install("matlab", MATLAB);
    let lmutil = format!("every = '1s', timeout = '2s', command = [{:?}", lab.path("lmutil"));
    lab.example(
        "matlab",
        &[
            ("command = [\"lmutil\"", &lmutil),
            ("lost_race = {", "lost_race = { pause = '1s', retries = 2,"),
        ],
    );
    lab
}

fn matlab(lab: &Lab) -> Value {
    lab.rota(2, "licenses --json").json()[0].take()
}

#[test]
fn jobs_and_desktops_share_a_server_that_goes_down() {
    let lab = lab_with_server();
    lab.write("seats/wren desk 1", "");
    until("the desk to be seen", || matlab(&lab)["outside"] == 1);
    lab.write(
        "job.sh",
        format!("#!/bin/sh\r\n./matlab -batch 'echo $ROTA_NODE >> started; {GATE}'\r\n"),
    );
    let job = lab.rota(1, "submit --array 1-6 job.sh").ok();

    // One seat is kept free, and the two tasks on a box share one.
    lab.await_lines("started", 4);
    lab.await_why(&job, "it needs matlab:1, with 0 of 4 free");
    let seats = matlab(&lab);
    assert_eq!(
        [&seats["used"], &seats["outside"], &seats["waiting"][0]["tasks"]],
        [2, 1, 2],
        "{seats}"
    );
    assert!(
        seats["holders"]
            .as_array()
            .unwrap()
            .contains(&json!({ "user": "wren", "host": "desk", "seats": 1, "job": null }))
    );

    for (trouble, reason) in
        [("down", "Cannot connect to license server"), ("hangs", "takes over 2s")]
    {
        lab.write(trouble, "");
        lab.await_why(&job, reason);
        lab.submit(3, "--wait", "true");
    }
    lab.kill_leader(3);
    lab.open_gate();
    until("the running tasks to end", || lab.job(1, &job)["tasks"]["completed"] == 4);
    lab.await_why(&job, "no matlab seat is given out");
    assert_eq!(lab.await_lines("started", 4).len(), 4);

    ["down", "hangs"].iter().for_each(|trouble| fs::remove_file(lab.path(trouble)).unwrap());
    lab.rota(1, &format!("wait {job}")).ok();
    assert_eq!((lab.read("denials").as_str(), &matlab(&lab)["used"]), ("", &json!(0)));
}

#[test]
fn a_job_that_loses_the_race_runs_again_but_not_for_ever() {
    let lab = lab_with_server();
    lab.write("rush", "");
    let job = lab.rota(1, "submit -- ./matlab -batch true").ok();
    until("the rush to be seen", || matlab(&lab)["outside"] == 4);
    lab.await_state(&job, "pending");
    Command::new("sh").args(["-c", "rm \"$0\"/*"]).arg(lab.path("seats")).ok();
    let end = lab.ended(1, &job);
    assert_eq!((&end["state"], &end["lost_license_races"]), (&json!("completed"), &json!(1)));

    let job = lab.submit(
        1,
        "--license matlab",
        "echo >> tries; echo MAXIMUM number of users for it >&2; exit 1",
    );
    assert_eq!(lab.ended(1, &job)["state"], "failed");
    assert_eq!(lab.read("tries"), "\n\n\n");
}

#[test]
fn a_stata_job_fails_if_its_log_ends_in_an_error() {
    let lab = Lab::of(1);
    lab.example("stata", &[]);
    // As the real one, it writes NAME.log where it runs, and always exits with 0.
    lab.install("stata-mp", "cp \"$3\" \"$(basename \"$3\" .do).log\"");
    fs::create_dir(lab.path("code")).unwrap();
    lab.write("good.do", "r(111);\n. capture\n\n\nend of do-file\n");
    lab.write("code/bad.v2.do", "variable x not found\nr(111);\n\nend of do-file\nr(111);\n");
    lab.write("bad.sh", "#!/bin/sh\n# stata -b do good.do\ncd code && ../stata-mp -b do \\\n 'bad.v2.do'>/dev/null\n");
    for (job, state) in [
        ("-- ./stata-mp -b do good.do", "completed"),
        ("-- ./stata-mp -b do code/bad.v2.do", "failed"),
        ("bad.sh", "failed"),
    ] {
        let id = lab.rota(1, &format!("submit {job}")).ok();
        let end = lab.ended(1, &id);
        assert_eq!(
            (&end["state"], &end["licenses"]),
            (&json!(state), &json!({ "stata": 1 })),
            "{job}"
        );
        assert_eq!(lab.rota(1, &format!("logs {id}")).ok().contains("r(111);"), state == "failed");
    }
}

#[test]
fn saved_output_is_read_without_a_cluster() {
    let lab = Lab::empty();
    lab.write("said", "Users of X:  (Total of 2 licenses issued;  Total of 1 license in use)\r\n");
    assert_eq!(lab.rota(1, "licenses probe said --json").json()["X"]["in_use"], 1);
    lab.write("said", "lmgrd is not running\n");
    lab.rota(1, "licenses probe said").fails(1, "has no license that can be read");
}

//! What a job finds around it, and what happens when a part of its box hangs.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::hardware::NEEDS;
use crate::lab::{GATE, Lab, wrap};
use crate::run::{Run, must_skip, until};
use crate::users::{OWNER, by};

#[test]
fn a_job_has_its_submitters_limits_its_own_threads_and_a_folder_that_goes_with_it() {
    let lab = Lab::empty();
    fs::create_dir(lab.path("scratch")).unwrap();
    lab.start(1, "--scratch scratch");
    let text = "echo $(ulimit -n) $(ulimit -f) $OMP_NUM_THREADS $MKL_NUM_THREADS $(stat -c %a $TMPDIR); \
                echo $TMPDIR; mkdir -p $TMPDIR/a/b; chmod -w $TMPDIR/a";
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -n 77 && ulimit -f 1 && exec "$@""#, "sh"]);
    let mut run = wrap(shell, lab.rota(1, "run --cpus 2 -- sh -c").arg(text));
    let said = run.env("MKL_NUM_THREADS", "7").env_remove("OMP_NUM_THREADS").ok();
    let (values, folder) = said.split_once('\n').unwrap();
    assert_eq!(values, "77 1 2 7 700");
    assert!(Path::new(folder).starts_with(lab.path("scratch")) && !Path::new(folder).exists());
    let array = lab.submit(1, "--array 1-40%1 --output /dev/null", "mkdir $TMPDIR/work");
    lab.rota(1, &format!("wait {array}")).ok();

    let nested = format!(
        "{} submit --output nested -- printenv OMP_NUM_THREADS",
        env!("CARGO_BIN_EXE_rota")
    );
    lab.rota(1, &format!("run --cpus 2 -- {nested}")).env_remove("OMP_NUM_THREADS").ok();
    assert_eq!(lab.await_lines("nested", 1), ["1"]);
}

#[test]
fn a_job_keeps_its_shared_memory_and_runtime_folder_when_its_owner_logs_out() {
    if must_skip("the test of a logout", &["root", "ipcmk"]) {
        return;
    }
    let lab = Lab::empty();
    lab.share_binary();
    // The box has a /dev/shm, a /run and IPC objects of its own, for the test to empty.
    let mut boot = Command::new("unshare");
    let script = r#"mount -t tmpfs none /dev/shm && mount -t tmpfs none /run && mkdir /run/user && exec "$@""#;
    boot.args(["--mount", "--ipc", "sh", "-c", script, "sh"]);
    lab.start_with(1, &mut wrap(boot, &lab.up(1, "")));
    let text = format!(
        "cd /dev; touch shm/mine $XDG_RUNTIME_DIR/mine; ipcmk -Q >/dev/null; cd $OLDPWD; echo > started; {GATE}; \
         cd /dev; ls shm $XDG_RUNTIME_DIR | grep -c mine; ipcs -q | grep -c daemon"
    );
    let job = by(OWNER, lab.rota(1, "submit -- sh -c")).arg(text).ok();
    lab.await_lines("started", 1);
    let logout = "rm -rf /dev/shm/* /run/user/*; ipcrm --all";
    Command::new("nsenter")
        .args(["--mount", "--ipc", "--target", &lab.pid(1).to_string(), "sh", "-ec", logout])
        .ok();
    lab.open_gate();
    lab.rota(1, &format!("wait {job}")).ok();
    assert_eq!(lab.read("rota-1.out"), "2\n1\n");
}

#[test]
fn a_hung_mount_holds_only_the_jobs_that_touch_it_and_is_named() {
    if must_skip("the test of a hung mount", NEEDS) {
        return;
    }
    let lab = Lab::of(1);
    lab.policy("kill_grace = '0s'");
    let share = Share::mount(&lab);
    let writer = lab.submit(
        1,
        "",
        &format!("echo > started; {GATE}; echo > writing; exec touch share/file"),
    );
    lab.await_lines("started", 1);
    share.freeze("--freeze");
    lab.open_gate();
    until("the job to hang", || lab.read("writing") == "\n" && lab.has_process_in_state('D'));
    lab.rota(1, &format!("cancel {writer}")).ok();
    let is_named = |text: String| text.contains("(touch) will not die");
    until("the process to be named", || is_named(lab.rota(1, &format!("why {writer}")).ok()));
    assert!(is_named(lab.rota(1, "status").ok()));
    lab.rota(1, "run -- true").ok();

    let starter = lab.submit(1, "--no-requeue --output share/out", "true");
    until("the launch to be given up", || {
        lab.rota(1, &format!("why {starter}")).ok().contains("will not die")
    });
    share.freeze("--unfreeze");
    assert_eq!(lab.ended(1, &writer)["state"], "cancelled");
    until("the job to be handed back", || lab.job(1, &starter)["state"] == "pending");
    assert!(lab.job(1, &starter)["error"].as_str().unwrap().contains("does not answer on n1"));
}

/// A file system of the test's own, at `share`.
struct Share<'a>(&'a Lab);

impl<'a> Share<'a> {
    fn mount(lab: &'a Lab) -> Self {
        let script = "truncate -s 16M image && mkfs.ext4 -q image && mkdir share && mount -o loop image share";
        Command::new("sh").args(["-c", script]).current_dir(lab.path("")).ok();
        Self(lab)
    }

    fn freeze(&self, verb: &str) {
        Command::new("fsfreeze").arg(verb).arg(self.0.path("share")).outcome();
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.freeze("--unfreeze");
        Command::new("umount").arg("--lazy").arg(self.0.path("share")).outcome();
    }
}

#[test]
fn a_temporary_folder_is_locked_against_clean_ups_and_still_the_jobs_own() {
    let lab = Lab::of(1);
    let text =
        "dirname $TMPDIR; flock -n $TMPDIR true && ! flock -n $TMPDIR/.. true && rm -r $TMPDIR";
    let folder = lab.rota(1, "run -- sh -c").arg(text).ok();
    assert!(!std::path::Path::new(&folder).exists());
}

//! Boxes that share no folder: copies that are not the folder, and files that travel.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::hardware::NEEDS;
use crate::lab::{Lab, wrap};
use crate::run::{Run, finish, must_skip, until};
use crate::users::{OWNER, account, by};

/// Shell text that returns once the test has called `open_gate`, in whatever folder it runs.
fn gate(lab: &Lab) -> String {
    format!("until [ -e {} ]; do sleep 0.02; done", lab.path("gate").display())
}

/// Three boxes, of which the second and third have a copy of the folder, as it is now.
fn with_copies(lab: &Lab) {
    lab.start(1, "");
    for node in [2, 3] {
        let copy = lab.dir(node).with_extension("home");
        Command::new("cp").arg("-a").args([lab.path(""), copy.clone()]).ok();
        let mut boot = Command::new("unshare");
        boot.args(["--mount", "sh", "-c", r#"mount --bind "$0" "$PWD" && cd "$PWD" && exec "$@""#])
            .arg(copy);
        let up = lab.up(node, &format!("--join {}", lab.rota(1, "invite").ok()));
        lab.start_with(node, &mut wrap(boot, &up));
    }
    lab.await_health(3);
}

#[test]
fn a_job_never_runs_in_a_stale_copy_unless_somebody_says_so() {
    if must_skip("the test of copied folders", &["root"]) {
        return;
    }
    let lab = Lab::empty();
    lab.write("version", "stale");
    with_copies(&lab);
    lab.write("version", "fresh");
    let blocker = lab.submit(1, "--on n1 --cpus 2", &gate(&lab));
    let job = lab.submit(1, "", "cat version");
    until("both copies to be turned down", || {
        let why = lab.rota(2, &format!("why {job}")).ok();
        why.contains("needs 1 CPU")
            && why.contains("is not the folder that the job was submitted from on n1")
    });
    assert_eq!(lab.rota(1, "run --any-copy -- cat version").ok(), "stale");
    lab.rota(1, "run --on n2 -- cat version").fails(126, "may be stale");
    lab.rota(1, "run --on n2,n3 --nodes 2 -- true").fails(126, "may be stale");
    lab.open_gate();
    lab.rota(1, &format!("wait {blocker} {job}")).ok();
    assert_eq!(lab.rota(3, &format!("logs {job}")).ok(), "fresh");
    assert_eq!(lab.job(1, &job)["attempts"], 1);
    lab.policy(&format!("alike_folders = ['{}']", lab.path("").display()));
    assert_eq!(lab.rota(1, "run --on n3 -- cat version").ok(), "stale");
}

#[test]
fn a_folder_on_a_disk_of_one_box_ties_its_jobs_to_that_box() {
    if must_skip("the test of a local folder", NEEDS) {
        return;
    }
    let lab = Lab::of_boxes(2);
    let strict = |arguments: &str| {
        let mut command = lab.rota(1, arguments);
        command.env_remove("ROTA_ANY_COPY");
        command
    };
    strict("submit --cpus 2 -- sleep 600").ok();
    let job = strict("submit -- true").ok();
    assert!(
        lab.rota(1, &format!("why {job}"))
            .ok()
            .contains("it can run only on n1, which has its folder")
    );
    strict("submit --nodes 2 -- true").fails(2, "folder is on n1 alone");
    lab.rota(1, &format!("edit {job} --any-copy")).ok();
    assert_eq!(lab.ended(1, &job)["node"], "n2");
}

#[test]
fn inputs_and_outputs_travel_as_their_user_between_boxes_that_share_nothing() {
    if must_skip("the test of travel between mount namespaces", &["root"]) {
        return;
    }
    let lab = Lab::empty();
    lab.share_binary();
    with_copies(&lab);
    fs::create_dir_all(lab.path("data/deep")).unwrap();
    lab.write("data/deep/one", "1\n");
    lab.write("job.sh", "#!/bin/sh\n#ROTA --send data --fetch out --fetch never\nmkdir out; cat data/*/one > out/two; ls");
    let outcome = by(OWNER, lab.rota(1, "submit --on n3 --wait job.sh")).outcome();
    assert!(
        outcome.code == 0 && outcome.stderr.contains("an output is missing: cannot read never"),
        "{outcome:?}"
    );
    assert_eq!(
        (lab.read("out/two"), lab.read("rota-1.out")),
        ("1\n".into(), "data\nout\nrota-1.out\n".into())
    );
    assert_eq!(fs::metadata(lab.path("out/two")).unwrap().uid(), account(OWNER).uid.as_raw());
    assert_eq!(lab.rota(2, "logs 1").ok(), "data\nout\nrota-1.out");

    Command::new("chmod").arg("600").arg(lab.path("data/deep/one")).ok();
    by(OWNER, lab.rota(1, "run --on n2 --send data -- true"))
        .fails(126, "data/deep/one: Permission denied");
    let wide = lab.with_rota("rota step cat data/deep/one");
    assert_eq!(lab.rota(1, "run --nodes 3 --send data -- sh -c").arg(wide).ok(), "1\n1\n1");
    until("the boxes to tidy up", || {
        (1..=3).all(|n| lab.dir(n).join("files").read_dir().unwrap().count() == 0)
    });
}

#[test]
fn a_path_that_would_escape_or_is_missing_is_refused() {
    let lab = Lab::of(1);
    symlink("/etc", lab.path("link")).unwrap();
    for (options, message) in [
        ("--send ../n1.log", "outside the job's folder"),
        ("--fetch /etc/passwd", "outside the job's folder"),
        ("--fetch f --output ../log", "outside the job's folder"),
        ("--fetch %x/f --name ..", "outside the job's folder"),
        ("--send link/passwd", "a link leads out"),
        ("--send nothing", "cannot read nothing"),
    ] {
        lab.rota(1, &format!("submit {options} -- true")).fails(2, message);
    }
    lab.rota(1, "run --fetch way -- ln -s /etc/passwd way").fails(0, "a link leads out");
    assert!(!lab.path("way").exists());
}

#[test]
fn an_arrays_inputs_cross_to_each_box_once() {
    let lab = Lab::of(2);
    lab.write("common", "c".repeat(2 << 20));
    (1..=6).for_each(|index| lab.write(&format!("own{index}"), index.to_string()));
    let task = "(head -c1 common; cat own*) > out$ROTA_TASK_ID; stat -c %i common";
    let job = lab.submit(1, "--on n2 --array 1-6 --send common --send own%a --fetch out%a", task);
    lab.rota(1, &format!("wait {job}")).ok();
    assert!((1..=6).all(|index| lab.read(&format!("out{index}")) == format!("c{index}")));
    let inodes = lab.rota(2, &format!("logs {job}")).ok();
    assert_eq!(inodes.lines().collect::<Vec<_>>(), [inodes.lines().next().unwrap(); 6]);
}

#[test]
fn outputs_wait_for_their_box_and_spare_what_has_changed_there() {
    let lab = Lab::of(3);
    ["old", "edited"].into_iter().for_each(|name| lab.write(name, "before"));
    let script = format!("echo begun; {}; echo new | tee old edited", gate(&lab));
    let job = lab.submit(1, "--on n2 --cpus 2 --fetch old --fetch edited", &script);
    lab.write("edited", "mine");
    let next = lab.submit(1, &format!("--after {job} --send old"), "cat old");
    let follower =
        lab.rota(3, &format!("logs --follow {job}")).stdout(Stdio::piped()).spawn().unwrap();
    until("the log to be readable on its way", || {
        lab.rota(3, &format!("logs {job}")).ok() == "begun"
    });
    lab.end(1, Signal::SIGTERM);
    lab.open_gate();
    until("the outputs to wait", || {
        lab.rota(3, &format!("why {job}")).ok().contains("n1 does not answer")
    });
    lab.rota(3, "run --on n2 --cpus 2 -- true").ok();
    lab.kill(2);
    lab.start(2, "");
    lab.start(1, "");

    lab.rota(3, &format!("wait {job} {next}")).fails(0, "edited has changed since the submit");
    let files = ["old", "edited", "edited.rota-1", "rota-2.out"].map(|name| lab.read(name));
    assert_eq!(files, ["new\n", "mine", "new\n", "new\n"]);
    assert_eq!(finish(follower).stdout, "begun\nnew\n");
}

#[test]
fn a_transfer_that_is_cut_off_resumes_and_shows_no_half_file() {
    let lab = Lab::of(3);
    File::create(lab.path("big")).unwrap().set_len(100 << 20).unwrap();
    let job = lab.submit(1, "--on n2 --send big --fetch back", "mv big back");
    let has_part = |folder: std::path::PathBuf| {
        let mut files = folder.read_dir().into_iter().flatten().flatten();
        files.any(|it| {
            it.path().extension().is_some_and(|it| it == "part")
                && it.metadata().is_ok_and(|it| it.len() > 1 << 20)
        })
    };
    for (folder, name) in [(lab.dir(2).join("files/grant-1"), "big"), (lab.path(""), "back")] {
        until("a part to cross", || has_part(folder.clone()));
        lab.kill(2);
        assert!(fs::metadata(folder.join(name)).ok().is_none_or(|it| it.len() == 100 << 20));
        lab.start(2, "");
    }
    let end = lab.ended(1, &job);
    assert_eq!((&end["state"], &end["attempts"]), (&"completed".into(), &1.into()));
    Command::new("cmp").args([lab.path("big"), lab.path("back")]).ok();
    assert!(!has_part(lab.path("")));
}

//! The folders that released versions wrote, which `scripts/keep-data` makes. None may ever change.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::lab::Lab;
use crate::run::{Run, must_skip};

#[test]
fn each_released_versions_folder_opens_whole() {
    if must_skip("the test of earlier versions' data", &["root"]) {
        return;
    }
    let archives: Vec<_> =
        fs::read_dir("tests/data").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let lab = Lab::empty();
        fs::create_dir(lab.dir(1)).unwrap();
        Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(lab.dir(1)).ok();
        lab.start(1, "");
        let facts = |id| {
            let job = lab.job(1, id);
            json!([job["name"], job["state"], job["exit_code"], job["attempts"]])
        };
        assert_eq!(facts("1"), json!(["good", "completed", 0, 1]));
        assert_eq!(facts("2"), json!(["bad", "failed", 3, 1]));
        assert_eq!(lab.job(1, "3")["tasks"]["completed"], 4);
        assert_eq!(facts("7"), json!(["script", "held", null, 0]));
        assert_eq!(lab.rota(1, "jobs --all --json").json().as_array().unwrap().len(), 36);
        assert!(lab.rota(1, "policy show").ok().contains("matlab"));
        assert!(lab.rota(1, "reservation list").ok().contains("course"));

        // The script fails without its environment.
        lab.rota(1, "release 7").ok();
        lab.rota(1, "wait 7 38 39").ok();
        assert_eq!(facts("38"), json!(["running", "completed", 0, 2]));
        assert_eq!(facts("39"), json!(["waiting", "completed", 0, 1]));
        assert_eq!(lab.submit(1, "--wait", "true"), "40");
    }
}

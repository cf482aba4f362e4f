//! What the manual shows.

use std::fs;
use std::process::Command;

use crate::lab::{Lab, wrap};
use crate::run::Run;

fn blocks(page: &str, language: &str) -> Vec<String> {
    let (text, fence) = (fs::read_to_string(page).unwrap(), format!("```{language}\n"));
    text.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

#[test]
fn each_policy_is_valid() {
    let lab = Lab::empty();
    let pages =
        fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let pages = pages.chain(["README.md".into()]).filter(|page| page.ends_with(".md"));
    let policies: Vec<_> = pages.flat_map(|page| blocks(&page, "toml")).collect();
    assert!(policies.len() > 5);
    for policy in policies {
        lab.write("policy.toml", &policy);
        let outcome = lab.rota(1, "policy check policy.toml").outcome();
        assert_eq!(outcome.code, 0, "{policy}{outcome:?}");
    }
}

#[test]
fn the_first_jobs_of_the_guide_run_as_written() {
    let lab = Lab::of(3);
    let mut shell = Command::new("sh");
    shell.args(["-ec", &lab.with_rota(&blocks("docs/guide.md", "sh").concat())]);
    let output = wrap(shell, &lab.rota(2, "")).env("HOME", lab.path("")).ok();
    for expected in ["hello from n", "task 3", "all done", "Submitted batch job"] {
        assert!(output.contains(expected), "{output}");
    }
}

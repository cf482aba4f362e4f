//! What the manual shows.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::lab::{Lab, wrap};
use crate::run::Run;

fn blocks(page: &str, language: &str) -> Vec<String> {
    let (text, fence) = (fs::read_to_string(page).unwrap(), format!("```{language}\n"));
    text.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

fn pages() -> impl Iterator<Item = String> {
    let pages =
        fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path().display().to_string());
    BTreeSet::from_iter(pages.chain(["README.md".into()]))
        .into_iter()
        .filter(|page| page.ends_with(".md"))
}

#[test]
fn each_policy_is_valid() {
    let lab = Lab::empty();
    let policies: Vec<_> = pages().flat_map(|page| blocks(&page, "toml")).collect();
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

/// Lines with these run until they are stopped, or need more than a healthy cluster on loopback.
/// They are only parsed, and other tests do what they do.
const UNRUNNABLE: [&str; 10] = [
    "service install",
    "up --join",
    "recover --yes",
    "node remove",
    "--gpus",
    "--pty",
    "rota web",
    "rota events",
    "rota doctor",
    "--sacct",
];

/// What the examples take for granted.
const FILES: &str =
    "mkdir -p data reads; touch train.py genome policy.toml; seq -f reads/%g.fq 100 | xargs touch
for name in train align job old-script; do echo '#!/bin/sh' > $name.sh; done
{ echo '; MaxProcs: 4'; echo '1 0 0 60 1 -1 -1 1 120 -1 1 1 1 1 1 1 -1 -1'; } | gzip > jobs.swf.gz
rota slurm link bin; PATH=$PWD/bin:$PATH
";

/// It would keep the jobs of later pages waiting.
const CLEAR_UP: &str = "rota reservation remove updates || true";

#[test]
fn the_commands_of_the_other_pages_run() {
    let lab = Lab::empty();
    lab.start(1, "--name ash --cpus 8 --mem 16G");
    for (node, name) in [(2, "elm"), (3, "oak")] {
        let invitation = lab.rota(1, "invite").ok();
        lab.start(node, &format!("--name {name} --cpus 8 --mem 16G --join {invitation}"));
    }
    lab.await_health(3);
    lab.rota(1, "policy set licenses.matlab.total=4").ok();
    ["1", "2", "3"].into_iter().for_each(|id| assert_eq!(lab.submit(1, "--wait", "true"), id));
    let mut count = 0;
    for page in pages().filter(|page| !page.ends_with("guide.md")) {
        let text = blocks(&page, "sh").concat().replace("\\\n", "");
        let lines = text.lines().map(|line| line.split_once("$ ").map_or(line, |(_, rest)| rest));
        let lines = lines.map(|line| line.trim_start_matches("sudo ")).filter(|line| {
            (line.starts_with("rota ") || line.starts_with("sbatch "))
                && !UNRUNNABLE.iter().any(|word| line.contains(word))
        });
        let lines = Vec::from_iter(lines);
        count += lines.len();
        let script = lines
            .join("\n")
            .replace("/usr/local/bin", "bin")
            .replace("--begin 2027", "--begin 2090");
        let mut shell = Command::new("sh");
        shell.args(["-exc", &lab.with_rota(&format!("{FILES}{script}\n{CLEAR_UP}"))]);
        wrap(shell, &lab.rota(1, "")).env("HOME", lab.path("")).ok();
    }
    assert!(count >= 30, "{count}");
}

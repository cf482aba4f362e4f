//! Random faults against real processes under load. `scripts/chaos` runs longer spells.
//!
//! The seed fixes the faults and the clients' choices, though not how they interleave.

mod clients;
mod faults;
mod verdict;

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use fastrand::Rng;

use self::faults::{Fault, Nemesis};
use self::verdict::Evidence;
use crate::hardware::NEEDS;
use crate::lab::Lab;
use crate::run::{Run, must_skip, until};

const SEATS: usize = 2;
const CLIENTS: u64 = 3;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Ends the load even if a fault fails the test.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// `faults` are dealt like cards, so that a short run has each of them.
fn run(lab: &Lab, size: u8, faults: &[Fault], default_count: usize) {
    let (seed, count) = (setting("ROTA_SEED", 1), setting("ROTA_FAULTS", default_count as u64));
    let say = |text: String| {
        writeln!(std::io::stderr(), "chaos, seed {seed}, {size} nodes: {text}").unwrap()
    };
    let is_gentle = faults == [Fault::KillLeader];
    // A short lease, so that the faults outlast it.
    let lease = if is_gentle { "5m" } else { "2s" };
    let ways = if is_gentle { "'suspend'" } else { "['suspend', 'requeue']" };
    let probe = format!("[ ! -e {} ] && cat $0", lab.path(faults::NO_SERVER).display());
    lab.write("server", format!(r#"{{ "matlab": {{ "issued": {SEATS}, "in_use": 0 }} }}"#));
    let policy = format!(
        "node_lease = '{lease}'
        licenses.matlab.probe = {{ command = ['sh', '-c', '{probe}', {:?}], every = '1s' }}
        class = [
            {{ name = 'short', when.max_time = '5m', preempts = ['long'] }},
            {{ name = 'long', slice = '1s', on_preempt = {ways}, max_preemptions = 3 }},
        ]\n",
        lab.path("server")
    );
    lab.policy(&clients::policy_with(&policy, 0));
    let (began, stop) = (Instant::now(), AtomicBool::new(false));
    let suspensions = AtomicU64::new(0);

    let calls = std::thread::scope(|scope| {
        let stopper = Stop(&stop);
        let client = |number| {
            let client = clients::Client {
                lab,
                size,
                number,
                policy: &policy,
                began,
                suspensions: &suspensions,
                rng: Rng::with_seed(seed * CLIENTS + number),
            };
            let stop = &stop;
            scope.spawn(move || client.run(stop))
        };
        let clients: Vec<_> = (0..CLIENTS).map(client).collect();
        let mut nemesis = Nemesis { lab, size, rng: Rng::with_seed(seed) };
        let mut deck = Vec::new();
        for _ in 0..count {
            if deck.is_empty() {
                deck = faults.to_vec();
                nemesis.rng.shuffle(&mut deck);
            }
            // No fault is spent on a cluster that is doing nothing.
            let length = || std::fs::metadata(lab.path(clients::LOG)).map_or(0, |log| log.len());
            let before = length();
            until("jobs to run", || length() > before);
            let fault = deck.pop().unwrap();
            println!("{:.3?}: {fault:?}", began.elapsed());
            nemesis.strike(fault);
        }
        until("a task to be suspended", || suspensions.load(Relaxed) > 0);
        drop(stopper);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    lab.await_health(size);
    until("the queue to empty", || lab.rota(1, "jobs --json").ok() == "[]");
    let jobs = lab.rota(1, "jobs --all --json").json();
    for node in 2..=size {
        assert!(lab.rota(node, "jobs --all --json").json() == jobs, "n{node} differs from n1");
    }
    let evidence =
        Evidence { calls, jobs: jobs.as_array().unwrap().clone(), log: lab.read(clients::LOG) };
    let seen = suspensions.into_inner();
    match evidence.judge(is_gentle) {
        Ok(summary) => say(format!(
            "{count} faults in {:.0?}; suspended tasks seen {seen} times; {summary}",
            began.elapsed()
        )),
        Err(violation) => panic!("seed {seed}: {violation}"),
    }
}

#[test]
fn leader_kills() {
    run(&Lab::of(3), 3, &[Fault::KillLeader], 20);
}

#[test]
fn processes() {
    let size = setting("ROTA_NODES", 5) as u8;
    run(&Lab::of(size), size, Fault::OF_PROCESSES, Fault::OF_PROCESSES.len());
}

#[test]
fn boxes() {
    if must_skip("chaos with partitions and power cuts", NEEDS) {
        return;
    }
    let (size, faults) =
        (setting("ROTA_NODES", 3) as u8, [Fault::OF_PROCESSES, Fault::OF_BOXES].concat());
    run(&Lab::of_boxes(size), size, &faults, faults.len());
}

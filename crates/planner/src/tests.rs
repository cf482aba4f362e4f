use std::collections::BTreeMap;
use std::time::Duration;

use rota_ledger::Command;
use rota_ledger::testing::{Lab, exited};
use rota_model::{JobId, NodeId};

use crate::{Cluster, Reasons, plan};

/// Each step is an event, and then what starts and why each other job waits.
#[track_caller]
fn check(cpus: &[u32], steps: &[(&str, &str)]) {
    let mut lab = Lab::new(cpus);
    lab.set_policy("licenses.matlab.total = 2");
    let mut cluster = Cluster { ready: lab.ledger.members().map(|m| m.0).collect(), voters: 3 };
    let mut names: BTreeMap<JobId, &str> = BTreeMap::new();
    for (event, expected) in steps {
        let mut words = event.splitn(3, ' ');
        let [verb, name, rest] = [(); 3].map(|()| words.next().unwrap_or_default());
        match verb {
            "submit" => drop(names.insert(lab.submit(rest), name)),
            "silence" => drop(cluster.ready.remove(&NodeId(name[1..].parse().unwrap()))),
            _ => {
                let id = *names.iter().find(|(_, known)| **known == name).unwrap().0;
                let grant = lab.job(id).grants[0];
                let tasks = lab.ledger.grant(grant).unwrap().tasks.clone();
                let each =
                    Duration::from_millis(rest.trim_end_matches("ms").parse().unwrap_or(5000));
                lab.report(grant, exited(tasks, 0, each)).unwrap();
            }
        }
        let mut seen = Vec::new();
        for placement in plan(&lab.ledger, &cluster) {
            let (name, count) = (names[&placement.job], placement.tasks.len());
            let range = if count > 1 { format!(" x{count}") } else { String::new() };
            let lease = if placement.leased { "" } else { " for good" };
            seen.push(format!("{name}{range} on n{}{lease}", placement.node));
            lab.must(Command::Grant(placement));
        }
        let reasons = Reasons::new(&lab.ledger, &cluster);
        for job in lab.ledger.jobs() {
            seen.extend(reasons.of(job).map(|why| format!("{}: {}", names[&job.id], why.brief())));
        }
        assert_eq!(seen.join(", "), *expected, "after `{event}`");
    }
}

#[test]
#[rustfmt::skip]
fn jobs_pack_into_the_tightest_box() {
    check(&[4, 2], &[
        ("submit a",           "a on n2"),
        ("submit b mem=1536M", "b on n1"),
        ("submit c",           "c on n2"),
        ("submit d mem=3G",    "d: needs CPUs or memory"),
        ("finish b",           "d on n1 for good"),
    ]);
}

#[test]
#[rustfmt::skip]
fn narrow_jobs_do_not_starve_a_wide_one() {
    check(&[2], &[
        ("submit a",           "a on n1 for good"),
        ("submit wide cpus=2", "wide: needs CPUs or memory"),
        ("submit b",           "wide: needs CPUs or memory, b: behind job 2"),
        ("finish a",           "wide on n1 for good, b: needs CPUs or memory"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_wait_for_seats_holds_up_only_those_who_need_them() {
    check(&[2, 2], &[
        ("submit a matlab=1",    "a on n1"),
        ("submit both matlab=2", "both: needs matlab"),
        ("submit b matlab=1",    "both: needs matlab, b: behind job 2"),
        ("submit c",             "c on n1, both: needs matlab, b: behind job 2"),
        ("finish a",             "both on n1, b: needs matlab"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_silent_box_gets_nothing_and_holds_up_nobody() {
    check(&[1, 4], &[
        ("silence n2",         ""),
        ("submit wide cpus=4", "wide: no box up that fits"),
        ("submit a",           "a on n1, wide: no box up that fits"),
    ]);
}

#[test]
#[rustfmt::skip]
fn short_tasks_go_in_ranges_once_their_pace_is_known() {
    check(&[1, 1], &[
        ("submit a array=1-200", "a on n1, a on n2, a: needs CPUs or memory"),
        ("finish a 10ms",        "a x70 on n1, a: needs CPUs or memory"),
        ("finish a 1ms",         "a x64 on n2, a: needs CPUs or memory"),
        ("finish a 900ms",       "a on n1, a: needs CPUs or memory"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_throttle_holds_and_tasks_that_run_once_get_no_range() {
    check(&[4, 4], &[
        ("submit a array=1-99%2 once", "a on n1, a on n1, a: throttle of 2"),
        ("submit b",                   "b on n1, a: throttle of 2"),
        ("finish a 1ms",               "a on n1, a: throttle of 2"),
    ]);
}

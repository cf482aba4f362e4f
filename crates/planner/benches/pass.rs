//! The time of one pass, with a short queue and a long one of the same users and shapes.

use std::time::{Duration, Instant};

use rota_ledger::testing::{Lab, exited, job};
use rota_ledger::{Action, Ledger};
use rota_planner::{Cluster, plan};

const USERS: usize = 20;
const SHAPES: [&str; 5] =
    ["time=1h", "cpus=4 time=8h", "mem=6G matlab=1", "cpus=16 time=1d", "nodes=4 cpus=8 time=2h"];
const PASSES: usize = 2000;

/// A full cluster on which one task has just ended.
fn ledger(waiting: usize) -> (Ledger, Cluster) {
    let mut lab = Lab::new(&[16; 12]);
    lab.set_policy("licenses.matlab.total = 4");
    let cluster = Cluster {
        ready: lab.ledger.members().map(|(id, _)| id).collect(),
        voters: 3,
        ..Cluster::default()
    };
    let submit = |lab: &mut Lab, count| {
        for number in 0..count {
            let new = job(SHAPES[number / USERS % SHAPES.len()]);
            lab.ask(&format!("user{}", number % USERS), Action::Submit(new))
                .expect("a feasible job");
        }
    };
    submit(&mut lab, 1000);
    plan(&mut lab.ledger, &cluster);
    let queued = lab.ledger.jobs().filter(|job| job.grants.is_empty()).count();
    submit(&mut lab, waiting - queued);
    lab.now = lab.now + Duration::from_mins(10);
    let (id, grant) = lab.ledger.grants().next().expect("a running job");
    lab.report(id, exited(grant.tasks.clone(), 0, Duration::from_mins(10)))
        .expect("a current grant");
    (lab.ledger, cluster)
}

fn main() {
    let cases = [1000, 100_000].map(ledger);
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..PASSES {
        for ((ledger, cluster), times) in cases.iter().zip(&mut times) {
            let began = Instant::now();
            let plan = plan(&mut ledger.clone(), cluster);
            times.push(began.elapsed());
            assert_eq!(plan.commands.len(), 1);
        }
    }
    let [short, long] = times.map(|mut times| *times.select_nth_unstable(PASSES / 2).1);
    let ratio = long.div_duration_f64(short);
    println!(
        "median pass: {short:.0?} with 1,000 waiting, {long:.0?} with 100,000; ratio {ratio:.2}"
    );
}

//! How long a year's report takes, after a million jobs of 40 users on 20 boxes.

use std::time::{Duration, Instant};

use rota_ledger::Ledger;
use rota_model::{Demand, Figure, Host, Policy, Resources, Subject, Timestamp};
use rota_replay::{Replay, Trace, TraceJob};

const JOBS: u32 = 1_000_000;
const YEAR: Duration = Duration::from_hours(24 * 365);

fn main() {
    let (mut rng, size) =
        (fastrand::Rng::with_seed(1), Resources { cpus: 16, memory_bytes: 64 << 30, gpus: 0 });
    let job = |number: u32| TraceJob {
        number: number.into(),
        user: format!("user{}", rng.u32(..40)).into(),
        submit: Timestamp(0) + YEAR / JOBS * number,
        run_time: Duration::from_secs(rng.u64(1..3000)),
        demand: Demand { cpus: Some(1 << rng.u32(..4)), ..Demand::default() },
        ..TraceJob::default()
    };
    let boxes = (0..20).map(|at| Host::imagined(&format!("n{at}"), size)).collect();
    let trace = Trace { boxes, jobs: (0..JOBS).map(job).collect(), ..Trace::default() };
    let ledger = Replay::run_on(Ledger::default(), &trace, Policy::default()).ledger;
    let began = Instant::now();
    let report = ledger.report_on(Timestamp(0)..ledger.now(), ledger.now());
    let ended = report
        .subjects
        .get(&Subject::All)
        .map_or(0, |all| all.sum(|figure| matches!(figure, Figure::Ended(_))));
    println!("{ended} jobs over {} hours: {:.0?}", report.hours.len(), began.elapsed());
}

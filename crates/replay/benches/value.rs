//! The net value that each order earns on random, overloaded workloads, and beside the optimum.
//!
//! `ROTA_SEED` is the first seed.

use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use rota_model::{Credits, Demand, Host, Policy, Resources, Timestamp, Worth};
use rota_replay::{Replay, Trace, TraceJob};

const ORDERS: [&str; 3] = ["value", "arrival", "fair"];
const PRICE_PER_CPU_HOUR: f64 = 1.0;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Jobs arrive so fast that they need `load` times the machine. Planners know only their limits.
fn workload(seed: u64, cpus: u32, jobs: i64, load: f64) -> Result<Trace> {
    let (mut rng, mut now, mut trace) =
        (Rng::with_seed(seed), 0.0, Trace { is_in_seconds: true, ..Trace::default() });
    trace.boxes.push(Host::imagined("box", Resources { cpus, ..Resources::default() }));
    for number in 0..jobs {
        let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
        let (time, width) =
            (between(600.0, 30_000.0), between(1.0, f64::from(cpus) * 0.75).floor());
        let limit = time * between(1.0, 3.0);
        // Larger jobs are worth more, but not in proportion.
        let price = PRICE_PER_CPU_HOUR * width * time / 3600.0;
        let value = price + price.sqrt() * between(2.0, 50.0);
        let (wait_cost, deadline) = (value / between(2.0, 50.0), now + limit * between(1.1, 6.0));
        let (costs, is_due) = [(true, false), (false, true), (true, true)][rng.usize(..3)];
        let worth = Worth {
            value: Some(Credits::new(value)?),
            wait_cost: Credits::new(if costs { wait_cost } else { 0.0 })?,
            deadline: is_due.then_some(Timestamp(deadline as u64 * 1000)),
        };
        let [submit, run_time, limit] =
            [now, time, limit].map(|seconds| Duration::from_secs(seconds as u64));
        trace.jobs.push(TraceJob {
            number,
            user: rng.i64(..).rem_euclid(8).to_string().into(),
            submit: Timestamp(0) + submit,
            run_time,
            limit: Some(limit),
            demand: Demand { cpus: Some(width as u32), ..Demand::default() },
            worth: Some(worth),
            ..TraceJob::default()
        });
        now += rng.f64() * 2.0 * width * time / f64::from(cpus) / load;
    }
    Ok(trace)
}

/// None if the job has expired by then.
fn earnings(job: &TraceJob, start: Timestamp) -> Option<f64> {
    let worth = job.worth?;
    let price =
        PRICE_PER_CPU_HOUR * f64::from(job.demand.least_cpus()) * job.run_time.as_secs_f64()
            / 3600.0;
    worth
        .expiry(job.submit, job.limit)
        .is_none_or(|expiry| start <= expiry)
        .then(|| worth.after(start.since(job.submit)) - price)
}

fn net_value(trace: &Trace, order: &str) -> Result<f64> {
    let policy = Policy::try_from(format!(
        "kill_grace = '0s'\norder = '{order}'\nvalue.prices.cpus = {PRICE_PER_CPU_HOUR}"
    ))?;
    let runs = trace.jobs.iter().zip(Replay::run(trace, policy).runs);
    Ok(runs.filter_map(|(job, run)| earnings(job, run.stretches.first()?.start)).sum())
}

/// Tries each order of each subset, every job as early as it fits. It knows all arrivals and run times.
fn optimum(trace: &Trace, placed: &mut Vec<(i64, Range<Timestamp>, u32)>) -> f64 {
    let mut best = 0.0f64;
    for job in &trace.jobs {
        let used = |at: Timestamp| {
            placed
                .iter()
                .filter(|(_, span, _)| span.contains(&at))
                .map(|(.., cpus)| cpus)
                .sum::<u32>()
        };
        // Some best schedule is found by placing its jobs in the order of their starts.
        let from = placed.last().map_or(job.submit, |(_, span, _)| span.start).max(job.submit);
        let chances =
            placed.iter().map(|(_, span, _)| span.end).filter(|end| *end > from).chain([from]);
        let start = chances
            .filter(|at| used(*at) + job.demand.least_cpus() <= trace.boxes[0].capacity.cpus)
            .min();
        let is_new = placed.iter().all(|(number, ..)| *number != job.number);
        if let Some((start, earned)) =
            start.filter(|_| is_new).and_then(|start| Some((start, earnings(job, start)?)))
        {
            placed.push((job.number, start..start + job.run_time, job.demand.least_cpus()));
            best = best.max(earned + optimum(trace, placed));
            placed.pop();
        }
    }
    best
}

fn main() -> Result<()> {
    let first: u64 = std::env::var("ROTA_SEED").map_or(Ok(1_000_000), |seed| seed.parse())?;
    for load in [1.5, 3.0] {
        let (mut totals, mut wins) = ([0.0; 3], 0);
        for seed in first..first + 20 {
            let trace = workload(seed, 64, 1000, load)?;
            let earned =
                ORDERS.iter().map(|order| net_value(&trace, order)).collect::<Result<Vec<_>>>()?;
            wins += u32::from(earned[0] > earned[1].max(earned[2]));
            totals.iter_mut().zip(earned).for_each(|(total, earned)| *total += earned);
        }
        let [value, arrival, fair] = totals;
        println!(
            "load {load}: {:.3} times arrival, {:.3} times the default; ahead of both on {wins} of 20",
            value / arrival,
            value / fair
        );
    }
    for load in [3.0, 1e9] {
        let mut parts = [0.0; 3];
        for seed in first..first + 200 {
            let trace = workload(seed, 8, 9, load)?;
            let best = optimum(&trace, &mut Vec::new());
            for (part, order) in parts.iter_mut().zip(ORDERS) {
                let earned = net_value(&trace, order)?;
                assert!(earned <= best + 1e-6, "seed {seed}: the search has missed a schedule");
                *part += earned / best / 2.0;
            }
        }
        let arrivals = if load > 100.0 { "at once" } else { "one by one" };
        println!("9 jobs, {arrivals}: percent of the optimum by {ORDERS:?}: {parts:.1?}");
    }
    Ok(())
}

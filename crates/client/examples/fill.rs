//! Usage: fill JOBS CLIENTS [held|chain]
//!
//! Fills a queue with jobs of mixed shapes, without a process for each, and says how fast that went.

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use rota_client::{Client, Surroundings, node_dir};
use rota_model::api::Submission;
use rota_model::{Io, JobSpec, Memory, OutputPattern};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result<()> {
    let word = |at| std::env::args().nth(at).unwrap_or_default();
    let (jobs, clients, kind): (u32, u32, _) = (word(1).parse()?, word(2).parse()?, word(3));
    let began = Instant::now();
    let slowest = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..clients).map(|_| scope.spawn(|| submit(jobs / clients, &kind))).collect();
        threads.into_iter().try_fold(Duration::ZERO, |slowest, thread| -> Result<_> {
            Ok(slowest.max(thread.join().map_err(|_| "a client has panicked")??))
        })
    })?;
    println!(
        "{:.0} submits a second, the slowest in {slowest:.0?}",
        f64::from(jobs) / began.elapsed().as_secs_f64()
    );
    Ok(())
}

/// Returns the time of the slowest.
fn submit(jobs: u32, kind: &str) -> Result<Duration> {
    let (mut client, around) = (Client::connect(node_dir())?, Surroundings::capture()?);
    let (mut slowest, mut last) = (Duration::ZERO, None);
    for at in 0..jobs {
        let io = Io::Files { output: OutputPattern::new("/dev/null".into())?, error: None };
        let mut spec = JobSpec::new(
            format!("fit-{at}"),
            vec!["true".into(), format!("sample-{at}").into()],
            io,
        );
        (spec.workdir, spec.demand.cpus) = (around.workdir.clone(), Some(1 + at % 2));
        spec.demand.memory = Memory::Bytes(u64::from(1 + at % 5) << 27);
        spec.time_limit = Some(Duration::from_mins((10 + at % 7 * 30).into()));
        if let Some(last) = last.filter(|_| kind == "chain") {
            spec.after = format!("ok:{last}").parse()?;
        }
        let began = Instant::now();
        last = Some(client.submit(Submission {
            spec,
            held: kind == "held",
            script: None,
            environment: around.environment(),
        })?);
        slowest = slowest.max(began.elapsed());
    }
    Ok(slowest)
}

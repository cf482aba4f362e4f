use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use rota_model::units::format_duration;
use rota_model::{Policy, Timestamp};
use rota_replay::{Replay, Run, SwfError, Trace, TraceJob};

use crate::cli::{Preset, Sim};
use crate::error::{Error, Result};
use crate::input::read_policy;
use crate::show::table;

/// A shorter job's slowdown is taken as if it had run this long, as the literature has it.
const SLOWDOWN_BOUND: Duration = Duration::from_secs(10);

pub fn sim(options: &Sim) -> Result<()> {
    let mut policy = match (&options.policy, options.preset) {
        (Some(path), _) => read_policy(path)?,
        (None, Preset::Lend) => Policy::try_from(include_str!("../../deploy/lend.toml").to_owned())
            .map_err(|cause| Error::Policy { path: "lend".into(), cause })?,
        (None, Preset::Default) => Policy::default(),
    };
    let trace = read(&options.trace)
        .map_err(|cause| Error::Trace { path: options.trace.clone(), cause })?;
    policy.kill_grace = Duration::ZERO;
    let runs = Replay::run(&trace, policy).runs;
    let jobs: Vec<_> = trace.jobs.iter().zip(&runs).collect();
    if let Some((job, run)) = jobs.iter().find(|(_, run)| run.stretches.is_empty()) {
        let cause = run.refusal.as_ref().map_or("it never starts".into(), ToString::to_string);
        return Err(Error::Usage(format!(
            "the policy has no room for job {}: {cause}",
            job.number
        )));
    }
    if let Some(path) = &options.schedule {
        save(path, &jobs).map_err(|cause| Error::Unwritable { path: path.clone(), cause })?;
    }
    Ok(summarize(&jobs, trace.skipped)?)
}

fn read(path: &Path) -> Result<Trace, SwfError> {
    let file = File::open(path)?;
    match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        true => Trace::read(BufReader::new(MultiGzDecoder::new(file))),
        false => Trace::read(BufReader::new(file)),
    }
}

fn save(path: &Path, jobs: &[(&TraceJob, &Run)]) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    let seconds = |time: Timestamp| time.0 / 1000;
    writeln!(out, "job,start,end,promised")?;
    for (job, run) in jobs {
        let promise = run.promise.map(|promise| seconds(promise).to_string()).unwrap_or_default();
        run.stretches.iter().try_for_each(|it| {
            writeln!(out, "{},{},{},{promise}", job.number, seconds(it.start), seconds(it.end))
        })?;
    }
    out.flush()
}

fn summarize(jobs: &[(&TraceJob, &Run)], skipped: usize) -> io::Result<()> {
    let waits = || jobs.iter().map(|(job, run)| run.wait(job).unwrap_or_default());
    let slowdowns = jobs.iter().zip(waits()).map(|((job, _), wait)| {
        (wait + job.run_time).div_duration_f64(job.run_time.max(SLOWDOWN_BOUND)).max(1.0)
    });
    let promised =
        || jobs.iter().filter_map(|(_, run)| Some((run.stretches.first()?.start, run.promise?)));
    let broken = promised().filter(|(start, promise)| start > promise).count();
    let span = |span: Duration| format_duration(Duration::from_secs(span.as_secs()));
    let rows = [
        ("Jobs", format!("{}, and {skipped} skipped", jobs.len())),
        ("Mean wait", span(waits().sum::<Duration>().div_f64(jobs.len() as f64))),
        ("Longest wait", span(waits().max().unwrap_or_default())),
        ("Mean bounded slowdown", format!("{:.1}", slowdowns.sum::<f64>() / jobs.len() as f64)),
        ("Promises", format!("{} made, {broken} broken", promised().count())),
    ];
    table::write(&mut io::stdout(), &rows.map(|(label, value)| [label.into(), value]))
}

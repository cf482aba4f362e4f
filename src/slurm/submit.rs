//! What `sbatch`, `srun` and `salloc` share.

use std::ffi::OsString;
use std::process::ExitCode;

use rota_client::Client;
use rota_model::{Estimate, Reason, listing};

use super::job::Job;
use super::{fresh, patient_client, words};
use crate::draft::Draft;
use crate::error::{Error, Result};
use crate::script::{Given, MEMORY_OPTIONS, Meaning, Program, Slurm, Takes};
use crate::show::{self, notice};
use rota_model::JobId;
use rota_model::api::Verb;
use std::thread;
use std::time::Duration;

/// The options, and the words after them. Exits after help or the version.
pub fn split(program: Program, words: &[OsString]) -> Result<(Vec<Given>, &[OsString])> {
    let (given, rest) = program.split(words).map_err(Error::Usage)?;
    let has = |name: &str| given.iter().any(|(known, _)| known.name == name);
    if has("help") || has("usage") || has("version") {
        if has("version") {
            super::version().map(drop)?
        } else {
            help(program)?
        }
        std::process::exit(0);
    }
    if MEMORY_OPTIONS.into_iter().filter(|name| has(name)).count() > 1 {
        return Err(Error::Usage(
            "--mem, --mem-per-cpu and --mem-per-gpu are mutually exclusive; give one".into(),
        ));
    }
    Ok((given, rest))
}

pub fn apply(mut slurm: Slurm, given: impl IntoIterator<Item = Given>) -> Result<Slurm> {
    given
        .into_iter()
        .try_for_each(|option| slurm.take(option, None).map(drop))
        .map_err(Error::Usage)?;
    slurm.warnings.drain(..).for_each(notice);
    Ok(slurm)
}

/// For a job whose command says nothing of it.
pub fn name_unless_named(slurm: Slurm, program: Program, name: &str) -> Result<Slurm> {
    let option = program.option("job-name").map_err(Error::Usage)?;
    let given = (!slurm.has("job-name")).then(|| (option, name.into()));
    apply(slurm, given)
}

fn help(program: Program) -> Result<()> {
    let spelled = |is_wanted: fn(&Meaning) -> bool| {
        let mut options: Vec<_> = program.options().filter(|it| is_wanted(&it.meaning)).collect();
        options.sort_by_key(|it| it.name);
        let lines = options.chunks(4).map(|some| {
            listing(some.iter().map(|it| {
                let letter =
                    if it.letter.is_empty() { String::new() } else { format!("-{} ", it.letter) };
                format!("{letter}--{}{}", it.name, if it.takes == Takes::Value { "=" } else { "" })
            }))
        });
        lines.map(|line| format!("  {line}\n")).collect::<String>()
    };
    Ok(show::line(format_args!(
        "Usage: {} [OPTION]... {}\n\nAs in Slurm:\n{}\nAccepted, and without effect:\n{}\nRefused:\n{}",
        program.name(),
        if program == Program::Sbatch { "[SCRIPT [ARGUMENT]...]" } else { "COMMAND..." },
        spelled(|it| matches!(it, Meaning::Same(_) | Meaning::Translated | Meaning::Command)),
        spelled(|it| matches!(it, Meaning::Ignored)),
        spelled(|it| matches!(it, Meaning::Unsupported)).trim_end(),
    ))?)
}

pub fn rehearse(draft: Draft, client: &mut Client) -> Result {
    let job = Job::from(fresh(Ok(draft.send(client, Client::rehearse)?))?);
    let estimate = job
        .detail()
        .and_then(|detail| detail.outlook.as_ref()?.estimate)
        .map(|(Estimate::At(at) | Estimate::After(at))| at);
    let start =
        (job.view.reason == Some(Reason::Starting)).then_some(job.now).or(job.start()).or(estimate);
    let (id, start) = (job.view.target, words::time(start, "Unknown"));
    notice(format_args!(
        "Job {id} to start at {start} using {} processors on nodes (null) in partition {}",
        job.cpus(),
        job.partition()
    ));
    Ok(ExitCode::SUCCESS)
}

/// That of `--immediate`.
pub fn patience(slurm: &Slurm) -> Option<Duration> {
    slurm.get("immediate").map(|seconds| Duration::from_secs(seconds.parse().unwrap_or(1).max(1)))
}

pub fn give_up_after(patience: Option<Duration>, job: JobId) {
    let Some(patience) = patience else { return };
    thread::spawn(move || -> Result<()> {
        thread::sleep(patience);
        if patient_client().job(job.into())?.value.state.is_waiting() {
            notice("error: Unable to allocate resources: Requested nodes are busy");
            patient_client().control(Verb::Cancel, vec![job.into()])?;
        }
        Ok(())
    });
}

//! `sbatch`, and the options that it shares with `srun` and `salloc`.

use std::ffi::OsString;
use std::process::ExitCode;

use rota_client::Client;
use rota_model::{CLUSTER_NAME, Estimate, Reason, listing};

use super::job::Job;
use super::{connect, fresh, words};
use crate::commands::submit::{Draft, read_script};
use crate::commands::wait;
use crate::error::{Error, Result};
use crate::script::{Directives, Given, MEMORY_OPTIONS, Meaning, Program, Slurm, Takes};
use crate::show::{self, notice};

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
        spelled(|it| matches!(it, Meaning::Same(_) | Meaning::Own | Meaning::Command)),
        spelled(|it| matches!(it, Meaning::Harmless)),
        spelled(|it| matches!(it, Meaning::Unsupported)).trim_end(),
    ))?)
}

pub fn sbatch(words: &[OsString]) -> Result {
    let (given, rest) = split(Program::Sbatch, words)?;
    let value = |name: &str| {
        given.iter().rfind(|(known, _)| known.name == name).map(|(_, value)| value.clone())
    };
    let (command, name) = match (value("wrap"), rest) {
        (Some(_), [_, ..]) => {
            return Err(Error::Usage("Script arguments not permitted with --wrap option".into()));
        }
        (Some(text), []) => (vec!["wrap".into()], Some(("wrap", Some(text)))),
        (None, []) => (vec!["-".into()], Some(("sbatch", None))),
        (None, _) => (rest.to_vec(), None),
    };
    let (script, Directives { options, slurm, .. }) = match &name {
        Some((_, Some(text))) => {
            (format!("#!/bin/sh\n{text}\n").into_bytes().into(), Directives::default())
        }
        _ => read_script(&command, value("ignore-pbs").is_none())?,
    };
    let mut slurm =
        apply(slurm.unwrap_or_default(), Program::Sbatch.options_from_variables("SBATCH_"))?;
    slurm.speak_slurm();
    // The command line wins over `#ROTA` lines too.
    let last = options
        .as_ref()
        .map(|_| apply(Slurm::default(), given.clone())?.options().map_err(Error::Usage))
        .transpose()?;
    let mut slurm = apply(slurm, given)?;
    if let Some((name, _)) = name {
        slurm = name_unless_named(slurm, Program::Sbatch, name)?;
    }
    let [is_test, is_parsable, is_quiet, names_cluster] =
        ["test-only", "parsable", "quiet", "clusters"].map(|it| slurm.has(it));
    let layers = options.into_iter().chain(last).collect();
    let (draft, mut client) = (
        Draft { command, script: Some(script), stem: Some("slurm"), slurm: Some(slurm), layers },
        connect(),
    );
    if is_test {
        return rehearse(draft, &mut client);
    }
    let waits = draft.waits();
    let job = draft.send(&mut client, Client::submit)?;
    match (is_parsable, names_cluster) {
        (true, true) => show::line(format_args!("{job};{CLUSTER_NAME}"))?,
        (true, false) => show::line(job)?,
        _ if is_quiet => {}
        (false, true) => {
            show::line(format_args!("Submitted batch job {job} on cluster {CLUSTER_NAME}"))?
        }
        (false, false) => show::line(format_args!("Submitted batch job {job}"))?,
    }
    Ok(if waits {
        wait::status(&client.wait(job.into(), |_| {})?).into()
    } else {
        ExitCode::SUCCESS
    })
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

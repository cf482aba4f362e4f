//! `sbatch`.

use std::ffi::OsString;
use std::process::ExitCode;

use rota_client::Client;
use rota_model::CLUSTER_NAME;

use super::patient_client;
use super::submit::{apply, name_unless_named, rehearse, split};
use crate::draft::{Draft, read_script};
use crate::error::{Error, Result};
use crate::progress;
use crate::script::{Directives, Program};
use crate::show::{self};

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
    if options.is_some() {
        slurm.outrank_with(given.clone()).map_err(Error::Usage)?;
    }
    let mut slurm = apply(slurm, given)?;
    if let Some((name, _)) = name {
        slurm = name_unless_named(slurm, Program::Sbatch, name)?;
    }
    let [is_test, is_parsable, is_quiet, names_cluster] =
        ["test-only", "parsable", "quiet", "clusters"].map(|it| slurm.has(it));
    let layers = Vec::from_iter(options);
    let (draft, mut client) = (
        Draft { command, script: Some(script), stem: Some("slurm"), slurm: Some(slurm), layers },
        patient_client(),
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
        progress::status(&client.wait(job.into(), |_| {})?).into()
    } else {
        ExitCode::SUCCESS
    })
}

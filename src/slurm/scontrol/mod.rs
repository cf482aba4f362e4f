mod show;
mod update;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use rota_model::Target;
use rota_model::api::{Query, Verb};

pub use self::show::reservations;
use super::{fresh, list, patient_client};
use crate::error::{Error, Result};
use crate::own::own_name;
use crate::show::line;
use crate::slurm::ids::parse_ids;

/// Show or change jobs and nodes
#[derive(Args)]
struct Options {
    #[arg(short, long, short_aliases = ['d', 'Q', 'F'], aliases = ["details", "quiet", "hide", "future"], hide = true, action = clap::ArgAction::Count)]
    all: u8,
    /// One line for each record
    #[arg(short, long)]
    oneliner: bool,
    /// show job|node|partition|step|licenses|reservations|config|hostnames|hostlist, update, hold,
    /// release, requeue, suspend, resume or ping; then their arguments
    words: Vec<String>,
}

/// Whether a word is, in any letter case, at least the first few letters of a keyword.
fn means(word: &str, keyword: &str, least: usize) -> bool {
    word.len() >= least && keyword.starts_with(&word.to_lowercase())
}

pub fn scontrol(words: &[OsString]) -> Result {
    let Options { oneliner, words, .. } = super::parse(words)?;
    let (word, rest) = words
        .split_first()
        .ok_or_else(|| Error::Usage("give a command, like `scontrol show job`".into()))?;
    let verbs = [
        ("hold", 4, Verb::Hold),
        ("uhold", 5, Verb::Hold),
        ("release", 3, Verb::Release),
        ("requeue", 3, Verb::Requeue),
        ("suspend", 2, Verb::Suspend),
        ("resume", 3, Verb::Resume),
    ];
    match verbs.into_iter().find(|(keyword, least, _)| means(word, keyword, *least)) {
        Some((.., verb)) => control(verb, rest)?,
        None if means(word, "show", 2) => show::show(rest, oneliner)?,
        None if means(word, "update", 1) => update::update(rest)?,
        None if means(word, "version", 4) => return super::version(),
        None if means(word, "ping", 3) => {
            line(format_args!(
                "Slurmctld(primary) at {} is UP",
                fresh(patient_client().status())?.value.leader.unwrap_or_default()
            ))?;
        }
        None => {
            return Err(Error::Usage(format!(
                "invalid keyword: {word}; rota honors those of `scontrol --help`"
            )));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Of words like `12,13`, `JobId=12` or `Name=fit`.
fn targets(words: &[String]) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for word in words {
        match word.split_once('=') {
            Some((key, name)) if key.to_lowercase().ends_with("name") => {
                let jobs = list(
                    &mut patient_client(),
                    Query { users: vec![own_name()], names: vec![name.into()], ..Query::default() },
                )?;
                targets.extend(jobs.iter().map(|job| Target::from(job.view.target.id)));
            }
            pair => targets.extend(
                parse_ids(&[pair.map_or(word.as_str(), |(_, ids)| ids).into()])?
                    .iter()
                    .map(|id| id.target),
            ),
        }
    }
    targets.dedup();
    targets.first().ok_or_else(|| Error::Usage(super::errors::NO_SUCH_JOB.into()))?;
    Ok(targets)
}

fn control(verb: Verb, words: &[String]) -> Result<()> {
    let mut client = patient_client();
    for target in client.control(verb, targets(words)?)? {
        let state = fresh(client.job(target))?.value.state;
        let complaint = match verb {
            _ if state.is_final() => "Job has already finished",
            Verb::Hold | Verb::Release => continue,
            Verb::Resume => "Job is not suspended",
            _ => "Job is pending execution",
        };
        return Err(Error::Usage(format!("{complaint} for job {target}")));
    }
    Ok(())
}

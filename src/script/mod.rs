//! The options that a script gives itself. Other schedulers' are put into Slurm's, those into
//! rota's words, and all are then read by the parser of the command line.

mod dates;
mod foreign;
mod lines;
mod options;
mod slurm;
#[cfg(test)]
mod tests;

use std::ffi::OsString;

use clap::{Args, Command, FromArgMatches};
use rota_model::{Dialect, typographic_slip};

pub use self::dates::moment;
use self::foreign::Foreign;
use self::lines::Line;
pub use self::options::{Given, Meaning, Program, Takes};
pub use self::slurm::{MEMORY_OPTIONS, Slurm};
use crate::cli::JobOptions;

#[derive(Default)]
pub struct Directives {
    /// Of its `#ROTA` lines.
    pub options: Option<JobOptions>,
    /// Of the lines for any other scheduler.
    pub slurm: Option<Slurm>,
    /// For want of a `#!` line.
    pub shell: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("line {number}: {message}\n    {text}")]
pub struct DirectiveError {
    number: usize,
    text: String,
    message: String,
}

impl DirectiveError {
    fn at(line: &Line, message: impl ToString) -> Self {
        let slip =
            typographic_slip(&line.options).map(|slip| format!("; {slip}")).unwrap_or_default();
        Self { number: line.number, text: line.shown(), message: message.to_string() + &slip }
    }
}

/// `skipped` lines of the file came before `script`.
pub fn read(
    script: &[u8],
    skipped: usize,
    reads_foreign: bool,
) -> Result<Directives, DirectiveError> {
    let (lines, mut warnings) = lines::find(script, skipped, reads_foreign);
    let (mut ours, mut slurm, mut foreign) = (Vec::new(), None::<Slurm>, Foreign::default());
    let last_of_theirs = lines.iter().rfind(|line| line.dialect.is_some()).map(|line| line.number);
    for line in &lines {
        let fail = |message| DirectiveError::at(line, message);
        let words = line.words().map_err(fail)?;
        let Some(dialect) = line.dialect else {
            parse(&words).map_err(fail)?;
            ours.extend(words);
            continue;
        };
        let slurm = slurm.get_or_insert_default();
        slurm.dialect = dialect;
        let given = match dialect {
            Dialect::Slurm => sbatch_options(&words),
            _ => foreign.translate(dialect, &words).and_then(|mut options| {
                options.extend(
                    (last_of_theirs == Some(line.number))
                        .then(|| foreign.finish(dialect))
                        .into_iter()
                        .flatten(),
                );
                options
                    .into_iter()
                    .map(|(name, value)| Ok((Program::Sbatch.option(name)?, value)))
                    .collect()
            }),
        };
        for option in given.map_err(fail)? {
            match slurm.take(option, Some(line.number)).map_err(fail)? {
                [] => {}
                words => drop(parse(words).map_err(fail)?),
            }
        }
        let said = slurm.warnings.drain(..).chain(foreign.warnings.drain(..));
        warnings.extend(said.map(|warning| format!("line {}: {warning}", line.number)));
    }
    let options = (!ours.is_empty()).then(|| parse(&ours)).transpose();
    let options = options.map_err(|message| DirectiveError {
        number: skipped + 1,
        text: String::new(),
        message,
    })?;
    Ok(Directives { options, slurm, shell: foreign.shell().map(String::from), warnings })
}

fn sbatch_options(words: &[String]) -> Result<Vec<Given>, String> {
    match Program::Sbatch.split(&words.iter().map(OsString::from).collect::<Vec<_>>())? {
        (given, [])
            if given.iter().any(|(known, _)| ["wrap", "test-only"].contains(&known.name)) =>
        {
            Err("this option belongs on the command line".into())
        }
        (given, []) => Ok(given),
        (_, [word]) if word == "hetjob" => {
            Err("rota cannot honor a heterogeneous job; submit each part by itself".into())
        }
        (_, [word, ..]) => Err(format!(
            "{word:?} is no option; put quotes around a value with spaces, and none around ="
        )),
    }
}

pub fn parse(words: &[String]) -> Result<JobOptions, String> {
    let command = JobOptions::augment_args(Command::new("#ROTA")).no_binary_name(true);
    let matches =
        command.args_override_self(true).disable_help_flag(true).try_get_matches_from(words);
    matches.and_then(|matches| JobOptions::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        let said = text
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with("error: ") || line.starts_with("tip: a similar"));
        let said = said
            .map(|line| line.split_once(": ").map_or(line, |(_, rest)| rest))
            .collect::<Vec<_>>()
            .join("; ");
        let is_stray =
            error.kind() == clap::error::ErrorKind::UnknownArgument && !said.contains("'-");
        if is_stray { format!("{said}; put quotes around a value with spaces") } else { said }
    })
}

//! The options that a script gives itself, in `#ROTA` and `#SBATCH` lines. Slurm's are put into
//! rota's words, and all are then read by the parser of the command line.

mod lines;
mod sbatch;
mod slurm;
#[cfg(test)]
mod tests;

use clap::{Args, Command, FromArgMatches};
use rota_model::typographic_slip;

use self::lines::{Dialect, Line};
pub use self::slurm::{Named, Slurm};
use crate::cli::JobOptions;

pub struct Directives {
    pub options: JobOptions,
    /// None if the script has no `#SBATCH` line.
    pub slurm: Option<Slurm>,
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
pub fn read(script: &[u8], skipped: usize) -> Result<Directives, DirectiveError> {
    let (lines, mut warnings) = lines::find(script, skipped);
    let (mut ours, mut theirs, mut slurm) = (Vec::new(), Vec::new(), None::<Slurm>);
    for line in &lines {
        let fail = |message| DirectiveError::at(line, message);
        let words = line.words().map_err(fail)?;
        let (words, all) = match line.dialect {
            Dialect::Rota => (words, &mut ours),
            Dialect::Slurm => (
                slurm.get_or_insert_default().translate(&words, line.number).map_err(fail)?,
                &mut theirs,
            ),
        };
        parse(&words).map_err(fail)?;
        all.extend(words);
    }
    warnings.extend(slurm.iter_mut().flat_map(|slurm| std::mem::take(&mut slurm.warnings)));
    let words = [slurm.as_ref().map(Slurm::sizes).unwrap_or_default(), theirs, ours].concat();
    let options = parse(&words).map_err(|message| DirectiveError {
        number: skipped + 1,
        text: String::new(),
        message,
    })?;
    Ok(Directives { options, slurm, warnings })
}

fn parse(words: &[String]) -> Result<JobOptions, String> {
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

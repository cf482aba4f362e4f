use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Args, Command};
use rota_client::Client;

use crate::cli::Submit;
use crate::draft::{Draft, read_script};
use crate::error::Result;
use crate::own::connect;
use crate::progress;
use crate::show::{self, notice};

pub fn submit(Submit { options, dry_run, words }: Submit) -> Result {
    let script = (!follows_dashes(&words)).then(|| read_script(&words, true)).transpose()?;
    if let Some(option) = script.as_ref().and_then(|_| misplaced_option(&words[1..])) {
        notice(format_args!(
            "--{option} goes to the script; rota's options come before {}",
            words[0].display()
        ));
    }
    let (draft, mut client) = (Draft::new(words, script, options), connect()?);
    let waits = draft.waits();
    if dry_run {
        let job = draft.send(&mut client, Client::rehearse)?;
        show::warn_if_stale(&job);
        show::line(show::story::rehearsal(&job))?;
        return Ok(ExitCode::SUCCESS);
    }
    let job = draft.send(&mut client, Client::submit)?;
    show::line(job)?;
    if !waits {
        return Ok(ExitCode::SUCCESS);
    }
    let end = progress::follow(&mut client, job.into())?;
    Ok(progress::status(&end).into())
}

/// clap drops the `--` that tells a command from a script.
fn follows_dashes(words: &[OsString]) -> bool {
    std::env::args_os().rev().nth(words.len()).is_some_and(|word| word == "--")
}

fn misplaced_option(arguments: &[OsString]) -> Option<&str> {
    let mut options =
        arguments.iter().filter_map(|word| word.to_str()?.strip_prefix("--")?.split('=').next());
    options.find(|option| {
        Submit::augment_args(Command::new("submit"))
            .get_arguments()
            .any(|known| known.get_long() == Some(option))
    })
}

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::{Args, Command};
use rota_client::Surroundings;
use rota_model::api::Submission;
use rota_model::{Blob, Changes, Io, JobSpec, OutputPattern, Script, limits};

use super::{connect, read_input, wait};
use crate::cli::Submit;
use crate::error::{Error, Result};
use crate::show::{self, notice};

pub fn submit(options: Submit) -> Result {
    let Submit {
        needs,
        array,
        output,
        error,
        hold,
        no_requeue,
        stay_pending,
        dry_run,
        wait,
        words,
    } = options;
    let script = (!follows_dashes(&words)).then(|| read_script(&words)).transpose()?;
    let output = output.unwrap_or_else(|| OutputPattern::default_for(array.is_some()));
    let mut submission = submission(&needs.into(), words, Io::Files { output, error })?;
    submission.spec.array = array;
    submission.spec.requeue = !no_requeue;
    submission.spec.stays_pending = stay_pending;
    submission.held = hold;
    submission.script = script;

    let mut client = connect()?;
    if dry_run {
        let job = client.rehearse(submission)?;
        show::warn_if_stale(&job);
        show::line(show::story::rehearsal(&job))?;
        return Ok(ExitCode::SUCCESS);
    }
    let job = client.submit(submission)?;
    show::line(job)?;
    if !wait {
        return Ok(ExitCode::SUCCESS);
    }
    let end = wait::follow(&mut client, job.into())?;
    Ok(wait::exit_code(&end))
}

/// One task, in this process's surroundings.
pub fn submission(needs: &Changes, command: Vec<OsString>, io: Io) -> Result<Submission> {
    let Surroundings { workdir, umask, environment } =
        Surroundings::capture().map_err(Error::Workdir)?;
    let mut spec = JobSpec {
        workdir,
        umask,
        ..JobSpec::new(default_name(Path::new(&command[0])), command, io)
    };
    needs.apply_to(&mut spec);
    Ok(Submission { spec, held: false, script: None, environment })
}

fn default_name(program: &Path) -> String {
    let name = program.file_name().filter(|name| *name != "-").unwrap_or("job".as_ref());
    let name = name.to_string_lossy().replace(char::is_control, "?");
    name[..name.floor_char_boundary(limits::JOB_NAME_BYTES)].into()
}

/// clap drops the `--` that tells a command from a script.
fn follows_dashes(words: &[OsString]) -> bool {
    std::env::args_os().rev().nth(words.len()).is_some_and(|word| word == "--")
}

fn read_script(words: &[OsString]) -> Result<Blob> {
    let path = Path::new(&words[0]);
    let saved = read_input(path, limits::SCRIPT_BYTES).map_err(|cause| {
        let hint = match cause.kind() {
            io::ErrorKind::NotFound => "; name a script, or put `--` before a command",
            _ => "",
        };
        Error::Unreadable { path: path.into(), cause, hint }
    })?;
    let script =
        Script::clean(&saved).map_err(|cause| Error::Script { path: path.into(), cause })?;

    let path = path.display();
    if script.had_crlf {
        notice(format_args!("{path} has Windows line endings; the job runs a copy without them"));
    }
    if !script.has_interpreter {
        notice(format_args!("{path} has no #! line, so bash runs it"));
    }
    if script.text.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"#SBATCH")) {
        notice(format_args!("the #SBATCH lines of {path} are not read; give rota options instead"));
    }
    if let Some(option) = misplaced_option(&words[1..]) {
        notice(format_args!("--{option} goes to the script; rota's options come before {path}"));
    }
    Ok(script.text)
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

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::{Args, Command};
use rota_client::{Client, Surroundings};
use rota_model::api::Submission;
use rota_model::{Blob, Io, JobSpec, Lack, Name, OutputPattern, Script, limits, listing};

use super::{connect, read_input, wait};
use crate::cli::Submit;
use crate::error::{Error, Result};
use crate::script::{self, Directives, Named, Slurm};
use crate::show::{self, notice};

pub fn submit(Submit { options, dry_run, words }: Submit) -> Result {
    let script = (!follows_dashes(&words)).then(|| read_script(&words)).transpose()?;
    let (text, directives) = script.unzip();
    let (own, slurm) = directives.map(|it| (it.options, it.slurm)).unzip();
    let (slurm, mut client) = (slurm.flatten(), connect()?);
    let overridden = |it: &&Named| it.option != "reservation" && options.names_a_class();
    for named in slurm.iter().flat_map(|slurm| &slurm.named).filter(|it| !overridden(it)) {
        check_exists(&mut client, named, Path::new(&words[0]))?;
    }

    let layers: Vec<_> = own.into_iter().chain([options]).collect();
    let (is_array, waits) =
        (layers.iter().any(|it| it.array.is_some()), layers.iter().any(|it| it.wait));
    let io = Io::Files { output: OutputPattern::default_for(is_array), error: None };
    let mut submission = Submission { script: text, ..submission(words, io, slurm.as_ref())? };
    layers.into_iter().for_each(|layer| layer.apply_to(&mut submission));
    slurm.inspect(|slurm| slurm.complete(&mut submission.spec.demand));
    rota_client::settle_folder(&mut submission.spec)?;
    submission.spec.mail.take_if(|mail| mail.events.is_empty());
    if submission.spec.mail.is_some() && !can_notify(&mut client)? {
        notice(
            "no mail will be sent: no box has a sendmail, and the policy has no command for notices",
        );
    }
    if dry_run {
        let job = client.rehearse(submission)?;
        show::warn_if_stale(&job);
        show::line(show::story::rehearsal(&job))?;
        return Ok(ExitCode::SUCCESS);
    }
    let job = client.submit(submission)?;
    show::line(job)?;
    if !waits {
        return Ok(ExitCode::SUCCESS);
    }
    let end = wait::follow(&mut client, job.into())?;
    Ok(wait::exit_code(&end))
}

/// One task, in this process's surroundings.
pub fn submission(command: Vec<OsString>, io: Io, slurm: Option<&Slurm>) -> Result<Submission> {
    let mut around = Surroundings::capture().map_err(Error::Workdir)?;
    slurm.inspect(|slurm| slurm.prepare(&mut around.variables, around.workdir.clone()));
    let (environment, Surroundings { workdir, umask, .. }) = (around.environment(), around);
    let plain = JobSpec::new(default_name(Path::new(&command[0])), command, io);
    let spec = JobSpec { workdir, umask, is_for_slurm: slurm.is_some(), ..plain };
    Ok(Submission { spec, held: false, script: None, environment })
}

/// A script from another site names things that this cluster lacks.
fn check_exists(
    client: &mut Client,
    Named { line, option, name }: &Named,
    path: &Path,
) -> Result<()> {
    let (known, kind, remedy): (Vec<Name>, _, _) = match *option {
        "reservation" => (
            client.status()?.value.reservations.into_keys().collect(),
            "reservation",
            "make it with `rota reservation add`".into(),
        ),
        _ => {
            let classes = client.policy()?.value.classes.into_iter().map(|class| class.name);
            (
                classes.collect(),
                "class",
                format!("add `[[class]]` with `name = {name:?}` to the policy"),
            )
        }
    };
    if known.iter().any(|other| other.is(name)) {
        return Ok(());
    }
    Err(Error::Usage(format!(
        "{}: line {line}: --{option} names no {kind} of this cluster, which has {}; remove the \
         option, or have an administrator {remedy}",
        path.display(),
        listing(known)
    )))
}

fn can_notify(client: &mut Client) -> Result<bool> {
    let has_mail =
        client.status()?.value.nodes.iter().any(|node| !node.lacks.contains(&Lack::Mail));
    Ok(has_mail || !client.policy()?.value.notices.command.is_empty())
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

fn read_script(words: &[OsString]) -> Result<(Blob, Directives)> {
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

    let directives = script::read(&script.text, script.skipped_lines.unwrap_or(0));
    let directives = directives.map_err(|cause| Error::Directive { path: path.into(), cause })?;
    let path = path.display();
    if script.had_crlf {
        notice(format_args!("{path} has Windows line endings; the job runs a copy without them"));
    }
    if !script.has_interpreter {
        notice(format_args!("{path} has no #! line, so bash runs it"));
    }
    if script.skipped_lines.is_some() {
        notice(format_args!(
            "{path} has blanks before its #! line; the job runs a copy without them"
        ));
    }
    directives.warnings.iter().for_each(|warning| notice(format_args!("{path}: {warning}")));
    if let Some(option) = misplaced_option(&words[1..]) {
        notice(format_args!("--{option} goes to the script; rota's options come before {path}"));
    }
    Ok((script.text, directives))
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

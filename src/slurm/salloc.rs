//! `salloc` runs its command here. Meanwhile a job holds the boxes, and then exits as the command did.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rota_client::{Client, End, Event, Session, entries};
use rota_model::attach::Stream;
use rota_model::session::{Door, Spot};
use rota_model::{Environment, JobId, JobView};
use signal_hook::consts::{SIGINT, SIGQUIT};
use signal_hook::iterator::Signals;

use super::submit::{apply, name_unless_named, split};
use super::submit::{give_up_after, patience};
use super::{patient_client, srun};
use crate::draft::Draft;
use crate::error::{Error, Result};
use crate::inside::attach::shell;
use crate::inside::explain_delay;
use crate::script::{Program, Slurm};
use crate::show::notice;
use crate::show::story::story;

pub const INSIDE: &str = "__salloc";
/// The job's variables that are true here too.
const SHARED: [&str; 5] = ["SLURM_", "ROTA_JOB_", "ROTA_TASK_ID", "ROTA_NODES", "MASTER_"];
const OF_RANKS: [&str; 5] =
    ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_CPUS_ON_NODE"];
const LOOK_PERIOD: Duration = Duration::from_millis(200);

enum News {
    Granted(Environment),
    Over(Result<End>),
    Exited(u8),
}

pub fn salloc(words: &[OsString]) -> Result {
    let (given, command) = split(Program::Salloc, words)?;
    let slurm = apply(
        Slurm::default(),
        Program::Salloc.options_from_variables("SALLOC_").into_iter().chain(given),
    )?;
    let slurm = name_unless_named(slurm, Program::Salloc, "interactive")?;
    let (is_quiet, patience, folder) =
        (slurm.has("quiet"), patience(&slurm), slurm.get("chdir").unwrap_or(".").to_owned());
    let say = |text: String| (!is_quiet).then(|| notice(text));
    let mut client = patient_client();
    let mut draft = Draft {
        command: super::helper(INSIDE),
        script: None,
        stem: None,
        slurm: Some(slurm),
        layers: Vec::new(),
    };
    if let Some(slurm) = draft.slurm.take_if(|slurm| slurm.has("no-shell")) {
        let batch = [("output", "/dev/null"), ("no-requeue", "")]
            .map(|(name, value)| Ok((Program::Sbatch.option(name)?, value.into())));
        let slurm = Some(apply(
            slurm,
            batch.into_iter().collect::<Result<Vec<_>, String>>().map_err(Error::Usage)?,
        )?);
        let job = Draft {
            command: vec!["sleep".into(), "infinity".into()],
            stem: Some("slurm"),
            slurm,
            ..draft
        }
        .send(&mut client, Client::submit)?;
        give_up_after(patience, job);
        let started = await_start(&mut client, job)?;
        if started.state.is_final() {
            return Err(Error::Usage(story(&started)));
        }
        say(format!("Granted job allocation {job}"));
        return Ok(ExitCode::SUCCESS);
    }
    let job = draft.send(&mut client, Client::submit)?;
    explain_delay(job.into());
    give_up_after(patience, job);
    let (session, (tell, news)) = (Session::default(), mpsc::channel());
    hold(client, job, session.clone(), tell.clone());
    let variables = match news.recv() {
        Ok(News::Granted(variables)) => variables,
        Ok(News::Over(Ok(End::Job(end)))) => {
            return Err(Error::Usage(format!(
                "Job allocation {job} has been revoked: {}",
                story(&end)
            )));
        }
        Ok(News::Over(Err(error))) => return Err(error),
        _ => return Ok(ExitCode::FAILURE),
    };
    say(format!("Granted job allocation {job}"));

    // Ctrl-C is for the command.
    let (_unheeded, slots) = (Signals::new([SIGINT, SIGQUIT])?, tempfile::NamedTempFile::new()?);
    let variables = variables.entries().map(|entry| {
        let name = Environment::name_of(entry);
        (
            OsStr::from_bytes(name),
            OsStr::from_bytes(entry.get(name.len() + 1..).unwrap_or_default()),
        )
    });
    let program = command.first().cloned().unwrap_or_else(shell);
    let child = Command::new(&program)
        .args(command.iter().skip(1))
        .envs(variables)
        .env(srun::SLOTS, slots.path())
        .current_dir(folder)
        .spawn();
    let mut child = child.map_err(|error| {
        Error::Usage(format!("Unable to exec command {}: {error}", program.display()))
    })?;
    let pid = Pid::from_raw(child.id().cast_signed());
    thread::spawn(move || {
        let status = child
            .wait()
            .ok()
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        tell.send(News::Exited(status.unwrap_or(1) as u8))
    });
    let (mut code, mut is_over) = (None, false);
    while code.is_none() || !is_over {
        match news.recv() {
            Ok(News::Exited(status)) => {
                code = Some(status);
                (!is_over).then(|| say(format!("Relinquishing job allocation {job}")));
                session.feed(&[status][..]);
            }
            _ if code.is_none() => {
                is_over = true;
                notice(format_args!("Job allocation {job} has been revoked."));
                let _ =
                    kill(pid, if command.is_empty() { Signal::SIGHUP } else { Signal::SIGTERM });
            }
            _ => is_over = true,
        }
    }
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}

fn hold(client: Client, job: JobId, session: Session, tell: mpsc::Sender<News>) {
    thread::spawn(move || {
        let (spot, mut said) = (Spot { target: job.into(), node: None }, Vec::new());
        let end = client.attach(&spot, Door::Main { is_return: false }, &session, &mut |event| {
            if let Event::Bytes(Stream::Stdout, bytes) = event {
                said.extend_from_slice(bytes);
            }
            if said.ends_with(b"\0\0") {
                let _ = tell.send(News::Granted(Environment {
                    variables: std::mem::take(&mut said).into(),
                    ulimits: Vec::new(),
                }));
            }
            Ok(())
        });
        tell.send(News::Over(end.map_err(Error::from)))
    });
}

/// The job's command: it tells its variables, and is told how to exit.
pub fn inside(_: &[OsString]) -> Result {
    let is_shared = |name: &str| {
        SHARED.iter().any(|prefix| name.starts_with(prefix)) && !OF_RANKS.contains(&name)
    };
    let variables =
        entries(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_shared)));
    io::stdout().write_all(&[&variables, &b"\0"[..]].concat())?;
    io::stdout().flush()?;
    let mut code = [0];
    io::stdin().read_exact(&mut code)?;
    Ok(ExitCode::from(code[0]))
}

fn await_start(client: &mut Client, job: JobId) -> Result<JobView> {
    loop {
        match client.job(job.into())?.value {
            job if job.state.is_waiting() => thread::sleep(LOOK_PERIOD),
            job => return Ok(job),
        }
    }
}

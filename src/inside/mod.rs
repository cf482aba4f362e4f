//! The commands that have a session with a running job.

pub mod attach;
pub mod forward;
pub mod ranks;
pub mod run;
pub mod step;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rota_client::{Client, End, Event, Session};
use rota_model::api::Query;
use rota_model::attach::Stream;
use rota_model::session::{Door, Spot};
use rota_model::{JobState, Target};

use crate::cli::Which;
use crate::error::{Error, Result};
use crate::own::connect;
use crate::own::own_name;
use crate::progress;
use crate::show::{self, notice};
use crate::terminal::{self, Keys};

/// A job that has not started by then gets an explanation.
const QUIET_FOR: Duration = Duration::from_secs(1);

/// Joins this process's standard streams to a session, and returns the status of what is behind the door.
fn join(
    client: Client,
    spot: &Spot,
    door: Door,
    session: &Session,
    has_terminal: bool,
) -> Result<u8> {
    // Not `Stdout`, which would look for line ends.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let target = spot.target;
    let end = client.attach(spot, door, session, &mut |event| match event {
        Event::Welcome(welcome) => {
            if welcome.is_resumed {
                notice(format_args!("picked up the terminal of job {target}"));
            }
            let (session, is_raw) = (session.clone(), has_terminal && terminal::make_raw());
            if has_terminal {
                session.resize(terminal::window());
            }
            thread::spawn(move || pass_input(&session, target, is_raw));
            Ok(())
        }
        Event::Bytes(Stream::Stderr, bytes) => io::stderr().write_all(bytes),
        Event::Bytes(_, bytes) => stdout.write_all(bytes),
    });
    terminal::restore();
    match end? {
        End::Step(exit) => Ok(exit.status()),
        End::Job(end) => {
            // A command that ran to its own end has said itself how that went.
            let has_spoken = matches!(end.state, JobState::Completed | JobState::Failed);
            if !has_spoken || show::jobs::error(&end).is_some() {
                notice(show::story::story(&end));
            }
            Ok(progress::status(&end))
        }
    }
}

fn pass_input(session: &Session, target: Target, is_raw: bool) {
    if !is_raw {
        session.feed(terminal::Input);
        return session.end_input();
    }
    // A terminal that has hung up must not look like Ctrl-D to the shell at the other end.
    session.feed(Keys::new(io::stdin()));
    terminal::restore();
    notice(format_args!("detached; `rota attach {target}` picks the terminal up on any box"));
    std::process::exit(0);
}

pub fn explain_delay(target: Target) {
    thread::spawn(move || -> Result<()> {
        thread::sleep(QUIET_FOR);
        let job = connect()?.why(target)?.value;
        if job.state.is_waiting() {
            notice(show::story::story(&job));
        }
        Ok(())
    });
}

/// Of several jobs with one name, the newest that runs. ssh gives a name in lower case.
fn find(client: &mut Client, Which { job, on }: Which) -> Result<Spot> {
    let target = match job.parse() {
        Ok(target) => target,
        Err(_) => {
            let own =
                client.jobs(Query { users: vec![own_name()], ..Query::default() })?.jobs.value;
            let named = own.into_iter().filter(|it| it.name.eq_ignore_ascii_case(&job));
            let found = named
                .max_by_key(|it| (it.name == job, it.state == JobState::Running))
                .map(|it| it.target);
            found.ok_or_else(|| {
                Error::Usage(format!(
                    "you have no unfinished job named {job}; `rota jobs` lists them"
                ))
            })?
        }
    };
    let job = client.job(target)?.value;
    if job.state.is_final() {
        return Err(Error::Usage(format!(
            "{}; only a running job can be entered",
            show::story::story(&job)
        )));
    }
    explain_delay(target);
    Ok(Spot { target, node: on })
}

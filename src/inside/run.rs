use std::thread;
use std::time::{Duration, Instant};

use rota_client::{Client, Session};
use rota_model::api::Verb;
use rota_model::session::{Door, Spot};
use rota_model::{Changes, Io, JobId};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::attach::{PASSED_SIGNALS, pass_signal};
use super::{explain_delay, join};
use crate::cli::Run;
use crate::draft;
use crate::error::Result;
use crate::own::connect;
use crate::progress;
use crate::show::notice;
use crate::terminal;

/// A second Ctrl-C within this time cancels the job.
const INSISTENCE: Duration = Duration::from_secs(2);

pub fn run(Run { needs, files, pty, command }: Run) -> Result {
    let command = if command.is_empty() { vec![super::attach::shell()] } else { command };
    let mut submission = draft::submission(command, Io::Attached, None)?;
    Changes::from(needs).apply_to(&mut submission.spec);
    files.apply_to(&mut submission.spec);
    submission.spec.terminal = pty.then(terminal::window);
    rota_client::settle_folder(&mut submission.spec)?;
    let travels = submission.spec.luggage.is_some();
    follow(connect()?, |client| Ok(client.submit(submission)?), pty, travels)
}

/// Joins this process to the attached job that `submit` makes.
pub fn follow(
    mut client: Client,
    submit: impl FnOnce(&mut Client) -> Result<JobId>,
    pty: bool,
    travels: bool,
) -> Result {
    // Before the submit, so that no moment is left in which Ctrl-C would orphan the job.
    let signals = Signals::new(PASSED_SIGNALS)?;
    let (job, session) = (submit(&mut client)?, Session::default());
    let for_signals = session.clone();
    thread::spawn(move || heed(signals, job, &for_signals));
    explain_delay(job.into());
    let _bar = travels.then(|| progress::TransferBar::follow(job.into()));
    join(
        client,
        &Spot { target: job.into(), node: None },
        Door::Main { is_return: false },
        &session,
        pty,
    )
    .map(Into::into)
}

/// After a cancel the job's last output still arrives. A further signal does not wait for it.
fn heed(mut signals: Signals, job: JobId, session: &Session) {
    let (mut interrupted_at, mut is_cancelled) = (None, false);
    for signal in signals.forever() {
        let is_again = signal == SIGINT
            && interrupted_at.replace(Instant::now()).is_some_and(|at| at.elapsed() < INSISTENCE);
        let is_final = signal == SIGTERM || is_again || (signal == SIGINT && !session.is_running());
        if !is_final {
            pass_signal(session, signal);
        } else if std::mem::replace(&mut is_cancelled, true) {
            terminal::restore();
            std::process::exit(128 + signal);
        } else {
            thread::spawn(move || {
                let cancel =
                    || -> Result<_> { Ok(connect()?.control(Verb::Cancel, vec![job.into()])?) };
                cancel().map_err(|error| notice(format_args!("job {job} is not cancelled yet, so use `rota cancel {job}` on another box: {error}")))
            });
        }
    }
}

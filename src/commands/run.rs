use std::io;
use std::thread;
use std::time::Duration;

use rota_model::api::Verb;
use rota_model::{Changes, Io, JobId, JobState};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{connect, submit, wait};
use crate::cli::Run;
use crate::error::Result;
use crate::show::{self, notice};

/// A job that has not started by then gets an explanation.
const QUIET_FOR: Duration = Duration::from_secs(1);

pub fn run(options: Run) -> Result {
    let mut submission = submit::submission(options.command, Io::Attached, None)?;
    Changes::from(options.needs).apply_to(&mut submission.spec);
    let mut client = connect()?;
    // Before the submit, so that no moment is left in which Ctrl-C would orphan the job.
    let signals = Signals::new([SIGINT, SIGTERM])?;
    let job = client.submit(submission)?;
    thread::spawn(move || cancel_on(signals, job));
    thread::spawn(move || explain_delay(job));

    let end = client.attach(job, io::stdin(), &mut io::stdout(), &mut io::stderr())?;
    // A command that ran and failed has said why itself.
    let has_spoken = end.state == JobState::Failed && show::jobs::error(&end).is_none();
    if end.state != JobState::Completed && !has_spoken {
        notice(show::story::story(&end));
    }
    Ok(wait::exit_code(&end))
}

/// After the first signal the job's last output still arrives. The second does not wait for it.
fn cancel_on(mut signals: Signals, job: JobId) {
    for (count, signal) in signals.forever().enumerate() {
        if count > 0 {
            std::process::exit(128 + signal);
        }
        thread::spawn(move || {
            let cancel =
                || -> Result<_> { Ok(connect()?.control(Verb::Cancel, vec![job.into()])?) };
            cancel().map_err(|error| notice(format_args!("job {job} is not cancelled yet, so use `rota cancel {job}` on another box: {error}")))
        });
    }
}

fn explain_delay(job: JobId) -> Result<()> {
    thread::sleep(QUIET_FOR);
    let job = connect()?.why(job.into())?.value;
    if matches!(job.state, JobState::Pending | JobState::Held) {
        notice(show::story::story(&job));
    }
    Ok(())
}

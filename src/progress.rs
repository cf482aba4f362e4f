//! Following a job to its end on this terminal.

use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use rota_client::Client;
use rota_model::{Exit, JobState, JobView, Tally, Target};

use crate::error::Result;
use crate::own::connect;
use crate::show::{self, notice};

/// As timeout(1) exits.
const TIMED_OUT: u8 = 124;
const TRANSFER_PERIOD: Duration = Duration::from_millis(500);

/// Waits with a progress bar for an array, and says what went wrong, if anything did.
pub fn follow(client: &mut Client, target: Target) -> Result<JobView> {
    let (mut bar, mut transfer) = (None, None);
    let end = client.wait(target, |job| {
        if job.has_luggage && job.tasks.is_none() {
            transfer.get_or_insert_with(|| TransferBar::follow(target));
        }
        if let Some(tasks) = &job.tasks {
            draw(bar.get_or_insert_with(|| new_bar(target, tasks)), tasks);
        }
    })?;
    bar.zip(end.tasks.as_ref()).inspect(|(bar, tasks)| draw(bar, tasks));
    drop(transfer);
    if end.state != JobState::Completed || show::jobs::error(&end).is_some() {
        notice(show::story::story(&end));
    }
    Ok(end)
}

/// Shows how far a job's files have come, and says what holds them up, until it is dropped.
pub struct TransferBar(ProgressBar);

impl TransferBar {
    pub fn follow(target: Target) -> Self {
        let style = ProgressStyle::with_template("{msg} {bar:30} {bytes}/{total_bytes}");
        let bar = ProgressBar::hidden()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let shown = bar.clone().with_message(format!("the files of job {target}"));
        thread::spawn(move || -> Result<()> {
            let (mut client, mut told) = (connect()?, None);
            let mut pause = TRANSFER_PERIOD;
            while !shown.is_finished() {
                thread::sleep(pause);
                let job = client.job(target)?.value;
                // Each look at a waiting job costs its node a pass of the planner.
                pause = TRANSFER_PERIOD * if job.state == JobState::Running { 1 } else { 10 };
                let transfer =
                    job.detail.as_ref().and_then(|it| it.transfer.clone()).unwrap_or_default();
                if transfer.trouble.is_some()
                    && std::mem::replace(&mut told, transfer.trouble) != told
                {
                    shown.suspend(|| notice(show::story::story(&job)));
                }
                if transfer.total_bytes == 0 {
                    shown.set_draw_target(ProgressDrawTarget::hidden());
                } else if shown.is_hidden() {
                    shown.set_draw_target(ProgressDrawTarget::stderr());
                }
                shown.set_length(transfer.total_bytes);
                shown.set_position(transfer.done_bytes);
            }
            Ok(())
        });
        Self(bar)
    }
}

impl Drop for TransferBar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// It draws only on a terminal.
fn new_bar(target: Target, tasks: &Tally) -> ProgressBar {
    let style = ProgressStyle::with_template("job {prefix} {bar:30} {pos}/{len} {wide_msg}");
    ProgressBar::new(tasks.values().sum::<u32>().into())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(target.to_string())
        .with_finish(ProgressFinish::Abandon)
}

fn draw(bar: &ProgressBar, tasks: &Tally) {
    let ended =
        tasks.iter().filter(|(state, _)| state.is_final()).map(|(_, count)| u64::from(*count));
    bar.set_position(ended.sum());
    bar.set_message(show::tally(tasks));
}

/// The job's own status where it tells the story, and never 0 unless the job completed.
pub fn status(end: &JobView) -> u8 {
    match end.state {
        JobState::Completed => 0,
        JobState::Timeout => TIMED_OUT,
        _ => end.exit.map_or(1, Exit::status).max(1),
    }
}

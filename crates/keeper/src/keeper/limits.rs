//! Holds the tasks to their time limit and their lease, and stops or freezes them when told to.

use std::io::{self};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use rota_model::JobState;
use rota_model::units::format_duration;

use super::Keeper;
use crate::journal::{Note, Task};
use crate::runner::{LEFTOVER_GRACE, RANGE_TIME, Tug};
use crate::{Assignment, News};

/// How often the journal is read while tasks are starting.
const TICK: Duration = Duration::from_millis(100);
/// How long a task's paths may take to answer, as when a disk spins up or a share is mounted.
const LAUNCH_TIME: Duration = Duration::from_secs(15);
/// A warning comes no sooner, or it would kill a task that has yet to catch the signal.
const SETTLING_TIME: Duration = Duration::from_secs(1);

impl Keeper<'_> {
    /// Does what is due, and returns when something next may be.
    pub(super) fn review(&mut self, now: Duration) -> io::Result<Option<Duration>> {
        if self.journal.is_deleted() {
            // No daemon can find this keeper now, so none could stop its job or report it.
            self.kill();
        }
        self.name_survivor(now)?;
        if self.hold_still(now)? {
            return Ok(Some(self.paused_until).filter(|until| now < *until));
        }
        if now >= self.sampler.due_at {
            self.control.usage.send_replace(self.sampler.sample(
                &self.family,
                self.assignment,
                now,
            ));
        }
        let record = self.journal.catch_up()?;
        let (latest, closed) = (record.latest, record.is_closed());
        // A long task must not hold back the results before it, or the tasks after it.
        let mut in_range = !closed;
        if self.assignment.tasks.len() > 1 && self.control.news.borrow().is_none() {
            in_range = !closed || now < self.began + RANGE_TIME + TICK;
            if !in_range {
                self.control.news.send_replace(Some(News::Progress(record.progress())));
            }
        }
        let deadline = latest.map(|task| self.enforce(task, now)).transpose()?.flatten();
        Ok([self.lease_until, deadline, Some(self.sampler.due_at), in_range.then_some(now + TICK)]
            .into_iter()
            .flatten()
            .min())
    }

    /// Freezes the tasks while their lease is over or the box is paused, and otherwise thaws them.
    /// Returns whether they are frozen.
    fn hold_still(&mut self, now: Duration) -> io::Result<bool> {
        let latest = self.journal.catch_up()?.latest;
        let cancelled =
            latest.map(|task| task.number).filter(|task| self.cancelled.contains(*task));
        let is_lapsed = self.lease_until.is_some_and(|until| now >= until);
        let is_stopping = latest.is_some_and(|task| task.stopping.is_some());
        let is_ending =
            self.evicted || self.is_dismissed || cancelled.is_some() || (is_stopping && !is_lapsed);
        if is_lapsed && is_ending {
            // They may be running elsewhere by now, so they get no time to tidy up.
            let state = match cancelled {
                Some(_) => JobState::Cancelled,
                None if self.evicted => JobState::Pending,
                None => JobState::Completed,
            };
            if let Some(task) = latest.filter(|task| task.exited.is_none() && !is_stopping) {
                self.journal.insist(Note::Stopping { task: task.number, state, at: now })?;
            }
            self.kill();
        } else if is_lapsed || ((now < self.paused_until || self.is_suspended) && !is_ending) {
            if self.frozen_since.is_none() {
                self.frozen_since = Some(now);
                self.family.freeze();
            }
        } else {
            if let Some(since) = self.frozen_since.take() {
                self.frozen_for += now - since;
                self.sampler.busy_at = now;
                self.family.thaw();
            }
            return Ok(false);
        }
        Ok(true)
    }

    /// Hands back a task whose runner hangs on one of its paths.
    fn give_up_launch(&mut self, task: Task) -> io::Result<()> {
        // With SIGKILL on its way, the runner can start nothing more.
        let _ = kill(self.runner, Signal::SIGKILL);
        let is_untouched = self.family.has_none_but(self.runner);
        self.kill();
        let is_same = |latest: Task| latest.number == task.number && !latest.is_spawned;
        if is_untouched && self.journal.catch_up()?.latest.is_some_and(is_same) {
            let (folder, node) = (self.assignment.workdir.display(), &self.assignment.node);
            let text = format!(
                "{folder}, or the output file, does not answer on {node}; a mount may hang"
            );
            self.journal.insist(Note::Stalled(text))?;
        }
        Ok(())
    }

    /// Returns the task's next deadline.
    fn enforce(&mut self, task: Task, now: Duration) -> io::Result<Option<Duration>> {
        let Assignment { kill_grace, spent, is_first, .. } = *self.assignment;
        let eviction = self.eviction.filter(|_| !self.cancelled.contains(task.number));
        let kill_grace = eviction.map_or(kill_grace, |eviction| eviction.grace);
        let kill_grace =
            if self.is_dismissed { kill_grace.min(LEFTOVER_GRACE) } else { kill_grace };
        if let Some((_, since)) = task.stopping {
            if now < since + kill_grace {
                return Ok(Some(since + kill_grace));
            }
            self.kill();
            return Ok(None);
        }
        let is_late = now >= task.started_at + LAUNCH_TIME + self.frozen_for;
        if is_late
            && !task.is_spawned
            && task.exited.is_none()
            && self.family.has_none_but(self.runner)
        {
            return self.give_up_launch(task).map(|()| None);
        }
        let end = self
            .time_limit
            .map(|limit| task.started_at + limit.saturating_sub(spent) + self.frozen_for);
        let limit = end.filter(|_| is_first);
        let state = match limit {
            _ if let Some((_, exited_at)) = task.exited => {
                // The runner sees to what a task leaves behind, unless that has stopped the runner.
                let is_over = !self.cancelled.is_empty()
                    || self.evicted
                    || self.is_dismissed
                    || limit.is_some_and(|limit| now >= limit);
                if is_over && now >= exited_at + 2 * LEFTOVER_GRACE + self.frozen_for {
                    self.kill();
                }
                return Ok(None);
            }
            _ if self.cancelled.contains(task.number) => JobState::Cancelled,
            _ if self.evicted => JobState::Pending,
            _ if self.is_dismissed => JobState::Completed,
            Some(limit) if now >= limit => JobState::Timeout,
            _ if let Some(span) = self.idle_span() => {
                let text = format!(
                    "it was idle for {}, the most that its class allows",
                    format_duration(span)
                );
                self.journal.insist(Note::Remark(text))?;
                JobState::Cancelled
            }
            _ => return Ok(end.and_then(|end| self.warn(task, end, now)).or(limit)),
        };
        self.journal.insist(Note::Stopping { task: task.number, state, at: now })?;
        let signal =
            eviction.and_then(|eviction| eviction.checkpoint).unwrap_or(Signal::SIGTERM as u8);
        self.tug(&Tug::Stop(task.number, signal));
        Ok(Some(now + kill_grace))
    }

    /// Returns when the task's warning is due, if it is still to come.
    fn warn(&mut self, task: Task, end: Duration, now: Duration) -> Option<Duration> {
        let warning =
            self.assignment.spec.warning.as_ref().filter(|_| self.warned != Some(task.number))?;
        let due = end.saturating_sub(warning.before).max(task.started_at + SETTLING_TIME).min(end);
        if now >= due {
            self.warned = Some(task.number);
            self.tug(&Tug::Signal(warning.signal, warning.audience));
        }
        (now < due).then_some(due)
    }

    /// The class's, if the job has had a session, and has neither spoken nor computed for so long.
    fn idle_span(&self) -> Option<Duration> {
        let since = self.sampler.busy_at.max((*self.house.stirred_at.borrow())?);
        // It may have computed since the last sample.
        self.assignment.idle_timeout.filter(|span| self.sampler.sampled_at >= since + *span)
    }
}

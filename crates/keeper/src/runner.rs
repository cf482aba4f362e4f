//! The keeper's unprivileged child, which runs a grant's tasks one after another.
//!
//! It may hang on a user's path, or be killed by the user. So it only asks processes to end, and
//! leaves each deadline that matters to the keeper.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rota_format::read_frame;
use rota_model::{Exit, Io};
use serde::{Deserialize, Serialize};

use crate::cell::Cell;
use crate::cgroup::KillCount;
use crate::environment::{variable, variables};
use crate::journal::{Journal, Note, Origin, is_like_shutdown};
use crate::launch::{Launcher, Pipes};
use crate::meter::{badness, set_badness};
use crate::tripwire::Tripwire;
use crate::{Assignment, Cgroup, docker, family, uptime};

/// No task starts later than this after the first.
pub(crate) const RANGE_TIME: Duration = Duration::from_secs(1);
/// For a `tee` or a compressor behind the task's output, which ends a moment after it.
const LINGER: Duration = Duration::from_millis(200);
/// Between SIGTERM and SIGKILL, for what a task that ended by itself left running.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);

/// From the keeper. Either one ends the range.
#[derive(Serialize, Deserialize)]
pub(crate) enum Tug {
    Close,
    Stop(u32),
}

struct Runner<'a> {
    journal: &'a Journal,
    leash: UnixStream,
    child_signals: SignalFd,
    tripwire: Tripwire,
    kill_count: Option<KillCount>,
    /// What that was when last read.
    kills: u64,
    closes_at: Duration,
    closed: bool,
    task: u32,
    /// The task's first process, until it has exited.
    child: Option<Pid>,
    stopping: bool,
}

pub(crate) fn run(
    assignment: &Assignment,
    (origin, cell): (&Origin, &Cell),
    journal: &Journal,
    leash: UnixStream,
    pipes: Option<Pipes>,
) -> io::Result<()> {
    prctl::set_name(c"rota-runner")?;
    prctl::set_child_subreaper(true)?;
    SigSet::all().thread_block()?;
    set_badness("self", badness(assignment));
    let kill_count = cell.cgroup.as_ref().and_then(Cgroup::kill_count);
    if let Some(account) = &assignment.account {
        account.assume()?;
    }
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let mut runner = Runner {
        journal,
        leash,
        child_signals: SignalFd::with_flags(&Signal::SIGCHLD.into(), flags)?,
        tripwire: Tripwire::new()?,
        kills: kill_count.as_ref().map_or(0, KillCount::read),
        kill_count,
        closes_at: uptime() + RANGE_TIME,
        closed: false,
        task: 0,
        child: None,
        stopping: false,
    };
    let relay = cell
        .docker
        .as_ref()
        .map(|daemon| docker::relay(daemon, assignment, cell, family::mark(origin)));
    let more = relay.transpose()?.map(|host| variable("DOCKER_HOST", host));
    let mut launcher = Launcher::new(assignment, variables(assignment, origin, cell, more), pipes)?;
    let outcome = runner.run_range(assignment, &mut launcher);
    if outcome.is_err() {
        // The keeper may be dead, and then nobody else holds these processes to their lease.
        family::kill_descendants();
    }
    outcome
}

impl Runner<'_> {
    fn run_range(
        &mut self,
        assignment: &Assignment,
        launcher: &mut Launcher<'_>,
    ) -> io::Result<()> {
        let mut tasks = assignment.tasks.iter().peekable();
        while let Some(task) = tasks.next() {
            self.listen(Some(Duration::ZERO))?;
            if self.closed {
                break;
            }
            self.task = task;
            self.journal.append(&[Note::Started { task, at: uptime() }])?;
            if tasks.peek().is_none() {
                self.close()?;
            }
            let started = launcher.start(task);
            if let Err(error) = &started
                && error.is_boxs_fault
            {
                return self
                    .journal
                    .append(&[Note::Refused(format!("{error} (on {})", assignment.node))]);
            }
            if assignment.spec.io == Io::Attached {
                self.leash.write_all(&[0])?;
            }
            match started {
                Ok(child) => self.see_through(child)?,
                Err(error) => self.journal.append(&[
                    Note::CannotStart(format!("{error} (on {})", assignment.node)),
                    Note::Exited { exit: Exit::Code(error.code()), at: uptime() },
                ])?,
            }
            if uptime() >= self.closes_at {
                break;
            }
        }
        Ok(())
    }

    fn see_through(&mut self, child: Pid) -> io::Result<()> {
        self.child = Some(child);
        self.tripwire.aim_at(child);
        self.journal.append(&[Note::Spawned])?;
        let mut has_children = true;
        while self.child.is_some() {
            self.listen((!self.closed).then_some(self.closes_at))?;
            has_children = self.reap()?;
            if uptime() >= self.closes_at {
                self.close()?;
            }
        }
        if has_children && !self.outlast_children(LINGER)? {
            family::terminate_descendants();
            if !self.outlast_children(LEFTOVER_GRACE)? {
                self.close()?;
            }
        }
        if has_children {
            self.has_lost_a_process();
        }
        Ok(())
    }

    /// Since this was last asked.
    fn has_lost_a_process(&mut self) -> bool {
        let kills = self.kill_count.as_ref().map_or(0, KillCount::read);
        std::mem::replace(&mut self.kills, kills) < kills
    }

    /// False if some are left after `limit`. A task that is being stopped has its whole grace.
    fn outlast_children(&mut self, limit: Duration) -> io::Result<bool> {
        let deadline = uptime() + limit;
        while self.reap()? {
            if !self.stopping && uptime() >= deadline {
                return Ok(false);
            }
            self.listen((!self.stopping).then_some(deadline))?;
        }
        Ok(true)
    }

    fn reap(&mut self) -> io::Result<bool> {
        let mut main_exit = None;
        let has_children = family::reap(|pid, exit| {
            if self.child.take_if(|child| *child == pid).is_some() {
                main_exit = Some(exit);
            }
        })?;
        if let Some(exit) = main_exit {
            let notes = [Note::Starved, Note::Exited { exit, at: uptime() }];
            self.journal.append(&notes[usize::from(!self.has_lost_a_process())..])?;
            if is_like_shutdown(exit) {
                self.close()?;
            }
        }
        Ok(has_children)
    }

    /// Waits for a child's end, a tug or `deadline`. Fails if the keeper is gone.
    fn listen(&mut self, deadline: Option<Duration>) -> io::Result<()> {
        let left = deadline.map(|deadline| deadline.saturating_sub(uptime()));
        let millis =
            left.map(|left| left.as_micros().div_ceil(1000).try_into().unwrap_or(u16::MAX));
        let sources = [self.child_signals.as_fd(), self.leash.as_fd()];
        let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
        poll(&mut sources, PollTimeout::from(millis))?;
        let [has_signal, has_tug] = sources.map(|source| source.any().unwrap_or(true));
        if has_signal {
            self.child_signals.read_signal()?;
        }
        if has_tug {
            if matches!(read_frame(&mut self.leash)?, Tug::Stop(task) if task == self.task) {
                self.stopping = true;
                family::terminate_descendants();
            }
            self.close()?;
        }
        Ok(())
    }

    fn close(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        self.journal.append(&[Note::Closed])
    }
}

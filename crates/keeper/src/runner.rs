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
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rota_format::read_frame;
use rota_model::{Audience, Exit};
use serde::{Deserialize, Serialize};

use crate::cell::Cell;
use crate::cgroup::KillCount;
use crate::ends::Stdio;
use crate::environment::{Variables, variable};
use crate::guests::Guests;
use crate::journal::{Journal, Note, Origin, is_like_shutdown};
use crate::launch::Launcher;
use crate::rendezvous::Rendezvous;
use crate::sampler::{badness, set_badness};
use crate::tripwire::Tripwire;
use crate::{Assignment, Cgroup, docker, family, uptime};

/// No task starts later than this after the first.
pub(crate) const RANGE_TIME: Duration = Duration::from_secs(1);
/// For a `tee` or a compressor behind the task's output, which ends a moment after it.
const LINGER: Duration = Duration::from_millis(200);
/// Between SIGTERM and SIGKILL, for what a task that ended by itself left running.
pub(crate) const LEFTOVER_GRACE: Duration = Duration::from_secs(2);

/// From the keeper. Any of them ends the range.
#[derive(Serialize, Deserialize)]
pub(crate) enum Tug {
    Close,
    /// This task, with this signal to all its processes.
    Stop(u32, u8),
    Signal(u8, Audience),
}

/// The runner's ends of all that leads to the keeper.
pub(crate) struct Ties {
    /// It carries `Tug`s in, and one byte out when the job is sure to stay on this box.
    pub leash: UnixStream,
    pub door: UnixStream,
    /// An attached job's streams, and its line.
    pub main: Option<(Stdio, UnixStream)>,
}

struct Runner<'a> {
    assignment: &'a Assignment,
    journal: &'a Journal,
    launcher: Launcher<'a>,
    guests: Guests,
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
    /// Its exit, until that is noted.
    exit: Option<Exit>,
    stopping: bool,
}

pub(crate) fn run(
    assignment: &Assignment,
    (origin, cell): (&Origin, &Cell),
    journal: &Journal,
    Ties { leash, door, main }: Ties,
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
    let relay = cell
        .docker
        .as_ref()
        .map(|daemon| docker::relay(daemon, assignment, cell, family::mark(origin)));
    let docker_host = relay.transpose()?.map(|host| variable("DOCKER_HOST", host));
    let rendezvous = Rendezvous::new(assignment, &cell.temporary)?;
    let variables =
        Variables::new(assignment, (origin, cell), rendezvous.variables.clone(), docker_host)?;
    let (stdio, line) = main.unzip();
    // Before the user's limit on open files holds.
    let tripwire = Tripwire::new()?;
    let child_signals = SignalFd::with_flags(&Signal::SIGCHLD.into(), flags)?;
    let mut runner = Runner {
        assignment,
        journal,
        launcher: Launcher::new(assignment, variables, stdio)?,
        guests: Guests::new(door),
        leash,
        child_signals,
        tripwire,
        kills: kill_count.as_ref().map_or(0, KillCount::read),
        kill_count,
        closes_at: uptime() + RANGE_TIME,
        closed: false,
        task: 0,
        child: None,
        exit: None,
        stopping: false,
    };
    let outcome = runner.run_range(cell, line);
    if outcome.is_err() {
        // The keeper may be dead, and then nobody else holds these processes to their lease.
        family::kill_descendants();
    }
    outcome
}

impl Runner<'_> {
    fn run_range(&mut self, cell: &Cell, mut line: Option<UnixStream>) -> io::Result<()> {
        let Assignment { tasks: all, spec, .. } = self.assignment;
        let mut tasks = all.iter().peekable();
        while let Some(task) = tasks.next() {
            self.listen(Some(Duration::ZERO))?;
            if self.closed {
                break;
            }
            if all.first() != Some(task) {
                cell.tidy();
            }
            self.task = task;
            self.journal.append(&[Note::Started { task, at: uptime() }])?;
            if tasks.peek().is_none() {
                self.close()?;
            }
            let started = self.launcher.start(task);
            if let Err(error) = &started
                && error.is_boxs_fault
            {
                return self.journal.append(&[Note::Refused(self.launcher.describe(error))]);
            }
            if all.first() == Some(task) {
                self.leash.write_all(&[0])?;
            }
            match started {
                Ok(Some(child)) => {
                    line.take().into_iter().for_each(|line| {
                        self.guests.add_main(line, child, spec.terminal.is_some())
                    });
                    self.see_through(child)?;
                }
                Ok(None) => self.stand_by()?,
                Err(error) => self.journal.append(&[
                    Note::Remark(self.launcher.describe(&error)),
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
        self.tripwire.aim_at(child);
        self.journal.append(&[Note::Spawned])?;
        let (mut exit, mut has_children) = self.outlast(child)?;
        if !self.stopping && exit != Exit::Code(0) && self.launcher.has_lost_a_race(exit) {
            self.journal.append(&[Note::Denied])?;
            self.close()?;
        }
        if !self.stopping && exit == Exit::Code(0) && !self.assignment.check.is_empty() {
            let remark = match self.launcher.start_check() {
                Ok(check) => {
                    (exit, has_children) = self.outlast(check)?;
                    "it exited with 0, but the check of its class fails; see its log".into()
                }
                Err(error) => {
                    exit = Exit::Code(error.code());
                    format!("the check of its class fails: {}", self.launcher.describe(&error))
                }
            };
            self.journal
                .append(&Vec::from_iter((exit != Exit::Code(0)).then_some(Note::Remark(remark))))?;
        }
        self.note_exit(exit)?;
        if is_like_shutdown(exit) {
            self.close()?;
        }
        if has_children {
            self.guests.hang_up();
        }
        if has_children && !self.outlast_children(LINGER)? {
            family::signal_descendants(Signal::SIGTERM);
            if !self.outlast_children(LEFTOVER_GRACE)? {
                self.close()?;
            }
        }
        if has_children {
            self.has_lost_a_process();
        }
        Ok(())
    }

    /// On a further box of a wide job, which has only steps.
    fn stand_by(&mut self) -> io::Result<()> {
        self.journal.append(&[Note::Spawned])?;
        while !self.stopping {
            self.listen(None)?;
            self.reap()?;
        }
        self.note_exit(Exit::Code(0))?;
        self.outlast_children(Duration::ZERO).map(drop)
    }

    fn note_exit(&mut self, exit: Exit) -> io::Result<()> {
        let notes = [Note::Starved, Note::Exited { exit, at: uptime() }];
        self.journal.append(&notes[usize::from(!self.has_lost_a_process())..])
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

    /// Returns its exit, and whether any other child is left.
    fn outlast(&mut self, child: Pid) -> io::Result<(Exit, bool)> {
        self.child = Some(child);
        loop {
            self.listen((!self.closed).then_some(self.closes_at))?;
            let has_children = self.reap()?;
            if uptime() >= self.closes_at {
                self.close()?;
            }
            if let Some(exit) = self.exit.take() {
                return Ok((exit, has_children));
            }
        }
    }

    fn reap(&mut self) -> io::Result<bool> {
        family::reap(|pid, exit| {
            self.guests.tell_end(pid, exit);
            if self.child.take_if(|child| *child == pid).is_some() {
                self.exit = Some(exit);
            }
        })
    }

    /// Waits for a child's end, a tug, a session or `deadline`. Fails if the keeper is gone.
    fn listen(&mut self, deadline: Option<Duration>) -> io::Result<()> {
        let left = deadline.map(|deadline| deadline.saturating_sub(uptime()));
        let millis =
            left.map(|left| left.as_micros().div_ceil(1000).try_into().unwrap_or(u16::MAX));
        let sources = [self.child_signals.as_fd(), self.leash.as_fd()];
        let sources = sources.into_iter().chain(self.guests.sources());
        let mut sources: Vec<_> =
            sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        poll(&mut sources, PollTimeout::from(millis))?;
        let ready: Vec<_> =
            sources.into_iter().map(|source| source.any().unwrap_or(true)).collect();
        let (has_signal, has_tug) = (ready[0], ready[1]);
        if self.guests.attend(ready.into_iter().skip(2), &self.launcher) {
            self.journal.append(&[Note::Interrupted])?;
        }
        if has_signal {
            self.child_signals.read_signal()?;
        }
        if has_tug {
            let signal =
                |number: u8| Signal::try_from(i32::from(number)).unwrap_or(Signal::SIGTERM);
            match read_frame(&mut self.leash)? {
                Tug::Stop(task, number) if task == self.task => {
                    self.stopping = true;
                    family::signal_descendants(signal(number));
                    self.guests.hang_up();
                }
                Tug::Signal(number, audience) => self.signal(signal(number), audience),
                Tug::Stop(..) | Tug::Close => {}
            }
            self.close()?;
        }
        Ok(())
    }

    fn signal(&self, signal: Signal, audience: Audience) {
        let is_step = self.assignment.spec.terms.as_ref().is_some_and(|terms| terms.is_step);
        let _ = self.child.map(|child| match audience {
            Audience::Script => kill(child, signal),
            Audience::Steps if !is_step => Ok(()),
            Audience::Step(number) if number > 0 || !is_step => Ok(()),
            _ => killpg(child, signal),
        });
        self.guests.signal_steps(signal, |number| match audience {
            Audience::Step(wanted) => number == wanted,
            _ => matches!(audience, Audience::Steps | Audience::GroupAndSteps),
        });
    }

    fn close(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        self.journal.append(&[Note::Closed])
    }
}

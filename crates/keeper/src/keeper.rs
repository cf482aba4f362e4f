//! Holds one grant's processes to their time limit and their lease, with or without a daemon.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};
use procfs::process::Process;
use rota_format::file::AtPath;
use rota_format::frame;
use rota_model::units::format_duration;
use rota_model::{Eviction, Exit, Io, JobState, Progress, TaskSet, Usage};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{self, SignalKind};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cell::Cell;
use crate::clock::Alarm;
use crate::control::Control;
use crate::ends::Ends;
use crate::family::Family;
use crate::journal::{Journal, Note, Origin, Task};
use crate::lobby::{House, Lobby};
use crate::meter::Meter;
use crate::runner::{self, LEFTOVER_GRACE, RANGE_TIME, Ties, Tug};
use crate::zygote::{Forked, fork, fork_into};
use crate::{Account, Assignment, Directive, News, docker, family, uptime, work};

/// How often the journal is read while tasks are starting.
const TICK: Duration = Duration::from_millis(100);
/// Results that the ledger takes within this time are never flushed here.
const FLUSH_DELAY: Duration = Duration::from_millis(50);
/// How long a keeper may take to notice that its files have been deleted.
pub const ORPHAN_CHECK: Duration = Duration::from_secs(2);
/// How long a task's paths may take to answer, as when a disk spins up or a share is mounted.
const LAUNCH_TIME: Duration = Duration::from_secs(15);
/// How long after SIGKILL a process is said not to die.
const DYING_TIME: Duration = Duration::from_secs(3);
/// A warning comes no sooner, or it would kill a task that has yet to catch the signal.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// For a daemon that the user has named to stop the job's containers.
const DOCKER_TIME: Duration = Duration::from_secs(10);
const SHUTDOWN_DELAY: Duration = Duration::from_millis(250);

struct Keeper<'a> {
    assignment: &'a Assignment,
    cell: &'a Cell,
    runner: Pid,
    family: Family,
    meter: Meter,
    journal: Journal,
    leash: tokio::net::UnixStream,
    control: Control,
    house: Arc<House>,
    began: Duration,
    lease_until: Option<Duration>,
    time_limit: Option<Duration>,
    paused_until: Duration,
    killed_at: Option<Duration>,
    has_named_survivor: bool,
    frozen_since: Option<Duration>,
    /// Not counted against the time limit.
    frozen_for: Duration,
    cancelled: TaskSet,
    evicted: bool,
    is_dismissed: bool,
    is_suspended: bool,
    eviction: Option<Eviction>,
    /// The last task that has had its warning.
    warned: Option<u32>,
}

/// Writes the grant's files, and makes its cell.
pub(crate) fn prepare(assignment: &Assignment) -> io::Result<(Origin, Journal, Cell)> {
    prctl::set_child_subreaper(true)?;
    let me = Process::myself().and_then(|me| me.stat()).map_err(io::Error::other)?;
    let uid = assignment.account.as_ref().map_or(Uid::current().as_raw(), |account| account.uid);
    let origin = Origin { boot: assignment.boot, session: me.pid, born: me.starttime, uid };
    let path = work::path(&assignment.node_dir, assignment.grant, work::JOURNAL);
    let journal = Journal::create(path, origin)?;
    save_script(assignment, uid)?;
    let cell = Cell::make(assignment)?;
    journal.append(&[Note::Housed(cell.clone())])?;
    Ok((origin, journal, cell))
}

pub(crate) fn keep(
    assignment: &Assignment,
    (origin, journal, cell): (Origin, Journal, Cell),
    daemon: UnixStream,
    listener: UnixListener,
) -> io::Result<()> {
    let spec = &assignment.spec;
    let attached = (spec.io == Io::Attached && assignment.is_first).then(|| {
        let ((ends, stdio), line) =
            (Ends::for_process(spec.terminal, origin.uid)?, UnixStream::pair()?);
        io::Result::Ok(((ends, line.0), (stdio, line.1)))
    });
    let (main, far_main) = attached.transpose()?.unzip();
    let ((leash, collar), (door, far_door)) = (UnixStream::pair()?, UnixStream::pair()?);
    let ties = Ties { leash: collar, door: far_door, main: far_main };

    let runner = match fork_into(cell.inner_cgroup()?.as_ref())? {
        Forked::Parent(runner) => runner,
        Forked::Child(entered) => {
            drop((daemon, listener, leash, door, main));
            // The leash closes only as this process exits. Frozen in between, it would be awaited for ever.
            std::mem::forget(ties.leash.try_clone());
            let ran =
                entered.and_then(|()| runner::run(assignment, (&origin, &cell), &journal, ties));
            let _ = ran.or_else(|error| journal.append(&[Note::Broken(error.to_string())]));
            std::process::exit(0);
        }
    };
    drop(ties);
    // Each session takes several descriptors.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    door.set_nonblocking(true)?;
    daemon.set_nonblocking(true)?;
    listener.set_nonblocking(true)?;
    leash.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let daemon = tokio::net::UnixStream::from_std(daemon)?.into();
        let family = Family { cgroup: cell.cgroup.clone() };
        let (control, knocks) = Control::start(daemon, listener.try_into()?, family.clone());
        let (house, mut sessions) = (Arc::new(House::new(assignment)), JoinSet::new());
        let lobby = Lobby::new(house.clone(), assignment.account.clone(), origin.uid, door);
        let mut keeper = Keeper {
            assignment,
            cell: &cell,
            runner,
            family,
            meter: Meter::new(uptime()),
            journal,
            leash: leash.try_into()?,
            control,
            house,
            began: uptime(),
            lease_until: assignment.lease_until,
            time_limit: assignment.time_limit,
            paused_until: assignment.paused_until,
            killed_at: None,
            has_named_survivor: false,
            frozen_since: None,
            frozen_for: Duration::ZERO,
            cancelled: TaskSet::default(),
            evicted: false,
            is_dismissed: false,
            is_suspended: false,
            eviction: None,
            warned: None,
        };
        let mut shutdown = unix::signal(SignalKind::terminate())?;
        keeper.watch(Some(lobby.serve(main, knocks)), &mut sessions, &mut shutdown).await?;
        keeper.clear_up(&origin, &mut shutdown).await?;
        keeper.house.phase.send_modify(|phase| phase.is_over = true);
        keeper.hand_in().await?;
        cell.cgroup.iter().for_each(|cgroup| cgroup.remove());
        if !keeper.evicted {
            tokio::select! {
                _ = sessions.join_next() => {}
                _ = shutdown.recv() => {}
            }
        }
        Ok(())
    })
}

fn save_script(assignment: &Assignment, uid: u32) -> io::Result<()> {
    let Some(script) = &assignment.script else { return Ok(()) };
    let path = work::path(&assignment.node_dir, assignment.grant, work::SCRIPT);
    let save = || {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o500).open(&path)?;
        file.write_all(script)?;
        fchown(&file, Some(uid), None)
    };
    Ok(save().at(&path)?)
}

impl Keeper<'_> {
    /// Returns when the runner exits. The `lobby` opens only when the runner says
    /// that the job stays on this box, so that no input is lost to a box that refuses it.
    async fn watch(
        &mut self,
        mut lobby: Option<impl Future<Output = ()> + Send + 'static>,
        sessions: &mut JoinSet<()>,
        shutdown: &mut unix::Signal,
    ) -> io::Result<()> {
        let alarm = Alarm::new()?;
        loop {
            let next_review = self.review(uptime())?;
            tokio::select! {
                word = self.leash.read_u8() => {
                    let (Ok(_), Some(lobby)) = (word, lobby.take()) else { return Ok(()) };
                    sessions.spawn(lobby);
                    if !self.assignment.is_first {
                        // The first box waits for this.
                        self.tell_progress()?;
                    }
                }
                rang = alarm.until(next_review.unwrap_or(Duration::MAX).min(uptime() + ORPHAN_CHECK)) => rang?,
                Some(directive) = self.control.directives.recv() => self.obey(directive)?,
                _ = shutdown.recv() => self.evict()?,
                () = self.house.is_deserted.notified() => {
                    if self.assignment.spec.terminal.is_some() && self.cancelled.is_empty() {
                        let grace = format_duration(self.assignment.terminal_grace);
                        self.journal.insist(Note::Remark(format!("nobody picked its terminal up within {grace}")))?;
                    }
                    self.obey(Directive::Cancel(self.assignment.tasks.clone()))?;
                }
            }
        }
    }

    fn obey(&mut self, directive: Directive) -> io::Result<()> {
        match directive {
            Directive::Renew(until) => self.lease_until = self.lease_until.max(Some(until)),
            Directive::Cancel(tasks) => {
                self.cancelled.add(&tasks);
                self.house.phase.send_modify(|phase| phase.is_cancelled = true);
                self.tug(&Tug::Close);
            }
            Directive::Extend(limit) => self.time_limit = limit,
            Directive::Pause(until) => self.paused_until = until,
            Directive::Kill => self.kill(),
            Directive::Release => {}
            Directive::Suspend(is_suspended) => self.is_suspended = is_suspended,
            Directive::Signal(signal, audience) => self.tug(&Tug::Signal(signal, audience)),
            Directive::Preempt(eviction) => {
                self.eviction = Some(eviction);
                self.evict()?;
            }
            Directive::Dismiss => self.is_dismissed = true,
            Directive::Evict => self.evict()?,
        }
        Ok(())
    }

    fn kill(&mut self) {
        self.killed_at.get_or_insert_with(uptime);
        self.family.kill();
    }

    /// Until it is gone a process holds the grant's resources, and people should know why.
    fn name_survivor(&mut self, now: Duration) -> io::Result<()> {
        if !self.has_named_survivor && self.killed_at.is_some_and(|at| now >= at + DYING_TIME) {
            let progress =
                Progress { stuck: self.family.survivor(), ..self.journal.catch_up()?.progress() };
            self.control.news.send_replace(Some(News::Progress(progress)));
            self.has_named_survivor = true;
        }
        Ok(())
    }

    fn evict(&mut self) -> io::Result<()> {
        self.evicted = true;
        self.tug(&Tug::Close);
        self.journal.insist(Note::Evicted)?;
        // The box may be gone before the tasks are, and the ledger should know why.
        self.tell_progress()
    }

    fn tell_progress(&mut self) -> io::Result<()> {
        self.control.news.send_replace(Some(News::Progress(self.journal.catch_up()?.progress())));
        Ok(())
    }

    /// A runner that does not listen is killed when the grace is over.
    fn tug(&self, tug: &Tug) {
        let _ = nix::unistd::write(&self.leash, &frame(tug));
    }

    /// Does what is due, and returns when something next may be.
    fn review(&mut self, now: Duration) -> io::Result<Option<Duration>> {
        if self.journal.is_deleted() {
            // No daemon can find this keeper now, so none could stop its job or report it.
            self.kill();
        }
        self.name_survivor(now)?;
        if self.hold_still(now)? {
            return Ok(Some(self.paused_until).filter(|until| now < *until));
        }
        if now >= self.meter.due_at {
            self.control.usage.send_replace(self.meter.sample(&self.family, self.assignment, now));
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
        Ok([self.lease_until, deadline, Some(self.meter.due_at), in_range.then_some(now + TICK)]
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
                self.meter.busy_at = now;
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
        let since = self.meter.busy_at.max((*self.house.stirred_at.borrow())?);
        // It may have computed since the last sample.
        self.assignment.idle_timeout.filter(|span| self.meter.sampled_at >= since + *span)
    }

    /// In a process that has become the user, who named the daemon.
    async fn stop_containers(&self, origin: &Origin) -> io::Result<()> {
        let Some(daemon) = self.cell.docker.as_ref().filter(|_| docker::was_used(self.cell)) else {
            return Ok(());
        };
        self.family.kill();
        let Some(child) = fork()? else {
            let assumed = self.assignment.account.iter().try_for_each(Account::assume);
            let _ = assumed.and_then(|()| docker::stop_containers(daemon, &family::mark(origin)));
            std::process::exit(0);
        };
        // Whatever is left then is killed with the rest.
        let deadline = uptime() + DOCKER_TIME;
        for pause in family::pauses().take_while(|_| uptime() < deadline) {
            let mut has_ended = false;
            family::reap(|pid, _| has_ended |= pid == child)?;
            if has_ended {
                break;
            }
            sleep(pause).await;
        }
        Ok(())
    }

    /// Returns when no process is left, however long that takes: until then they hold resources.
    async fn clear_up(&mut self, origin: &Origin, shutdown: &mut unix::Signal) -> io::Result<()> {
        let kills = || {
            self.cell
                .cgroup
                .as_ref()
                .and_then(|cgroup| cgroup.kill_count())
                .map_or(0, |count| count.read())
        };
        if let Some(signal) = family::collect(self.runner)? {
            if self.killed_at.is_none() && kills() > 0 {
                self.journal.insist(Note::Starved)?;
            }
            let exit = Exit::Signal(signal as u8);
            self.journal.insist(Note::Exited { exit, at: uptime() })?;
        }
        self.stop_containers(origin).await?;
        for pause in family::pauses() {
            if self.family.is_gone()? {
                break;
            }
            self.kill();
            self.name_survivor(uptime())?;
            // Nothing that the daemon says matters now, but it must not block the news.
            while self.control.directives.try_recv().is_ok() {}
            sleep(pause).await;
        }
        let latest = self.journal.catch_up()?.latest;
        if !self.evicted
            && latest.is_some_and(|task| task.may_have_died_of_shutdown())
            && timeout(SHUTDOWN_DELAY, shutdown.recv()).await.is_ok()
        {
            self.evict()?;
        }
        self.cell.remove_files();
        if self.assignment.spec.luggage.is_some() && self.assignment.is_first {
            // A result that outlives a power cut must not speak for outputs that did not.
            let _ = File::open(&self.assignment.workdir).map(nix::unistd::syncfs);
        }
        let usage = self.usage()?;
        self.journal.insist(Note::Used(usage))?;
        self.journal.insist(Note::Done)
    }

    /// A process that was killed for memory was at its peak between two samples.
    fn usage(&mut self) -> io::Result<Usage> {
        let results = self.journal.catch_up()?.progress().results;
        let is_starved = results.keys().any(|result| result.state == JobState::OutOfMemory);
        let peak_bytes = self
            .cell
            .cgroup
            .as_ref()
            .filter(|_| is_starved)
            .map_or(0, |cgroup| cgroup.peak_bytes());
        Ok(self.meter.total().or_more(Usage { peak_bytes, ..Usage::default() }))
    }

    /// Returns once the results are in the ledger or on the disk.
    async fn hand_in(&mut self) -> io::Result<()> {
        let record = self.journal.catch_up()?;
        let news =
            record.broken.clone().map_or_else(|| News::Progress(record.progress()), News::Broken);
        self.control.news.send_replace(Some(news));
        let released = async {
            while !matches!(self.control.directives.recv().await, Some(Directive::Release) | None) {
            }
        };
        timeout(FLUSH_DELAY, released).await.or_else(|_| self.journal.flush())
    }
}

//! Holds one grant's processes to their time limit and their lease, with or without a daemon.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, Uid};
use procfs::process::Process;
use rota_format::file::AtPath;
use rota_format::frame;
use rota_model::{Exit, Io, JobState, TaskSet};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::clock::Alarm;
use crate::control::Control;
use crate::journal::{Journal, Note, Origin, Task};
use crate::runner::{self, RANGE_TIME, Tug};
use crate::streams::{Parting, Streams};
use crate::zygote::fork;
use crate::{Assignment, Directive, News, family, uptime, work};

/// How often the journal is read while tasks are starting.
const TICK: Duration = Duration::from_millis(100);
/// Results that the ledger takes within this time are never flushed here.
const FLUSH_DELAY: Duration = Duration::from_millis(50);
/// How long a keeper may take to notice that its files have been deleted.
pub const ORPHAN_CHECK: Duration = Duration::from_secs(2);
const SHUTDOWN_DELAY: Duration = Duration::from_millis(250);
const PATIENCE_AFTER_CANCEL: Duration = Duration::from_secs(5);

struct Keeper<'a> {
    assignment: &'a Assignment,
    journal: Journal,
    leash: tokio::net::UnixStream,
    control: Control,
    patience: watch::Sender<Duration>,
    began: Duration,
    lease_until: Option<Duration>,
    time_limit: Option<Duration>,
    frozen_since: Option<Duration>,
    /// Not counted against the time limit.
    frozen_for: Duration,
    cancelled: TaskSet,
    evicted: bool,
}

/// Writes the grant's files.
pub(crate) fn prepare(assignment: &Assignment) -> io::Result<(Origin, Journal)> {
    prctl::set_child_subreaper(true)?;
    let me = Process::myself().and_then(|me| me.stat()).map_err(io::Error::other)?;
    let uid = assignment.account.as_ref().map_or(Uid::current().as_raw(), |account| account.uid);
    let origin = Origin { boot: assignment.boot, session: me.pid, born: me.starttime, uid };
    let path = work::path(&assignment.node_dir, assignment.grant, work::JOURNAL);
    let journal = Journal::create(path, origin)?;
    save_script(assignment, uid)?;
    Ok((origin, journal))
}

pub(crate) fn keep(
    assignment: &Assignment,
    (origin, journal): (Origin, Journal),
    daemon: UnixStream,
    listener: UnixListener,
) -> io::Result<()> {
    let attached = (assignment.spec.io == Io::Attached).then(|| Streams::new(origin.uid));
    let (streams, pipes) = attached.transpose()?.unzip();
    let (leash, collar) = UnixStream::pair()?;

    let Some(runner) = fork()? else {
        drop((daemon, listener, leash, streams));
        let ran = runner::run(assignment, &origin, &journal, collar, pipes);
        return ran.or_else(|error| journal.append(&[Note::Broken(error.to_string())]));
    };
    drop((collar, pipes));
    daemon.set_nonblocking(true)?;
    listener.set_nonblocking(true)?;
    leash.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let daemon = tokio::net::UnixStream::from_std(daemon)?.into();
        let (control, clients) = Control::start(daemon, listener.try_into()?);
        let patience = watch::Sender::new(assignment.patience);
        let mut client = JoinSet::new();
        let service = streams.map(|streams| streams.serve(clients, patience.subscribe()));
        let mut keeper = Keeper {
            assignment,
            journal,
            leash: leash.try_into()?,
            control,
            patience,
            began: uptime(),
            lease_until: assignment.lease_until,
            time_limit: assignment.time_limit,
            frozen_since: None,
            frozen_for: Duration::ZERO,
            cancelled: TaskSet::default(),
            evicted: false,
        };
        let mut shutdown = unix::signal(SignalKind::terminate())?;
        keeper.watch(service, &mut client, &mut shutdown).await?;
        keeper.clear_up(runner, &mut shutdown).await?;
        keeper.hand_in().await?;
        if !keeper.evicted {
            tokio::select! {
                _ = client.join_next() => {}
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
    /// Returns when the runner exits. An attached job's `service` begins only when the runner says
    /// that the job stays on this box, so that no input is lost to a box that refuses it.
    async fn watch(
        &mut self,
        mut service: Option<impl Future<Output = io::Result<Parting>> + Send + 'static>,
        client: &mut JoinSet<io::Result<Parting>>,
        shutdown: &mut unix::Signal,
    ) -> io::Result<()> {
        let alarm = Alarm::new()?;
        loop {
            let next_review = self.review(uptime())?;
            tokio::select! {
                word = self.leash.read_u8() => match (word, service.take()) {
                    (Ok(_), Some(service)) => drop(client.spawn(service)),
                    (Ok(_), None) => {}
                    (Err(_), _) => return Ok(()),
                },
                rang = alarm.until(next_review.unwrap_or(Duration::MAX).min(uptime() + ORPHAN_CHECK)) => rang?,
                Some(directive) = self.control.directives.recv() => self.obey(directive)?,
                _ = shutdown.recv() => self.evict()?,
                Some(parting) = client.join_next() => if !matches!(parting, Ok(Ok(Parting::Delivered))) {
                    self.obey(Directive::Cancel(self.assignment.tasks.clone()))?;
                },
            }
        }
    }

    fn obey(&mut self, directive: Directive) -> io::Result<()> {
        match directive {
            Directive::Renew(until) => self.lease_until = self.lease_until.max(Some(until)),
            Directive::Cancel(tasks) => {
                self.cancelled.add(&tasks);
                self.patience.send_replace(PATIENCE_AFTER_CANCEL);
                self.tug(&Tug::Close);
            }
            Directive::Extend(limit) => self.time_limit = limit,
            Directive::Kill => family::kill_descendants(),
            Directive::Release => {}
            Directive::Evict => self.evict()?,
        }
        Ok(())
    }

    fn evict(&mut self) -> io::Result<()> {
        self.evicted = true;
        self.tug(&Tug::Close);
        self.journal.insist(Note::Evicted)?;
        // The box may be gone before the tasks are, and the ledger should know why.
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
            family::kill_descendants();
        }
        if self.lease_until.is_some_and(|until| now >= until) {
            if self.evicted {
                family::kill_descendants();
            } else if self.frozen_since.is_none() {
                self.frozen_since = Some(now);
                family::freeze_descendants();
            }
            return Ok(None);
        }
        if let Some(since) = self.frozen_since.take() {
            self.frozen_for += now - since;
            family::signal_descendants(Signal::SIGCONT);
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
        Ok([self.lease_until, deadline, in_range.then_some(now + TICK)].into_iter().flatten().min())
    }

    /// Returns the task's next deadline.
    fn enforce(&mut self, task: Task, now: Duration) -> io::Result<Option<Duration>> {
        let Assignment { kill_grace, .. } = self.assignment;
        if let Some((_, since)) = task.stopping {
            if now < since + *kill_grace {
                return Ok(Some(since + *kill_grace));
            }
            family::kill_descendants();
            return Ok(None);
        }
        let limit = self.time_limit.map(|limit| task.started_at + limit + self.frozen_for);
        let state = match limit {
            _ if task.exited.is_some() => return Ok(None),
            _ if self.cancelled.contains(task.number) => JobState::Cancelled,
            _ if self.evicted => JobState::Pending,
            Some(limit) if now >= limit => JobState::Timeout,
            _ => return Ok(limit),
        };
        self.journal.insist(Note::Stopping { task: task.number, state, at: now })?;
        self.tug(&Tug::Stop(task.number));
        Ok(Some(now + *kill_grace))
    }

    /// Returns when no process is left, however long that takes: until then they hold resources.
    async fn clear_up(&mut self, runner: Pid, shutdown: &mut unix::Signal) -> io::Result<()> {
        if let Some(signal) = family::collect(runner)? {
            let exit = Exit::Signal(signal as u8);
            self.journal.insist(Note::Exited { exit, at: uptime() })?;
        }
        for pause in family::pauses() {
            if !family::reap(|_, _| {})? {
                break;
            }
            family::kill_descendants();
            sleep(pause).await;
        }
        let latest = self.journal.catch_up()?.latest;
        if !self.evicted
            && latest.is_some_and(|task| task.may_have_died_of_shutdown())
            && timeout(SHUTDOWN_DELAY, shutdown.recv()).await.is_ok()
        {
            self.evict()?;
        }
        self.journal.insist(Note::Done)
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

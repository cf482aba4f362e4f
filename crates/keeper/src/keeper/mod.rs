//! Keeps one grant's processes, with or without a daemon.

mod ending;
mod limits;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, Uid};
use procfs::process::Process;
use rota_format::file::AtPath;
use rota_format::frame;
use rota_model::units::format_duration;
use rota_model::{Eviction, Io, Progress, TaskSet};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{self, SignalKind};
use tokio::task::JoinSet;

use crate::cell::Cell;
use crate::clock::Alarm;
use crate::control::Control;
use crate::ends::Ends;
use crate::family::Family;
use crate::fork::{Forked, fork_into};
use crate::journal::{Journal, Note, Origin};
use crate::lobby::{House, Lobby};
use crate::runner::{self, Ties, Tug};
use crate::sampler::Sampler;
use crate::{Assignment, Directive, News, uptime, work};

/// How long a keeper may take to notice that its files have been deleted.
pub const ORPHAN_CHECK: Duration = Duration::from_secs(2);
/// How long after SIGKILL a process is said not to die.
const DYING_TIME: Duration = Duration::from_secs(3);
struct Keeper<'a> {
    assignment: &'a Assignment,
    cell: &'a Cell,
    runner: Pid,
    family: Family,
    sampler: Sampler,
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
    let _in_use = cell.lock_files();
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
            sampler: Sampler::new(uptime()),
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
}

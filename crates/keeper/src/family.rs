//! Finding and signaling a job's processes. Keeper and runner are subreapers, so whatever a job
//! starts stays below them, even after `setsid` or a double fork.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::thread::sleep;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::{Pid, getpid};
use procfs::process::{Process, Stat};
use rota_model::{Exit, Usage};
use rustix::process::{WaitOptions, wait};

use crate::Cgroup;
use crate::journal::Origin;

/// Set in each task's environment, which a process keeps when it leaves the keeper's session.
pub(crate) const MARK: &str = "ROTA_KEEPER";

pub(crate) fn mark(origin: &Origin) -> String {
    format!("{}.{}", origin.session, origin.born)
}

/// A grant's processes: those below its keeper, and those that a container put into its cgroup.
#[derive(Clone)]
pub(crate) struct Family {
    pub cgroup: Option<Cgroup>,
}

impl Family {
    pub fn members(&self) -> Vec<i32> {
        own_descendants().chain(self.guests()).collect()
    }

    fn guests(&self) -> Vec<i32> {
        self.cgroup.as_ref().map(Cgroup::processes).unwrap_or_default()
    }

    /// Reaps those that have ended.
    pub fn is_gone(&self) -> io::Result<bool> {
        Ok(!reap(|_, _| {})? && self.guests().is_empty())
    }

    pub fn has_none_but(&self, runner: Pid) -> bool {
        own_descendants().all(|pid| pid == runner.as_raw())
    }

    pub fn freeze(&self) {
        let stop = || signal_every_generation(Signal::SIGSTOP, || self.members());
        self.cgroup.as_ref().map_or_else(stop, |cgroup| cgroup.freeze(stop));
    }

    pub fn thaw(&self) {
        if !self.cgroup.as_ref().is_some_and(Cgroup::thaw) {
            self.members().into_iter().for_each(|pid| send(pid, Signal::SIGCONT));
        }
    }

    pub fn kill(&self) {
        self.cgroup.iter().for_each(Cgroup::kill);
        signal_every_generation(Signal::SIGKILL, || self.members());
    }

    /// One that is still there, and what it waits for.
    pub fn survivor(&self) -> Option<String> {
        self.members().into_iter().find_map(|pid| {
            let process = Process::new(pid).ok()?;
            let place = process.wchan().ok().filter(|place| place != "0");
            let place = place
                .map(|place| format!(", and waits in the kernel's {place}"))
                .unwrap_or_default();
            Some(format!("process {pid} ({}) will not die{place}", process.stat().ok()?.comm))
        })
    }

    pub fn resident_bytes(pid: i32) -> Option<u64> {
        Some(Process::new(pid).ok()?.stat().ok()?.rss * procfs::page_size())
    }

    /// As of now.
    pub fn usage(&self) -> Usage {
        self.cgroup.as_ref().map_or_else(Self::usage_of_descendants, Cgroup::usage)
    }

    fn usage_of_descendants() -> Usage {
        let stats: Vec<_> =
            own_descendants().filter_map(|pid| Process::new(pid).ok()?.stat().ok()).collect();
        let ticks = stats
            .iter()
            .map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs());
        Usage {
            cpu_time: Duration::from_millis(ticks.sum::<u64>() * 1000 / procfs::ticks_per_second()),
            peak_bytes: stats.iter().map(|stat| stat.rss * procfs::page_size()).sum(),
        }
    }
}

/// A stopped process acts on a signal only once it runs.
pub(crate) fn signal_descendants(signal: Signal) {
    for pid in own_descendants() {
        send(pid, signal);
        send(pid, Signal::SIGCONT);
    }
}

pub(crate) fn kill_descendants() {
    signal_every_generation(Signal::SIGKILL, || own_descendants().collect());
}

/// Goes round again for the children that were born during the last round.
fn signal_every_generation(signal: Signal, list: impl Fn() -> Vec<i32>) {
    let mut signaled = BTreeSet::new();
    loop {
        let new: Vec<i32> = list().into_iter().filter(|pid| signaled.insert(*pid)).collect();
        if new.is_empty() {
            return;
        }
        new.into_iter().for_each(|pid| send(pid, signal));
    }
}

fn own_descendants() -> impl Iterator<Item = i32> {
    let me = getpid().as_raw();
    descendants(|_, stat| stat.ppid == me).into_iter()
}

/// Collects the children that have ended. Returns whether any is left.
pub(crate) fn reap(mut ended: impl FnMut(Pid, Exit)) -> io::Result<bool> {
    loop {
        // nix's `waitpid` fails on a death by a real-time signal, after reaping the child.
        let (pid, status) = match wait(WaitOptions::NOHANG) {
            Ok(Some(child)) => child,
            Ok(None) => return Ok(true),
            Err(rustix::io::Errno::CHILD) => return Ok(false),
            Err(error) => return Err(error.into()),
        };
        let code = status.exit_status().map(|code| Exit::Code(code as u8));
        let signal = status.terminating_signal().map(|signal| Exit::Signal(signal as u8));
        code.or(signal).inspect(|exit| ended(Pid::from_raw(pid.as_raw_pid()), *exit));
    }
}

/// Waits for a child that is on its way out. Returns the signal that killed it, if one did.
pub(crate) fn collect(child: Pid) -> io::Result<Option<Signal>> {
    match nix::sys::wait::waitpid(child, None) {
        Ok(WaitStatus::Signaled(_, signal, _)) => Ok(Some(signal)),
        Ok(_) | Err(Errno::EINVAL) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Pauses between rounds of killing, which grow for the sake of a process that will not die.
pub(crate) fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(1), |millis| Some(1000.min(millis * 2))).map(Duration::from_millis)
}

/// Returns once the processes of a keeper that died are gone.
pub(crate) fn kill_orphans(origin: &Origin, cgroup: Option<&Cgroup>) {
    // It may have died in the middle of a freeze.
    cgroup.map(Cgroup::thaw);
    let leader = Process::new(origin.session).and_then(|process| process.stat());
    let is_reused = leader.is_ok_and(|stat| stat.starttime != origin.born);
    let mark = mark(origin);
    let is_orphan = |process: &Process, stat: &Stat| {
        let environment = || process.environ().unwrap_or_default();
        process.uid().is_ok_and(|uid| uid == origin.uid)
            && ((stat.session == origin.session && !is_reused)
                || environment().get(OsStr::new(MARK)).is_some_and(|value| *value == *mark))
    };
    for pause in pauses() {
        let orphans =
            [descendants(is_orphan), cgroup.map(Cgroup::processes).unwrap_or_default()].concat();
        if orphans.is_empty() {
            return;
        }
        orphans.into_iter().for_each(|pid| send(pid, Signal::SIGKILL));
        sleep(pause);
    }
}

/// The living processes that are roots or lie below one, parents first.
fn descendants(is_root: impl Fn(&Process, &Stat) -> bool) -> Vec<i32> {
    let mut found = Vec::new();
    let mut children: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        match process.stat() {
            // A process whose first thread has exited shows as a zombie while the others run.
            Ok(stat) if stat.state == 'Z' && stat.num_threads <= 1 => {}
            Ok(stat) if is_root(&process, &stat) => found.push(stat.pid),
            Ok(stat) => children.entry(stat.ppid).or_default().push(stat.pid),
            Err(_) => {}
        }
    }
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// It fails only for a process that has ended, or that the keeper will get to as root.
fn send(pid: i32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid), signal);
}

//! What happened under one grant, in the order that it did. Keeper and runner both append.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use rota_format::decode;
use rota_format::file::{self, AtPath, Blocks, FileError, Format};
use rota_model::{BootId, Exit, JobState, Progress, TaskResult, TaskSet, Usage};
use serde::{Deserialize, Serialize};

use crate::cell::Cell;

pub(crate) const FORMAT: Format = Format { magic: *b"rotajrnl", version: 1 };

/// Enough to find a dead keeper's processes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub boot: BootId,
    /// The keeper's pid.
    pub session: i32,
    /// The keeper's start, in clock ticks. A pid is reused, and the two together are not.
    pub born: u64,
    pub uid: u32,
}

/// Times are `uptime`s.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Note {
    Opened(Origin),
    /// Written before the task's paths are touched.
    Started {
        task: u32,
        at: Duration,
    },
    /// No task starts after this.
    Closed,
    /// Unless the task has ended meanwhile, it gets SIGTERM, and ends in `state`.
    Stopping {
        task: u32,
        state: JobState,
        at: Duration,
    },
    /// What the job's owner should know, such as why a task could not start.
    Remark(String),
    /// The first process of the running task.
    Exited {
        exit: Exit,
        at: Duration,
    },
    Evicted,
    Broken(String),
    /// No process is left.
    Done,
    /// The running task's output files are open, and it has a process.
    Spawned,
    /// The running task did not start after all, through a fault of this box.
    Refused(String),
    /// The same, for a fault that is likely to pass.
    Stalled(String),
    Housed(Cell),
    /// The kernel has killed a process of the running task for memory.
    Starved,
    Used(Usage),
    /// The running task's client has sent it SIGINT.
    Interrupted,
    /// The running task has lost the race for a seat.
    Denied,
}

/// What the notes add up to.
#[derive(Debug, Default)]
pub(crate) struct Record {
    pub origin: Option<Origin>,
    pub cell: Option<Cell>,
    pub broken: Option<String>,
    /// More may have happened than the notes say.
    pub is_damaged: bool,
    /// The task that started last.
    pub latest: Option<Task>,
    /// Without `latest`'s result, which an eviction may still void.
    earlier: Progress,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Task {
    pub number: u32,
    pub started_at: Duration,
    pub stopping: Option<(JobState, Duration)>,
    pub exited: Option<(Exit, Duration)>,
    pub is_spawned: bool,
    is_starved: bool,
    is_interrupted: bool,
    is_denied: bool,
}

impl Task {
    /// A shutdown signals all processes at once, so a task may die of it before its keeper hears.
    pub fn may_have_died_of_shutdown(&self) -> bool {
        self.stopping.is_none() && self.exited.is_some_and(|(exit, _)| is_like_shutdown(exit))
    }

    fn add_to(&self, progress: &mut Progress) {
        let Some((exit, at)) = self.exited else { return };
        let result = match self.stopping {
            None if self.is_denied => return progress.was_denied = true,
            None | Some((JobState::Completed, _)) if self.is_starved => {
                TaskResult { state: JobState::OutOfMemory, exit: Some(exit) }
            }
            None if self.is_interrupted
                && exit.status() == Exit::Signal(Signal::SIGINT as u8).status() =>
            {
                TaskResult { state: JobState::Cancelled, exit: Some(exit) }
            }
            None if progress.evicted && is_like_shutdown(exit) => return,
            None => TaskResult::of(exit),
            Some((state, _)) if state.is_final() => TaskResult { state, exit: Some(exit) },
            Some(_) => return,
        };
        progress.results.entry(result).or_default().insert(self.number);
        progress.run_time += at.saturating_sub(self.started_at);
    }
}

pub(crate) fn is_like_shutdown(exit: Exit) -> bool {
    [Signal::SIGTERM, Signal::SIGHUP]
        .iter()
        .any(|&s| exit.status() == Exit::Signal(s as u8).status())
}

impl Record {
    pub fn is_closed(&self) -> bool {
        self.earlier.closed
    }

    pub fn has_opened_output(&self, task: u32) -> bool {
        let is_opening =
            |latest: Task| latest.number == task && !latest.is_spawned && latest.exited.is_none();
        self.earlier.started.contains(task) && !self.latest.is_some_and(is_opening)
    }

    pub fn progress(&self) -> Progress {
        let mut progress = self.earlier.clone();
        self.latest.inspect(|task| task.add_to(&mut progress));
        progress
    }

    fn add(&mut self, note: Note) {
        let running = self.latest.as_mut().filter(|task| task.exited.is_none());
        match (note, running) {
            (Note::Opened(origin), _) => self.origin = Some(origin),
            (Note::Started { task, at }, _) => {
                let next = Task {
                    number: task,
                    started_at: at,
                    stopping: None,
                    exited: None,
                    is_spawned: false,
                    is_starved: false,
                    is_interrupted: false,
                    is_denied: false,
                };
                self.latest.replace(next).inspect(|last| last.add_to(&mut self.earlier));
                self.earlier.started.insert(task);
            }
            (Note::Closed, _) => self.earlier.closed = true,
            (Note::Stopping { task, state, at }, Some(running)) if running.number == task => {
                running.stopping.get_or_insert((state, at));
            }
            (Note::Exited { exit, at }, Some(running)) => running.exited = Some((exit, at)),
            (Note::Spawned, Some(running)) => running.is_spawned = true,
            (Note::Starved, Some(running)) => running.is_starved = true,
            (Note::Denied, Some(running)) => running.is_denied = true,
            (Note::Interrupted, Some(running)) => running.is_interrupted = true,
            (Note::Stalled(error), Some(_)) => {
                self.earlier.is_refusal_passing = true;
                self.add(Note::Refused(error));
            }
            (Note::Refused(error), Some(running)) => {
                self.earlier.started.take(&TaskSet::one(running.number));
                (self.latest, self.earlier.refusal) = (None, Some(error));
            }
            (
                Note::Stopping { .. }
                | Note::Exited { .. }
                | Note::Spawned
                | Note::Starved
                | Note::Interrupted
                | Note::Denied
                | Note::Refused(_)
                | Note::Stalled(_),
                _,
            ) => {}
            (Note::Housed(cell), _) => self.cell = Some(cell),
            (Note::Used(usage), _) => self.earlier.usage = usage,
            (Note::Remark(error), _) => drop(self.earlier.error.get_or_insert(error)),
            (Note::Evicted, _) => self.earlier.evicted = true,
            (Note::Broken(error), _) => self.broken = Some(error),
            (Note::Done, _) => (self.earlier.closed, self.earlier.ended) = (true, true),
        }
    }

    /// Returns how many bytes were whole notes.
    fn add_all(&mut self, mut blocks: Blocks<'_>) -> io::Result<usize> {
        for block in &mut blocks {
            self.add(decode(block)?);
        }
        Ok(blocks.offset())
    }
}

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    read_to: u64,
    record: Record,
}

impl Journal {
    pub fn create(path: PathBuf, origin: Origin) -> Result<Self, FileError> {
        let mut options = OpenOptions::new();
        let mut file = options.read(true).append(true).create_new(true).open(&path).at(&path)?;
        // An empty journal would pass for one whose notes are lost.
        let written = file.write_all(&FORMAT.seal(&Note::Opened(origin)));
        written.inspect_err(|_| drop(fs::remove_file(&path))).at(&path)?;
        Ok(Self { path, file, read_to: file::HEADER_BYTES as u64, record: Record::default() })
    }

    /// A journal is flushed only at its end, so a power cut may leave any part of one.
    pub fn read(path: &Path) -> Result<Option<Record>, FileError> {
        let Some(contents) = file::read_if_present(path)? else { return Ok(None) };
        let mut record = Record::default();
        let read_to = FORMAT.blocks(&contents).ok().and_then(|blocks| record.add_all(blocks).ok());
        record.is_damaged = read_to != Some(contents.len()) || record.origin.is_none();
        Ok(Some(record))
    }

    /// In one write, so that the two writers' notes do not mix.
    pub fn append(&self, notes: &[Note]) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(64);
        notes.iter().for_each(|note| file::push_block(&mut bytes, note));
        Ok((&self.file).write_all(&bytes).at(&self.path)?)
    }

    /// Appends a note that must count even if the disk is full.
    pub fn insist(&mut self, note: Note) -> io::Result<()> {
        let notes = [note];
        if self.append(&notes).is_err() {
            self.catch_up()?;
            notes.into_iter().for_each(|note| self.record.add(note));
        }
        Ok(())
    }

    pub fn catch_up(&mut self) -> io::Result<&Record> {
        let mut news = vec![0; self.file.metadata()?.len().saturating_sub(self.read_to) as usize];
        self.file.read_exact_at(&mut news, self.read_to)?;
        self.read_to += self.record.add_all(Blocks::headerless(&news))? as u64;
        Ok(&self.record)
    }

    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    pub fn flush(&self) -> io::Result<()> {
        self.file.sync_all()?;
        file::sync_parent(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: Duration = Duration::ZERO;

    fn results(notes: impl IntoIterator<Item = Note>) -> Vec<(u32, JobState)> {
        let mut record = Record::default();
        notes.into_iter().for_each(|note| record.add(note));
        let results = record.progress().results.into_iter();
        let mut results: Vec<_> = results
            .flat_map(|(result, tasks)| tasks.iter().map(|t| (t, result.state)).collect::<Vec<_>>())
            .collect();
        results.sort();
        results
    }

    fn started(task: u32) -> Note {
        Note::Started { task, at: AT }
    }

    fn exited(code: u8) -> Note {
        Note::Exited { exit: Exit::Code(code), at: AT }
    }

    fn stopping(task: u32, state: JobState) -> Note {
        Note::Stopping { task, state, at: AT }
    }

    #[test]
    fn a_stop_names_the_result_only_of_the_task_that_it_reached_in_time() {
        let late = stopping(0, JobState::Cancelled);
        let in_time = stopping(1, JobState::Timeout);
        let notes = [started(0), exited(0), started(1), late, in_time, exited(0)];
        assert_eq!(results(notes), [(0, JobState::Completed), (1, JobState::Timeout)]);
    }

    #[test]
    fn a_task_that_lost_a_process_for_memory_has_not_completed_however_it_exits() {
        let notes = [started(0), Note::Starved, exited(0), started(1), exited(0)];
        assert_eq!(results(notes), [(0, JobState::OutOfMemory), (1, JobState::Completed)]);
    }

    #[test]
    fn an_exit_that_a_shutdown_caused_is_no_result() {
        let trapped = [started(0), Note::Evicted, stopping(0, JobState::Pending), exited(0)];
        assert_eq!(results(trapped), []);
        assert_eq!(results([started(0), exited(143), Note::Evicted]), []);
        assert_eq!(results([started(0), exited(1), Note::Evicted]), [(0, JobState::Failed)]);
        assert_eq!(results([started(0), exited(143)]), [(0, JobState::Failed)]);
    }
}

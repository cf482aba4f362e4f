//! The runner's side of the sessions: it starts their steps, signals them, and tells their ends.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rota_format::{frame, read_frame};
use rota_model::Exit;
use rota_model::session::Step;

use crate::launch::Launcher;
use crate::passing::receive_files;
use crate::tripwire::Tripwire;

pub(crate) struct Guests {
    door: UnixStream,
    all: Vec<Guest>,
}

struct Guest {
    line: UnixStream,
    /// It leads a process group.
    process: Pid,
    has_terminal: bool,
    step: Option<u32>,
    /// Kills that group when the guest is dropped. The job's own command has none here.
    tripwire: Option<Tripwire>,
}

impl Guests {
    pub fn new(door: UnixStream) -> Self {
        Self { door, all: Vec::new() }
    }

    pub fn add_main(&mut self, line: UnixStream, process: Pid, has_terminal: bool) {
        self.all.push(Guest { line, process, has_terminal, step: None, tripwire: None });
    }

    /// The door, and then each guest's line.
    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [&self.door].into_iter().chain(self.all.iter().map(|guest| &guest.line)).map(AsFd::as_fd)
    }

    /// `is_ready` is as `sources`. Returns whether the job's own command was sent SIGINT.
    pub fn attend(
        &mut self,
        mut is_ready: impl Iterator<Item = bool>,
        launcher: &Launcher<'_>,
    ) -> bool {
        let (has_caller, mut is_interrupted) = (is_ready.next() == Some(true), false);
        self.all.retain_mut(|guest| {
            let mut number = [0];
            if is_ready.next() != Some(true) {
                return true;
            }
            let is_open = guest.line.read_exact(&mut number).is_ok();
            if let Ok(signal) = Signal::try_from(i32::from(number[0])) {
                is_interrupted |= signal == Signal::SIGINT && guest.tripwire.is_none();
                let _ = killpg(guest.process, signal);
            }
            is_open
        });
        if has_caller {
            // Its session sees the line close.
            let _ = self.admit(launcher);
        }
        is_interrupted
    }

    fn admit(&mut self, launcher: &Launcher<'_>) -> io::Result<()> {
        let files =
            receive_files(&self.door)?.and_then(|files| <[OwnedFd; 4]>::try_from(files).ok());
        let [line, stdio @ ..] = files.ok_or(io::ErrorKind::InvalidData)?;
        let mut line = UnixStream::from(line);
        let step: Step = read_frame(&mut line)?;
        let tripwire = Tripwire::new()?;
        match launcher.start_step(&step, &stdio) {
            Ok(process) => {
                tripwire.aim_at(process);
                tripwire.withhold()?;
                let has_terminal = step.terminal.is_some();
                self.all.push(Guest {
                    line,
                    process,
                    has_terminal,
                    step: step.number,
                    tripwire: Some(tripwire),
                });
                Ok(())
            }
            Err(error) => {
                let [_, _, stderr] = stdio;
                writeln!(File::from(stderr), "rota: {}", launcher.describe(&error))?;
                line.write_all(&frame(&Exit::Code(error.code())))
            }
        }
    }

    /// What a step leaves running stays until the job ends.
    pub fn tell_end(&mut self, process: Pid, exit: Exit) {
        for mut guest in self.all.extract_if(.., |guest| guest.process == process) {
            guest.tripwire.iter().for_each(Tripwire::disarm);
            let _ = guest.line.write_all(&frame(&exit));
        }
    }

    pub fn signal_steps(&self, signal: Signal, is_meant: impl Fn(u32) -> bool) {
        let ranks = self.all.iter().filter(|guest| guest.step.is_some_and(&is_meant));
        ranks.for_each(|guest| _ = killpg(guest.process, signal));
    }

    /// A shell at a terminal ignores SIGTERM.
    pub fn hang_up(&self) {
        let shells = self.all.iter().filter(|guest| guest.has_terminal);
        shells.for_each(|guest| _ = killpg(guest.process, Signal::SIGHUP));
    }
}

//! A new process's standard streams.

use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::POSIX_SPAWN_SETSID;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags};
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::ttyname;

use crate::ends::Stdio;
use crate::launch::LaunchError;

/// What a new process's standard streams are to be.
pub(crate) enum Streams {
    /// Each is a descriptor of the runner's, and its number in the process.
    Files(Vec<(RawFd, RawFd)>),
    Terminal(PathBuf),
}

impl Streams {
    pub fn of(stdio: &Stdio) -> Result<Self, LaunchError> {
        match ttyname(&stdio[0]) {
            Err(Errno::ENOTTY) => {
                Ok(Self::Files(stdio.iter().map(AsRawFd::as_raw_fd).zip(0..).collect()))
            }
            name => name
                .map(Self::Terminal)
                .map_err(|errno| LaunchError::of("open", "a terminal".as_ref())(errno.into())),
        }
    }

    /// In a group of its own, a process's `kill 0` does not reach the runner.
    pub fn for_spawn(&self) -> nix::Result<(PosixSpawnFileActions, PosixSpawnAttr)> {
        let (mut actions, mut attributes) =
            (PosixSpawnFileActions::init()?, PosixSpawnAttr::init()?);
        let apart = match self {
            Self::Files(files) => {
                files.iter().try_for_each(|&(from, to)| actions.add_dup2(from, to))?;
                PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
            }
            // The first terminal that the leader of a new session opens controls it.
            Self::Terminal(path) => {
                actions.add_open(0, path, OFlag::O_RDWR, Mode::empty())?;
                [1, 2].into_iter().try_for_each(|to| actions.add_dup2(0, to))?;
                PosixSpawnFlags::from_bits_retain(POSIX_SPAWN_SETSID.into())
            }
        };
        attributes.set_flags(
            apart
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK,
        )?;
        attributes.set_sigdefault(&SigSet::all())?;
        Ok((actions, attributes))
    }
}

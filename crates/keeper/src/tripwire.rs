//! Has the kernel kill a task when its runner dies.
//!
//! After `pkill -9 rota`, nothing of rota's is left to freeze a job whose lease runs out. So each
//! task inherits the read end of a pipe, set to send SIGKILL to the task's process group when the
//! runner's end closes.

use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::libc::{self, c_int};
use nix::unistd::Pid;

/// Clear of the numbers that scripts use.
const LOWEST_DESCRIPTOR: c_int = 100;
/// The same on every architecture that Rust has Linux for, though libc does not name it.
const F_SETSIG: c_int = 10;

pub(crate) struct Tripwire {
    /// First, so that it closes while the other end is open.
    _held: PipeWriter,
    inherited: OwnedFd,
}

impl Tripwire {
    #[expect(unsafe_code)]
    pub fn new() -> io::Result<Self> {
        let (reader, held) = io::pipe()?;
        let inherited = fcntl(&reader, FcntlArg::F_DUPFD(LOWEST_DESCRIPTOR))?;
        // SAFETY: the descriptor has just been made, and nothing else owns it.
        let tripwire = Self { inherited: unsafe { OwnedFd::from_raw_fd(inherited) }, _held: held };
        tripwire.set(F_SETSIG, libc::SIGKILL)?;
        fcntl(&tripwire.inherited, FcntlArg::F_SETFL(OFlag::O_ASYNC))?;
        Ok(tripwire)
    }

    pub fn aim_at(&self, group: Pid) {
        // It fails only if the group has ended.
        let _ = self.set(libc::F_SETOWN, -group.as_raw());
    }

    pub fn disarm(&self) {
        self.aim_at(Pid::from_raw(0));
    }

    /// From whatever starts later.
    pub fn withhold(&self) -> nix::Result<()> {
        fcntl(&self.inherited, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(drop)
    }

    #[expect(unsafe_code)]
    fn set(&self, command: c_int, value: c_int) -> nix::Result<()> {
        // SAFETY: both commands that this is given take an integer, and touch no memory.
        Errno::result(unsafe { libc::fcntl(self.inherited.as_raw_fd(), command, value) }).map(drop)
    }
}

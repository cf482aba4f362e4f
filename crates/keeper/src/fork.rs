//! Forking, for processes that have one thread.

use std::io::{self};
use std::os::fd::AsRawFd;

use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid};

use crate::Cgroup;

/// None in the child.
#[expect(unsafe_code)]
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: neither the zygote nor a keeper ever starts a second thread, so the child inherits no
    // lock that is held.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(Some(child)),
        ForkResult::Child => Ok(None),
    }
}

/// The same, with the child inside a cgroup.
#[expect(unsafe_code)]
pub(crate) fn fork_into(cgroup: Option<&Cgroup>) -> io::Result<Forked> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    if let Some(door) = cgroup.and_then(Cgroup::door) {
        // The kernel's `struct clone_args`, which is the same on every architecture.
        let mut arguments = [0u64; 11];
        arguments[0] = CLONE_INTO_CGROUP;
        arguments[4] = Signal::SIGCHLD as u64;
        arguments[10] = door.as_raw_fd() as u64;
        // SAFETY: without a stack or CLONE_VM this is a fork, which is sound as above. The kernel
        // only reads the arguments.
        match unsafe {
            nix::libc::syscall(nix::libc::SYS_clone3, &arguments, size_of_val(&arguments))
        } {
            // Before Linux 5.7, or under a filter of system calls.
            ..0 => {}
            0 => return Ok(Forked::Child(Ok(()))),
            pid => return Ok(Forked::Parent(Pid::from_raw(pid as i32))),
        }
    }
    let enter = || Ok(cgroup.map_or(Ok(()), Cgroup::enter)?);
    Ok(fork()?.map_or_else(|| Forked::Child(enter()), Forked::Parent))
}

pub(crate) enum Forked {
    Parent(Pid),
    /// With whether it got in.
    Child(io::Result<()>),
}

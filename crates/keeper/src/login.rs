//! Keeps a user logged in while their job uses the box's own `/dev/shm`, since systemd deletes what
//! they have there when their last session ends.

use std::io::{self, PipeWriter};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::{Assignment, cell};

/// The session lasts as long as the pipe. None if it is not needed, or cannot be had.
///
/// For a process that is no subreaper yet, so that the session does not count as part of the job.
pub(crate) fn hold_session(assignment: &Assignment) -> Option<PipeWriter> {
    assignment.account.as_ref().filter(|account| account.uid != 0)?;
    if !cell::needs_shared_memory_of_box(assignment) || !Path::new("/run/systemd/seats").exists() {
        return None;
    }
    let (reader, writer) = io::pipe().ok()?;
    // PAM makes the session. With `cat` as the shell, none of the user's files is run.
    let mut command = Command::new("setsid");
    command.args(["--fork", "runuser", "--login", "--shell", "/bin/cat", "--", &assignment.user]);
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").stdin(reader).stdout(Stdio::null());
    command.status().ok().map(|_| writer)
}

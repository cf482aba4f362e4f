//! A small process with one thread, which forks keepers for the daemon.
//!
//! Forking the daemon itself would be slow, unsound with its threads, and would hand its keys to
//! processes that become users. Executing the binary anew costs more than a short job does.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{close, dup2_stdin, getpid, getppid, setsid};
use rota_format::{frame, read_frame};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::fork::fork;
use crate::passing::{receive_files, send_files};
use crate::{Account, Cgroup, News, Order, keeper, login, porter, reader};

/// A program that uses `Zygote` must call `run_zygote` when this is its first argument.
pub const ZYGOTE_ARGUMENT: &str = "keeper";

/// The daemon's handle. The process is started when first needed, and again if it dies.
pub struct Zygote {
    process: Option<(Child, UnixStream)>,
    open_files: Rlimit,
    tree: Option<Cgroup>,
}

impl Zygote {
    /// Jobs get the limit on open files that holds now, whatever the daemon then raises its own to.
    pub fn new(tree: Option<Cgroup>) -> Self {
        Self { process: None, open_files: getrlimit(Resource::Nofile), tree }
    }

    /// Returns a link to a new process, which waits for its `Order`. A keeper needs its marker as
    /// the `second` socket, and a porter its wire.
    pub fn fork(&mut self, second: Option<OwnedFd>) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let files: Vec<_> =
            [theirs.as_fd()].into_iter().chain(second.as_ref().map(AsFd::as_fd)).collect();
        if let Some((process, socket)) = &mut self.process {
            if send_files(socket, &files).is_ok() {
                return Ok(ours);
            }
            process.kill()?;
            process.wait()?;
        }
        self.process = None;
        let (_, socket) = self.process.insert(spawn(self.open_files)?);
        socket.write_all(&frame(&self.tree))?;
        send_files(socket, &files).map(|()| ours)
    }
}

fn spawn(open_files: Rlimit) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    // This path is the running binary even after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rota").arg(ZYGOTE_ARGUMENT).env_clear().current_dir("/").process_group(0);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    let process = command.spawn()?;
    prlimit(Some(rustix::process::Pid::from_child(&process)), Resource::Nofile, open_files)?;
    Ok((process, ours))
}

/// Returns in the zygote when the daemon ends, and in each process below it when its work does.
/// The process must have one thread.
pub fn run_zygote() -> io::Result<()> {
    prctl::set_name(c"rota-zygote")?;
    close_inherited_files()?;
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT]).thread_set_mask()?;
    collect_children_unseen(true)?;
    // Not through `Stdin`, whose buffer would swallow what follows.
    let tree: Option<Cgroup> =
        read_frame(&mut File::from(io::stdin().as_fd().try_clone_to_owned()?))?;
    tree.iter().for_each(Cgroup::shelter);
    let zygote = getpid();
    while let Some(files) = receive_files(io::stdin())? {
        // If the fork fails, the daemon sees its link close.
        if let Ok(None) = fork() {
            let done = take_order(files);
            // Without a daemon, the last to end clears up.
            tree.iter().filter(|_| getppid() != zygote).for_each(Cgroup::remove_if_empty);
            return done;
        }
    }
    tree.iter().for_each(Cgroup::remove_if_empty);
    Ok(())
}

fn take_order(files: Vec<OwnedFd>) -> io::Result<()> {
    setsid()?;
    prctl::set_name(c"rota-keeper")?;
    collect_children_unseen(false)?;
    dup2_stdin(File::open("/dev/null")?)?;
    let mut files = files.into_iter();
    let mut next_file = || files.next().ok_or(io::ErrorKind::InvalidInput);
    let mut daemon = UnixStream::from(next_file()?);
    match read_frame(&mut daemon)? {
        Order::Read { account, path } => reader::serve(account, &path, daemon),
        Order::Carry { account, umask: mask, errand, folder } => {
            account.iter().try_for_each(Account::assume)?;
            umask(Mode::from_bits_truncate(mask));
            porter::carry(&errand, folder.as_ref(), daemon, next_file()?.into())
        }
        Order::Keep(assignment) => {
            let marker = next_file()?.into();
            let _session = login::hold_session(&assignment);
            let prepared = keeper::prepare(&assignment).inspect_err(|error| {
                let _ = daemon.write_all(&frame(&News::Broken(error.to_string())));
            });
            keeper::keep(&assignment, prepared?, daemon, marker)
        }
    }
}

/// Whatever started the daemon may have left it a pipe, which jobs would then hold open.
fn close_inherited_files() -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let files: Vec<i32> = entries.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
    // One of them was the listing itself, and is closed already.
    files.into_iter().filter(|&file| file > 2).for_each(|file| _ = close(file));
    Ok(())
}

#[expect(unsafe_code)]
fn collect_children_unseen(unseen: bool) -> io::Result<()> {
    let handler = if unseen { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither of these runs any code in a handler.
    unsafe { signal(Signal::SIGCHLD, handler) }?;
    Ok(())
}

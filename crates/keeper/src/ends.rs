//! The descriptors between a session and what it reaches: pipes, a terminal or a TCP connection.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;

use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use rota_model::session::Window;
use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpSocket;

use crate::Account;

/// A process's standard input, output and error.
pub(crate) type Stdio = [OwnedFd; 3];

/// The keeper's.
pub(crate) struct Ends {
    pub kind: Kind,
    pub input: OwnedFd,
    pub output: OwnedFd,
    pub error: Option<OwnedFd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Pipes,
    Terminal,
    Connection,
}

impl Ends {
    pub fn for_process(terminal: Option<Window>, uid: u32) -> io::Result<(Self, Stdio)> {
        let (ends, stdio) = terminal.map_or_else(Self::pipes, Self::terminal)?;
        // Only their owner can open them again, as /dev/stdout.
        stdio.iter().try_for_each(|end| fchown(end, Some(uid), None))?;
        Ok((ends, stdio))
    }

    fn pipes() -> io::Result<(Self, Stdio)> {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let (input, output, error) = (stdin.1.into(), stdout.0.into(), Some(stderr.0.into()));
        let ends = Self { kind: Kind::Pipes, input, output, error };
        Ok((ends, [stdin.0.into(), stdout.1.into(), stderr.1.into()]))
    }

    fn terminal(window: Window) -> io::Result<(Self, Stdio)> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&master)?;
        resize(&master, window);
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        let mut modes = termios::tcgetattr(&slave)?;
        modes.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
        Ok((
            Self::both_ways(Kind::Terminal, master)?,
            [slave.try_clone()?, slave.try_clone()?, slave],
        ))
    }

    /// The socket is the user's, for servers and firewalls that ask whose it is.
    pub async fn connect(address: SocketAddr, account: Option<&Account>) -> io::Result<Self> {
        let own =
            account.map(|it| (setfsuid(Uid::from_raw(it.uid)), setfsgid(Gid::from_raw(it.gid))));
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        own.map(|(uid, gid)| (setfsuid(uid), setfsgid(gid)));
        let connection = socket?.connect(address).await?;
        connection.set_nodelay(true)?;
        Self::both_ways(Kind::Connection, connection.into_std()?.into())
    }

    fn both_ways(kind: Kind, end: OwnedFd) -> io::Result<Self> {
        Ok(Self { kind, input: end.try_clone()?, output: end, error: None })
    }
}

#[expect(unsafe_code)]
pub(crate) fn register(end: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&end, true)?;
    // SAFETY: an `OwnedFd` keeps its one descriptor open until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(end, interest) }?)
}

/// It fails only for what is no terminal.
pub(crate) fn resize(terminal: &OwnedFd, Window { rows, columns }: Window) {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let _ = termios::tcsetwinsize(terminal, size);
}

//! Where a job's processes take TCP connections.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use procfs::net::{self, TcpState};
use procfs::process::{FDTarget, Process};

pub(crate) fn of(processes: Vec<i32>) -> Vec<SocketAddr> {
    let files = processes.into_iter().flat_map(|pid| Process::new(pid)?.fd()).flatten().flatten();
    let sockets: BTreeSet<_> = files
        .filter_map(
            |file| if let FDTarget::Socket(inode) = file.target { Some(inode) } else { None },
        )
        .collect();
    let all = [net::tcp(), net::tcp6()].into_iter().flatten().flatten();
    let own =
        all.filter(|socket| socket.state == TcpState::Listen && sockets.contains(&socket.inode));
    own.map(|socket| socket.local_address).collect()
}

//! Carries a job's files, as its user.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use rota_format::frame;

use crate::{Account, Errand, PorterNews, uptime};

const NEWS_PERIOD: Duration = Duration::from_millis(100);

pub(crate) fn carry(
    (account, mask): (Option<Account>, u32),
    errand: &Errand,
    mut daemon: UnixStream,
    wire: &UnixStream,
) -> io::Result<()> {
    account.iter().try_for_each(Account::assume)?;
    umask(Mode::from_bits_truncate(mask));
    let mut due_at = Duration::ZERO;
    let mut progress = |done_bytes, total_bytes| {
        if uptime() >= due_at {
            due_at = uptime() + NEWS_PERIOD;
            let _ = daemon.write_all(&frame(&PorterNews::Progress { done_bytes, total_bytes }));
        }
    };
    let end = match errand {
        Errand::Send { top, names, missing } => {
            rota_files::send((top, names), *missing, wire, &mut progress)
        }
        Errand::Receive { top, landing } => rota_files::receive(top, landing, wire, &mut progress),
        Errand::Link { from, to } => rota_files::link_tree(from, to).map(|()| Vec::new()),
    };
    daemon.write_all(&frame(&PorterNews::End(end)))
}

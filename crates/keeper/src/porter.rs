//! Carries a job's files, as its user.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rota_files::{Answer, Offer, Trouble};
use rota_format::{frame, read_frame};
use rota_model::Folder;

use crate::{Errand, PorterNews, uptime};

const NEWS_PERIOD: Duration = Duration::from_millis(100);

pub(crate) fn carry(
    errand: &Errand,
    folder: Option<&Folder>,
    mut daemon: UnixStream,
    wire: UnixStream,
) -> io::Result<()> {
    let (mut due_at, mut kept) = (Duration::ZERO, Vec::new());
    let mut progress = |done_bytes, total_bytes| {
        if uptime() >= due_at {
            due_at = uptime() + NEWS_PERIOD;
            let _ = daemon.write_all(&frame(&PorterNews::Progress { done_bytes, total_bytes }));
        }
    };
    let (Errand::Send { top, .. } | Errand::Receive { top, .. } | Errand::Link { to: top, .. }) =
        errand;
    let end = match errand {
        _ if folder.is_some_and(|folder| {
            !rota_files::look_at(top).is_ok_and(|found| folder.is(&found))
        }) =>
        {
            let text = format!(
                "{}: the node sees another folder there than the submit did",
                top.display()
            );
            let word = match errand {
                Errand::Send { .. } => frame(&Offer::Failed(Trouble::Source(text))),
                _ => frame(&Answer::Failed(Trouble::Destination(text))),
            };
            (&wire).write_all(&word)?;
            return io::copy(&mut &wire, &mut io::sink()).map(drop);
        }
        Errand::Send { names, missing, .. } => {
            rota_files::send((top, names), *missing, &wire, &mut progress)
        }
        Errand::Receive { landing, .. } => {
            rota_files::receive(top, landing, &wire, &mut progress, &mut kept)
        }
        Errand::Link { from, to } => rota_files::link_tree(from, to).map(|()| Vec::new()),
    };
    drop(wire);
    daemon.write_all(&frame(&PorterNews::End(end)))?;
    if !kept.is_empty() && read_frame::<()>(&mut daemon).is_ok() {
        kept.iter().for_each(|part| _ = std::fs::remove_file(top.join(part)));
    }
    Ok(())
}

//! Reads a job's output file as the job's user, who may have put a link to anything in its place.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::libc::{O_NOCTTY, O_NONBLOCK};
use rota_format::{frame, read_frame};
use rota_model::api::LogPosition;

use crate::{Account, ReadError, ReadReply};

const PIECE_BYTES: u64 = 256 << 10;

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            _ => Self::Other(error.to_string()),
        }
    }
}

pub(crate) fn serve(
    account: Option<Account>,
    path: &Path,
    mut daemon: UnixStream,
) -> io::Result<()> {
    account.map(|account| account.assume()).transpose()?;
    while let Ok(from) = read_frame(&mut daemon) {
        daemon.write_all(&frame(&read(path, from)))?;
    }
    Ok(())
}

/// Opens the file each time, which is when NFS looks for another box's writes.
fn read(path: &Path, from: LogPosition) -> ReadReply {
    let file = OpenOptions::new().read(true).custom_flags(O_NONBLOCK | O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(ReadError::NotAFile);
    }
    let is_same = [0, metadata.ino()].contains(&from.file) && from.offset <= metadata.len();
    let offset = match from.file {
        LogPosition::FROM_END => metadata.len().saturating_sub(from.offset),
        _ if is_same => from.offset,
        _ => 0,
    };
    let mut bytes = vec![0; PIECE_BYTES.min(metadata.len() - offset) as usize];
    let length = file.read_at(&mut bytes, offset)?;
    bytes.truncate(length);
    Ok((bytes.into(), LogPosition { file: metadata.ino(), offset: offset + length as u64 }))
}

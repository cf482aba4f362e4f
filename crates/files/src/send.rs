use std::io::{self, Read, Seek, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::fs::{Dir, File};
use rota_format::{frame, read_frame};
use rota_model::Digest;
use rustix::net::{RecvFlags, recv};

use crate::walk::{self, open, walk};
use crate::wire::{Answer, Checksum, Entry, Kind, Offer, PIECE_BYTES, Trouble};

/// Each is open at both ends until its batch is done.
const BATCH_ENTRIES: usize = 128;

/// What to do about a file that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Missing {
    Fails,
    IsNoted,
}

struct Sender<'a> {
    wire: &'a UnixStream,
    progress: &'a mut dyn FnMut(u64, u64),
    done_bytes: u64,
    total_bytes: u64,
}

/// Sends what `names` name below `top`, and returns what the user should know. `progress` gets
/// the bytes that are done, and those of the whole.
pub fn send(
    (top, names): (&Path, &[PathBuf]),
    missing: Missing,
    wire: &UnixStream,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Vec<String>, Trouble> {
    let mut sender = Sender { wire, progress, done_bytes: 0, total_bytes: 0 };
    let sent =
        open(top).map_err(Trouble::reading(top)).and_then(|top| sender.all(&top, names, missing));
    sent.inspect_err(|trouble| drop(sender.say(&Offer::Failed(trouble.clone()))))
}

impl Sender<'_> {
    fn all(
        &mut self,
        top: &Dir,
        names: &[PathBuf],
        missing: Missing,
    ) -> Result<Vec<String>, Trouble> {
        let names = outermost(names);
        let entries = || names.iter().flat_map(|name| walk(top, name));
        for entry in entries() {
            match entry {
                Ok(Entry { kind: Kind::File { bytes, .. }, .. }) => self.total_bytes += bytes,
                Err(trouble) if missing == Missing::Fails => return Err(trouble),
                _ => {}
            }
        }
        self.say(&Offer::TotalBytes(self.total_bytes))?;
        let (mut batch, mut files, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for entry in entries() {
            match entry.and_then(|entry| Ok((source(top, &entry)?, entry))) {
                Ok((file, entry)) => {
                    files.extend(file);
                    batch.push(entry);
                }
                Err(trouble) if missing == Missing::Fails => return Err(trouble),
                Err(trouble) => notes.push(format!("an output is missing: {trouble}")),
            }
            if batch.len() == BATCH_ENTRIES {
                self.batch(std::mem::take(&mut batch), std::mem::take(&mut files))?;
            }
        }
        self.batch(batch, files)?;
        self.say(&Offer::End)?;
        let Answer::Done(more) = self.hear()? else { return Err(Trouble::confusion()) };
        Ok([notes, more].concat())
    }

    fn batch(&mut self, entries: Vec<Entry>, files: Vec<Source>) -> Result<(), Trouble> {
        self.say(&Offer::Batch(entries))?;
        let Answer::Have(beginnings) = self.hear()? else { return Err(Trouble::confusion()) };
        files
            .into_iter()
            .zip(beginnings)
            .try_for_each(|(file, beginning)| self.file(file, beginning))
    }

    /// A file that grows meanwhile is sent as far as it was offered.
    fn file(
        &mut self,
        Source { mut file, path, bytes, modified }: Source,
        (has, digest): (u64, Digest),
    ) -> Result<(), Trouble> {
        let failed = Trouble::reading(&path);
        let (mut sum, mut at) = (Checksum::of(&mut file, has).map_err(&failed)?, has);
        if has > bytes || sum.digest() != digest {
            file.rewind().map_err(&failed)?;
            (sum, at) = (Checksum::new(), 0);
        }
        self.say(&Offer::From(at))?;
        self.advance(at);
        while at < bytes {
            let mut piece = vec![0; PIECE_BYTES.min(bytes - at) as usize];
            file.read_exact(&mut piece).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => {
                    Trouble::cut(format_args!("{} has shrunk", path.display()))
                }
                _ => failed(error),
            })?;
            sum.add(&piece);
            at += piece.len() as u64;
            self.advance(piece.len() as u64);
            self.say(&Offer::Bytes(piece.into()))?;
            // In the middle of a file the receiver speaks only to give up.
            if recv(self.wire, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT).is_ok() {
                return self.hear().and(Err(Trouble::confusion()));
            }
        }
        if file.metadata().is_ok_and(|now| now.len() <= bytes && walk::modified(&now) != modified) {
            return Err(Trouble::cut(format_args!("{} changed as it was read", path.display())));
        }
        self.say(&Offer::Sum(sum.digest()))
    }

    fn advance(&mut self, bytes: u64) {
        self.done_bytes += bytes;
        (self.progress)(self.done_bytes, self.total_bytes);
    }

    fn say(&mut self, offer: &Offer) -> Result<(), Trouble> {
        self.wire.write_all(&frame(offer)).map_err(Trouble::cut)
    }

    fn hear(&mut self) -> Result<Answer, Trouble> {
        match read_frame(&mut self.wire).map_err(Trouble::cut)? {
            Answer::Failed(trouble) => Err(trouble),
            answer => Ok(answer),
        }
    }
}

/// Without the names that others cover, so that no file is sent twice.
fn outermost(names: &[PathBuf]) -> Vec<PathBuf> {
    let mut names: Vec<_> = names.iter().map(|name| Path::new(".").join(name)).collect();
    names.sort();
    names.dedup_by(|later, earlier| later.starts_with(earlier));
    let plain =
        |name: &Path| name.components().skip((name.components().count() > 1).into()).collect();
    names.iter().map(|name| plain(name)).collect()
}

struct Source {
    file: File,
    path: PathBuf,
    bytes: u64,
    modified: Duration,
}

fn source(top: &Dir, entry: &Entry) -> Result<Option<Source>, Trouble> {
    let (Kind::File { bytes, modified }, path) = (&entry.kind, PathBuf::from(&entry.path)) else {
        return Ok(None);
    };
    let file = top.open(&path).map_err(Trouble::reading(&path))?;
    Ok(Some(Source { file, path, bytes: *bytes, modified: *modified }))
}

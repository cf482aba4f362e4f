//! A file grows under a hidden name, and gets its own only when it is whole and its checksum right.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, BufReader, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, MetadataExt, OpenOptions, OpenOptionsExt};
use rota_format::{frame, read_frame};
use serde::{Deserialize, Serialize};

use crate::walk::{self, COPIED_BYTES, fingerprint, open, since_epoch};
use crate::wire::{Answer, Checksum, Entry, Kind, Offer, Trouble, short_hash};

/// A gigabyte flushed at once would hold up the Raft log on the same disk.
const FLUSH_BYTES: u64 = 8 << 20;
const SPARE_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Landing {
    /// Tells this task's hidden files, and those that it puts beside others, from another's.
    pub tag: u64,
    /// For outputs: a file that has changed since then stays, and all must be on disk at the end.
    pub spares_since: Option<Duration>,
    /// As `survey` gave them then. A file in any other folder stays too.
    pub folders: Option<Vec<u64>>,
    /// The files are for several tasks.
    pub is_shared: bool,
}

struct Receiver<'a> {
    top: Dir,
    landing: &'a Landing,
    wire: BufReader<&'a UnixStream>,
    progress: &'a mut dyn FnMut(u64, u64),
    done_bytes: u64,
    total_bytes: u64,
    notes: Vec<String>,
    kept: &'a mut Vec<PathBuf>,
}

/// A file of the current batch.
struct Arrival {
    path: PathBuf,
    mode: u32,
    bytes: u64,
    modified: Duration,
    /// With what it holds so far.
    part: File,
    has_bytes: u64,
    sum: Checksum,
    /// That much is in a file that has its name already, and not in `part`.
    twin: Option<PathBuf>,
}

/// As `send`, at the other end. `kept` gets the hidden files that a broken transfer leaves.
pub fn receive(
    top: &Path,
    landing: &Landing,
    mut wire: &UnixStream,
    progress: &mut dyn FnMut(u64, u64),
    kept: &mut Vec<PathBuf>,
) -> Result<Vec<String>, Trouble> {
    let opened =
        std::fs::create_dir_all(top).and_then(|()| open(top)).map_err(Trouble::writing(top));
    let received = opened.and_then(|top| {
        let (wire, notes) = (BufReader::new(wire), Vec::new());
        Receiver { top, landing, wire, progress, done_bytes: 0, total_bytes: 0, notes, kept }.all()
    });
    let last = received.clone().map_or_else(Answer::Failed, Answer::Done);
    if wire.write_all(&frame(&last)).is_ok() && received.is_err() {
        // To hang up on a sender in full flow could lose it the reason.
        let _ = io::copy(&mut wire, &mut io::sink());
    }
    received
}

impl Receiver<'_> {
    fn all(mut self) -> Result<Vec<String>, Trouble> {
        loop {
            match self.hear()? {
                Offer::TotalBytes(bytes) => self.total_bytes = bytes,
                Offer::Batch(mut entries) => {
                    entries.iter_mut().for_each(|entry| self.go_round_obstacles(entry));
                    self.batch(&entries)?;
                }
                Offer::End => return Ok(self.notes),
                _ => return Err(Trouble::confusion()),
            }
        }
    }

    /// Where an output needs a folder and finds a file or a link that leads out, it goes beside that.
    fn go_round_obstacles(&mut self, entry: &mut Entry) {
        let path = PathBuf::from(&entry.path);
        let folders = path.ancestors().skip((!matches!(entry.kind, Kind::Folder)).into());
        let is_obstacle =
            |it: &&Path| self.top.symlink_metadata(it).is_ok() && !self.top.is_dir(it);
        if let Some(obstacle) =
            folders.filter(|_| self.landing.spares_since.is_some()).filter(is_obstacle).last()
        {
            let beside = self.beside(obstacle);
            entry.path = beside
                .components()
                .chain(path.components().skip(obstacle.components().count()))
                .collect::<PathBuf>()
                .into();
            let note = format!(
                "{} is no folder inside the job's, so the job's is {}",
                obstacle.display(),
                beside.display()
            );
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
        }
    }

    fn batch(&mut self, entries: &[Entry]) -> Result<(), Trouble> {
        let mut arrivals = Vec::new();
        let done = entries.iter().try_for_each(|entry| {
            let prepared = self.prepare(entry).map_err(Trouble::writing(entry.path.as_ref()));
            prepared.map(|arrival| arrivals.extend(arrival))
        });
        let done = done.and_then(|()| self.take(&mut arrivals));
        // What a broken transfer has brought is kept for the next.
        let is_resumable = matches!(done, Err(Trouble::Cut(_)));
        for arrival in
            arrivals.iter().filter(|it| !is_resumable || it.has_bytes == 0 || it.twin.is_some())
        {
            let _ = self.top.remove_file(self.part_of(&arrival.path));
        }
        if is_resumable {
            self.kept.extend(arrivals.iter().map(|it| self.part_of(&it.path)).collect::<Vec<_>>());
        }
        done?;
        let folders = entries.iter().flat_map(|entry| Path::new(&entry.path).ancestors().skip(1));
        let folders: BTreeSet<_> =
            folders.filter(|_| self.landing.spares_since.is_some()).collect();
        folders.into_iter().try_for_each(|folder| {
            let opened = self.top.open(Path::new(".").join(folder));
            opened.and_then(|folder| folder.sync_all()).map_err(Trouble::writing(folder))
        })
    }

    fn prepare(&mut self, entry: &Entry) -> io::Result<Option<Arrival>> {
        let path = Path::new(&entry.path);
        path.parent().map_or(Ok(()), |parent| self.top.create_dir_all(parent))?;
        match &entry.kind {
            Kind::File { bytes, modified } => {
                return self.await_file(entry, *bytes, *modified).map(Some);
            }
            Kind::Folder => {
                self.top.create_dir_with(
                    path,
                    DirBuilder::new().recursive(true).mode(entry.mode | 0o700),
                )?;
            }
            Kind::Link(text) if self.top.read_link_contents(path).is_ok_and(|it| it == *text) => {}
            Kind::Link(text) => {
                let _ = self.top.remove_file(self.part_of(path));
                self.top.symlink_contents(text, self.part_of(path))?;
                self.christen(path)?;
            }
        }
        Ok(None)
    }

    fn await_file(&self, entry: &Entry, bytes: u64, modified: Duration) -> io::Result<Arrival> {
        let path = PathBuf::from(&entry.path);
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let mut part = self.top.open_with(self.part_of(&path), &options)?.into_std();
        // The last try's process may not have noticed its end yet. Not every share has locks.
        if let Err(std::fs::TryLockError::WouldBlock) = part.try_lock() {
            part.lock()?;
            drop(part);
            return self.await_file(entry, bytes, modified);
        }
        let is_twin = |name: &PathBuf| {
            let facts = self.top.symlink_metadata(name);
            facts.is_ok_and(|it| {
                it.is_file()
                    && (self.landing.is_shared || it.mode() & 0o777 == entry.mode)
                    && (it.len(), walk::modified(&it)) == (bytes, modified)
            })
        };
        let twin = [path.clone(), self.beside(&path)].into_iter().find(is_twin);
        let has_bytes = if twin.is_some() { bytes } else { part.metadata()?.len() };
        let sum = match &twin {
            Some(twin) => Checksum::of(&mut self.top.open(twin)?, has_bytes)?,
            None => Checksum::of(&mut part, has_bytes)?,
        };
        Ok(Arrival { path, mode: entry.mode, bytes, modified, part, has_bytes, sum, twin })
    }

    fn take(&mut self, arrivals: &mut [Arrival]) -> Result<(), Trouble> {
        self.check_room(arrivals)?;
        let beginnings = arrivals.iter().map(|it| (it.has_bytes, it.sum.digest())).collect();
        self.wire.get_mut().write_all(&frame(&Answer::Have(beginnings))).map_err(Trouble::cut)?;
        arrivals.iter_mut().try_for_each(|arrival| self.fill(arrival))?;
        arrivals
            .iter()
            .try_for_each(|arrival| self.finish(arrival).map_err(Trouble::writing(&arrival.path)))
    }

    /// Inputs share a disk with the node's own files, and must not fill it.
    fn check_room(&self, arrivals: &[Arrival]) -> Result<(), Trouble> {
        let needed: u64 = arrivals.iter().map(|it| it.bytes.saturating_sub(it.has_bytes)).sum();
        let Some(largest) = arrivals.iter().max_by_key(|it| it.bytes) else { return Ok(()) };
        // Some shares tell no size.
        let disk = rustix::fs::fstatvfs(&largest.part).ok().filter(|disk| disk.f_blocks > 0);
        let is_short = disk.is_some_and(|disk| {
            let spare = SPARE_BYTES.min(disk.f_blocks * disk.f_frsize / 10);
            disk.f_bavail * disk.f_frsize
                < needed + if self.landing.spares_since.is_none() { spare } else { 0 }
        });
        let full =
            Trouble::writing(&largest.path)(io::Error::other("the disk has too little room"));
        if is_short { Err(full) } else { Ok(()) }
    }

    fn fill(&mut self, arrival: &mut Arrival) -> Result<(), Trouble> {
        let Arrival { path, part, has_bytes, sum, twin, .. } = arrival;
        let failed = Trouble::writing(path);
        loop {
            let bytes = match self.hear()? {
                Offer::From(offset) if offset == *has_bytes => offset,
                Offer::From(0) => {
                    part.set_len(0).and_then(|()| part.rewind()).map_err(&failed)?;
                    (*has_bytes, *sum, *twin) = (0, Checksum::new(), None);
                    0
                }
                Offer::Bytes(piece) => {
                    let flushes = *has_bytes / FLUSH_BYTES;
                    part.write_all(&piece).map_err(&failed)?;
                    sum.add(&piece);
                    *has_bytes += piece.len() as u64;
                    if *has_bytes / FLUSH_BYTES > flushes {
                        part.sync_data().map_err(&failed)?;
                    }
                    piece.len() as u64
                }
                Offer::Sum(digest) if digest == sum.digest() => return Ok(()),
                Offer::Sum(_) => {
                    *has_bytes = 0;
                    return Err(Trouble::cut(format_args!(
                        "{} has the wrong checksum",
                        path.display()
                    )));
                }
                _ => return Err(Trouble::confusion()),
            };
            self.done_bytes += bytes;
            (self.progress)(self.done_bytes, self.total_bytes);
        }
    }

    fn finish(
        &mut self,
        Arrival { path, mode, bytes, modified, part, twin, .. }: &Arrival,
    ) -> io::Result<()> {
        if let Some(twin) = twin {
            self.note_if_beside(path, twin);
            return Ok(());
        }
        part.set_modified(UNIX_EPOCH + *modified)?;
        if self.landing.spares_since.is_some() {
            part.sync_all()?;
        }
        self.christen(path)?;
        // Last, or a part that is left behind could not be written again. Some disks have no modes.
        let _ = part.set_permissions(Permissions::from_mode(
            mode & if self.landing.is_shared && *bytes > COPIED_BYTES { 0o555 } else { 0o777 },
        ));
        Ok(())
    }

    /// Gives a part its name.
    fn christen(&mut self, path: &Path) -> io::Result<()> {
        let is_spared = self.top.symlink_metadata(path).is_ok_and(|facts| {
            let changed_at = since_epoch(facts.ctime(), facts.ctime_nsec());
            let folder = || fingerprint(&self.top, path.parent()?);
            let has_moved = self
                .landing
                .folders
                .as_ref()
                .is_some_and(|known| folder().is_none_or(|it| !known.contains(&it)));
            self.landing
                .spares_since
                .is_some_and(|time| changed_at > time || facts.is_dir() || has_moved)
        });
        let name = if is_spared { self.beside(path) } else { path.into() };
        self.note_if_beside(path, &name);
        self.top.rename(self.part_of(path), &self.top, name)
    }

    fn note_if_beside(&mut self, path: &Path, name: &Path) {
        if path != name {
            let (path, name) = (path.display(), name.display());
            self.notes
                .push(format!("{path} has changed since the submit, so the job's is in {name}"));
        }
    }

    fn beside(&self, path: &Path) -> PathBuf {
        path.with_added_extension(format!("rota-{}", self.landing.tag))
    }

    fn part_of(&self, path: &Path) -> PathBuf {
        let hash = short_hash(path.file_name().unwrap_or_default());
        path.with_file_name(format!(".rota-{}-{hash:016x}.part", self.landing.tag))
    }

    fn hear(&mut self) -> Result<Offer, Trouble> {
        match read_frame(&mut self.wire).map_err(Trouble::cut)? {
            Offer::Failed(trouble) => Err(trouble),
            offer => Ok(offer),
        }
    }
}

//! The log's files. Each flush writes one block of records, so only the last block can be torn.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rota_format::decode_large;
use rota_format::file::{self, AtPath, Fault, FileError, Format};
use serde::{Deserialize, Serialize};

use crate::Reserve;
use crate::raft::{Ballot, LogEntry, Position};

pub(crate) const FORMAT: Format = Format { magic: *b"rota log", version: 1 };
const SEGMENT_BYTES: u64 = 4 << 20;
/// A flush that changes a file's size must flush its metadata too, which takes about twice as long.
/// So the file grows by zeros, this far ahead of the records.
const GROWTH_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record {
    Entry(LogEntry),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Opens each segment too, so that the earlier ones can be deleted.
    Marks(Marks),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub vote: Option<Ballot>,
    pub committed: Option<Position>,
    pub purged: Option<Position>,
}

pub(crate) struct Segments {
    dir: PathBuf,
    closed: VecDeque<Segment>,
    open: Segment,
    file: File,
    used_bytes: u64,
    file_bytes: u64,
    marks: Marks,
    reserve: Reserve,
    /// A node that starts over must wait for its last writes.
    _lock: File,
}

#[derive(Clone, Copy)]
struct Segment {
    number: u64,
    highest_index: Option<u64>,
}

impl Segment {
    fn path(self, dir: &Path) -> PathBuf {
        dir.join(format!("{:010}.log", self.number))
    }

    fn note(&mut self, record: &Record, marks: &mut Marks) {
        match record {
            Record::Entry(entry) => {
                self.highest_index = self.highest_index.max(Some(entry.position.index));
            }
            Record::Marks(newer) => *marks = *newer,
            Record::Truncate(_) => {}
        }
    }

    fn create(dir: &Path, number: u64, marks: Marks) -> Result<(Self, u64), FileError> {
        let segment = Self { number, highest_index: None };
        let contents = FORMAT.seal(&vec![Record::Marks(marks)]);
        file::replace(&segment.path(dir), &contents)?;
        Ok((segment, contents.len() as u64))
    }
}

/// A log always has a segment, so one without any has been lost.
pub(crate) fn create(dir: &Path) -> Result<(), FileError> {
    fs::create_dir_all(dir).and_then(|()| file::sync_parent(dir)).at(dir)?;
    if numbers(dir)?.is_empty() {
        Segment::create(dir, 1, Marks::default())?;
    }
    Ok(())
}

fn numbers(dir: &Path) -> Result<Vec<u64>, FileError> {
    let mut numbers = Vec::new();
    for name in fs::read_dir(dir).at(dir)? {
        let name = name.at(dir)?.file_name();
        numbers.extend(name.to_str().and_then(|n| n.strip_suffix(".log")?.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

impl Segments {
    /// Passes each stored record to `replay`, which returns false if it cannot follow the others.
    pub fn open(
        dir: &Path,
        reserve: Reserve,
        mut replay: impl FnMut(Record) -> bool,
    ) -> Result<Self, FileError> {
        let lock = File::open(dir).and_then(|lock| lock.lock().map(|()| lock)).at(dir)?;
        let numbers = numbers(dir)?;

        let (mut closed, mut marks, mut used_bytes) = (VecDeque::new(), Marks::default(), 0);
        let first = numbers.first().copied().unwrap_or(1);
        // Counting, not listing, makes a missing file an error.
        for number in first..first + numbers.len() as u64 {
            let mut segment = Segment { number, highest_index: None };
            let path = segment.path(dir);
            let contents = fs::read(&path).at(&path)?;
            let mut blocks = FORMAT.blocks(&contents).at(&path)?;
            while let Some(block) = blocks.next() {
                for record in decode_large::<Vec<Record>>(block).at(&path)? {
                    segment.note(&record, &mut marks);
                    if !replay(record) {
                        return Err(Fault::Damaged(blocks.offset())).at(&path);
                    }
                }
            }
            let is_torn = contents[blocks.offset()..].iter().any(|&byte| byte != 0);
            let may_be_torn =
                numbers.last() == Some(&number) && blocks.offset() > file::HEADER_BYTES;
            if is_torn && (!may_be_torn || blocks.has_block_beyond()) {
                return Err(Fault::Damaged(blocks.offset())).at(&path);
            } else if is_torn {
                tracing::warn!(file = %path.display(), "dropped a write that was cut short");
            }
            used_bytes = blocks.offset() as u64;
            closed.push_back(segment);
        }
        let open = closed.pop_back().ok_or(Fault::Damaged(0)).at(dir)?;
        let file = open_for_writing(&open.path(dir), used_bytes)?;
        Ok(Self {
            dir: dir.into(),
            closed,
            open,
            file,
            used_bytes,
            file_bytes: used_bytes,
            marks,
            reserve,
            _lock: lock,
        })
    }

    /// Returns once the records are on the disk.
    pub fn write(&mut self, records: &[Record]) -> Result<(), FileError> {
        let mut block = Vec::new();
        file::push_block(&mut block, records);
        let (start, end) = (self.used_bytes, self.used_bytes + block.len() as u64);
        if end > self.file_bytes {
            self.file_bytes = end + GROWTH_BYTES;
            block.resize(block.len() + GROWTH_BYTES as usize, 0);
        }
        // Only the write is tried again: after a failed flush, the pages may be gone.
        let written = self.reserve.spend(|| self.file.write_all_at(&block, start));
        if let Err(error) = written.and_then(|()| self.file.sync_data()) {
            return Err(error).at(&self.open.path(&self.dir));
        }
        self.used_bytes = end;
        records.iter().for_each(|record| self.open.note(record, &mut self.marks));
        Ok(())
    }

    /// Puts an empty block after the last one, which the next write overwrites. It is not flushed,
    /// but where it is found, it proves that the block before it is damaged and not torn.
    pub fn vouch(&self) {
        let mut block = Vec::new();
        file::push_block::<[Record]>(&mut block, &[]);
        let _ = self.file.write_all_at(&block, self.used_bytes);
    }

    /// Starts a new segment if this one is full, and deletes those that are wholly purged.
    pub fn tidy(&mut self) -> Result<(), FileError> {
        if self.used_bytes >= SEGMENT_BYTES {
            let (next, used_bytes) = self
                .reserve
                .spend(|| Segment::create(&self.dir, self.open.number + 1, self.marks))?;
            self.file = open_for_writing(&next.path(&self.dir), used_bytes)?;
            self.closed.push_back(std::mem::replace(&mut self.open, next));
            (self.used_bytes, self.file_bytes) = (used_bytes, used_bytes);
        }
        let purged = self.marks.purged.map(|position| position.index);
        while let Some(oldest) = self.closed.pop_front_if(|oldest| oldest.highest_index <= purged) {
            let path = oldest.path(&self.dir);
            fs::remove_file(&path).and_then(|()| file::sync_parent(&path)).at(&path)?;
        }
        Ok(())
    }
}

/// Cuts off a torn block, and flushes what a killed process wrote but had not flushed.
fn open_for_writing(path: &Path, used_bytes: u64) -> Result<File, FileError> {
    let file = OpenOptions::new().write(true).open(path).at(path)?;
    file.set_len(used_bytes).and_then(|()| file.sync_all()).at(path)?;
    Ok(file)
}

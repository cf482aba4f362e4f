//! The Raft log: all of it in memory, where snapshots keep it small, and a thread that flushes it.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::{Arc, mpsc};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use rota_format::file::{AtPath, FileError};
use rota_model::NodeId;
use tokio::sync::oneshot;

use crate::Reserve;
use crate::raft::{Ballot, Entry, LogEntry, LogId, Members, Payload, Position, Types, Vote};
use crate::segments::{Marks, Record, Segments};
use parking_lot::Mutex;

/// How much one replication message carries, unless its first entry alone is larger.
const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct LogStore {
    memory: Arc<Mutex<Memory>>,
    flusher: mpsc::Sender<Flush>,
}

#[derive(Default)]
struct Memory {
    entries: VecDeque<LogEntry>,
    marks: Marks,
}

struct Flush {
    records: Vec<Record>,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

impl Memory {
    /// False if the record would leave a hole.
    fn replay(&mut self, record: Record) -> bool {
        match record {
            Record::Entry(entry) => {
                let next = self.entries.back().map(|last| last.position.index + 1);
                if next.is_some_and(|next| next != entry.position.index) {
                    return false;
                }
                self.entries.push_back(entry);
            }
            Record::Truncate(index) => self.entries.truncate(self.offset_of(index)),
            Record::Marks(marks) => {
                self.marks = marks;
                let kept_from = marks.purged.map_or(0, |purged| purged.index + 1);
                self.entries.drain(..self.offset_of(kept_from));
            }
        }
        true
    }

    fn last(&self) -> Option<Position> {
        self.entries.back().map(|entry| entry.position).or(self.marks.purged)
    }

    fn offset_of(&self, index: u64) -> usize {
        let first = self.entries.front().map_or(0, |first| first.position.index);
        index.saturating_sub(first).min(self.entries.len() as u64) as usize
    }

    fn range(&self, indexes: impl RangeBounds<u64>) -> impl Iterator<Item = &LogEntry> {
        let start = match indexes.start_bound() {
            Bound::Included(&index) => self.offset_of(index),
            Bound::Excluded(&index) => self.offset_of(index.saturating_add(1)),
            Bound::Unbounded => 0,
        };
        self.entries.range(start..).take_while(move |entry| indexes.contains(&entry.position.index))
    }
}

impl LogStore {
    pub(crate) fn open(dir: &Path, reserve: Reserve) -> Result<Self, FileError> {
        let mut memory = Memory::default();
        let segments = Segments::open(dir, reserve, |record| memory.replay(record))?;
        let (flusher, flushes) = mpsc::channel();
        let thread = std::thread::Builder::new().name("log".into());
        thread.spawn(move || flush_in_groups(segments, &flushes)).at(dir)?;
        Ok(Self { memory: Arc::new(Mutex::new(memory)), flusher })
    }

    /// Makes `node` the only member, whatever the log says. For a new cluster, before Raft starts.
    pub async fn seize(&self, node: NodeId) -> io::Result<()> {
        let (marks, last) = (self.marks(), self.memory.lock().last());
        let term =
            marks.vote.map(|vote| vote.term).max(last.map(|last| last.term)).unwrap_or(0) + 1;
        let vote = Some(Ballot { term, node, committed: false });
        self.write(Record::Marks(Marks { vote, ..marks })).await?;
        let position =
            Position { term, leader: node, index: last.map_or(0, |last| last.index + 1) };
        let nodes = BTreeSet::from([node]);
        let payload = Payload::Members(Members { voters: vec![nodes.clone()], nodes });
        self.write(Record::Entry(LogEntry { position, payload })).await
    }

    pub fn last_index(&self) -> Option<u64> {
        self.memory.lock().last().map(|last| last.index)
    }

    pub(crate) fn purged_index(&self) -> Option<u64> {
        self.marks().purged.map(|purged| purged.index)
    }

    /// The records can be read at once. They reach the disk in the order of the calls.
    fn submit(
        &self,
        mut records: Vec<Record>,
        done: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        let mut memory = self.memory.lock();
        if !records.iter().all(|record| memory.replay(record.clone())) {
            return Err(io::Error::other("an entry would leave a hole in the log"));
        }
        records.push(Record::Marks(memory.marks));
        self.flusher.send(Flush { records, done: Box::new(done) }).map_err(|_| flusher_stopped())
    }

    async fn write(&self, record: Record) -> io::Result<()> {
        let (done, flushed) = oneshot::channel();
        self.submit(vec![record], |result| drop(done.send(result)))?;
        flushed.await.map_err(|_| flusher_stopped())?
    }

    fn marks(&self) -> Marks {
        self.memory.lock().marks
    }
}

fn flusher_stopped() -> io::Error {
    io::Error::other("an earlier write to the log failed")
}

/// Whatever arrives during one flush shares the next. After a failure nothing more is written:
/// the kernel may have dropped the pages, and a second flush would succeed without them.
fn flush_in_groups(mut segments: Segments, flushes: &mpsc::Receiver<Flush>) {
    while let Ok(first) = flushes.recv() {
        let mut group: Vec<Flush> = [first].into_iter().chain(flushes.try_iter()).collect();
        let records: Vec<Record> = group.iter_mut().flat_map(|f| f.records.drain(..)).collect();
        let failure = segments.write(&records).and_then(|()| segments.tidy()).err();
        for flush in group {
            (flush.done)(failure.as_ref().map_or(Ok(()), |e| Err(io::Error::other(e.to_string()))));
        }
        if failure.is_some() {
            return;
        }
        segments.vouch();
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        Ok(self.memory.lock().range(range).cloned().map(Entry::from).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        let fits = |entry: &&LogEntry| {
            let had_room = bytes < MESSAGE_BYTES;
            if let Payload::Batch(batch) = &entry.payload {
                bytes += batch.len();
            }
            had_room
        };
        Ok(self
            .memory
            .lock()
            .range(start..end)
            .take_while(fits)
            .cloned()
            .map(Entry::from)
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.marks().vote.map(Vote::from))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.lock();

        Ok(LogState {
            last_purged_log_id: memory.marks.purged.map(LogId::from),
            last_log_id: memory.last().map(LogId::from),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(Record::Marks(Marks { vote: Some((*vote).into()), ..self.marks() })).await
    }

    /// Rides with the next flush. An older value only leaves more for the leader to tell.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.memory.lock().marks.committed = committed.map(Into::into);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.marks().committed.map(LogId::from))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let records = entries.into_iter().map(|entry| Record::Entry(entry.into())).collect();
        self.submit(records, |result| flushed.io_completed(result))
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        self.write(Record::Truncate(last_kept.map_or(0, |last| last.index + 1))).await
    }

    /// Raft sends no heartbeat until this returns, so it does not wait for a slow disk.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.submit(
            vec![Record::Marks(Marks { purged: Some(through.into()), ..self.marks() })],
            drop,
        )
    }
}

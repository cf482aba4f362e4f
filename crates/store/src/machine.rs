//! Applies committed entries to the ledger, and publishes each new state.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use rota_format::decode;
use rota_format::file::{self, AtPath};
use rota_ledger::{Applied, Batch, Ledger};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;

use crate::raft::{self, LogId, Snapshot, SnapshotMeta, StoredMembership, Types};
use crate::snapshot::{self, SnapshotFile};
use crate::{History, Reserve, StoreError};

/// A snapshot is due when the log has grown by this much, and by a quarter of the last snapshot.
/// So memory, disk use and restart time follow the ledger's size, and each entry pays a fixed share.
const LOG_GROWTH_BYTES: usize = 2 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// In a catch-up they share one copy of what they change, and one trip to another thread.
const ENTRIES_AT_ONCE: usize = 16;
/// Changing so many jobs takes about a heartbeat.
const LONG_QUEUE: usize = 5000;

/// This node's copy of the ledger.
#[derive(Clone, Debug, Default)]
pub struct Replica {
    pub ledger: Ledger,
    /// The index of the last entry in it.
    pub index: Option<u64>,
}

pub struct Machine {
    ledger: Ledger,
    meta: SnapshotMeta,
    published: watch::Sender<Arc<Replica>>,
    log_bytes: usize,
    snapshot_due: Arc<Notify>,
    disk: Arc<Disk>,
}

struct Disk {
    history: Arc<History>,
    file: SnapshotFile,
    snapshot_bytes: AtomicUsize,
    reserve: Reserve,
}

pub struct Builder {
    ledger: Ledger,
    meta: SnapshotMeta,
    disk: Arc<Disk>,
}

/// One command may touch every job, as a new policy does. With a long queue that is done on another
/// thread, or no heartbeat would go out meanwhile.
pub async fn work_on<T: Send + 'static>(
    mut ledger: Ledger,
    work: impl FnOnce(&mut Ledger) -> T + Send + 'static,
) -> io::Result<(Ledger, T)> {
    let is_long = ledger.job_count() > LONG_QUEUE;
    let run = move || {
        let outcome = work(&mut ledger);
        (ledger, outcome)
    };
    Ok(if is_long { spawn_blocking(run).await? } else { run() })
}

impl Disk {
    fn save(&self, contents: &[u8]) -> Result<(), StoreError> {
        // Once the log is purged, no replay can bring back the jobs that finished in it.
        self.history.flush()?;
        self.snapshot_bytes.store(contents.len(), Relaxed);
        Ok(self.reserve.spend(|| self.file.save_if_newer(contents))?)
    }
}

impl Machine {
    pub(crate) fn open(
        path: &Path,
        history: History,
        reserve: Reserve,
    ) -> Result<Self, StoreError> {
        let contents = file::read_if_present(path)?;
        let (meta, ledger) = match &contents {
            Some(saved) => {
                (snapshot::read_meta(saved).at(path)?, snapshot::read_ledger(saved).at(path)?)
            }
            None => (SnapshotMeta::default(), Ledger::default()),
        };
        let disk = Disk {
            history: Arc::new(history),
            file: SnapshotFile::new(path, meta.last_log_id),
            snapshot_bytes: contents.map_or(0, |saved| saved.len()).into(),
            reserve,
        };
        let machine = Self {
            ledger,
            meta,
            published: watch::Sender::default(),
            log_bytes: 0,
            snapshot_due: Arc::default(),
            disk: Arc::new(disk),
        };
        machine.publish();
        Ok(machine)
    }

    pub fn replica(&self) -> watch::Receiver<Arc<Replica>> {
        self.published.subscribe()
    }

    /// A job is here before it is missing from a published ledger, unless that came in a snapshot.
    pub fn history(&self) -> Arc<History> {
        self.disk.history.clone()
    }

    pub fn snapshot_due(&self) -> Arc<Notify> {
        self.snapshot_due.clone()
    }

    fn publish(&self) {
        let index = self.meta.last_log_id.map(|id| id.index);
        self.published.send_replace(Arc::new(Replica { ledger: self.ledger.clone(), index }));
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut replies = Vec::new();
        let mut chunks = entries.try_chunks(ENTRIES_AT_ONCE);
        while let Some(chunk) = chunks.try_next().await.map_err(|error| error.1)? {
            let (mut batches, mut responders) = (Vec::new(), Vec::new());
            for (entry, responder) in chunk {
                self.meta.last_log_id = Some(entry.log_id);
                match entry.payload {
                    // Skipping a batch that cannot be read would let the replicas drift apart.
                    EntryPayload::Normal(bytes) => {
                        batches.push(decode::<Batch>(&bytes)?);
                        responders.push(responder);
                        self.log_bytes += bytes.len() + ENTRY_OVERHEAD_BYTES;
                        continue;
                    }
                    EntryPayload::Membership(members) => {
                        self.meta.last_membership =
                            StoredMembership::new(Some(entry.log_id), members);
                    }
                    EntryPayload::Blank => {}
                }
                replies.extend(responder.map(|responder| (responder, Vec::new())));
            }
            let history = self.history();
            let apply = move |ledger: &mut Ledger| {
                let applied = batches.iter().map(|batch| ledger.apply(batch));
                Vec::from_iter(applied.map(|Applied { verdicts, finished }| {
                    history.add(finished);
                    verdicts
                }))
            };
            let outcomes;
            (self.ledger, outcomes) = work_on(self.ledger.clone(), apply).await?;
            for (verdicts, responder) in outcomes.into_iter().zip(responders) {
                replies.extend(responder.map(|responder| (responder, verdicts)));
            }
            // A long catch-up must not keep the heartbeats waiting.
            tokio::task::coop::consume_budget().await;
        }
        // Whoever hears of a write must be able to read it.
        self.publish();
        replies.into_iter().for_each(|(responder, verdicts)| responder.send(verdicts));
        if self.log_bytes > LOG_GROWTH_BYTES.max(self.disk.snapshot_bytes.load(Relaxed) / 4) {
            self.log_bytes = 0;
            self.snapshot_due.notify_one();
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { ledger: self.ledger.clone(), meta: self.meta.clone(), disk: self.disk.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, contents: Vec<u8>) -> io::Result<()> {
        let disk = self.disk.clone();
        let install = move || {
            let ledger = snapshot::read_ledger(&contents).at(&disk.file.path)?;
            disk.save(&contents).map(|()| ledger)
        };
        self.ledger = spawn_blocking(install).await??;
        self.meta = meta.clone();
        self.log_bytes = 0;
        self.publish();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let path = self.disk.file.path.clone();
        let read = move || file::read_if_present(&path)?.map(raft::snapshot_from).transpose();
        match spawn_blocking(read).await? {
            Ok(snapshot) => Ok(snapshot),
            Err(error) => {
                tracing::warn!(%error, "replacing a damaged snapshot");
                self.get_snapshot_builder().await.build_snapshot().await.map(Some)
            }
        }
    }
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        // This may be the last copy of many jobs, which take long to free.
        let (ledger, meta, disk) =
            (std::mem::take(&mut self.ledger), self.meta.clone(), self.disk.clone());
        let build = move || {
            let contents = snapshot::encode(&meta, &ledger);
            disk.save(&contents)?;
            Ok(Snapshot { meta, snapshot: contents })
        };
        spawn_blocking(build).await?
    }
}

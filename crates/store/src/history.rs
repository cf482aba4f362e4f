//! Finished jobs, in SQLite. The history grows without bound, so it is not part of a snapshot:
//! a node fetches what it lacks from its peers.
//!
//! Only `add`, `recent` and `has_news` return without touching the disk.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rota_format::file::{Fault, FileError, Format};
use rota_ledger::{Finished, Job};
use rota_model::JobId;
use rusqlite::{Connection, ErrorCode, Params, params};
use tokio::sync::Notify;

use crate::{HISTORY, MayBeFull, Reserve, move_aside};
use parking_lot::Mutex;

/// SQLite has no checksums of its own, so each row's record is sealed like a file.
pub(crate) const RECORD: Format = Format { magic: *b"rota job", version: 1 };
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"rota");
const SCHEMA_VERSION: u32 = 1;
/// rota reads only `id`, `serial` and `record`. The rest is for people who query the file.
const SCHEMA: &str = "
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        serial INTEGER NOT NULL UNIQUE,
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        state TEXT NOT NULL,
        tasks INTEGER NOT NULL,
        submitted_ms INTEGER NOT NULL,
        started_ms INTEGER,
        ended_ms INTEGER,
        record BLOB NOT NULL
    ) STRICT";
const PAGE_ROWS: usize = 2000;
const PAGE_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct HistoryError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Format(#[from] Fault),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("damaged records were dropped, and are being fetched from other nodes")]
    Dropped,
}

impl HistoryError {
    /// The damage is gone, and has left a gap.
    pub fn is_repaired(&self) -> bool {
        matches!(self.cause, Cause::Dropped)
    }
}

impl Cause {
    fn is_damage(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        matches!(error, rusqlite::Error::InvalidColumnType(..))
            || matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            )
    }
}

impl MayBeFull for Cause {
    /// SQLite says only "I/O error" when it cannot grow its shared memory's file.
    fn is_full(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
    }
}

pub struct History {
    dir: PathBuf,
    /// Jobs that are not in the database yet. Until a snapshot, the log can make them again.
    unwritten: Mutex<BTreeMap<JobId, Finished>>,
    news: Notify,
    database: Mutex<Database>,
}

struct Database {
    connection: Connection,
    /// Every serial up to this one is known to be there.
    whole_through: u64,
    forgotten: u64,
}

/// SQLite's integers are signed.
fn integer(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl History {
    pub(crate) fn open(dir: &Path) -> Result<Self, HistoryError> {
        let connection = Reserve::of(dir).spend(|| match connect(dir) {
            Err(cause) if cause.is_damage() => start_over(dir, &cause),
            connected => connected,
        });
        let connection =
            connection.map_err(|cause| HistoryError { path: dir.join(HISTORY[0]), cause })?;
        let database = Mutex::new(Database { connection, whole_through: 0, forgotten: 0 });
        Ok(Self { dir: dir.into(), unwritten: Mutex::default(), news: Notify::new(), database })
    }

    pub fn add(&self, jobs: Vec<Finished>) {
        if !jobs.is_empty() {
            self.unwritten.lock().extend(jobs.into_iter().map(|done| (done.job.id, done)));
            self.news.notify_one();
        }
    }

    /// Returns when there may be something to flush.
    pub async fn has_news(&self) {
        self.news.notified().await;
    }

    /// Finds a job that has only just finished.
    pub fn recent(&self, id: JobId) -> Option<Arc<Job>> {
        let unwritten = self.unwritten.lock();
        let (_, Finished { job, .. }) = unwritten.range(..=id).next_back()?;
        job.covers(id).then(|| job.clone())
    }

    /// The job that had this id, or reserved it for a task.
    pub fn find(&self, id: JobId) -> Result<Option<Arc<Job>>, HistoryError> {
        if let Some(job) = self.recent(id) {
            return Ok(Some(job));
        }
        let before = self.select("id <= ? ORDER BY id DESC LIMIT 1", [integer(id.0)])?;
        Ok(before.into_iter().map(|finished| finished.job).find(|job| job.covers(id)))
    }

    /// Returns once all that was added is on the disk.
    pub fn flush(&self) -> Result<(), HistoryError> {
        self.write_out()
            .or_else(|error| if error.is_repaired() { self.write_out() } else { Err(error) })
    }

    /// A page at a time, since the daemon's thread and readers wait for these locks.
    fn write_out(&self) -> Result<(), HistoryError> {
        let mut after = JobId(0);
        loop {
            let later = (Bound::Excluded(after), Bound::Unbounded);
            let jobs = Vec::from_iter(
                self.unwritten.lock().range(later).take(PAGE_ROWS).map(|(_, it)| it.clone()),
            );
            let Some(last) = jobs.last() else { return Ok(()) };
            after = last.job.id;
            self.with_database(|database| Ok(insert(&mut database.connection, &jobs)?))?;
            let mut unwritten = self.unwritten.lock();
            jobs.iter().for_each(|finished| drop(unwritten.remove(&finished.job.id)));
        }
    }

    /// The next few jobs in order of id, of those that had finished by serial `through`.
    pub fn page_after(&self, id: JobId, through: u64) -> Result<Vec<Finished>, HistoryError> {
        self.flush()?;
        // The plus keeps SQLite from sorting the whole table by way of the other index.
        self.select("id > ? AND +serial <= ? ORDER BY id", [id.0, through].map(integer))
    }

    /// The last few that had finished by serial `through`, newest first.
    pub fn page_through(&self, through: u64) -> Result<Vec<Finished>, HistoryError> {
        self.flush()?;
        self.select("serial <= ? ORDER BY serial DESC LIMIT 256", [integer(through)])
    }

    /// The first few of these serials that are here.
    pub fn page_of(&self, serials: RangeInclusive<u64>) -> Result<Vec<Finished>, HistoryError> {
        self.flush()?;
        let bounds = [*serials.start(), *serials.end()].map(integer);
        self.select("serial BETWEEN ? AND ? ORDER BY serial", bounds)
    }

    /// Deletes the jobs that had finished by this serial.
    pub fn forget_through(&self, serial: u64) -> Result<(), HistoryError> {
        self.with_database(|database| {
            if database.forgotten < serial {
                database
                    .connection
                    .execute("DELETE FROM jobs WHERE serial <= ?", [integer(serial)])?;
            }
            database.forgotten = database.forgotten.max(serial);
            database.whole_through = database.whole_through.max(serial);
            Ok(())
        })
    }

    /// The first run of missing serials above `after`, up to `through`.
    pub fn first_gap(
        &self,
        after: u64,
        through: u64,
    ) -> Result<Option<RangeInclusive<u64>>, HistoryError> {
        self.flush()?;
        self.with_database(|Database { connection, whole_through, .. }| {
            let sql = "SELECT serial FROM jobs WHERE serial > ? ORDER BY serial";
            let mut statement = connection.prepare_cached(sql)?;
            let (mut present, mut last_missing) = (after.max(*whole_through), through);
            for serial in statement.query_map([integer(present)], |row| row.get(0))? {
                let serial = i64::cast_unsigned(serial?);
                if serial > present + 1 {
                    last_missing = through.min(serial - 1);
                    break;
                }
                present = serial;
            }
            if after <= *whole_through {
                *whole_through = present;
            }
            Ok(Some(present + 1..=last_missing).filter(|gap| !gap.is_empty()))
        })
    }

    fn select(
        &self,
        filter: &str,
        values: impl Params + Copy,
    ) -> Result<Vec<Finished>, HistoryError> {
        self.with_database(|database| {
            let sql = format!("SELECT id, record FROM jobs WHERE {filter}");
            let mut statement = database.connection.prepare_cached(&sql)?;
            let mut rows = statement.query(values)?;
            let (mut page, mut damaged, mut bytes) = (Vec::new(), Vec::<i64>::new(), 0);
            while page.len() < PAGE_ROWS
                && bytes < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let record: Vec<u8> = row.get(1)?;
                bytes += record.len();
                match RECORD.unseal(&record) {
                    Ok(finished) => page.push(finished),
                    Err(_) => damaged.push(row.get(0)?),
                }
            }
            drop(rows);
            for id in &damaged {
                tracing::warn!(job = id, "dropping a damaged record from the history");
                database.connection.execute("DELETE FROM jobs WHERE id = ?", [id])?;
                database.whole_through = 0;
            }
            if damaged.is_empty() { Ok(page) } else { Err(Cause::Dropped) }
        })
    }

    fn with_database<T>(
        &self,
        mut work: impl FnMut(&mut Database) -> Result<T, Cause>,
    ) -> Result<T, HistoryError> {
        let database = &mut *self.database.lock();
        let attempt = || match work(database) {
            Err(cause) if cause.is_damage() => {
                // The old connection must go first, or it would delete the new one's files.
                database.connection = Connection::open_in_memory()?;
                *database = Database {
                    connection: start_over(&self.dir, &cause)?,
                    whole_through: 0,
                    forgotten: 0,
                };
                Err(Cause::Dropped)
            }
            done => done,
        };
        let done = Reserve::of(&self.dir).spend(attempt);
        done.map_err(|cause| HistoryError { path: self.dir.join(HISTORY[0]), cause })
    }
}

fn start_over(dir: &Path, damage: &Cause) -> Result<Connection, Cause> {
    tracing::warn!("the history is damaged, and will be fetched from other nodes: {damage}");
    move_aside(dir, &HISTORY)?;
    connect(dir)
}

fn connect(dir: &Path) -> Result<Connection, Cause> {
    let connection = Connection::open(dir.join(HISTORY[0]))?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => connection.execute_batch(&format!(
            "BEGIN; {SCHEMA}; PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = {SCHEMA_VERSION}; COMMIT"
        ))?,
        SCHEMA_VERSION => {}
        found => return Err(Fault::Version { found, known: SCHEMA_VERSION }.into()),
    }
    Ok(connection)
}

/// A replay of the log brings the same jobs again.
fn insert(connection: &mut Connection, jobs: &[Finished]) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for finished @ Finished { serial, job } in jobs {
        let sql = "INSERT OR IGNORE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        transaction.prepare_cached(sql)?.execute(params![
            integer(job.id.0),
            integer(*serial),
            job.owner(),
            job.spec.name,
            job.state().name(),
            job.spec.task_count(),
            integer(job.submitted_at.0),
            job.past.started_at.map(|time| integer(time.0)),
            job.past.ended_at.map(|time| integer(time.0)),
            RECORD.seal(finished),
        ])?;
    }
    transaction.commit()
}

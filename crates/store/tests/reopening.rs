//! What is on the disk after a kill, a torn write, or damage.
#![cfg(test)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder};
use rota_ledger::testing::Lab;
use rota_model::api::Verb;
use rota_model::{JobId, NodeId};
use rota_store::raft::{Ballot, Entry, LogId, Position};
use rota_store::{LogStore, Machine, StoreError};

fn open(dir: &Path) -> Result<(LogStore, Machine), StoreError> {
    rota_store::create(dir)?;
    rota_store::open(dir)
}

fn id(term: u64, index: u64) -> LogId {
    Position { term, leader: NodeId(1), index }.into()
}

fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    Entry {
        log_id: id(term, index),
        payload: EntryPayload::Normal(vec![index as u8 | 1; bytes].into()),
    }
}

async fn ids(log: &mut LogStore) -> Vec<LogId> {
    log.try_get_log_entries(..).await.unwrap().iter().map(|entry| entry.log_id).collect()
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir.join("raft-log")).unwrap().map(|f| f.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Votes, appends and purges without end, and prints each index once it is said to be flushed.
async fn write_until_killed(dir: &Path) {
    let (mut log, _) = open(dir).unwrap();
    let start = log.get_log_state().await.unwrap().last_log_id.map_or(0, |last| last.index + 1);
    for index in start..u64::MAX {
        log.save_vote(&Ballot { term: index, node: NodeId(1), committed: true }.into())
            .await
            .unwrap();
        log.blocking_append([entry(1, index, 200_000)]).await.unwrap();
        if index >= 30 {
            log.purge(id(1, index - 30)).await.unwrap();
        }
        println!("\nflushed {index}");
    }
}

#[tokio::test]
async fn what_was_flushed_is_there_after_each_kill() {
    const WRITER: &str = "ROTA_TEST_WRITE_TO";
    if let Some(dir) = std::env::var_os(WRITER) {
        return write_until_killed(dir.as_ref()).await;
    }
    let dir = tempfile::tempdir().unwrap();
    // A log that is purged beyond its snapshot counts as damaged.
    let (_, mut machine) = open(dir.path()).unwrap();
    let far = Entry { log_id: id(1, 1 << 40), payload: EntryPayload::Blank };
    machine.apply(futures_util::stream::iter([Ok((far, None))])).await.unwrap();
    machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
    for round in 0..15 {
        let mut writer = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "what_was_flushed_is_there_after_each_kill", "--nocapture"])
            .env(WRITER, dir.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut flushed =
            lines.filter_map(|line| line.strip_prefix("flushed ")?.parse::<u64>().ok());
        let before = flushed.nth(round).unwrap();
        writer.kill().unwrap();
        writer.wait().unwrap();
        let last = flushed.last().unwrap_or(before);

        let (mut log, _) = open(dir.path()).unwrap();
        assert!(log.read_vote().await.unwrap().unwrap().leader_id.term >= last);
        let wanted = last.saturating_sub(25)..=last;
        let expected: Vec<_> = wanted.clone().map(|index| entry(1, index, 200_000)).collect();
        assert_eq!(log.try_get_log_entries(wanted).await.unwrap(), expected);
    }
    assert!(segments(dir.path()).len() <= 4, "purged segments are deleted");
}

#[tokio::test]
async fn a_truncation_holds_across_segments() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, _) = open(dir.path()).unwrap();
    for index in 0..4 {
        log.blocking_append([entry(1, index, 3 << 20)]).await.unwrap();
    }
    log.truncate_after(Some(id(1, 0))).await.unwrap();
    log.save_committed(Some(id(1, 0))).await.unwrap();
    log.blocking_append([entry(2, 1, 10)]).await.unwrap();
    drop(log);

    let (mut log, _) = open(dir.path()).unwrap();
    assert_eq!(ids(&mut log).await, [id(1, 0), id(2, 1)]);
    assert_eq!(log.read_committed().await.unwrap(), Some(id(1, 0)));

    drop(log);
    fs::remove_file(&segments(dir.path())[1]).unwrap();
    assert!(open(dir.path()).is_err(), "a missing segment is noticed");
}

#[tokio::test]
async fn a_torn_last_write_is_dropped_but_damage_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, _) = open(dir.path()).unwrap();
    for index in 0..3 {
        log.blocking_append([entry(1, index, 1000)]).await.unwrap();
    }
    drop(log);
    // Waits for the last write, and cuts the file to its blocks.
    drop(open(dir.path()).unwrap());
    let path = segments(dir.path()).remove(0);
    let whole = fs::read(&path).unwrap();
    // The last block is the empty one that follows a flush.
    let end = whole.len() - 18;

    // After a power cut, any sectors of the last write may be missing.
    for lost in [end - 500..end + 1, end - 600..end - 100] {
        let mut torn = whole[..=end].to_vec();
        torn[lost].fill(0);
        // Waits for the last write.
        drop(open(dir.path()).unwrap());
        fs::write(&path, torn).unwrap();
        let (mut log, _) = open(dir.path()).unwrap();
        assert_eq!(ids(&mut log).await, [id(1, 0), id(1, 1)]);
        log.blocking_append([entry(2, 2, 10)]).await.unwrap();
        drop(log);
        let (mut log, _) = open(dir.path()).unwrap();
        assert_eq!(ids(&mut log).await, [id(1, 0), id(1, 1), id(2, 2)]);
    }

    for at in [1500, end - 100] {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        fs::write(&path, damaged).unwrap();
        let error = open(dir.path()).err().unwrap().to_string();
        assert!(error.contains("0000000001.log: the file is damaged"), "{error}");
    }
}

#[tokio::test]
async fn a_snapshot_reopens_with_its_history_and_leaves_a_newcomer_a_gap() {
    let mut lab = Lab::new(&[2]);
    for words in ["array=1-3", "", "", ""] {
        lab.submit(words);
    }
    for job in [5, 1, 4] {
        lab.control("ana", Verb::Cancel, JobId(job)).unwrap();
    }
    let dir = tempfile::tempdir().unwrap();
    let (_, mut machine) = open(dir.path()).unwrap();
    let entries = (0..).zip(&lab.log).map(|(index, batch)| {
        let payload = EntryPayload::Normal(rota_format::encode(batch).into());
        Ok((Entry { log_id: id(1, index), payload }, None))
    });
    machine.apply(futures_util::stream::iter(entries)).await.unwrap();
    let snapshot = machine.get_snapshot_builder().await.build_snapshot().await.unwrap();

    let (_, reopened) = open(dir.path()).unwrap();
    let history = reopened.history();
    assert_eq!(reopened.replica().borrow().ledger, lab.ledger);
    assert_eq!(history.find(JobId(3)).unwrap().unwrap().id, JobId(1));
    assert_eq!(history.find(JobId(6)).unwrap(), None);
    assert_eq!(history.first_gap(0, 3).unwrap(), None);

    let elsewhere = tempfile::tempdir().unwrap();
    let (_, mut newcomer) = open(elsewhere.path()).unwrap();
    newcomer.install_snapshot(&snapshot.meta, snapshot.snapshot).await.unwrap();
    for (fetched, gap) in [(2..=2, Some(1..=1)), (1..=1, Some(3..=3)), (1..=3, None)] {
        newcomer.history().add(history.page_of(fetched).unwrap());
        assert_eq!(newcomer.history().first_gap(0, 3).unwrap(), gap);
    }

    let mut damaged = fs::read(dir.path().join("snapshot")).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(dir.path().join("snapshot"), damaged).unwrap();
    assert!(open(dir.path()).is_err());
}

//! openraft's own checks of a log store and a state machine.

use std::io;

use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use rota_ledger::testing::Lab;
use rota_ledger::{Ledger, Verdict};
use rota_model::NodeId;
use rota_model::api::Verb;
use rota_store::raft::{Entry, Position, Types};
use rota_store::{LogStore, Machine};
use tempfile::TempDir;

struct Builder(Lab);

impl StoreBuilder<Types, LogStore, Machine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Types>> {
        let dir = tempfile::tempdir().expect("a temporary folder");
        rota_store::create(dir.path()).expect("a folder");
        let (log, machine) = rota_store::open(dir.path()).expect("an empty store");
        Ok((dir, log, machine))
    }
}

impl ApplicationStoreBuilder<Types, LogStore, Machine, TempDir> for Builder {
    type State = Ledger;

    fn entries(&self) -> Vec<Entry> {
        let entries = (0..).zip(&self.0.log).map(|(index, batch)| Entry {
            log_id: Position { term: 1, leader: NodeId(1), index }.into(),
            payload: EntryPayload::Normal(rota_format::encode(batch).into()),
        });
        entries.collect()
    }

    fn expected_responses(&self) -> Vec<Vec<Verdict>> {
        let mut ledger = Ledger::default();
        self.0.log.iter().map(|batch| ledger.apply(batch).verdicts).collect()
    }

    fn expected_state(&self) -> Ledger {
        self.0.ledger.clone()
    }

    async fn read_state(&self, machine: &mut Machine) -> io::Result<Ledger> {
        Ok(machine.replica().borrow().ledger.clone())
    }
}

#[tokio::test]
async fn log_suite() {
    Suite::test_all(Builder(Lab::default())).await.unwrap();
}

#[tokio::test]
async fn application_suite() {
    let mut lab = Lab::new(&[2, 2]);
    let (first, second) = (lab.submit("array=1-5"), lab.submit(""));
    lab.grant(first, 2);
    lab.control("bo", Verb::Cancel, second).unwrap_err();
    lab.control("ana", Verb::Cancel, second).unwrap();
    ApplicationSuite::test_all(&Builder(lab)).await.unwrap();
}

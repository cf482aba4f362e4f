//! Telling a client of each job that changes.

use std::time::Duration;

use rota_format::Sender;
use rota_model::api::{Reading, Reply};
use tokio::time::sleep;

use super::{Conversation, Halt};
use crate::node::changed;
use crate::quorum::Read;
use crate::views;

/// Changes within this time are told as one.
const PERIOD: Duration = Duration::from_millis(100);
const PAGE_JOBS: usize = 500;

impl Conversation {
    /// The first page is empty, and says that nothing from then on is missed.
    pub(super) async fn watch(&self, tx: &mut Sender) -> Result<Reply, Halt> {
        let (Read { ledger: mut known, at, .. }, mut replica) =
            (self.node.read().await, self.node.replica.clone());
        tx.send(&Reply::Jobs(Reading { value: Vec::new(), at, stale: None })).await?;
        loop {
            let ledger = replica.borrow_and_update().ledger.clone();
            let (mut jobs, mut through) = (Vec::new(), ledger.finished_jobs());
            while through > known.finished_jobs() {
                let page = self.node.finished_through(&ledger, through).await?;
                through = page.last().map_or(0, |last| last.serial - 1);
                jobs.extend(
                    page.into_iter()
                        .filter(|it| it.serial > known.finished_jobs())
                        .map(|it| it.job),
                );
            }
            jobs.reverse();
            jobs.extend(ledger.jobs_changed_since(&known));
            for some in jobs.chunks(PAGE_JOBS) {
                let value = some.iter().map(|job| views::job(&ledger, job, None, None)).collect();
                tx.send(&Reply::Jobs(Reading { value, at: ledger.now(), stale: None })).await?;
            }
            known = ledger;
            sleep(PERIOD).await;
            changed(&mut replica).await;
        }
    }
}

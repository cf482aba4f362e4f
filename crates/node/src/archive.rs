//! Keeps the history of finished jobs flushed and whole, and finds jobs in it.

use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rota_ledger::{Finished, Job, Ledger};
use rota_model::api::Failure;
use rota_model::{JobId, Refusal, Target};
use rota_store::{History, HistoryError};
use tokio::time::{sleep, timeout};

use crate::node::Node;
use crate::peers::Call;
use crate::{NodeError, blocking};

/// Jobs that finish within this time share a transaction. Until then the log has them.
const GATHER: Duration = Duration::from_millis(200);
const GAP_CHECK: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Archive {
    history: Arc<History>,
    fetching: tokio::sync::Mutex<()>,
}

impl Archive {
    pub fn new(history: Arc<History>) -> Self {
        Self { history, fetching: Default::default() }
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&History) -> T + Send + 'static,
    ) -> T {
        let history = self.history.clone();
        blocking(move || work(&history)).await
    }
}

pub(crate) fn unreadable(error: HistoryError) -> Failure {
    Failure::Unavailable(error.to_string())
}

pub(crate) async fn maintain(node: Arc<Node>) -> Result<Infallible, NodeError> {
    let flush = async {
        loop {
            node.archive.history.has_news().await;
            sleep(GATHER).await;
            node.archive.with(History::flush).await?;
        }
    };
    let complete = async {
        loop {
            let through = node.ledger().finished_jobs();
            let missing = node.complete_history(through).await?;
            sleep(GAP_CHECK).await;
            if missing == 0 {
                node.until(|ledger| (ledger.finished_jobs() > through).then_some(())).await;
            }
        }
    };
    tokio::select! {
        failed = flush => failed,
        failed = complete => failed,
    }
}

impl Node {
    /// The job as of `ledger`, finished or not.
    pub async fn find_job(&self, ledger: &Ledger, target: Target) -> Result<Arc<Job>, Failure> {
        let id = target.id;
        if !ledger.has_issued(id) {
            return Err(Refusal::NoSuchJob(target).into());
        }
        if let Some(job) = ledger.job(id).cloned().or_else(|| self.archive.history.recent(id)) {
            return Ok(job);
        }
        if let Some(job) = self.find_finished(ledger, id).await? {
            return Ok(job);
        }
        let missing = self.complete_history(ledger.finished_jobs()).await.map_err(unreadable)?;
        self.find_finished(ledger, id).await?.ok_or_else(|| {
            if missing == 0 {
                return Refusal::NoSuchJob(target).into();
            }
            Failure::Unavailable(format!(
                "job {id} has ended, and its record is only on nodes that are down; see `rota status`"
            ))
        })
    }

    async fn find_finished(&self, ledger: &Ledger, id: JobId) -> Result<Option<Arc<Job>>, Failure> {
        self.read_history(ledger, move |history| history.find(id)).await
    }

    /// The next few jobs in order of id, of those that had finished in `ledger`.
    pub async fn finished_after(
        &self,
        ledger: &Ledger,
        after: JobId,
    ) -> Result<Vec<Arc<Job>>, Failure> {
        let through = ledger.finished_jobs();
        let page =
            self.read_history(ledger, move |history| history.page_after(after, through)).await?;
        Ok(page.into_iter().map(|finished| finished.job).collect())
    }

    /// The last few up to a serial, newest first.
    pub async fn finished_through(
        &self,
        ledger: &Ledger,
        serial: u64,
    ) -> Result<Vec<Finished>, Failure> {
        self.read_history(ledger, move |history| history.page_through(serial)).await
    }

    /// What turns out to be damaged is fetched anew, and then read.
    async fn read_history<T: Send + 'static>(
        &self,
        ledger: &Ledger,
        read: impl Fn(&History) -> Result<T, HistoryError> + Copy + Send + 'static,
    ) -> Result<T, Failure> {
        loop {
            match self.archive.with(read).await {
                Err(error) if error.is_repaired() => {}
                done => return done.map_err(unreadable),
            }
            self.complete_history(ledger.finished_jobs()).await.map_err(unreadable)?;
        }
    }

    /// Fetches the jobs that finished in a part of the log that this node never saw. Returns how
    /// many no peer could give.
    pub async fn complete_history(&self, through: u64) -> Result<u64, HistoryError> {
        let _one_at_a_time = self.archive.fetching.lock().await;
        let (forgotten, mut missing) = (self.ledger().forgotten_jobs(), 0);
        let mut after = forgotten;
        loop {
            let first_gap = move |history: &History| {
                history.forget_through(forgotten).and_then(|()| history.first_gap(after, through))
            };
            let gap = match self.archive.with(first_gap).await {
                Err(error) if error.is_repaired() => continue,
                gap => gap?,
            };
            let Some(gap) = gap else { return Ok(missing) };
            match self.fetch(&gap).await {
                Some(page) => self.archive.history.add(page),
                None => {
                    missing += gap.end() - gap.start() + 1;
                    after = *gap.end();
                }
            }
        }
    }

    /// The first page that any peer has.
    async fn fetch(&self, serials: &RangeInclusive<u64>) -> Option<Vec<Finished>> {
        let call = Call::History(serials.clone());
        let mut answers: FuturesUnordered<_> = (self.peers().into_iter())
            .map(|peer| timeout(FETCH_TIMEOUT, self.ask::<Vec<Finished>>(peer, &call)))
            .collect();
        while let Some(answer) = answers.next().await {
            if let Ok(Ok(page)) = answer
                && !page.is_empty()
            {
                return Some(page);
            }
        }
        None
    }
}

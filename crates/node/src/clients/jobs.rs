//! Showing jobs, and waiting for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rota_format::Sender;
use rota_ledger::Job;
use rota_model::api::{Failure, Reading, Reply};
use rota_model::{Audience, JobView, Refusal, Target, Transfer, Usage};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Conversation, Halt};
use crate::node::changed;
use crate::peers::Call;
use crate::quorum::Read;
use crate::{blocking, views};

const USAGE_TIMEOUT: Duration = Duration::from_millis(300);
const PROGRESS_PERIOD: Duration = Duration::from_millis(100);
/// A job that was submitted a moment ago reaches this node's copy within this time.
const REPLICATION_TIME: Duration = Duration::from_millis(20);

impl Conversation {
    pub(super) async fn show(&self, target: Target, with_outlook: bool) -> Result<Reply, Halt> {
        let read = self.node.read().await;
        let job = self.find(&read, target).await?;
        let task = job.task_named(target)?;
        Ok(self.explain(read, job, task, with_outlook).await)
    }

    pub(super) async fn explain(
        &self,
        read: Read,
        job: Arc<Job>,
        task: Option<u32>,
        with_outlook: bool,
    ) -> Reply {
        let caller = self.node.caller(&self.visitor, read.ledger.policy()).await;
        let is_waiting = !job.queued.is_empty();
        let (live, transfer) = self.live_usage(&read, &job, task).await;
        let explain = move || {
            let reasons = is_waiting.then(|| read.reasons());
            let mut view = views::job(&read.ledger, &job, task, reasons.as_ref());
            let mut detail = views::detail(&read.ledger, &job, task, &caller);
            let is_wanted = with_outlook && view.reason.is_some();
            detail.outlook =
                reasons.filter(|_| is_wanted).map(|reasons| reasons.outlook(&job, task));
            let running = read.ledger.grants_for(&job, task).map(|(_, it)| it.run_time(read.at));
            (detail.usage, detail.run_time) =
                (detail.usage.and(live), running.fold(detail.run_time, Duration::saturating_add));
            detail.transfer = transfer.filter(|_| detail.private.is_some());
            view.detail = Some(detail);
            views::note_absence(&mut view, &read, &job, task);
            Reply::Job(read.label(view))
        };
        if is_waiting { blocking(explain).await } else { explain() }
    }

    /// What the job's running tasks have used and carried, as far as their boxes answer.
    pub(super) async fn live_usage(
        &self,
        read: &Read,
        job: &Job,
        task: Option<u32>,
    ) -> (Usage, Option<Transfer>) {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (id, grant) in read.ledger.grants_for(job, task) {
            grant.keepers().for_each(|(node, _)| by_node.entry(node).or_default().push(id));
        }
        let present = by_node.into_iter().filter(|(node, _)| read.present.contains_key(node));
        let answers = present.map(|(node, grants)| {
            timeout(USAGE_TIMEOUT, async move {
                match node == self.node.id {
                    true => self.node.usage_here(&grants).await,
                    false => self.node.ask(node, &Call::Usage(grants)).await.unwrap_or_default(),
                }
            })
        });
        let (usages, transfers): (Vec<_>, Vec<_>) =
            join_all(answers).await.into_iter().flatten().unzip();
        (
            usages.into_iter().fold(Usage::default(), Usage::and),
            transfers.into_iter().flatten().reduce(Transfer::and),
        )
    }

    /// Straight to the keepers, since a signal that came twice would not be the same.
    pub(super) async fn signal(
        &self,
        target: Target,
        signal: u8,
        audience: Audience,
    ) -> Result<Reply, Halt> {
        let (node, read) = (&self.node, self.node.read().await);
        let job = self.find(&read, target).await?;
        job.check_access(&node.caller(&self.visitor, read.ledger.policy()).await)?;
        let task = job.task_named(target)?;
        let grants: Vec<_> = read
            .ledger
            .grants_for(&job, task)
            .filter(|(_, it)| task.is_none_or(|task| it.tasks.first() == Some(task)))
            .collect();
        Refusal::invalid_unless(
            !grants.is_empty(),
            &format!("job {target} is not running; see `rota why {target}`"),
        )?;
        for (id, on) in grants
            .into_iter()
            .flat_map(|(id, grant)| grant.keepers().map(move |(on, _)| (id, on)))
            .collect::<Vec<_>>()
        {
            let is_taken = match on == node.id {
                true => node.signal_here(id, signal, audience).await.is_ok(),
                false => node.ask(on, &Call::Signal(id, signal, audience)).await.unwrap_or(false),
            };
            if !is_taken {
                let text = format!(
                    "job {target} cannot be reached on {} just now; try again",
                    read.ledger.node_name(on)
                );
                return Err(Failure::Unavailable(text).into());
            }
        }
        Ok(Reply::End)
    }

    /// Without a quorum, a job that this node has not heard of may exist all the same.
    pub(super) async fn find(&self, read: &Read, target: Target) -> Result<Arc<Job>, Failure> {
        match &read.leader {
            Err(no_quorum) if !read.ledger.has_issued(target.id) => Err(Failure::Unavailable(
                format!("this node knows no job {target}, but may be behind: {no_quorum}"),
            )),
            _ => self.node.find_job(&read.ledger, target).await,
        }
    }

    /// Finds a job without a linearizable read if it can. That is enough for following it, since
    /// an end is final.
    pub(super) async fn catch_up_to(&self, target: Target) -> Result<Arc<Job>, Failure> {
        let issued = self.node.until(|ledger| ledger.has_issued(target.id).then(|| ledger.clone()));
        match timeout(REPLICATION_TIME, issued).await {
            Ok(ledger) => self.node.find_job(&ledger, target).await,
            Err(_) => self.find(&self.node.read().await, target).await,
        }
    }

    /// Returns the view of the job's end. Until then, `progress` gets its changes.
    pub(super) async fn wait(
        &self,
        target: Target,
        mut progress: Option<&mut Sender>,
    ) -> Result<Reply, Halt> {
        let task = self.catch_up_to(target).await?.task_named(target)?;
        let mut replica = self.node.replica.clone();
        let (mut told, mut tell_at) = (None, Instant::now() + PROGRESS_PERIOD);
        loop {
            let current = replica.borrow_and_update().clone();
            let ledger = &current.ledger;
            let reply = |value| Reply::Job(Reading { value, at: ledger.now(), stale: None });
            let job = self.node.find_job(ledger, target).await?;
            if job.is_finished() || task.is_some_and(|task| job.ending_of(task).is_some()) {
                let caller = self.node.caller(&self.visitor, ledger.policy()).await;
                let detail = Some(views::detail(ledger, &job, task, &caller));
                return Ok(reply(JobView { detail, ..views::job(ledger, &job, task, None) }));
            }
            let has_news =
                progress.is_some() && !told.as_ref().is_some_and(|told| Arc::ptr_eq(told, &job));
            tokio::select! {
                biased;
                () = sleep_until(tell_at), if has_news => {}
                () = changed(&mut replica) => continue,
            }
            if let Some(tx) = &mut progress {
                tx.send(&reply(views::job(ledger, &job, task, None))).await?;
            }
            (told, tell_at) = (Some(job), Instant::now() + PROGRESS_PERIOD);
        }
    }
}

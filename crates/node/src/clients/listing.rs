//! Listing jobs, a page at a time.

use std::collections::{BTreeMap, BTreeSet};

use rota_format::Sender;
use rota_ledger::{Caller, Job, NEVER};
use rota_model::api::{Failure, Query, Reply, Since};
use rota_model::{JobId, JobView, Refusal, TaskSet, Timestamp};
use rota_planner::Reasons;

use super::{Conversation, Halt};
use crate::archive::unreadable;
use crate::quorum::Read;
use crate::{blocking, views};

const PAGE_ROWS: usize = 500;

struct Pages<'a> {
    read: &'a Read,
    query: &'a Query,
    reasons: Reasons,
    /// None unless details are wanted.
    caller: Option<Caller>,
    since: Timestamp,
    /// How many more rows there may be of jobs that neither run nor are booked.
    room: u64,
    page: Vec<JobView>,
    tx: &'a mut Sender,
}

impl Conversation {
    pub(super) async fn list(&self, query: Query, tx: &mut Sender) -> Result<Reply, Halt> {
        let read = self.node.read().await;
        let (reasons, read) = blocking(move || (read.reasons(), read)).await;
        let ledger = &read.ledger;
        let caller = match query.with_detail {
            true => Some(self.node.caller(&self.visitor, ledger.policy()).await),
            false => None,
        };
        let since = query.ended_within.map_or(NEVER, |span| Since::Ago(span).seen_from(read.at));
        let room = query.most.map_or(u64::MAX, u64::from);
        let mut pages = Pages {
            read: &read,
            query: &query,
            reasons,
            caller,
            since,
            room,
            page: Vec::new(),
            tx,
        };
        if query.targets.is_empty() {
            if query.ended_within.is_some() {
                self.list_finished(&mut pages).await?;
            }
            pages.room = room;
            let mut jobs = ledger.jobs();
            while pages.room > 0
                && let Some(job) = jobs.next()
            {
                pages.add(job, None).await?;
            }
            let next = jobs.next().map_or(JobId(u64::MAX), |job| job.id);
            let active = ledger
                .grants()
                .map(|(_, grant)| grant.job)
                .chain(ledger.bookings().map(|(job, _)| job.id));
            for id in active.collect::<BTreeSet<_>>().split_off(&next) {
                let Some(job) = ledger.job(id) else { continue };
                pages.add(job, None).await?;
            }
        } else {
            self.list_named(&mut pages).await?;
        }
        pages.send().await.map(|()| Reply::End)
    }

    async fn list_finished(&self, pages: &mut Pages<'_>) -> Result<(), Halt> {
        let ledger = &pages.read.ledger;
        let mut through = ledger.finished_jobs();
        match self.node.complete_history(through).await.map_err(unreadable)? {
            0 => {}
            missing => pages.tx.send(&Reply::Missing(missing)).await?,
        }
        while let finished = self.node.finished_through(ledger, through).await?
            && let Some(last) = finished.last()
        {
            for done in &finished {
                pages.add(&done.job, None).await?;
            }
            through = if last.job.past.ended_at < Some(pages.since) || pages.room == 0 {
                0
            } else {
                last.serial - 1
            };
        }
        Ok(())
    }

    async fn list_named(&self, pages: &mut Pages<'_>) -> Result<(), Halt> {
        let mut found = BTreeMap::new();
        for &target in &pages.query.targets {
            let job = match self.node.find_job(&pages.read.ledger, target).await {
                Err(Failure::Refused(Refusal::NoSuchJob(_))) => continue,
                job => job?,
            };
            let Ok(task) = job.task_named(target) else { continue };
            let (_, named) = found.entry(job.id).or_insert((job, Some(TaskSet::default())));
            *named = named.take().zip(task).map(|(mut named, task)| {
                named.insert(task);
                named
            });
        }
        for (job, named) in found.values() {
            pages.add(job, named.as_ref()).await?;
        }
        Ok(())
    }
}

impl Pages<'_> {
    async fn add(&mut self, job: &Job, named: Option<&TaskSet>) -> Result<(), Halt> {
        let ledger = &self.read.ledger;
        let is_active = !job.grants.is_empty() || job.booking.is_some();
        if !is_active && self.room == 0 {
            return Ok(());
        }
        for (task, indexes) in views::rows(ledger, job, self.query, named, self.since) {
            if !is_active || task.is_some_and(|task| job.ending_of(task).is_some()) {
                let Some(room) = self.room.checked_sub(1) else {
                    if is_active { continue } else { break }
                };
                self.room = room;
            }
            let mut view = views::job(ledger, job, task, Some(&self.reasons));
            views::note_absence(&mut view, self.read, job, task);
            view.detail =
                self.caller.as_ref().map(|caller| views::detail(ledger, job, task, caller));
            view.indexes = indexes.map(Box::new);
            self.page.push(view);
            if self.page.len() == PAGE_ROWS {
                self.send().await?;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn send(&mut self) -> Result<(), Halt> {
        let page = self.read.label(std::mem::take(&mut self.page));
        Ok(self.tx.send(&Reply::Jobs(page)).await?)
    }
}

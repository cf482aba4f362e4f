//! Backups.

use std::sync::Arc;

use rota_format::file::{self, Fault, Format};
use rota_format::{Receiver, Sender, decode_large, encode};
use rota_ledger::{Action, Job, Ledger, Page};
use rota_model::api::{Failure, LogPosition, Reply, Restored};
use rota_model::{JobId, Name, Policy, Refusal, RequestId, Reservation, Service};
use rota_transport::{random, sha256};
use serde::{Deserialize, Serialize};

use super::{Conversation, Halt};
use crate::archive::unreadable;
use crate::blocking;

/// A `Cover`, then each `Page` as `Some`, then `None`. It holds no keys.
pub(crate) const FORMAT: Format = Format { magic: *b"rotaback", version: 1 };

#[derive(Serialize, Deserialize)]
pub(crate) struct Cover {
    policy: Policy,
    last_job_id: JobId,
    drained: Vec<(String, Service)>,
    reservations: Vec<(Name, Reservation)>,
}

fn read(contents: &[u8]) -> Result<(Cover, Vec<Page>), Fault> {
    let mut blocks = FORMAT.blocks(contents)?;
    let mut next = || blocks.next().ok_or(Fault::Damaged(blocks.offset()));
    let (cover, mut pages) = (decode_large(next()?)?, Vec::new());
    while let Some(page) = decode_large(next()?)? {
        pages.push(page);
    }
    Ok((cover, pages))
}

impl Conversation {
    /// A backup holds every user's scripts, and a restore can make jobs for any user.
    pub(super) fn check_runs_cluster(&self) -> Result<(), Refusal> {
        Refusal::invalid_unless(self.visitor.runs_cluster, "only root may do this")
    }

    /// Works without a quorum too, when it is most wanted.
    pub(super) async fn back_up(&self, tx: &mut Sender) -> Result<Reply, Halt> {
        self.check_runs_cluster()?;
        let (node, ledger) = (&self.node, self.node.read().await.ledger);
        let drained = ledger
            .members()
            .filter(|(_, member)| matches!(member.service, Service::Drained { .. }));
        let cover = Cover {
            policy: ledger.policy().clone(),
            last_job_id: ledger.last_job_id(),
            reservations: ledger
                .reservations()
                .map(|(name, it)| (name.clone(), it.clone()))
                .collect(),
            drained: drained
                .map(|(_, member)| (member.host.name.clone(), member.service.clone()))
                .collect(),
        };
        tx.send(&Reply::Output(FORMAT.seal(&cover).into(), LogPosition::default())).await?;
        match node.complete_history(ledger.finished_jobs()).await.map_err(unreadable)? {
            0 => {}
            missing => tx.send(&Reply::Missing(missing)).await?,
        }
        let mut after = JobId(0);
        while let finished = node.finished_after(&ledger, after).await?
            && let Some(last) = finished.last()
        {
            after = last.id;
            send_pages(&ledger, finished, tx).await?;
        }
        send_pages(&ledger, ledger.jobs().cloned().collect(), tx).await?;
        send_block(None, tx).await?;
        Ok(Reply::End)
    }

    /// Adds what the cluster lacks, so it can be repeated, and undoes nothing that jobs have done.
    pub(super) async fn restore(&self, rx: &mut Receiver) -> Result<Restored, Halt> {
        self.check_runs_cluster()?;
        let contents = rx.recv_bulk().await?;
        let (cover, mut pages) = blocking(move || read(&contents))
            .await
            .map_err(|fault| Refusal::Invalid(format!("that is no whole backup: {fault}")))?;
        let ledger = self.node.read().await.fresh()?.ledger;
        let mut restored = Restored::default();
        for page in &mut pages {
            for job in std::mem::take(&mut page.jobs) {
                if self.knows(&ledger, &job).await? {
                    restored.known += 1;
                    continue;
                }
                *(if job.is_finished() { &mut restored.finished } else { &mut restored.held }) += 1;
                page.jobs.push(job);
            }
        }

        let reserve =
            Action::SetIdsAside { seen: ledger.last_job_id(), through: cover.last_job_id };
        let drained =
            cover.drained.into_iter().filter(|(node, _)| ledger.member_named(node).is_some());
        let drains = drained.map(|(node, service)| Action::SetService { node, service });
        for action in [reserve, Action::SetPolicy(cover.policy.into())].into_iter().chain(drains) {
            self.act(RequestId(random()), action).await?;
        }
        for (name, reservation) in cover.reservations {
            match self
                .act(RequestId(random()), Action::SetReservation(name, Some(reservation)))
                .await
            {
                // It is over, or is of boxes that this cluster lacks.
                Ok(_) | Err(Failure::Refused(_)) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        for page in pages.into_iter().filter(|page| !page.jobs.is_empty()) {
            // Two restores at once then add each page once.
            let mut id = RequestId([0; 16]);
            id.0.copy_from_slice(&sha256(&encode(&page)).0[..16]);
            self.act(id, Action::Restore(page)).await?;
        }
        Ok(restored)
    }

    /// Fails if the cluster has given the job's id to another.
    async fn knows(&self, ledger: &Ledger, job: &Job) -> Result<bool, Failure> {
        match self.node.find_job(ledger, job.id.into()).await {
            Err(Failure::Refused(Refusal::NoSuchJob(_))) => Ok(false),
            Ok(ours)
                if (ours.id, ours.submitted_at, &ours.owner())
                    == (job.id, job.submitted_at, &job.owner()) =>
            {
                Ok(true)
            }
            Ok(_) => Err(Refusal::Invalid(format!(
                "this cluster has a job {} of its own; restore into the backup's cluster, or into \
                 one that has had no jobs",
                job.id
            ))
            .into()),
            Err(failure) => Err(failure),
        }
    }
}

async fn send_pages(ledger: &Ledger, jobs: Vec<Arc<Job>>, tx: &mut Sender) -> Result<(), Halt> {
    let mut jobs = jobs.into_iter();
    while let Some(page) = ledger.page(&mut jobs) {
        send_block(Some(page), tx).await?;
        tokio::task::yield_now().await;
    }
    Ok(())
}

async fn send_block(page: Option<Page>, tx: &mut Sender) -> Result<(), Halt> {
    let mut block = Vec::new();
    file::push_block(&mut block, &page);
    Ok(tx.send(&Reply::Output(block.into(), LogPosition::default())).await?)
}

//! A forced recovery, and jobs that come back from a backup.

use rota_model::{Cause, JobId, NodeId, Refusal};

use super::ensure_current;
use crate::{Job, Ledger, Page};

/// The old cluster may have issued ids that the survivor never heard of.
const ID_JUMP: u64 = 10_000_000;
/// Far from overflowing, and still exact in a JSON number.
const LAST_JOB_ID: u64 = 1 << 52;

impl Ledger {
    /// Leaves `survivor` as the only member, and holds every job.
    pub(super) fn recover(&mut self, survivor: NodeId) {
        for (id, grant) in self.state.grants.clone().into_iter() {
            if grant.node != survivor || grant.crew.is_some() {
                self.release(id);
                self.change_job(grant.job, |job| job.disown(id, &grant));
            }
        }
        self.rebook_after(&Cause::Outage, |ledger| {
            ledger.state.jobs.clone().keys().for_each(|id| ledger.change_job(*id, Job::hold_over));
        });
        for id in self.state.members.clone().keys().filter(|id| **id != survivor) {
            self.remove_member(*id);
        }
        self.state.invitations.clear();
        self.state.counters.job_ids = (self.state.counters.job_ids / ID_JUMP + 2) * ID_JUMP;
    }

    pub(super) fn set_ids_aside(&mut self, seen: JobId, through: JobId) -> Result<(), Refusal> {
        Refusal::invalid_unless(through.0 < LAST_JOB_ID, "the backup's job ids are too large")?;
        if seen < through {
            let is_quiet = self.last_job_id() == seen;
            Refusal::invalid_unless(is_quiet, "a job was submitted meanwhile; try again")?;
            self.state.counters.job_ids = through.0;
        }
        Ok(())
    }

    /// Only a node can tell whether a finished job had one of these ids, so that is not checked.
    pub(super) fn restore(&mut self, page: &Page) -> Result<(), Refusal> {
        let is_whole = |job: &Job| {
            job.is_finished() || job.contents().all(|digest| page.contents.contains_key(digest))
        };
        ensure_current(page.jobs.iter().all(|job| self.has_issued(job.id)))?;
        let are_whole = page.jobs.iter().all(|job| job.grants.is_empty() && is_whole(job));
        Refusal::invalid_unless(are_whole, "the backup has a job that is not whole")?;
        for job in &page.jobs {
            let last = JobId(job.id.0 + u64::from(job.spec.task_count()).saturating_sub(1));
            let is_taken =
                self.job(job.id).is_some() || self.state.jobs.range(job.id..=last).next().is_some();
            if is_taken || !self.has_issued(last) {
                continue;
            }
            let mut job = Job::clone(job);
            job.renumber_nodes(|node| {
                self.id_for(page.nodes.get(&node).map_or("", String::as_str))
            });
            self.add_job(job, |digest| page.contents.get(digest).cloned());
        }
        Ok(())
    }

    /// An id that goes by this name, which is that of a former node if no member has it.
    fn id_for(&mut self, name: &str) -> NodeId {
        let former =
            || self.state.former.iter().find(|(_, other)| *other == name).map(|(id, _)| *id);
        self.member_named(name).map(|(id, _)| id).or_else(former).unwrap_or_else(|| {
            self.state.counters.nodes += 1;
            let id = NodeId(self.state.counters.nodes);
            self.state.former.insert(id, name.into());
            id
        })
    }
}

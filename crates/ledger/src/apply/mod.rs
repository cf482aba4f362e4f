//! How commands change the ledger. Each checks all that it needs before it changes anything.

mod grants;
mod members;
mod recovery;
mod requests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rota_model::api::Outcome;
use rota_model::{Blob, Digest, JobId, NodeId, Refusal, Timestamp};

use crate::{Batch, Command, Finished, Job, Ledger};

pub type Verdict = Result<Outcome, Refusal>;

#[derive(Debug)]
pub struct Applied {
    /// One for each command.
    pub verdicts: Vec<Verdict>,
    /// These have left the ledger. The caller must keep them.
    pub finished: Vec<Finished>,
}

impl Ledger {
    pub fn apply(&mut self, batch: &Batch) -> Applied {
        self.begin_batch(batch.time, batch.age);
        let verdicts = batch.commands.iter().map(|command| self.execute(command)).collect();
        Applied { verdicts, finished: std::mem::take(&mut self.retired) }
    }

    /// With `execute`, lets the leader try a batch on a copy while it is still putting it together.
    pub fn begin_batch(&mut self, time: Timestamp, age: Duration) {
        self.retired.clear();
        self.state.age = self.state.age.max(age);
        self.state.replies.forget_old(self.state.age);
        self.state.now = time;
    }

    pub fn execute(&mut self, command: &Command) -> Verdict {
        match command {
            Command::Request { id, caller, action } => return self.request(*id, caller, action),
            Command::Admit { secret, trust, newcomer, in_place_of } => {
                return self.admit(secret, trust, newcomer, *in_place_of).map(Outcome::Admitted);
            }
            Command::Found { charter, node, newcomer } => self.found(charter, *node, newcomer)?,
            Command::Dismiss(node) => self.dismiss(*node)?,
            Command::Pardon => self.pardon(),
            Command::Announce { node, host } => self.announce(*node, host)?,
            Command::Suspect(node) => self.suspect(*node)?,
            Command::Grant(placement) => self.place(placement)?,
            Command::Report { node, life, grant, progress } => {
                // An earlier daemon may have handed back a grant that a later one has launched.
                ensure_current(self.member(*node).is_some_and(|member| member.host.life == *life))?;
                self.report(*node, *grant, progress)?;
            }
            Command::ExtendLeases => self.extend_leases(),
            Command::Expire { grant, suspicion } => self.expire(*grant, *suspicion)?,
        }
        Ok(Outcome::Done)
    }

    fn add_job(&mut self, job: Job, supply: impl Fn(&Digest) -> Option<Blob>) {
        self.state.usage.add(&job, supply);
        if job.is_startable() {
            self.index.set_startable(&job, true);
        }
        self.state.jobs.insert(job.id, Arc::new(job));
    }

    /// The boxes that a job shuns are part of its shape, so it moves to another queue.
    fn change_shunned(&mut self, id: JobId, change: impl FnOnce(&mut BTreeSet<NodeId>)) {
        let Some(job) = self.state.jobs.get_mut(&id).map(Arc::make_mut) else { return };
        self.index.set_startable(job, false);
        change(&mut job.shunned);
        self.index.set_startable(job, job.is_startable());
    }

    /// The way to change a job: it keeps the queues true, and retires a job that is done.
    fn change_job(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        let Some(shared) = self.state.jobs.get_mut(&id) else { return };
        let job = Arc::make_mut(shared);
        let was_startable = job.is_startable();
        change(job);
        if job.is_startable() != was_startable {
            self.index.set_startable(job, !was_startable);
        }
        if job.is_finished() {
            job.ended_at.get_or_insert(self.state.now);
            self.state.usage.remove(job);
            self.state.counters.finished_jobs += 1;
            let serial = self.state.counters.finished_jobs;
            self.retired.extend(self.state.jobs.remove(&id).map(|job| Finished { serial, job }));
        }
    }
}

fn ensure_current(holds: bool) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Outdated) }
}

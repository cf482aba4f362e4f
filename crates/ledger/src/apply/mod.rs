//! How commands change the ledger. Each checks all that it needs before it changes anything.

mod grants;
mod members;
mod requests;

use std::sync::Arc;

use rota_model::api::Outcome;
use rota_model::{JobId, Refusal, Timestamp};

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
        self.begin_batch(batch.time);
        let verdicts = batch.commands.iter().map(|command| self.execute(command)).collect();
        Applied { verdicts, finished: std::mem::take(&mut self.retired) }
    }

    /// With `execute`, lets the leader try a batch on a copy while it is still putting it together.
    pub fn begin_batch(&mut self, time: Timestamp) {
        self.retired.clear();
        self.state.replies.advance(time.since(self.state.now));
        self.state.now = time;
    }

    pub fn execute(&mut self, command: &Command) -> Verdict {
        match command {
            Command::Request { id, caller, action } => return self.request(*id, caller, action),
            Command::Admit { invitation, trust, key, host } => {
                return self.admit(invitation, trust, *key, host).map(Outcome::Admitted);
            }
            Command::Found { charter, key, host } => self.found(charter, *key, host)?,
            Command::Announce { node, host } => self.announce(*node, host)?,
            Command::Suspect(node) => self.suspect(*node)?,
            Command::Grant(placement) => self.place(placement)?,
            Command::Report { node, grant, progress } => self.report(*node, *grant, progress)?,
            Command::ExtendLeases => self.extend_leases(),
            Command::Expire { grant, suspicion } => self.expire(*grant, *suspicion)?,
        }
        Ok(Outcome::Done)
    }

    /// The only way to change a job: it keeps the queues true, and retires a job that is done.
    fn change_job(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        let Some(shared) = self.state.jobs.get_mut(&id) else { return };
        let job = Arc::make_mut(shared);
        let was_startable = job.is_startable();
        change(job);
        if job.is_startable() != was_startable {
            self.index.set_startable(job, !was_startable);
        }
        if job.is_finished() {
            job.ended_at = Some(self.state.now);
            for digest in job.script.iter().chain([&job.environment]) {
                self.state.contents.release(digest);
            }
            self.state.counters.finished_jobs += 1;
            let serial = self.state.counters.finished_jobs;
            self.retired.extend(self.state.jobs.remove(&id).map(|job| Finished { serial, job }));
        }
    }
}

fn ensure_current(holds: bool) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Outdated) }
}

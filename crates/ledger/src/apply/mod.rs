//! How commands change the ledger. Each checks all that it needs before it changes anything, or works
//! on a copy.

mod control;
mod dependencies;
mod edits;
mod figures;
mod grants;
mod leases;
mod members;
mod notices;
mod preemption;
mod promises;
mod recovery;
mod reports;
mod requests;
mod settings;
mod steps;
mod worth;

use std::sync::Arc;
use std::time::Duration;

use rota_model::api::Outcome;
use rota_model::{Blob, Cause, Digest, JobId, Refusal, Timestamp};

pub(crate) use self::dependencies::News;
use crate::index::Filing;
use crate::{Account, Batch, Command, Finished, Job, Ledger};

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
        self.turn_pages(time);
        self.state.now = time;
        while let Some(&(at, id)) = self.index.alarms.get_min()
            && at <= time
        {
            self.change_job(id, |job| job.is_early = false);
        }
        self.spread_news();
    }

    /// A copy that has been brought forward to `time`.
    pub fn at(&self, time: Timestamp) -> Self {
        let mut copy = self.clone();
        copy.begin_batch(time, self.age());
        copy
    }

    pub fn execute(&mut self, command: &Command) -> Verdict {
        let verdict = self.dispatch(command);
        self.spread_news();
        verdict
    }

    fn dispatch(&mut self, command: &Command) -> Verdict {
        match command {
            Command::Request { id, caller, action } => return self.request(*id, caller, action),
            Command::Admit { secret, trust, newcomer, in_place_of } => {
                return self.admit(secret, trust, newcomer, *in_place_of).map(Outcome::Admitted);
            }
            Command::Found { charter, node, newcomer } => self.found(charter, *node, newcomer)?,
            Command::RemoveNode(node) => self.remove_node(*node)?,
            Command::Pardon => self.pardon(),
            Command::Announce { node, host } => self.announce(*node, host)?,
            Command::Suspect(node) => self.suspect(*node)?,
            Command::Grant(placement) => self.place(placement, false)?,
            Command::Switch { victims, taker } => self.switch(victims, taker)?,
            Command::Resume(grant) => self.resume(*grant)?,
            Command::Evict { victims, job, start, sites } => {
                self.evict(victims, (*job, *start, sites))?
            }
            Command::Waited(waits) => {
                waits.iter().for_each(|(cell, it)| {
                    self.count(
                        cell.clone(),
                        it.iter().map(|(figure, amount)| (figure.clone(), amount)),
                    )
                });
            }
            Command::ExpireJob(job) => self.lapse(*job)?,
            Command::Counted(license, census) => {
                ensure_current(
                    self.policy().licenses.get(license).is_some_and(|it| it.probe.is_some()),
                )?;
                self.state.censuses.insert(license.clone(), census.clone());
            }
            Command::Report { node, life, grant, progress } => {
                // An earlier daemon may have handed back a grant that a later one has launched.
                ensure_current(self.member(*node).is_some_and(|member| member.host.life == *life))?;
                self.report(*node, *grant, progress)?;
            }
            Command::Book { job, start, sites } => self.book(*job, *start, sites)?,
            Command::Noticed { through } => self.forget_notices(*through),
            Command::Void { job, absent } => self.void(*job, *absent)?,
            Command::ExtendLeases => self.extend_leases(),
            Command::ExpireLease { grant, suspicion } => self.expire(*grant, *suspicion)?,
        }
        Ok(Outcome::Done)
    }

    fn add_job(&mut self, mut job: Job, supply: impl Fn(&Digest) -> Option<Blob>) {
        job.waited.set(job.is_startable(), self.now());
        self.state.share_spec(&mut job);
        self.state.storage.add(&job, supply);
        let policy = &self.state.policy;
        self.index.refile(job.id, &Filing::default(), &Filing::of(&job, policy), policy);
        let (id, is_finished, has_endings) =
            (job.id, job.is_finished(), !job.past.uncounted.is_empty());
        self.state.accounts.entry(job.shape.user.clone()).or_default();
        self.state.jobs.insert(id, Arc::new(job));
        if is_finished || has_endings {
            self.change_job(id, |_| {});
        }
    }

    /// The way to change a job: it keeps the index true, tells those that wait for the job, and
    /// retires one that is done.
    fn change_job(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        let is_watched = self.has_dependents(id);
        let (now, policy) = (self.state.now, &self.state.policy);
        let Some(shared) = self.state.jobs.get_mut(&id) else { return };
        let watched = is_watched.then(|| shared.clone());
        let job = Arc::make_mut(shared);
        let (before, was_held_back) = (Filing::of(job, policy), job.is_blocked() && !job.is_early);
        let was = (job.past.started_at.is_some(), job.past.ended_at.is_some());
        change(job);
        job.waited.set(job.is_startable(), now);
        if was_held_back && !job.is_blocked() {
            job.waiting_since = now;
        }
        if let Some(booking) = job.booking.clone().filter(|_| !job.is_startable()) {
            job.booking = None;
            if !job.queued.is_empty() {
                job.void(&booking, Cause::Withdrawn);
            }
        }
        let (is_finished, uncounted) = (job.is_finished(), job.past.take_untold());
        let uncounted: Vec<_> = uncounted.into_iter().map(|it| (job.shape.clone(), it)).collect();
        let after = if is_finished { Filing::default() } else { Filing::of(job, policy) };
        self.index.refile(id, &before, &after, policy);
        if is_finished {
            job.past.ended_at.get_or_insert(now);
            job.gate = None;
            self.state.storage.remove(job);
        }
        // One that comes from a backup has ended long ago.
        let is_news = if is_finished { !was.1 } else { !was.0 && job.past.started_at.is_some() };
        let job = (is_news || is_watched).then(|| shared.clone());
        self.news.extend(watched.zip(job.clone()).map(|(before, job)| News::between(&before, job)));
        job.iter().filter(|_| is_news).for_each(|job| self.announce_job(job));
        uncounted
            .into_iter()
            .for_each(|(shape, (ending, tasks))| self.count_ending(&shape, ending, tasks.into()));
        if is_finished {
            self.state.counters.finished_jobs += 1;
            let serial = self.state.counters.finished_jobs;
            let job = self.state.jobs.remove(&id);
            job.iter()
                .filter(|job| is_news && job.spec.worth.is_some())
                .for_each(|job| self.settle_stake(job));
            self.retired.extend(job.map(|job| Finished { serial, job }));
        }
    }

    fn account_mut(&mut self, user: &Arc<str>) -> &mut Account {
        Arc::make_mut(self.state.accounts.entry(user.clone()).or_default())
    }
}

fn ensure_current(holds: bool) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Outdated) }
}

use std::sync::Arc;
use std::time::Duration;

use rota_model::api::{Outcome, Verb};
use rota_model::{Digest, Figure, InvitationView, JobId, Refusal, RequestId, Trust};

use super::ensure_current;
use crate::{Action, Caller, Cell, Job, Ledger, NewJob, Shape, Verdict};

impl Ledger {
    pub(super) fn request(&mut self, id: RequestId, caller: &Caller, action: &Action) -> Verdict {
        if let Some(verdict) = self.state.replies.get(&id) {
            return verdict;
        }
        let verdict = self.act(caller, action);
        if !matches!(verdict, Err(Refusal::Outdated | Refusal::Retired(_))) {
            self.state.replies.insert(id, &verdict, self.state.age);
        }
        verdict
    }

    fn act(&mut self, caller: &Caller, action: &Action) -> Verdict {
        if let Trust::User(owner) = &self.charter().ok_or(Refusal::Outdated)?.trust
            && *owner != caller.user
        {
            return Err(Refusal::PrivateCluster(owner.clone()));
        }
        action.check()?;
        match action {
            Action::Submit(new) => return self.submit(caller, new).map(Outcome::Submitted),
            Action::Control(verb @ (Verb::Suspend | Verb::Resume | Verb::Requeue), targets) => {
                return self.control_running(
                    caller,
                    *verb,
                    targets.iter().map(|target| (*target, u64::MAX)),
                );
            }
            Action::Suspend(targets) => {
                return self.control_running(caller, Verb::Suspend, targets.iter().copied());
            }
            Action::Control(verb, targets) => return self.control_queued(caller, *verb, targets),
            Action::Edit { job, changes, settled } => self.edit(caller, *job, changes, settled)?,
            Action::Step(target, news) => return self.note_step(caller, *target, news),
            _ if !caller.is_admin => return Err(Refusal::AdminOnly),
            Action::AmendPolicy { seen, .. } if seen != self.policy().source() => {
                return Err(Refusal::Invalid("the policy has just changed; try again".into()));
            }
            Action::SetPolicy(policy) | Action::AmendPolicy { policy, .. } => {
                return Ok(Outcome::Affected(self.set_policy(policy).into()));
            }
            Action::SetReservation(name, reservation) => {
                return Ok(Outcome::Affected(
                    self.set_reservation(name, reservation.as_ref())?.into(),
                ));
            }
            Action::Jump(job, reason) => self.jump(caller, *job, reason)?,
            Action::Invite { secret, valid_for } => self.invite(caller, *secret, *valid_for),
            Action::Revoke(secrets) => {
                secrets.iter().for_each(|it| _ = self.state.invitations.remove(it))
            }
            Action::SetService { node, service } => self.set_service(node, service)?,
            Action::SetIdsAside { seen, through } => self.set_ids_aside(*seen, *through)?,
            Action::Restore(page) => self.restore(page)?,
        }
        Ok(Outcome::Done)
    }

    fn invite(&mut self, caller: &Caller, secret: Digest, valid_for: Duration) {
        let now = self.now();
        let new = InvitationView {
            secret,
            by: caller.user.clone(),
            made_at: now,
            expires_at: now + valid_for,
        };
        self.state.invitations =
            self.invitations(now).chain([&new]).map(|it| (it.secret, it.clone())).collect();
    }

    fn submit(&mut self, caller: &Caller, new: &NewJob) -> Result<JobId, Refusal> {
        let implied = self.with_implied_licenses(new);
        let new = implied.as_ref().unwrap_or(new);
        let shape = self.shape_for(caller, new);
        self.check_admissible(&new.spec, &shape)?;
        self.check_queue_room(&shape, new.spec.task_count())?;
        self.state.storage.check_room(&caller.user)?;
        ensure_current(new.contents().all(|content| self.state.storage.can_retain(content)))?;
        let id = JobId(self.state.counters.job_ids + 1);
        let mut job = Job::new(id, shape, new, self.now());
        if !new.spec.after.list.is_empty() {
            job.await_all(self.awaited_by(&job, &new.settled)?);
        }
        if job.spec.worth.is_some() {
            self.check_worth(&job)?;
            self.settle_stake(&job);
        }
        self.count(Cell::of(&job.shape, None), [(Figure::Submitted, new.spec.task_count().into())]);
        self.state.counters.job_ids += u64::from(new.spec.task_count());
        if self.account(&caller.user).is_none_or(|account| account.groups != job.shape.groups) {
            self.account_mut(&job.shape.user).groups = job.shape.groups.clone();
        }
        self.add_job(job, |digest| {
            new.contents().filter(|content| content.digest == *digest).find_map(|c| c.bytes.clone())
        });
        Ok(id)
    }

    /// None if the job runs no program whose license it has not asked for.
    fn with_implied_licenses(&self, new: &NewJob) -> Option<NewJob> {
        let unasked = self.policy().licenses.iter().filter(|(name, license)| {
            !license.implied_by.is_empty() && !new.spec.demand.licenses.contains_key(name)
        });
        let mut unasked = unasked.peekable();
        unasked.peek()?;
        let text = match &new.script {
            Some(script) => {
                String::from_utf8_lossy(script.bytes.as_ref().or(self.content(&script.digest))?)
                    .into_owned()
            }
            None => new.spec.command.join(std::ffi::OsStr::new(" ")).to_string_lossy().into_owned(),
        };
        let mut implied = unasked.filter(|(_, license)| license.is_implied_by(&text)).peekable();
        implied.peek()?;
        let mut new = new.clone();
        for (name, _) in implied {
            Arc::make_mut(&mut new.spec).demand.licenses.insert(name.clone(), 1);
        }
        Some(new)
    }

    /// Jobs that are alike share one.
    fn shape_for(&self, caller: &Caller, new: &NewJob) -> Arc<Shape> {
        let (user, groups) = (caller.user.as_str().into(), caller.groups.as_slice().into());
        let shape = Shape::new(&new.spec, user, groups, self.policy());
        let known = self.index.idle.get_key_value(&shape);
        known.map_or_else(|| Arc::new(shape), |(known, _)| known.clone())
    }
}

//! Budgets, expiry in the queue, and jumping the line.

use std::sync::Arc;

use rota_model::{Credits, Figure, JobId, JobSpec, JobState, Jump, Refusal};

use super::ensure_current;
use crate::{Caller, Cell, Job, Ledger};

impl Ledger {
    /// What is left of it. None if the user has none, and may say what they like.
    pub fn budget(&self, user: &str, groups: &[String]) -> Option<Credits> {
        let whole = self.policy().budget(user, groups)?;
        let staked = self.account(user).map_or(0, |account| {
            let (staked, at) = account.staked;
            let earned = u128::from(whole.0) * self.now().since(at).as_millis()
                / self.policy().value.period.as_millis();
            staked.0.saturating_sub(earned.try_into().unwrap_or(u64::MAX))
        });
        Some(Credits(whole.0.saturating_sub(staked)))
    }

    pub(super) fn check_worth(&self, job: &Job) -> Result<(), Refusal> {
        Refusal::invalid_unless(
            job.expiry().is_none_or(|expiry| expiry > job.waiting_since),
            "the job would expire before it could start; give it less --time, a later --deadline or more --value",
        )?;
        let stake = stake(&job.spec, job.spec.task_count());
        match self.budget(job.owner(), &job.shape.groups) {
            Some(left) if left < stake => Err(Refusal::OverBudget { stake, left }),
            _ => Ok(()),
        }
    }

    /// Takes a new job's stake, or gives back that of a finished job's tasks that never ran.
    pub(super) fn settle_stake(&mut self, job: &Job) {
        let (user, groups) = (&job.shape.user, &job.shape.groups);
        let Some((whole, left)) = self.policy().budget(user, groups).zip(self.budget(user, groups))
        else {
            return;
        };
        let unrun = job
            .past
            .endings
            .iter()
            .filter(|(ending, _)| ending.attempts == 0)
            .map(|(_, tasks)| tasks.len());
        let staked = match job.past.ended_at.is_some() {
            true => (whole.0 - left.0).saturating_sub(stake(&job.spec, unrun.sum()).0),
            false => (whole.0 - left.0).saturating_add(stake(&job.spec, job.spec.task_count()).0),
        };
        let now = self.now();
        self.account_mut(user).staked = (Credits(staked), now);
    }

    pub(super) fn lapse(&mut self, id: JobId) -> Result<(), Refusal> {
        let expiry = self.state.jobs.get(&id).and_then(|job| job.expiry());
        ensure_current(expiry.is_some_and(|expiry| expiry < self.now()))?;
        self.change_job(id, |job| {
            let tasks = job.queued.take(&job.unrun());
            job.give_up(tasks, JobState::Expired);
        });
        Ok(())
    }

    pub(super) fn jump(&mut self, caller: &Caller, id: JobId, reason: &str) -> Result<(), Refusal> {
        let job = self.job(id).filter(|job| !job.queued.is_empty());
        let id = job
            .ok_or_else(|| {
                Refusal::Invalid(format!("job {id} is not waiting; see `rota job {id}`"))
            })?
            .id;
        let cell = self.job(id).map(|job| Cell::of(&job.shape, None));
        cell.into_iter().for_each(|cell| self.count(cell, [(Figure::Jumps, 1)]));
        let jump = Jump { by: caller.user.clone(), reason: reason.into(), at: self.now() };
        self.change_job(id, |job| {
            job.past.jump = Some(jump.into());
            Arc::make_mut(&mut job.shape).jumps = true;
        });
        Ok(())
    }
}

fn stake(spec: &JobSpec, tasks: u32) -> Credits {
    Credits(spec.worth.as_ref().map_or(0, |worth| worth.stake().0).saturating_mul(tasks.into()))
}

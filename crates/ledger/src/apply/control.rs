//! What users do to their jobs: cancel, hold, release, suspend, resume and requeue.

use std::sync::Arc;

use rota_model::api::Verb;
use rota_model::{Cause, Eviction, GrantId, JobId, Refusal, Target};

use crate::Verdict;
use crate::{Caller, ENDLESS, Grant, HORIZON, Ledger, Requeueing, Suspension, Victim, Yield};
use rota_model::TaskSet;
use rota_model::api::Outcome;

impl Ledger {
    pub(super) fn control_queued(
        &mut self,
        caller: &Caller,
        verb: Verb,
        targets: &[Target],
    ) -> Verdict {
        let mut changes = Vec::new();
        let mut unchanged = Vec::new();
        for &target in targets {
            match self.tasks_to(caller, verb, target)? {
                Some(change) => changes.push(change),
                None => unchanged.push(target),
            }
        }
        for (job, tasks) in changes {
            match verb {
                Verb::Cancel => self.cancel(job, &tasks),
                Verb::Hold => self.change_job(job, |job| job.hold.add(&tasks)),
                _ => self.change_job(job, |job| job.hold = job.hold.without(&tasks)),
            }
        }
        Ok(Outcome::Controlled { unchanged })
    }

    /// The tasks that `verb` would change, if any.
    fn tasks_to(
        &self,
        caller: &Caller,
        verb: Verb,
        target: Target,
    ) -> Result<Option<(JobId, TaskSet)>, Refusal> {
        let Some(job) = self.job(target.id) else {
            return match verb {
                _ if !self.has_issued(target.id) => Err(Refusal::NoSuchJob(target)),
                Verb::Hold => Err(Refusal::NotWaiting(target)),
                _ => Ok(None),
            };
        };
        job.check_access(caller)?;
        let tasks = job.task_named(target)?.map_or_else(|| job.all_tasks(), TaskSet::one);
        let meets = |others: &TaskSet| !others.and(&tasks).is_empty();
        let changes = match verb {
            Verb::Cancel => meets(&job.queued) || self.grants_of(job).any(|g| meets(&g.tasks)),
            Verb::Hold if meets(&job.queued) => true,
            Verb::Hold => return Err(Refusal::NotWaiting(target)),
            _ => meets(&job.hold),
        };
        Ok(changes.then_some((job.id, tasks)))
    }

    /// Running tasks keep their resources until their node confirms that they are gone.
    fn cancel(&mut self, id: JobId, tasks: &TaskSet) {
        for grant in self.state.jobs.get(&id).into_iter().flat_map(|job| &job.grants) {
            if let Some(grant) = self.state.grants.get_mut(grant).map(Arc::make_mut) {
                grant.cancelled.add(&grant.tasks.and(tasks));
            }
        }
        self.change_job(id, |job| {
            let queued = job.queued.take(tasks);
            job.cancel(queued);
        });
    }

    /// All or nothing.
    pub(super) fn control_running(
        &mut self,
        caller: &Caller,
        verb: Verb,
        targets: impl Iterator<Item = (Target, u64)>,
    ) -> Verdict {
        let (mut next, mut unchanged) = (self.clone(), Vec::new());
        for (target, held_bytes) in targets {
            unchanged
                .extend((!next.control_one(caller, verb, target, held_bytes)?).then_some(target));
        }
        *self = next;
        Ok(Outcome::Controlled { unchanged })
    }

    /// Returns whether there was anything to do. `held_bytes` is the most that a task has on a box.
    fn control_one(
        &mut self,
        caller: &Caller,
        verb: Verb,
        target: Target,
        held_bytes: u64,
    ) -> Result<bool, Refusal> {
        let Some(job) = self.job(target.id).cloned() else {
            return if self.has_issued(target.id) {
                Ok(false)
            } else {
                Err(Refusal::NoSuchJob(target))
            };
        };
        job.check_access(caller)?;
        let task = job.task_named(target)?;
        let grants = job.grants.iter().filter_map(|id| Some((*id, self.grant(*id)?.clone())));
        let grants: Vec<_> = grants
            .filter(|(_, it)| task.is_none_or(|task| it.tasks.contains(task)) && !it.is_ending())
            .collect();
        let mut has_acted = false;
        for (id, grant) in grants {
            let by_hand = grant.suspension.as_deref().and_then(|it| match &it.cause {
                Yield::ByHand { is_admin, .. } if it.due.is_none() => Some(*is_admin),
                _ => None,
            });
            let is_theirs = caller.is_admin || by_hand != Some(true);
            Refusal::invalid_unless(
                is_theirs,
                "an administrator has suspended the job, and only one may undo that",
            )?;
            match (verb, by_hand) {
                (Verb::Suspend, None) => self.suspend_by_hand(caller, id, &grant, held_bytes)?,
                (Verb::Resume, Some(_)) => self.release_by_hand(id, grant)?,
                (Verb::Requeue, _) => {
                    Refusal::invalid_unless(
                        job.spec.requeue,
                        "the job runs only once, as those of --no-requeue and `rota run` do",
                    )?;
                    let plain = Eviction { checkpoint: None, grace: self.policy().kill_grace };
                    let eviction = self.eviction_of(&grant).unwrap_or(plain);
                    let again = task.or(grant.tasks.first().filter(|_| grant.tasks.len() == 1));
                    self.requeue_grant(id, Requeueing { eviction, to: None, again });
                }
                _ => continue,
            }
            has_acted = true;
        }
        Ok(has_acted)
    }

    /// Nobody knows for how long, so what it keeps has no end.
    fn suspend_by_hand(
        &mut self,
        caller: &Caller,
        id: GrantId,
        grant: &Grant,
        held_bytes: u64,
    ) -> Result<(), Refusal> {
        let is_bounded =
            grant.shape.class_in(self.policy()).is_some_and(|it| it.max_time.is_some());
        Refusal::invalid_unless(
            caller.is_admin || !is_bounded,
            "its class has a `max_time`, so only an administrator may suspend it",
        )?;
        let victim = Victim { grant: id, held_bytes: vec![held_bytes; grant.parts.len()] };
        let voided = self.rebook_after(&Cause::Suspended(grant.job), |ledger| {
            ledger.suspend_on_draft(
                &victim,
                Yield::ByHand { user: caller.user.clone(), is_admin: caller.is_admin },
            );
            if let Some(lifted) = ledger
                .grant(id)
                .map(|it| Grant { until: it.until.max(it.granted_at + ENDLESS), ..it.clone() })
            {
                ledger.revise(id, lifted);
            }
        });
        match voided.first.first() {
            Some(job) if !caller.is_admin => Err(Refusal::Invalid(format!(
                "what it would keep is promised to job {job}; requeue it instead, or ask an administrator"
            ))),
            _ => Ok(()),
        }
    }

    fn release_by_hand(&mut self, id: GrantId, grant: Grant) -> Result<(), Refusal> {
        if self.book_return(id).is_none() {
            // Behind jobs with no end it can only get in line.
            let suspension = grant
                .suspension
                .clone()
                .map(|it| Suspension { due: Some(HORIZON + ENDLESS), ..*it }.into());
            let until = HORIZON + ENDLESS * 2;
            self.revise(id, Grant { suspension, until, ..grant });
        }
        Ok(())
    }
}

//! Numbers a task's steps, and keeps their records.

use rota_model::api::Outcome;
use rota_model::{Refusal, StepNews, StepRecord, Target, limits};

use crate::{Caller, Ledger, Verdict};

impl Ledger {
    pub(super) fn note_step(
        &mut self,
        caller: &Caller,
        target: Target,
        news: &StepNews,
    ) -> Verdict {
        let is_over = || Refusal::Invalid(format!("job {target} is not running"));
        let job = self.job(target.id).ok_or_else(is_over)?;
        job.check_access(caller)?;
        let task = job.task_named(target)?.unwrap_or(0);
        let mut grants = job.grants.iter().filter_map(|id| Some((*id, self.grant(*id)?)));
        let (id, grant) =
            grants.find(|(_, grant)| grant.tasks.contains(task)).ok_or_else(is_over)?;
        let (mut grant, now) = (grant.clone(), self.now());
        let step = match news {
            StepNews::Ended { number, exit } => {
                self.change_job(grant.job, |job| {
                    job.past
                        .steps
                        .get_mut(&(task, *number))
                        .into_iter()
                        .for_each(|step| step.end = Some((now, *exit)));
                });
                return Ok(Outcome::Done);
            }
            StepNews::Began(step) => StepRecord { started_at: now, end: None, ..step.clone() },
        };
        let is_own =
            |name: &String| grant.parts.iter().any(|part| self.node_name(part.node) == *name);
        Refusal::invalid_unless(
            step.nodes.len() <= grant.parts.len() && step.nodes.iter().all(is_own),
            "a step runs only on its job's boxes",
        )?;
        let number = grant
            .last_step
            .filter(|(of, _)| *of == task)
            .map_or(0, |(_, last)| last.saturating_add(1));
        grant.last_step = Some((task, number));
        self.change_job(grant.job, |job| {
            // Those of an earlier attempt.
            let stale: Vec<_> = job
                .past
                .steps
                .range((task, number)..=(task, u32::MAX))
                .map(|(key, _)| *key)
                .collect();
            stale.iter().for_each(|key| _ = job.past.steps.remove(key));
            if job.past.steps.len() < limits::RECORDS_PER_JOB {
                job.past.steps.insert((task, number), step);
            }
        });
        self.revise(id, grant);
        Ok(Outcome::Numbered(number))
    }
}

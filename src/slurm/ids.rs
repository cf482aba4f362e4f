//! Ids of jobs, tasks and steps, as Slurm's commands take them.

use rota_model::{Target, host_list};

use super::job::{Job, Step};
use crate::error::{Error, Result};
use crate::inside::step::Allocation;

/// A job or a task, and perhaps a step of it.
#[derive(Clone)]
pub struct Id {
    pub target: Target,
    pub step: Option<String>,
}

impl Id {
    pub fn is_of(&self, job: &Job) -> bool {
        let target = job.view.target;
        self.target == target
            || (self.target.index.is_none() && [target.id, job.number()].contains(&self.target.id))
    }
}

/// Lists like `12,13_5,14_[1-3],15.0`.
pub fn parse_ids(lists: &[String]) -> Result<Vec<Id>> {
    let mut ids = Vec::new();
    for item in lists.iter().flat_map(|list| host_list::items(list)) {
        let wrong = || Error::Usage(format!("Invalid job id {item}"));
        let (job, step) =
            item.split_once('.').map_or((item, None), |(job, step)| (job, Some(step.to_owned())));
        let narrow = if job.ends_with("_*") {
            std::convert::identity
        } else {
            Allocation::own_task_if_meant
        };
        let job = job
            .split_once('%')
            .map_or(job.trim_end_matches("_*").into(), |(tasks, _)| format!("{tasks}]"));
        for one in host_list::expand(&job).map_err(|_| wrong())? {
            ids.push(Id { target: narrow(one.parse().map_err(|_| wrong())?), step: step.clone() });
        }
    }
    Ok(ids)
}

/// Whether a job's own row, or that of a step, is among those that the ids ask for.
pub fn names_step(ids: &[Id], job: &Job, step: Option<&Step>) -> bool {
    ids.iter().all(|id| id.step.is_none())
        || ids
            .iter()
            .filter(|id| id.is_of(job))
            .any(|id| id.step.is_none() || id.step.as_ref() == step.map(|step| &step.id))
}

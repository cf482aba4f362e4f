//! What `rota job` shows beyond a job's row.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rota_ledger::{Caller, Job, Ledger};
use rota_model::{
    Io, JobDetail, JobState, NodeId, OutputPattern, Private, TaskGroup, TaskNames, TaskSet,
};

use super::standing::{grant_of, standing};

pub(crate) fn detail(
    ledger: &Ledger,
    job: &Job,
    task: Option<u32>,
    caller: &Caller,
) -> Box<JobDetail> {
    let array = job.spec.array.as_ref().filter(|_| task.is_none());
    let mut groups = BTreeMap::<_, TaskSet>::new();
    for (ending, tasks) in
        job.past.endings.iter().filter(|(e, _)| e.result.state != JobState::Completed)
    {
        groups.entry(ending.result).or_default().add(tasks);
    }
    let unsuccessful = groups.into_iter().filter_map(|(result, tasks)| {
        array.map(|array| TaskGroup { result, indexes: array.select(&tasks) })
    });
    let private = job.check_access(caller).is_ok().then(|| {
        let standing = standing(ledger, job, task.unwrap_or(0));
        let fill = |pattern: &OutputPattern| match array {
            Some(_) => pattern.clone(),
            None => OutputPattern::shown(output_path(
                ledger,
                job,
                task.unwrap_or(0),
                standing.node,
                pattern,
            )),
        };
        Private {
            command: job.spec.command.clone(),
            workdir: job.spec.workdir.clone(),
            input: job.spec.input.as_ref().map(fill),
            io: match &job.spec.io {
                Io::Attached => Io::Attached,
                Io::Files { output, error } => {
                    Io::Files { output: fill(output), error: error.as_ref().map(fill) }
                }
            },
            error: (job.past.error.clone())
                .or_else(|| {
                    job.past.refusal.clone().filter(|_| job.grants.is_empty() && !job.is_finished())
                })
                .filter(|_| {
                    task.is_none()
                        || standing.state == JobState::Failed
                        || standing.attempts == 0 && standing.state.is_final()
                }),
        }
    });
    let writers = array.and_then(|array| Some(array.select(&writers(ledger, job)?)));
    let one = array.is_none().then(|| task.unwrap_or(0));
    let steps = one.into_iter().flat_map(|task| job.past.steps.range((task, 0)..=(task, u32::MAX)));
    let parts =
        one.and_then(|task| grant_of(ledger, job, task)).into_iter().flat_map(|grant| &grant.parts);
    let (usage, run_time) = match task.map(|task| job.lap_of(task)) {
        Some(lap) => lap.map(|lap| (lap.usage, lap.run_time)).unwrap_or_default(),
        None => (job.past.usage, job.past.run_time),
    };
    Box::new(JobDetail {
        booked_nodes: job
            .booking
            .iter()
            .flat_map(|it| &it.parts)
            .map(|part| ledger.node_name(part.node))
            .collect(),
        eligible_at: job.waiting_since,
        shares_times: task
            .and_then(|task| job.lap_of(task).zip(job.lap_of(task.checked_sub(1)?)))
            .is_some_and(|(own, before)| std::ptr::eq(own, before)),
        comment: job.spec.comment.clone(),
        terms: job.spec.terms.clone(),
        origin: job.spec.origin.clone(),
        is_attached: job.spec.io == Io::Attached,
        requeue: job.spec.requeue,
        appends: job.spec.appends,
        steps: steps.map(|((_, number), step)| (*number, step.clone())).collect(),
        cpus: parts.map(|part| part.charge.cpus).collect(),
        array: array.cloned(),
        account: job.spec.account.clone(),
        after: job.spec.after.clone(),
        begin: job.spec.begin.map(|begin| begin.seen_from(job.submitted_at)),
        voided: job.past.voided.as_deref().cloned(),
        tied_to: (job.shape.home.as_ref().map(|(name, _)| name.to_string()))
            .filter(|_| ledger.named_members().any(|(_, it)| job.shape.is_abroad_on(&it.host))),
        transfer: None,
        worth: job.spec.worth.as_deref().copied(),
        preemptions: ledger
            .grants_of(job)
            .map(|it| it.preemptions.saturating_sub(job.past_preemptions(&it.tasks)))
            .sum::<u32>()
            + job.past.preemptions,
        denials: job.past.denials,
        outlook: None,
        usage,
        run_time,
        charge: job.past.charge,
        unsuccessful: unsuccessful.collect(),
        writers,
        private,
    })
}

/// None if the tasks share one file.
fn writers(ledger: &Ledger, job: &Job) -> Option<TaskSet> {
    let files = || [false, true].into_iter().filter_map(|stderr| job.spec.io.file(stderr));
    let ended =
        job.past.endings.iter().filter_map(|(ending, tasks)| Some((ending.node?, tasks.clone())));
    let running = ledger
        .grants_of(job)
        .filter_map(|grant| Some((grant.node, TaskSet::one(grant.tasks.first()?))));
    let mut per_node = BTreeMap::<NodeId, TaskSet>::new();
    ended.chain(running).for_each(|(node, tasks)| per_node.entry(node).or_default().add(&tasks));
    let mut writers = TaskSet::default();
    if files().any(OutputPattern::is_per_task) {
        per_node.values().for_each(|tasks| writers.add(tasks));
    } else if files().any(OutputPattern::is_per_node) {
        per_node.values().filter_map(TaskSet::first).for_each(|task| writers.insert(task));
    } else {
        return None;
    }
    Some(writers)
}

pub(crate) fn output_path(
    ledger: &Ledger,
    job: &Job,
    task: u32,
    node: Option<NodeId>,
    pattern: &OutputPattern,
) -> PathBuf {
    let node = node.map_or_else(|| "%N".into(), |node| ledger.node_name(node));
    let names = TaskNames::of(job.id, &job.spec, task, job.owner(), &node);
    Path::new(&job.spec.workdir).join(pattern.expand(&names))
}

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rota_ledger::{Caller, Dismissal, Grant, HORIZON, Job, Ledger, Suspension, Yield};
use rota_model::{
    Condition, Exit, Io, JobDetail, JobId, JobState, JobView, NodeId, OutputPattern, Private,
    Reason, Target, TaskGroup, TaskNames, TaskSet, Timestamp,
};
use rota_planner::Reasons;

use crate::quorum::Read;

/// Where one task stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Standing {
    pub state: JobState,
    pub exit: Option<Exit>,
    /// Of its latest attempt.
    pub node: Option<NodeId>,
    pub attempts: u32,
}

/// Whoever writes an output file: one task, or a whole array where its first task ran.
pub(crate) fn writer(ledger: &Ledger, job: &Job, task: Option<u32>) -> Standing {
    let first = standing(ledger, job, task.unwrap_or(0));
    let node = first.node.or(job.past.last_grant.map(|(_, node)| node));
    if task.is_some() { first } else { Standing { state: job.state(), node, ..first } }
}

fn standing(ledger: &Ledger, job: &Job, task: u32) -> Standing {
    if let Some(ending) = job.ending_of(task) {
        let (result, node, attempts) = (ending.result, ending.node, ending.attempts);
        return Standing { state: result.state, exit: result.exit, node, attempts };
    }
    let (state, (attempts, node)) = match grant_of(ledger, job, task) {
        // The ledger does not know how far a range has come, so its first task stands for it.
        Some(grant) if grant.tasks.first() == Some(task) => {
            (JobState::Running, (grant.attempt, Some(grant.node)))
        }
        Some(_) => (JobState::Pending, job.past_attempts(task)),
        None if job.hold.contains(task) => (JobState::Held, job.past_attempts(task)),
        None => (JobState::Pending, job.past_attempts(task)),
    };
    Standing { state, exit: None, node, attempts }
}

fn grant_of<'a>(ledger: &'a Ledger, job: &'a Job, task: u32) -> Option<&'a Grant> {
    ledger.grants_of(job).find(|grant| grant.tasks.contains(task))
}

/// One task, or with None the whole job.
pub(crate) fn job(
    ledger: &Ledger,
    job: &Job,
    task: Option<u32>,
    reasons: Option<&Reasons>,
) -> JobView {
    let is_whole_array = task.is_none() && job.spec.array.is_some();
    let grant = grant_of(ledger, job, task.unwrap_or(0)).filter(|_| !is_whole_array);
    let shape = grant.map_or(&job.shape, |grant| &grant.shape);
    let (standing, nodes) = if is_whole_array {
        array_standing(ledger, job)
    } else {
        let standing = standing(ledger, job, task.unwrap_or(0));
        let first = standing.node.into_iter();
        let others = match grant {
            Some(grant) => grant.parts.iter().map(|part| part.node).collect(),
            None => {
                job.past.other_nodes.iter().copied().filter(|_| task.is_none()).collect::<Vec<_>>()
            }
        };
        (
            standing,
            first
                .chain(
                    others
                        .into_iter()
                        .filter(|node| standing.node.is_some_and(|first| first != *node)),
                )
                .collect(),
        )
    };
    let is_stopping =
        |grant: &Grant| task.map_or(!grant.cancelled.is_empty(), |t| grant.cancelled.contains(t));
    let stuck = ledger
        .grants_of(job)
        .filter(|grant| task.is_none_or(|task| grant.tasks.contains(task)))
        .find_map(|grant| grant.stuck.clone());
    let lost = grant.and_then(|grant| Some(grant.crew.as_ref()?.mishap.as_ref()?.0));
    let own =
        || ledger.grants_of(job).filter(|grant| task.is_none_or(|task| grant.tasks.contains(task)));
    let yielding =
        own().map(|grant| why_it_yields(grant, ledger.now())).reduce(Option::and).flatten();
    let is_suspended = standing.state == JobState::Running && own().all(Grant::is_suspended);
    let reason = match standing.state {
        JobState::Held => Some(Reason::Held),
        state if state.is_final() => None,
        _ if stuck.is_some() => stuck.map(Reason::Stuck),
        _ if job.queued.is_empty() && ledger.grants_of(job).any(is_stopping) => {
            Some(Reason::Stopping)
        }
        JobState::Running if yielding.is_some() => yielding,
        JobState::Running if job.queued.is_empty() && own().all(|grant| grant.is_delivering) => {
            Some(Reason::Delivering(job.spec.origin.clone()))
        }
        JobState::Running if !is_whole_array => {
            lost.map(|node| Reason::BoxLost(ledger.node_name(node)))
        }
        _ if task.is_some_and(|task| grant_of(ledger, job, task).is_some()) => {
            Some(Reason::Starting)
        }
        _ => reasons.and_then(|reasons| reasons.of(job, task)),
    };
    let booking = job.booking.as_ref().filter(|_| task.is_none() || task == job.ready().first());
    let lap = job.lap_of(task.unwrap_or(0)).filter(|_| !is_whole_array);
    JobView {
        target: Target { id: job.id, index: task.map(|task| job.spec.index_of(task)) },
        number: JobId(job.id.0 + u64::from(task.unwrap_or(0))),
        indexes: None,
        names_class: job.spec.class.is_some(),
        name: job.spec.name.clone(),
        user: job.owner().to_owned(),
        state: if is_suspended { JobState::Suspended } else { standing.state },
        jump: job.past.jump.clone(),
        exit: standing.exit,
        nodes: nodes.into_iter().map(|node| ledger.node_name(node)).collect(),
        attempts: standing.attempts,
        tasks: is_whole_array.then(|| ledger.tally(job)),
        reason,
        promise: booking.and_then(|booking| booking.promise()),
        class: shape.class.clone(),
        demand: shape.demand.clone(),
        time_limit: shape.time_limit,
        submitted_at: job.submitted_at,
        started_at: match (grant, lap) {
            (Some(grant), _) if standing.state == JobState::Running => Some(grant.granted_at),
            (_, Some(lap)) => Some(lap.started_at),
            _ => job.past.started_at.filter(|_| task.is_none() && standing.attempts > 0),
        },
        ended_at: lap.map(|lap| lap.ended_at).or(job.past.ended_at),
        has_luggage: job.spec.luggage.is_some(),
        detail: None,
    }
}

fn why_it_yields(grant: &Grant, now: Timestamp) -> Option<Reason> {
    if let Some(Dismissal { eviction, to, .. }) = &grant.dismissal {
        return Some(Reason::Requeueing(*to, eviction.checkpoint.is_some()));
    }
    let Suspension { cause, due, .. } = grant.suspension.as_deref()?;
    Some(match cause {
        Yield::To(job) => Reason::Lent(*job, due.filter(|due| (now..HORIZON).contains(due))),
        Yield::Turn => Reason::Turn,
        Yield::ByHand { .. } if due.is_some() => Reason::Resuming,
        Yield::ByHand { user, .. } => Reason::SuspendedBy(user.clone()),
    })
}

/// What the ledger says of a job on a node that is down may be long out of date, and it knows
/// nothing of a pause.
pub(crate) fn note_absence(view: &mut JobView, read: &Read, job: &Job, task: Option<u32>) {
    let grants = read
        .ledger
        .grants_of(job)
        .filter(|grant| task.is_none_or(|task| grant.tasks.contains(task)));
    let conditions: Vec<_> = grants
        .flat_map(Grant::keepers)
        .map(|(node, _)| read.present.get(&node).map(|it| &it.condition))
        .collect();
    if view.state == JobState::Running
        && view.reason.is_none()
        && conditions.iter().all(|it| *it == Some(&Condition::Paused))
    {
        (view.state, view.reason) = (JobState::Suspended, Some(Reason::Paused));
    } else if conditions.contains(&None)
        && matches!(view.reason, None | Some(Reason::Stopping | Reason::Delivering(_)))
    {
        view.reason = Some(Reason::BoxDown);
    }
}

/// With the nodes that it runs on, or else those that it ran on.
fn array_standing(ledger: &Ledger, job: &Job) -> (Standing, Vec<NodeId>) {
    let running = ledger.grants_of(job).map(|grant| grant.attempt);
    let standing = Standing {
        state: job.state(),
        exit: job.worst_ending().filter(|_| job.is_finished()).and_then(|worst| worst.result.exit),
        node: None,
        attempts: running.fold(job.most_past_attempts(), u32::max),
    };
    let nodes: BTreeSet<_> = match job.is_finished() {
        true => job.past.endings.keys().filter_map(|ending| ending.node).collect(),
        false => {
            ledger.grants_of(job).flat_map(|grant| &grant.parts).map(|part| part.node).collect()
        }
    };
    (standing, nodes.into_iter().collect())
}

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

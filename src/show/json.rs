//! The objects that `--json` prints. Programs rely on them, so fields are only ever added.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rota_model::api::Reading;
use rota_model::{
    CardView, Credits, Estimate, Exit, JobState, JobView, Memory, Name, Policy, ShareView, Status,
    Tally, Timestamp,
};
use serde::Serialize;
use serde_json::json;

use super::{jobs, status};
use crate::time::to_jiff;

// A struct and not `json!`, which is several times slower on a long queue.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Job<'a> {
    id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u32>,
    name: &'a str,
    user: &'a str,
    #[schema(value_type = String, example = "running")]
    state: JobState,
    exit_code: Option<u8>,
    signal: Option<u8>,
    node: Option<&'a String>,
    nodes: &'a [String],
    attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, u32>>)]
    tasks: Option<Tally>,
    reason: Option<String>,
    cpus: u32,
    memory_bytes: Option<u64>,
    gpus: u32,
    node_count: u32,
    #[schema(value_type = BTreeMap<String, u32>)]
    licenses: &'a BTreeMap<Name, u32>,
    #[schema(value_type = BTreeMap<String, u32>)]
    resources: &'a BTreeMap<Name, u32>,
    #[schema(value_type = Option<String>)]
    class: Option<&'a Name>,
    promised_start: Option<String>,
    time_limit_seconds: Option<u64>,
    submitted_at: String,
    started_at: Option<String>,
    ended_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jump: Option<serde_json::Value>,
    stale: bool,
    #[serde(flatten)]
    #[schema(ignore)]
    detail: Option<serde_json::Value>,
}

impl<'a> Job<'a> {
    pub fn of(job: &'a JobView, stale: bool) -> Self {
        Self {
            id: job.target.id.0,
            index: job.target.index,
            name: &job.name,
            user: &job.user,
            state: job.state,
            exit_code: job.exit.map(Exit::status),
            signal: if let Some(Exit::Signal(signal)) = job.exit { Some(signal) } else { None },
            node: job.nodes.first(),
            nodes: &job.nodes,
            attempts: job.attempts,
            tasks: job.tasks.as_ref().map(with_zeros),
            reason: job.reason.as_ref().map(ToString::to_string),
            cpus: job.demand.cpus.unwrap_or(1),
            memory_bytes: if let Memory::Bytes(bytes) = job.demand.memory {
                Some(bytes)
            } else {
                None
            },
            gpus: job.demand.gpus,
            node_count: job.demand.nodes,
            licenses: &job.demand.licenses,
            resources: &job.demand.resources,
            class: job.class.as_ref(),
            promised_start: job.promise.map(time),
            time_limit_seconds: job.time_limit.map(|limit| limit.as_secs()),
            submitted_at: time(job.submitted_at),
            started_at: job.started_at.map(time),
            ended_at: job.ended_at.map(time),
            jump: job
                .jump
                .as_ref()
                .map(|it| json!({ "by": it.by, "reason": it.reason, "at": time(it.at) })),
            stale,
            detail: detail(job),
        }
    }
}

pub fn time(time: Timestamp) -> String {
    format!("{:.3}", to_jiff(time))
}

fn detail(job: &JobView) -> Option<serde_json::Value> {
    let (detail, private) = (job.detail.as_ref()?, jobs::private(job));
    let file = |stderr| Some(private?.io.file(stderr)?.to_string());
    let groups = detail.unsuccessful.iter().map(|group| {
        let exit_code = group.result.exit.map(Exit::status);
        json!({ "state": group.result.state, "exit_code": exit_code, "indexes": group.indexes.to_string() })
    });
    let outlook = detail.outlook.as_ref().map(|outlook| {
        let (at, after) = match outlook.estimate {
            Some(Estimate::At(at)) => (Some(time(at)), None),
            Some(Estimate::After(after)) => (None, Some(time(after))),
            None => (None, None),
        };
        json!({ "estimated_start": at, "estimated_start_after": after, "job_without_limit": outlook.endless })
    });
    let voided = detail.voided.as_ref().map(|voided| {
        json!({ "promised_start": time(voided.promise), "cause": voided.cause.to_string() })
    });
    let worth = detail.worth.unwrap_or_default();
    Some(json!({
        "account": detail.account,
        "comment": detail.comment,
        "after": detail.after.to_string(),
        "begin": detail.begin.map(time),
        "value": worth.value.map(Credits::amount),
        "wait_cost": worth.wait_cost.amount(),
        "deadline": worth.deadline.map(time),
        "preemptions": detail.preemptions,
        "lost_license_races": detail.denials,
        "void_promise": voided,
        "outlook": outlook,
        "cpu_seconds": detail.usage.cpu_time.as_secs_f64(),
        "peak_memory_bytes": detail.usage.peak_bytes,
        "granted_cpus": detail.charge.map(|charge| charge.cpus),
        "granted_memory_bytes": detail.charge.map(|charge| charge.memory_bytes),
        "array": detail.array.as_ref().map(ToString::to_string),
        "unsuccessful": groups.collect::<Vec<_>>(),
        "error": jobs::error(job),
        "command": private.map(|p| p.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>()),
        "directory": private.map(|private| private.workdir.to_string_lossy()),
        "stdout": file(false),
        "stderr": file(true),
    }))
}

fn with_zeros(tasks: &Tally) -> Tally {
    JobState::ALL.map(|state| (state, tasks.get(&state).copied().unwrap_or(0))).into()
}

pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

pub fn job(job: &Reading<JobView>, out: &mut dyn Write) -> io::Result<()> {
    write(out, &Job::of(&job.value, job.stale.is_some()))
}

pub fn status(reading: &Reading<Status>, out: &mut dyn Write) -> io::Result<()> {
    let Status { leader, node, nodes, licenses, tasks, spare_voters, warning, .. } = &reading.value;
    let card = |CardView { card, jobs, withheld }: &CardView| json!({ "uuid": card.uuid, "model": card.model, "memory_bytes": card.memory_bytes, "jobs": jobs, "withheld": withheld });
    let nodes = nodes.iter().map(|node| {
        json!({
            "name": node.name,
            "state": status::state(node),
            "voter": node.voter,
            "reason": status::reason(node),
            "clock_offset_seconds": node.presence.as_ref().map(|presence| presence.clock_offset_ms / 1000),
            "cards": node.cards.iter().map(card).collect::<Vec<_>>(),
            "lacks": node.lacks,
            "loads": node.presence.as_ref().map(|presence| &presence.sample.loads),
            "version": node.version,
            "addresses": node.addresses,
            "cpus": node.capacity.cpus,
            "cpus_used": node.used.cpus,
            "gpus": node.capacity.gpus,
            "gpus_used": node.used.gpus,
            "memory_bytes": node.capacity.memory_bytes,
            "memory_bytes_used": node.used.memory_bytes,
        })
    });
    let status = json!({
        "leader": leader,
        "node": node,
        "warning": warning,
        "may_fail": spare_voters,
        "depends_on": status::indispensable(&reading.value),
        "nodes": nodes.collect::<Vec<_>>(),
        "licenses": licenses,
        "tasks": with_zeros(tasks),
        "stale": reading.stale.is_some(),
    });
    write(out, &status)
}

pub fn policy(reading: &Reading<Policy>, out: &mut dyn Write) -> io::Result<()> {
    let policy = &reading.value;
    let licenses = policy.licenses.iter().map(|(name, it)| (name, json!({ "total": it.total })));
    let policy = json!({
        "admins": policy.admins,
        "node_lease_seconds": policy.node_lease.as_secs(),
        "voters": { "prefer": policy.voters.prefer, "bar": policy.voters.bar },
        "kill_grace_seconds": policy.kill_grace.as_secs(),
        "licenses": licenses.collect::<BTreeMap<_, _>>(),
        "promise_after_seconds": policy.promise_after.as_secs(),
        "half_life_seconds": policy.half_life.as_secs(),
        "classes": policy.classes.iter().map(|class| &class.name).collect::<Vec<_>>(),
        "settings": policy.settings(),
        "stale": reading.stale.is_some(),
    });
    write(out, &policy)
}

pub fn shares(shares: &Reading<Vec<ShareView>>, out: &mut dyn Write) -> io::Result<()> {
    let share = |share: &ShareView| {
        json!({
            "user": share.user,
            "weight": share.weight,
            "running": share.running,
            "waiting": share.waiting,
            "holds": share.holding,
            "due": share.due,
            "past_average": share.past,
            "budget": share.budget.map(Credits::amount),
            "stale": shares.stale.is_some(),
        })
    };
    write(out, &shares.value.iter().map(share).collect::<Vec<_>>())
}

pub fn reservations(status: &Reading<Status>, out: &mut dyn Write) -> io::Result<()> {
    let reservations = status.value.reservations.iter().map(|(name, it)| {
        let windows = it.windows_from(status.at).iter();
        let windows =
            windows.map(|window| json!({ "start": time(window.start), "end": time(window.end) }));
        json!({
            "name": name,
            "windows": windows.collect::<Vec<_>>(),
            "nodes": it.nodes,
            "licenses": it.licenses,
            "users": it.users,
            "stale": status.stale.is_some(),
        })
    });
    write(out, &reservations.collect::<Vec<_>>())
}

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use nix::sys::signal::Signal;
use rota_model::api::Reading;
use rota_model::units::{format_duration, format_size};
use rota_model::{
    Exit, Io, JobDetail, JobState, JobView, Memory, Private, Reason, TaskGroup, Timestamp,
    Transfer, Worth, counted,
};

use super::{table, tally};
use crate::time::{local_time, zoned};

pub const TITLES: [&str; 7] = ["JOB", "NAME", "USER", "STATE", "TIME", "NODE", "NOTE"];

pub fn row(job: &JobView, now: Timestamp) -> [String; 7] {
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let failure = job.exit.filter(|_| job.state == JobState::Failed && job.tasks.is_none());
    let notes = [
        job.tasks.as_ref().map(tally),
        job.reason.as_ref().map(Reason::brief),
        job.promise.map(|promise| format!("starts by {}", zoned(promise).strftime("%a %b %-d %T"))),
        job.jump.as_ref().map(|jump| format!("put first by {}: {}", jump.by, jump.reason)),
        failure.map(exit),
    ];
    [
        job.target.to_string(),
        job.name.clone(),
        job.user.clone(),
        job.state.to_string(),
        or_dash(elapsed(job, now).unwrap_or_default()),
        or_dash(job.nodes.join(",")),
        notes
            .into_iter()
            .flatten()
            .filter(|note| note != job.state.name())
            .collect::<Vec<_>>()
            .join("; "),
    ]
}

pub fn description(reading: &Reading<JobView>, out: &mut dyn Write) -> io::Result<()> {
    table::write(out, &fields(reading))
}

pub fn fields(reading: &Reading<JobView>) -> Vec<[String; 2]> {
    let job = &reading.value;
    let (detail, private) = (job.detail.as_deref(), private(job));
    let (output, errors) = match private.map(|private| &private.io) {
        Some(Io::Files { output, error }) => (Some(output), error.as_ref()),
        _ => (None, None),
    };
    let groups = detail.into_iter().flat_map(|detail| &detail.unsuccessful);
    let voided = detail.and_then(|detail| detail.voided.as_ref());
    let fields = [
        ("Job", Some(job.target.to_string())),
        ("Name", Some(job.name.clone())),
        ("User", Some(job.user.clone())),
        ("State", Some(job.state.to_string())),
        ("Why", job.reason.as_ref().map(Reason::to_string)),
        ("Promise", job.promise.map(|promise| format!("starts by {}", local_time(promise)))),
        (
            "Void promise",
            voided.map(|voided| format!("{}: {}", local_time(voided.promise), voided.cause)),
        ),
        ("Result", job.exit.filter(|_| job.tasks.is_none()).map(exit)),
        ("Error", error(job).map(String::from)),
        ("Files", detail.and_then(|detail| detail.transfer.as_ref()).map(transfer)),
        ("Array", detail.and_then(|detail| detail.array.as_ref()).map(ToString::to_string)),
        ("Tasks", job.tasks.as_ref().map(tally)),
    ];
    let more = [
        ("Needs", Some(job.demand.to_string())),
        ("Time limit", job.time_limit.map(format_duration)),
        ("Class", job.class.as_ref().map(ToString::to_string)),
        ("Worth", detail.and_then(|detail| detail.worth).map(worth)),
        (
            "Put first",
            job.jump
                .as_ref()
                .map(|it| format!("by {} at {}: {}", it.by, local_time(it.at), it.reason)),
        ),
        ("Setbacks", detail.and_then(setbacks)),
        ("Account", detail.and_then(|detail| detail.account.clone())),
        ("Comment", detail.and_then(|detail| detail.comment.clone())),
        ("After", detail.map(|detail| detail.after.to_string()).filter(|after| !after.is_empty())),
        ("Not before", detail.and_then(|detail| detail.begin).map(local_time)),
        ("Node", Some(job.nodes.join(", ")).filter(|nodes| !nodes.is_empty())),
        ("Attempts", (job.attempts > 1).then(|| job.attempts.to_string())),
        ("Submitted", Some(local_time(job.submitted_at))),
        ("Started", job.started_at.map(local_time)),
        ("Ended", job.ended_at.map(local_time)),
        ("Time", elapsed(job, reading.at)),
        ("CPU time", detail.and_then(cpu_use)),
        ("Peak memory", detail.and_then(|detail| memory_use(job, detail))),
        ("Command", private.map(|private| quoted(&private.command))),
        ("Directory", private.map(|private| private.workdir.display().to_string())),
        ("Output", output.map(ToString::to_string)),
        ("Errors", errors.map(ToString::to_string)),
    ];
    let fields = fields.into_iter().chain(groups.map(|g| ("", Some(group(g))))).chain(more);
    fields.filter_map(|(label, value)| Some([label.to_owned(), value?])).collect()
}

fn cpu_use(detail: &JobDetail) -> Option<String> {
    let (cpus, used) = (detail.charge?.cpus, detail.usage.cpu_time);
    let busy = used
        .div_duration_f64(detail.run_time.max(used / cpus.max(1)).max(Duration::from_millis(1)))
        / f64::from(cpus);
    let time = if used.as_secs() < 60 {
        format!("{:.2}s", used.as_secs_f64())
    } else {
        format_duration(used)
    };
    Some(format!("{time}, {:.0}% of {}", busy * 100.0, counted(cpus, "CPU")))
}

pub fn memory_use(job: &JobView, detail: &JobDetail) -> Option<String> {
    let [peak, charge] = [detail.usage.peak_bytes, detail.charge?.memory_bytes].map(format_size);
    Some(match job.demand.memory {
        Memory::Share => format!("{peak}, with a share of {charge}"),
        _ => format!("{peak}, with a limit of {charge}"),
    })
}

fn worth(Worth { value, wait_cost, deadline }: Worth) -> String {
    let cost = (wait_cost.0 > 0).then(|| format!("{wait_cost} lost for each hour of waiting"));
    let parts = [
        value.map(|value| value.to_string()),
        cost,
        deadline.map(|it| format!("due {}", local_time(it))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

pub fn setbacks(detail: &JobDetail) -> Option<String> {
    let kinds = [
        (detail.preemptions, "given way to other jobs"),
        (detail.denials, "lost the race for a seat"),
    ];
    let told = kinds
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{what} {}", counted(count, "time")));
    Some(told.collect::<Vec<_>>().join(", and ")).filter(|text| !text.is_empty())
}

pub fn transfer(Transfer { done_bytes, total_bytes, trouble }: &Transfer) -> String {
    let [done, total] = [*done_bytes, *total_bytes].map(format_size);
    trouble.clone().unwrap_or_else(|| format!("{done} of {total} have crossed"))
}

pub fn private(job: &JobView) -> Option<&Private> {
    job.detail.as_ref()?.private.as_ref()
}

/// Why a task could not start, or what else its owner should know.
pub fn error(job: &JobView) -> Option<&str> {
    private(job)?.error.as_deref()
}

pub fn exit(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exit code {code}"),
        Exit::Signal(number) => Signal::try_from(i32::from(number)).map_or_else(
            |_| format!("killed by signal {number}"),
            |name| format!("killed by {name}"),
        ),
    }
}

fn group(TaskGroup { result, indexes }: &TaskGroup) -> String {
    let how = result.exit.map(|end| format!(", {}", exit(end))).unwrap_or_default();
    format!("{}{how}: {indexes}", result.state)
}

fn elapsed(job: &JobView, now: Timestamp) -> Option<String> {
    let until = job
        .ended_at
        .or(matches!(job.state, JobState::Running | JobState::Suspended).then_some(now));
    Some(format_duration(until?.since(job.started_at?)))
}

/// As it could be typed to a shell.
fn quoted(words: &[OsString]) -> String {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    shell_words::join(words)
}

//! What the figures say, in sentences. Each is left out unless it has something to tell.

use rota_model::{JobState, counted};

use crate::{Line, Summary, WEEKDAYS, percent, span};

/// Less of anything is not worth a sentence.
const NOTABLE: f64 = 0.1;
/// A user who uses less of what they ask for should hear of it.
const WASTEFUL: f64 = 0.3;
/// A mean wait below this bothers nobody.
const BOTHERSOME_SECONDS: f64 = 60.0;

pub(crate) fn all(summary: &Summary) -> Vec<String> {
    let singles: [fn(&Summary) -> Option<String>; 6] =
        [starts, load, longest_waiter, gave_up, quiet_time, setbacks];
    let mut findings: Vec<_> = singles.into_iter().filter_map(|finding| finding(summary)).collect();
    findings.splice(findings.len().min(1)..findings.len().min(1), reasons(summary));
    findings.extend(summary.users.iter().filter_map(|user| waste(user, &summary.total)));
    findings
}

fn starts(Summary { total, .. }: &Summary) -> Option<String> {
    let (at_once, wait) = (percent(total.share_started_at_once?), span(total.mean_wait_seconds));
    Some(format!(
        "Of {}, {at_once} started at once. The mean wait was {wait}.",
        counted(total.started, "job")
    ))
}

fn reasons(summary: &Summary) -> impl Iterator<Item = String> {
    summary.reasons.iter().take(2).filter(|lack| lack.share >= NOTABLE).map(|lack| {
        let (share, what) = (percent(lack.share), &lack.waited_for);
        match percent(lack.share_with_idle_cpus) {
            _ if lack.share_with_idle_cpus < NOTABLE || what == "CPUs" => format!("{share} of all waiting was for {what}."),
            idle if idle == share => format!("{share} of all waiting was for {what}, while CPUs sat idle."),
            idle => format!("{share} of all waiting was for {what}, and {idle} was for that while CPUs sat idle."),
        }
    })
}

fn load(summary: &Summary) -> Option<String> {
    let (cpus, others) = summary.resources.split_first().filter(|_| summary.total.started > 0)?;
    let scarcest = others
        .iter()
        .max_by(|a, b| a.share.total_cmp(&b.share))
        .filter(|it| it.share >= cpus.share + NOTABLE);
    let more = scarcest
        .map(|it| format!(", and {} of the {}", percent(it.share), it.name))
        .unwrap_or_default();
    Some(format!("On average, jobs held {} of the {}{more}.", percent(cpus.share), cpus.name))
}

fn longest_waiter(Summary { users, total, .. }: &Summary) -> Option<String> {
    let user = users.iter().max_by(|a, b| a.mean_wait_seconds.total_cmp(&b.mean_wait_seconds))?;
    let why = user
        .waited_most_for
        .as_ref()
        .map(|what| format!(", mostly for {what}"))
        .unwrap_or_default();
    (user.mean_wait_seconds >= BOTHERSOME_SECONDS.max(2.0 * total.mean_wait_seconds)).then(|| {
        format!(
            "The jobs of {} waited longest: {} on average{why}.",
            user.name,
            span(user.mean_wait_seconds)
        )
    })
}

fn gave_up(Summary { total, .. }: &Summary) -> Option<String> {
    let share = total.share_expired_waiting? + total.share_cancelled_waiting?;
    (share >= NOTABLE).then(|| {
        format!(
            "{} of the jobs never ran: they expired or were cancelled while waiting.",
            percent(share)
        )
    })
}

/// Needs a whole week.
fn quiet_time(summary: &Summary) -> Option<String> {
    let means = summary
        .idle_cpu_share_by_hour
        .iter()
        .map(|day| Some(day.iter().copied().sum::<Option<f64>>()? / 24.0));
    let mut days: Vec<_> = means.collect::<Option<Vec<_>>>()?.into_iter().zip(WEEKDAYS).collect();
    days.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ((least, busy), (most, quiet)) = (days[0], days[6]);
    (most - least >= NOTABLE).then(|| {
        format!(
            "{} of the CPUs sat idle on {quiet}s, and {} on {busy}s.",
            percent(most),
            percent(least)
        )
    })
}

fn setbacks(summary: &Summary) -> Option<String> {
    let [memory, time] =
        [JobState::OutOfMemory, JobState::Timeout].map(|state| summary.jobs[&state]);
    ((memory + time) as f64 > NOTABLE * summary.total.jobs as f64)
        .then(|| format!("{} ran out of memory, and {time} out of time.", counted(memory, "job")))
}

fn waste(user: &Line, total: &Line) -> Option<String> {
    let is_large =
        user.allocated_cpu_seconds >= (NOTABLE * total.allocated_cpu_seconds).max(3600.0);
    let shares = [(user.share_of_cpus_used, "CPU time"), (user.share_of_memory_used, "memory")];
    let low = shares.into_iter().filter_map(|(share, what)| {
        Some(format!("{} of the {what}", percent(share.filter(|it| *it < WASTEFUL)?)))
    });
    let low = low.reduce(|first, second| format!("{first} and {second}")).filter(|_| is_large)?;
    Some(format!("The jobs of {} used {low} that they held.", user.name))
}

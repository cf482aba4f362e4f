//! A job's situation in one sentence.

use std::io::{self, Write};

use rota_model::api::Reading;
use rota_model::units::format_duration;
use rota_model::{Estimate, JobState, JobView, Reason, counted, listing};

use super::jobs::{error, exit, memory_use, setbacks, transfer};
use super::{plain, tally};
use crate::time::local_time;

pub fn sentence(job: &Reading<JobView>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", plain(&story(&job.value)))
}

/// For a job that was not really submitted.
pub fn rehearsal(job: &Reading<JobView>) -> String {
    let job = &job.value;
    let class =
        job.class.as_ref().map(|class| format!(" in the class {class}")).unwrap_or_default();
    match &job.reason {
        Some(Reason::Starting) => format!("the job would start now{class}"),
        Some(reason) => format!("the job would wait{class}: {}", wait(job, reason)),
        None => format!("the job would be {}: {}", job.state, error(job).unwrap_or_default()),
    }
}

/// One sentence on why a job waits, or how it ended.
pub fn story(job: &JobView) -> String {
    let nodes =
        if job.nodes.is_empty() { String::new() } else { format!(" on {}", job.nodes.join(", ")) };
    let mut text = format!("job {} ", job.target);
    text += &match job.state {
        JobState::Pending | JobState::Held => "is waiting".into(),
        JobState::Running | JobState::Suspended => format!("is {}{nodes}", job.state),
        JobState::Completed | JobState::Failed => format!("{}{nodes}", job.state),
        JobState::Timeout => {
            format!(
                "reached its time limit of {}",
                format_duration(job.time_limit.unwrap_or_default())
            )
        }
        JobState::OutOfMemory => {
            let peak = job
                .detail
                .as_deref()
                .and_then(|detail| memory_use(job, detail))
                .unwrap_or_default();
            format!("ran out of memory{nodes}: its peak was {peak}; ask for more with --mem")
        }
        JobState::Lost => format!("was lost{nodes}, whose box or keeper went down under it"),
        JobState::Cancelled => "was cancelled".into(),
        JobState::Expired => "expired in the queue: it could no longer meet its deadline, or its wait had cost all its value".into(),
    };
    if let Some(tasks) = &job.tasks {
        text += &format!(" ({})", tally(tasks));
    }
    let told = match (&job.reason, error(job), job.exit) {
        (Some(reason), ..) if matches!(job.state, JobState::Running | JobState::Suspended) => {
            format!("{text}; {}", wait(job, reason))
        }
        (Some(reason), ..) => format!("{text}: {}", wait(job, reason)),
        (_, Some(error), _) => format!("{text}: {error}"),
        (.., Some(end)) if job.state == JobState::Failed && job.tasks.is_none() => {
            format!("{text}: {}", exit(end))
        }
        _ => text,
    };
    let detail = job.detail.as_deref();
    let files = detail.and_then(|detail| detail.transfer.as_ref()).map(transfer);
    [Some(told), files].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// What is short, who has it, and when the job should start.
fn wait(job: &JobView, reason: &Reason) -> String {
    let detail = job.detail.as_deref();
    let outlook = detail.and_then(|detail| detail.outlook.clone()).unwrap_or_default();
    let mut text = reason.to_string();
    if let Reason::Lent(_, Some(due)) = reason {
        text += &format!("; it goes on by {}", local_time(*due));
    }
    if !outlook.holders.is_empty() {
        let holders = outlook.holders.iter().map(|(user, amount)| format!("{user} {amount}"));
        text += &format!(" (in use: {})", listing(holders));
    }
    if outlook.has_no_victim {
        text += match job.time_limit {
            Some(_) => {
                "; what may give way to it frees too little: a suspended job keeps its memory, GPUs and seats, and lends only up to its `max_suspended`"
            }
            None => "; no running job may give way to it, and with no --time it can suspend none",
        };
    }
    if let Some(jump) = &job.jump {
        text += &format!("; {} has put it first: {}", jump.by, jump.reason);
    } else if let Some(ahead) = outlook.outbid_by {
        text += &format!("; by value, {} would go first", counted(ahead, "job"));
    }
    if let Some(setbacks) = detail.and_then(setbacks).filter(|_| job.state == JobState::Pending) {
        text += &format!("; it has {setbacks}");
    }
    if let Some(home) =
        detail.and_then(|detail| detail.tied_to.as_ref()).filter(|_| job.nodes.is_empty())
    {
        text += &format!(
            "; it can run only on {home}, which has its folder (see --send and --any-copy)"
        );
    }
    if let Some(refusal) = error(job).filter(|_| job.state == JobState::Pending) {
        text += &format!("; a box has turned it down: {refusal}");
    }
    if job.time_limit.is_none()
        && matches!(reason, Reason::Promised(_) | Reason::Reserved(_) | Reason::Behind(_))
    {
        text += " (with a --time it might fit in before)";
    }
    let estimate = outlook.estimate.map(|estimate| match estimate {
        Estimate::At(time) => format!("about {}", local_time(time)),
        Estimate::After(time) => format!("some time after {}", local_time(time)),
    });
    match (job.promise, estimate) {
        (Some(promise), _) => {
            text += &format!("; it is promised a start by {}", local_time(promise))
        }
        (None, Some(estimate)) => text += &format!("; its estimated start is {estimate}"),
        (None, None) => {}
    }
    if let Some(endless) = outlook.endless {
        text += &format!(", with no promise while job {endless} has no time limit");
    }
    if let Some(voided) = detail.and_then(|detail| detail.voided.as_ref()) {
        text += &format!("; an earlier promise is void because {}", voided.cause);
    }
    text
}

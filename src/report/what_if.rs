//! A history, replayed as things are and as they might be.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use rota_model::{Card, Host, Policy, Resources, counted, listing};
use rota_replay::{Replay, SacctError, Trace};
use rota_report::{Change, Comparison, span};
use serde_json::json;

use super::history;
use crate::cli::{Seats, WhatIf};
use crate::error::{Error, Result};
use crate::input::read_policy;
use crate::own::connect;
use crate::show::{self, table};

const UNKNOWN: &str = "A replay cannot know what people would have submitted to a different cluster, or how fast \
    jobs would have run on other boxes. It has every box up throughout, every folder on every box, no reservation, no \
    throttle on arrays, no load and no use of seats outside rota. A job arrives when its dependencies really let it go, and \
    short tasks that ran as one range count as one job.";

pub fn what_if(options: &WhatIf) -> Result<()> {
    let other_policy = options.policy.as_deref().map(read_policy).transpose()?;
    let (trace, current) = match &options.sacct {
        Some(path) => {
            (read_sacct(path).map_err(|cause| Error::Sacct { path: path.clone(), cause })?, None)
        }
        None => own_history(options).map(|(trace, policy)| (trace, Some(policy)))?,
    };
    let mut policy = other_policy.or(current.clone()).unwrap_or_default();
    for (name, license) in &mut policy.licenses {
        // A license server has the number.
        license.total =
            license.total.or(current.as_ref().and_then(|it| it.licenses.get(name)?.total));
    }
    for seats in &options.seats {
        if trace.jobs.iter().any(|job| job.demand.licenses.contains_key(&seats.license)) {
            policy.licenses.entry(seats.license.clone()).or_default();
        }
        set_seats(&mut policy, seats)?;
    }
    let mut changed = trace.clone();
    options
        .boxes
        .iter()
        .for_each(|&(count, size)| (0..count).for_each(|_| add_box(&mut changed, size)));
    let mut unlimited = BTreeSet::new();
    for job in &mut changed.jobs {
        let unknown =
            job.demand.licenses.extract_if(.., |name, _| !policy.licenses.contains_key(name));
        unlimited.extend(unknown.map(|(name, _)| name));
    }
    for name in &unlimited {
        show::notice(format_args!(
            "the policy has no license {name}, so any number of jobs may have it; count it with --seats {name}:N"
        ));
    }

    let mut before = Vec::new();
    let (after, refusal) = thread::scope(|scope| {
        scope.spawn(|| {
            before = current.map_or_else(
                || trace.jobs.iter().map(|job| Some(job.waited)).collect(),
                |it| waits(&trace, it).0,
            )
        });
        waits(&changed, policy)
    });
    let (comparison, mut out) =
        (Comparison::new(&trace.jobs, &before, &after), io::stdout().lock());
    if options.form.json {
        let mut all = json!(comparison);
        (all["skipped"], all["unlimited_licenses"], all["cannot_know"]) =
            (trace.skipped.into(), json!(unlimited), UNKNOWN.into());
        return Ok(show::json::write(&mut out, &all)?);
    }
    Ok(describe(&comparison, trace.skipped, refusal, &mut out)?)
}

fn read_sacct(path: &Path) -> Result<Trace, SacctError> {
    Trace::read_sacct(BufReader::new(File::open(path)?))
}

fn own_history(options: &WhatIf) -> Result<(Trace, Policy)> {
    let mut client = connect()?;
    let (trace, mut policy) =
        (history::read(&mut client, &options.period)?, client.policy()?.value);
    if trace.jobs.is_empty() {
        return Err(Error::Usage(
            "no job ran and ended in this period; try an earlier --since, or --sacct".into(),
        ));
    }
    for view in client.status()?.value.licenses {
        policy.licenses.entry(view.name).and_modify(|license| license.total = view.total);
    }
    Ok((trace, policy))
}

fn set_seats(policy: &mut Policy, Seats { license, count, is_relative }: &Seats) -> Result<()> {
    let known = listing(policy.licenses.keys());
    let unknown = || {
        Error::Usage(format!(
            "the policy has no license {license} (it has {known}); give one that has, with --policy"
        ))
    };
    let total = &mut policy.licenses.get_mut(license).ok_or_else(unknown)?.total;
    let base = if *is_relative { *total } else { Some(0) };
    let seats = base.and_then(|base| u32::try_from(i64::from(base) + count).ok());
    *total = Some(seats.ok_or_else(|| {
        Error::Usage(format!(
            "cannot tell how many {license} seats that leaves; give their number, like {license}:5"
        ))
    })?);
    Ok(())
}

/// Its cards are like the largest that there is.
fn add_box(trace: &mut Trace, size: Resources) {
    let largest =
        trace.boxes.iter().flat_map(|host| &host.cards).max_by_key(|card| card.memory_bytes);
    let card = largest.cloned().unwrap_or(Card {
        uuid: String::new(),
        model: "GPU".into(),
        memory_bytes: 80 << 30,
        minor: None,
    });
    let name = format!("what-if-{}", trace.boxes.len() + 1);
    let cards = (0..size.gpus).map(|at| Card { uuid: format!("{name}-{at}"), ..card.clone() });
    trace.boxes.push(Host { cards: cards.collect(), ..Host::imagined(&name, size) });
}

/// With the first refusal.
fn waits(trace: &Trace, policy: Policy) -> (Vec<Option<Duration>>, Option<String>) {
    let runs = Replay::run(trace, policy).runs;
    let refusal = runs.iter().find_map(|run| run.refusal.as_ref()).map(ToString::to_string);
    (runs.iter().zip(&trace.jobs).map(|(run, job)| run.wait(job)).collect(), refusal)
}

fn describe(
    comparison: &Comparison,
    skipped: usize,
    refusal: Option<String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let head = ["USER", "JOBS", "REALLY", "BEFORE", "AFTER", "CHANGE"].map(String::from);
    let row = |it: &Change| {
        let [real, before, after] =
            [it.real_wait_seconds, it.wait_before_seconds, it.wait_after_seconds].map(span);
        let change = match it.gain() {
            0.0 => "-".into(),
            gain => format!("{} {}", if gain > 0.0 { "gains" } else { "loses" }, span(gain.abs())),
        };
        [it.name.clone(), it.jobs.to_string(), real, before, after, change]
    };
    let rows = comparison.users.iter().chain([&comparison.total]).map(row);
    writeln!(out, "{}\n", comparison.verdict)?;
    table::write(out, &[head].into_iter().chain(rows).collect::<Vec<_>>())?;
    writeln!(out)?;
    let left_out = [
        (comparison.only_before, "could no longer start"),
        (comparison.only_after, "could start only after the change"),
        (comparison.never, "could start in neither replay"),
        (skipped as u64, "never ran, or had no times on record"),
    ];
    for (count, why) in left_out.into_iter().filter(|(count, _)| *count > 0) {
        writeln!(out, "Left out: {} that {why}.", counted(count, "job"))?;
    }
    refusal
        .iter()
        .try_for_each(|refusal| writeln!(out, "The first refusal: {}.", show::plain(refusal)))?;
    writeln!(out, "{UNKNOWN}")
}

use std::io::{self, Write};
use std::time::Duration;

use rota_model::api::Reading;
use rota_model::units::{format_duration, format_size};
use rota_model::{CardView, Condition, Lack, Measure, NodeView, Service, Status, listing};

use super::{plain, table, tally};
use crate::time::local_time;

/// Less than this is not worth anybody's attention.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

pub fn state(node: &NodeView) -> &'static str {
    match (node.presence.as_ref().map(|presence| &presence.condition), &node.service) {
        (None, _) => "down",
        (Some(Condition::Leaving), _) => "stopping",
        (_, Service::Retiring { .. } | Service::Replaced) => "retiring",
        (_, Service::Drained { .. }) => "drained",
        (Some(Condition::Starting), _) => "starting",
        (Some(Condition::LowDisk | Condition::CannotLaunch(_) | Condition::Unhealthy(_)), _) => {
            "unfit"
        }
        (Some(Condition::Closed(_)), _) => "closed",
        (Some(Condition::Paused), _) => "paused",
        (Some(Condition::Fit), _) if node.is_suspect => "suspect",
        (Some(Condition::Fit), _) => "up",
    }
}

pub fn role(node: &NodeView, status: &Status) -> &'static str {
    match node.voter {
        _ if status.leader.as_ref() == Some(&node.name) => "leader",
        true => "voter",
        false => "learner",
    }
}

/// How much is in use, as a fraction and like `3/8`. None if the node has none.
pub fn fill(node: &NodeView, measure: &Measure) -> Option<(f64, String)> {
    let amounts @ [used, all] = [node.used, node.capacity].map(|it| it.of(measure));
    (all > 0).then(|| (used as f64 / all as f64, amounts.map(|it| measure.figure(it)).join("/")))
}

/// Why a node takes no jobs, where its state does not say it all.
pub fn reason(node: &NodeView) -> Option<String> {
    let ailment = node.presence.as_ref().and_then(|presence| match &presence.condition {
        Condition::Unhealthy(why) | Condition::Closed(why) => Some(why.clone()),
        Condition::Paused => Some(
            "its jobs are frozen until `rota node unpause` on it, or the time that was given"
                .into(),
        ),
        Condition::LowDisk => Some("its disk is nearly full".into()),
        Condition::CannotLaunch(error) => {
            Some(format!("it could not launch a job, and will be tried again: {error}"))
        }
        _ => None,
    });
    let order = match &node.service {
        Service::Open => None,
        Service::Drained { reason } if reason.is_empty() => {
            Some("drained until `rota node resume`".into())
        }
        Service::Drained { reason } => Some(format!("drained: {reason}")),
        Service::Retiring { .. } | Service::Replaced => {
            Some("it leaves the cluster once it has no jobs".into())
        }
    };
    [order, ailment]
        .into_iter()
        .flatten()
        .chain(node.notes.clone())
        .reduce(|first, second| format!("{first}; {second}"))
}

fn unenforced(node: &NodeView) -> Option<String> {
    let lacks =
        node.lacks.iter().filter(|_| node.capacity.cpus > 0).filter_map(|lack| match lack {
            Lack::MemoryLimits => Some("memory limits"),
            Lack::Mail => None,
            Lack::CpuLimits => Some("CPU limits"),
            Lack::Namespaces => (node.capacity.gpus > 0).then_some("which GPUs a job may open"),
        });
    let lacks: Vec<_> = lacks.collect();
    (!lacks.is_empty()).then(|| {
        format!("not enforced, for lack of rights to cgroups or namespaces: {}", listing(lacks))
    })
}

pub fn clock(node: &NodeView) -> Option<String> {
    let millis = node.presence.as_ref()?.clock_offset_ms;
    let offset = Duration::from_secs((millis.unsigned_abs() + 500) / 1000);
    let side = if millis > 0 { "ahead" } else { "behind" };
    (offset >= CLOCK_TOLERANCE).then(|| format!("its clock is {} {side}", format_duration(offset)))
}

/// The voters that the queue cannot do without.
pub fn indispensable(status: &Status) -> Vec<&str> {
    let voters = status.nodes.iter().filter(|node| node.voter && node.presence.is_some());
    voters.filter(|_| status.spare_voters == Some(0)).map(|node| node.name.as_str()).collect()
}

pub fn tolerance(status: &Status) -> String {
    match status.spare_voters {
        None => "There is no quorum.".into(),
        Some(0) => format!("The queue depends on {}.", indispensable(status).join(" and ")),
        Some(1) => "Any one more box may fail.".into(),
        Some(spare) => format!("Any {spare} more boxes may fail."),
    }
}

pub fn tables(status: &Reading<Status>, out: &mut dyn Write) -> io::Result<()> {
    let Status { nodes, licenses, tasks, .. } = &status.value;
    let mut rows = vec![
        ["NODE", "STATE", "ROLE", "CPUS USED", "MEMORY USED", "GPUS USED", "ADDRESS"]
            .map(String::from),
    ];
    rows.extend(nodes.iter().map(|node| {
        let [cpus, memory, gpus] = [Measure::Cpus, Measure::Memory, Measure::Gpus]
            .map(|it| fill(node, &it).map_or("-".into(), |(_, text)| text));
        [
            node.name.clone(),
            state(node).into(),
            role(node, &status.value).into(),
            cpus,
            memory,
            gpus,
            node.addresses.first().map(ToString::to_string).unwrap_or_default(),
        ]
    }));
    table::write(out, &rows)?;
    writeln!(out, "\n{}", tolerance(&status.value))?;
    if let Some(warning) = &status.value.warning {
        writeln!(out, "{}: {}", status.value.node, plain(warning))?;
    }
    for node in nodes {
        let is_mixed = nodes.iter().any(|other| other.version != node.version);
        let version = is_mixed.then(|| format!("it runs rota {}", node.version));
        for note in [reason(node), clock(node), version, unenforced(node)].into_iter().flatten() {
            writeln!(out, "{}: {}", node.name, plain(&note))?;
        }
    }
    if nodes.iter().any(|node| !node.cards.is_empty()) {
        let mut rows = vec![["GPU", "MODEL", "MEMORY", "USE"].map(String::from)];
        for node in nodes {
            rows.extend(node.cards.iter().enumerate().map(
                |(at, CardView { card, jobs, withheld })| {
                    let jobs = (!jobs.is_empty()).then(|| format!("job {}", listing(jobs)));
                    let using = [jobs, withheld.clone()]
                        .into_iter()
                        .flatten()
                        .reduce(|a, b| format!("{a}; {b}"));
                    [
                        format!("{}/{at}", node.name),
                        card.model.clone(),
                        format_size(card.memory_bytes),
                        using.unwrap_or("free".into()),
                    ]
                },
            ));
        }
        writeln!(out)?;
        table::write(out, &rows)?;
    }
    if !licenses.is_empty() {
        let mut rows = vec![["LICENSE", "SEATS USED", "NOTE"].map(String::from)];
        rows.extend(licenses.iter().map(|l| {
            let total = l.total.map_or("any".into(), |total| total.to_string());
            let outside = (l.outside > 0).then(|| format!("{} more outside rota", l.outside));
            [
                l.name.to_string(),
                format!("{}/{total}", l.used),
                l.trouble.clone().or(outside).unwrap_or_default(),
            ]
        }));
        writeln!(out)?;
        table::write(out, &rows)?;
    }
    if !status.value.reservations.is_empty() {
        writeln!(out)?;
        reservations(status, out)?;
    }
    writeln!(out, "\nTasks: {}", if tasks.is_empty() { "none".into() } else { tally(tasks) })
}

pub fn reservations(status: &Reading<Status>, out: &mut dyn Write) -> io::Result<()> {
    let head =
        ["RESERVATION", "NEXT", "LASTS", "TIMES LEFT", "BOXES", "SEATS", "FOR"].map(String::from);
    let list = |items: Vec<String>| if items.is_empty() { "-".into() } else { items.join(",") };
    let rows = status.value.reservations.iter().filter_map(|(name, it)| {
        let windows = it.windows_from(status.at);
        let next = windows.first()?;
        Some([
            name.to_string(),
            local_time(next.start),
            format_duration(next.end.since(next.start)),
            windows.len().to_string(),
            it.nodes.as_ref().map_or("all".into(), |nodes| {
                list(nodes.iter().map(ToString::to_string).collect())
            }),
            list(it.licenses.iter().map(|(name, seats)| format!("{name}:{seats}")).collect()),
            list(it.users.clone()),
        ])
    });
    table::write(out, &[head].into_iter().chain(rows).collect::<Vec<_>>())
}

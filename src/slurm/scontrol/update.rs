//! `scontrol update`.

use std::time::Duration;

use rota_model::units::parse_duration;
use rota_model::{Changes, DEFAULT_PARTITION, DEFAULT_QOS, Memory, Service, host_list};

use super::{means, targets};
use crate::error::{Error, Result};
use crate::script::{Program, Slurm};
use crate::slurm::submit::apply;
use crate::slurm::{fresh, patient_client};

/// Each key, with the option of `sbatch` that says the same. Of keys with one prefix, the first is meant.
#[rustfmt::skip]
const KEYS: [(&str, &str); 22] = [
    ("timelimit", "time"), ("jobname", "job-name"), ("name", "job-name"), ("starttime", "begin"),
    ("eligibletime", "begin"), ("partition", "partition"), ("qos", "qos"), ("dependency", "dependency"),
    ("numnodes", "nodes"), ("numcpus", "mincpus"), ("mincpusnode", "mincpus"), ("minmemorynode", "mem"),
    ("minmemorycpu", "mem-per-cpu"), ("licenses", "licenses"), ("features", "constraint"), ("reqnodelist", "nodelist"),
    ("excnodelist", "exclude"), ("comment", "comment"), ("account", "account"), ("gres", "gres"), ("nice", "nice"),
    ("wckey", "wckey"),
];

pub fn update(words: &[String]) -> Result<()> {
    // As in `update job 12 TimeLimit=5`.
    let words = match words {
        [key, value, rest @ ..] if !key.contains('=') => {
            [&[format!("{key}={value}")], rest].concat()
        }
        _ => words.to_vec(),
    };
    let pairs = words.iter().map(|word| {
        word.split_once('=')
            .ok_or_else(|| Error::Usage(format!("Invalid input: {word}; write KEY=VALUE")))
    });
    let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
    let mut take = |keyword: &str, least| {
        Some(pairs.remove(pairs.iter().position(|(key, _)| means(key, keyword, least))?).1)
    };
    if let Some(nodes) = take("nodename", 4) {
        let (state, reason) = (
            take("state", 1).unwrap_or_default().to_lowercase(),
            take("reason", 1).unwrap_or_default().into(),
        );
        let service = match state.as_str() {
            _ if let Some((key, _)) = pairs.first() => return Err(unsupported(key)),
            "drain" | "down" => Service::Drained { reason },
            "resume" | "idle" | "undrain" => Service::Open,
            _ => return Err(Error::Usage("give a node State=DRAIN or State=RESUME".into())),
        };
        let nodes = host_list::expand(nodes).map_err(|error| Error::Usage(error.to_string()))?;
        return Ok(nodes
            .into_iter()
            .try_for_each(|node| patient_client().set_service(node, service.clone()))?);
    }
    let jobs = take("jobid", 3).ok_or_else(|| {
        Error::Usage("No valid entity in update command; name a JobId or a NodeName".into())
    })?;
    let throttle = take("arraytaskthrottle", 10).map(|text| {
        text.parse::<u32>().map_err(|_| Error::Usage("ArrayTaskThrottle is a number".into()))
    });
    let throttle = throttle.transpose()?.map(|most| (most > 0).then_some(most));
    let mut client = patient_client();
    for target in targets(&[jobs.into()])? {
        let job = fresh(client.job(target))?.value;
        if job.target.index.is_some() {
            return Err(Error::Usage(format!(
                "an array's tasks are all alike; update job {}",
                job.target.id
            )));
        }
        let nodes = pairs.iter().rfind(|(key, _)| means(key, "numnodes", 3));
        let nodes = nodes
            .and_then(|(_, range)| range.split('-').next()?.parse().ok())
            .unwrap_or(job.demand.nodes);
        let given = pairs.iter().map(|(key, value)| {
            // As in `TimeLimit+=10`.
            let (bare, value) = (
                key.trim_end_matches(['+', '-']),
                format!("{}{value}", &key[key.trim_end_matches(['+', '-']).len()..]),
            );
            let (_, option) = KEYS
                .iter()
                .find(|(keyword, _)| means(bare, keyword, 3))
                .ok_or_else(|| unsupported(key))?;
            let value = match *option {
                "time"
                    if value.starts_with(['+', '-'])
                        && value != "-1"
                        && job.time_limit.is_none() =>
                {
                    return Err(Error::Usage(format!(
                        "job {target} has no time limit to add to; give a whole one"
                    )));
                }
                "time" => shifted(job.time_limit, &value).unwrap_or(value),
                "mincpus"
                    if means(bare, "numcpus", 3)
                        && let Ok(all) = value.parse::<u32>() =>
                {
                    all.div_ceil(nodes.max(1)).to_string()
                }
                "partition" | "qos"
                    if [DEFAULT_PARTITION, DEFAULT_QOS].contains(&value.as_str()) =>
                {
                    "none".into()
                }
                _ => value,
            };
            Ok((Program::Sbatch.option(option).map_err(Error::Usage)?, value))
        });
        let slurm = apply(Slurm::default(), given.collect::<Result<Vec<_>>>()?)?;
        let mut changes =
            Changes { throttle, ..slurm.options().map_err(Error::Usage)?.needs.into() };
        if let Some(each) = slurm.terms().bytes_per_cpu {
            changes.cpus = slurm.count("mincpus");
            let bytes = each.saturating_mul(changes.cpus.or(job.demand.cpus).unwrap_or(1).into());
            changes.memory = Some(if bytes == 0 { Memory::WholeBox } else { Memory::Bytes(bytes) });
        }
        // It is the whole list.
        if slurm.has("gres") {
            changes.gpus.get_or_insert_default();
            changes.resources.get_or_insert_default();
        }
        if changes != Changes::default() {
            client.edit(target.id, changes)?;
        }
    }
    Ok(())
}

/// For a value like `+30`.
fn shifted(limit: Option<Duration>, value: &str) -> Option<String> {
    let (sign, span) = value.split_at_checked(1)?;
    let (limit, span) = (limit?, parse_duration(span).ok()?);
    let limit = match sign {
        "+" => limit + span,
        "-" => limit.saturating_sub(span).max(Duration::from_mins(1)),
        _ => return None,
    };
    Some(format!("{}s", limit.as_secs()))
}

fn unsupported(key: &str) -> Error {
    Error::Usage(format!("Update of this parameter is not supported: {key}"))
}

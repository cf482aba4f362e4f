use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use clap::builder::FalseyValueParser;
use nix::sys::signal::Signal;
use nix::unistd::Uid;
use rota_model::api::{Query, Verb};
use rota_model::{Audience, JobId, Target, host_list, limits, parse_signal};

use super::errors::no_such_job;
use super::filter::Filter;
use super::job::{Job, parse_states};
use super::words::{self};
use super::{list, patient_client};
use crate::error::{Error, Result};
use crate::own::own_name;
use crate::slurm::ids::Id;
use crate::slurm::ids::parse_ids;

/// Cancel jobs, or signal them
#[derive(Args)]
struct Options {
    #[arg(short = 'A', long, value_delimiter = ',', env = "SCANCEL_ACCOUNT")]
    account: Vec<String>,
    /// Signal only the script
    #[arg(short, long, env = "SCANCEL_BATCH", value_parser = FalseyValueParser::new())]
    batch: bool,
    /// Signal the script's process group too
    #[arg(short, long, env = "SCANCEL_FULL", value_parser = FalseyValueParser::new())]
    full: bool,
    /// Only your jobs
    #[arg(long)]
    me: bool,
    #[arg(short, long, alias = "jobname", env = "SCANCEL_NAME")]
    name: Vec<String>,
    #[arg(short = 'w', long, value_parser = host_list::expand)]
    nodelist: Option<std::vec::Vec<String>>,
    #[arg(short, long, value_delimiter = ',', env = "SCANCEL_PARTITION")]
    partition: Vec<String>,
    #[arg(short, long, value_delimiter = ',', env = "SCANCEL_QOS")]
    qos: Vec<String>,
    #[arg(short = 'Q', long = "quiet", short_alias = 'H', aliases = ["hurry", "ctld"], hide = true, action = clap::ArgAction::Count)]
    ignored: u8,
    /// Send this to the steps, and cancel nothing
    #[arg(short, long, value_parser = parse_signal)]
    signal: Option<u8>,
    #[arg(short = 't', long, value_delimiter = ',', env = "SCANCEL_STATE")]
    state: Vec<String>,
    #[arg(short, long, value_delimiter = ',', env = "SCANCEL_USER")]
    user: Vec<String>,
    /// Like 12, 12_5, 12_[1-3] or 12.0
    ids: Vec<String>,
}

pub fn scancel(words: &[OsString]) -> Result {
    let mut options: Options = super::parse(words)?;
    options.user.extend(options.me.then(own_name));
    let (ids, states) = (parse_ids(&options.ids)?, parse_states(&options.state)?);
    let Options { account, name, partition, qos, user, batch, full, .. } = &options;
    let nodes = options.nodelist.as_deref().unwrap_or_default();
    if ids.is_empty()
        && [account, name, partition, qos, user, &states, nodes]
            .iter()
            .all(|filter| filter.is_empty())
    {
        return Err(Error::Usage("No job identification provided".into()));
    }
    let is_own = ids.is_empty() && user.is_empty() && !Uid::effective().is_root();
    let query = Query {
        targets: ids.iter().map(|id| id.target).collect(),
        users: if is_own { vec![own_name()] } else { words::user_names(user) },
        names: name.clone(),
        with_detail: !account.is_empty(),
        ..Query::default()
    };
    let mut client = patient_client();
    let mut jobs = list(&mut client, query)?;
    let filter = Filter { states: &states, partitions: partition, qos, accounts: account, nodes };
    let spared: BTreeSet<_> = jobs
        .extract_if(.., |job| !filter.admits(job, job.state()))
        .map(|job| job.view.target.id)
        .collect();
    let kill = Signal::SIGKILL as u8;
    let signal = options.signal.filter(|signal| *signal != kill || *batch || *full);
    if let (Some(_), Some(id), []) = (signal, ids.first(), &jobs[..]) {
        return Err(no_such_job(id.target));
    }
    let (steps, whole): (Vec<_>, Vec<_>) = ids.iter().partition(|id| id.step.is_some());
    for (job, id) in
        jobs.iter().flat_map(|job| steps.iter().filter(|id| id.is_of(job)).map(move |id| (job, id)))
    {
        let audience = match id.step.as_deref().unwrap_or_default() {
            step if let Ok(number) = step.parse() => Audience::Step(number),
            step if step.eq_ignore_ascii_case("batch") => Audience::Script,
            step => {
                return Err(Error::Usage(format!(
                    "Invalid step id {step}; write a number, or batch"
                )));
            }
        };
        client.signal(job.view.target, signal.unwrap_or(kill), audience)?;
    }
    jobs.retain(|job| steps.is_empty() || whole.iter().any(|id| id.is_of(job)));
    match signal {
        Some(signal) => {
            let audience = if *full {
                Audience::GroupAndSteps
            } else if *batch {
                Audience::Script
            } else {
                Audience::Steps
            };
            jobs.iter()
                .filter(|job| !job.is_waiting())
                .try_for_each(|job| client.signal(job.view.target, signal, audience))?;
        }
        None => {
            let targets = targets(jobs, &whole, &spared);
            targets
                .chunks(limits::TARGETS_PER_REQUEST)
                .try_for_each(|some| client.control(Verb::Cancel, some.into()).map(drop))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Whole arrays, unless some of their tasks were picked.
fn targets(jobs: Vec<Job>, ids: &[&Id], spared: &BTreeSet<JobId>) -> Vec<Target> {
    let named: BTreeSet<_> =
        ids.iter().filter(|id| id.target.index.is_none()).map(|id| id.target.id).collect();
    let mut targets: Vec<_> = (jobs.into_iter())
        .flat_map(|job| {
            match !spared.contains(&job.view.target.id)
                && (ids.is_empty() || named.contains(&job.view.target.id))
            {
                true => vec![job.view.target.id.into()],
                false => job.tasks().iter().map(|task| task.view.target).collect(),
            }
        })
        .collect();
    targets.dedup();
    targets
}

//! Slurm's commands. Each is this binary under another name, and a client like any other.

mod cluster;
mod columns;
mod errors;
mod filter;
mod ids;
mod job;
mod link;
mod sacct;
mod sacctmgr;
mod salloc;
mod sbatch;
mod scancel;
mod scontrol;
mod selection;
mod sinfo;
mod sprio;
mod squeue;
mod srun;
mod sshare;
mod submit;
mod words;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Arg, ArgAction, Args, Command};
use rota_client::{Client, ClientError};
use rota_model::CLUSTER_NAME;
use rota_model::api::{Failure, Query, Reading};

use self::job::Job;
pub use self::link::link;
use crate::error::{Error, Result};
use crate::show;

/// The release whose behavior these follow.
const VERSION: &str = "22.05.8";
/// For how long `squeue` and `scontrol` list a job that has ended.
const MIN_JOB_AGE: Duration = Duration::from_mins(5);

type Main = fn(&[OsString]) -> Result;

const COMMANDS: [(&str, Main); 12] = [
    ("sacct", sacct::sacct),
    ("sacctmgr", sacctmgr::sacctmgr),
    ("salloc", salloc::salloc),
    ("sbatch", sbatch::sbatch),
    ("scancel", scancel::scancel),
    ("scontrol", scontrol::scontrol),
    ("sinfo", sinfo::sinfo),
    ("sprio", sprio::sprio),
    ("squeue", squeue::squeue),
    ("srun", srun::srun),
    ("sshare", sshare::sshare),
    ("sstat", sacct::sstat),
];
/// The commands of the jobs that `srun` and `salloc` make, each with the name that it speaks under.
const HELPERS: [(&str, (&str, Main)); 2] =
    [(srun::INSIDE, ("srun", srun::inside)), (salloc::INSIDE, ("salloc", salloc::inside))];

/// None if this process was not called as one of them.
pub fn run_if_meant(mut arguments: impl Iterator<Item = OsString>) -> Option<ExitCode> {
    let (program, mut words) = (arguments.next()?, Vec::from_iter(arguments));
    let helper = HELPERS.iter().find(|(word, _)| words.first().is_some_and(|first| first == word));
    let (name, main) = match helper {
        Some((_, helper)) => (words.remove(0), *helper).1,
        None => COMMANDS.into_iter().find(|(name, _)| Path::new(&program).ends_with(name))?,
    };
    show::PROGRAM.get_or_init(|| name);
    Some(main(&words).unwrap_or_else(|error| errors::complain(name, &error)))
}

/// A job's command that runs this binary, wherever the job's box has it.
fn helper(word: &str) -> Vec<OsString> {
    vec!["/proc/self/exe".into(), word.into()]
}

/// Exits after help or the version. As in Slurm, `-h` is not always help.
fn parse<T: Args>(words: &[OsString]) -> Result<T> {
    let flag = |name: &'static str, action| Arg::new(name).long(name).action(action);
    let clusters = |text: &str| match text
        .split(',')
        .all(|name| ["all", "-1", CLUSTER_NAME].contains(&name))
    {
        true => Ok(()),
        false => Err(format!("there is one cluster, named {CLUSTER_NAME}")),
    };
    let command = T::augment_args(Command::new(*show::PROGRAM.get_or_init(|| "rota")))
        .no_binary_name(true)
        .infer_long_args(true)
        .args_override_self(true)
        .disable_help_flag(true)
        .arg(flag("help", ArgAction::Help).alias("usage").help("Print help"))
        .arg(
            flag("version", ArgAction::SetTrue)
                .short('V')
                .help("Print the version of Slurm that this follows"),
        )
        .arg(flag("verbose", ArgAction::Count).short('v').hide(true))
        .arg(flag("local", ArgAction::Count).aliases(["federation", "sibling"]).hide(true))
        .arg(
            flag("clusters", ArgAction::Set)
                .short('M')
                .allow_hyphen_values(true)
                .value_parser(clusters)
                .hide(true),
        );
    let matches =
        command.try_get_matches_from(words).map_err(|error| match error.use_stderr() {
            true => Error::Usage(
                error
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
                    .into(),
            ),
            false => error.exit(),
        })?;
    if matches.get_flag("version") {
        version().map(drop)?;
        std::process::exit(0);
    }
    T::from_arg_matches(&matches).map_err(|error| Error::Usage(error.to_string()))
}

fn version() -> Result {
    show::line(format_args!("slurm {VERSION}"))?;
    Ok(ExitCode::SUCCESS)
}

fn patient_client() -> Client {
    Client::patient(rota_client::node_dir())
}

/// Fails without a quorum: a workflow tool would take a job that is missing for finished.
fn fresh<T>(reading: Result<Reading<T>, ClientError>) -> Result<Reading<T>> {
    let mut reading = reading?;
    reading
        .stale
        .take()
        .map_or(Ok(reading), |who| Err(ClientError::Failed(Failure::NoQuorum(who)).into()))
}

/// In order of id, with a row for each task of an array that has started.
fn list(client: &mut Client, query: Query) -> Result<Vec<Job>> {
    list_as(client, query, Some)
}

/// Keeps only what `convert` makes of each row, as they come.
fn list_as<T>(
    client: &mut Client,
    query: Query,
    convert: impl Fn(Job) -> Option<T>,
) -> Result<Vec<T>> {
    let listed = client
        .jobs_as(Query { by_task: true, ..query }, |job| convert(Job::new(job.value, job.at)))?;
    let jobs = fresh(Ok(listed.jobs))?;
    show::warn_if_missing(listed.missing);
    Ok(jobs.value)
}

/// Shows something once, or every so many seconds.
fn repeat(period: Option<u64>, mut show: impl FnMut() -> Result<()>) -> Result {
    show()?;
    while let Some(seconds) = period {
        show::line("")?;
        std::thread::sleep(Duration::from_secs(seconds.max(1)));
        show()?;
    }
    Ok(ExitCode::SUCCESS)
}

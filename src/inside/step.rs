//! Processes on a job's boxes, started from inside the job.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::ExitCode;

use rota_client::{Surroundings, entries};
use rota_model::session::{Door, Spot, Step};
use rota_model::{Exit, THREAD_VARIABLES, Target, limits, listing};

use super::attach::visit;
use super::ranks::{Rank, Ranks};
use crate::cli;
use crate::error::{Error, Result};
use crate::own::connect;
use crate::show::{self, notice};
use crate::terminal;

/// A job that this process starts steps in.
pub struct Allocation {
    pub target: Target,
    pub nodes: Vec<String>,
    pub around: Surroundings,
}

impl Allocation {
    /// The task that this process is in.
    pub fn own_target() -> Option<Target> {
        format!("{}_{}", env::var("ROTA_JOB_ID").ok()?, env::var("ROTA_TASK_ID").ok()?).parse().ok()
    }

    pub fn own_nodes() -> Vec<String> {
        env::var("ROTA_NODES").unwrap_or_default().split(',').map(String::from).collect()
    }

    /// An array's first task has the array's own id, and means itself by that.
    pub fn own_task_if_meant(target: Target) -> Target {
        let is_task = env::var_os("SLURM_ARRAY_TASK_ID").is_some();
        let is_own_id = env::var("SLURM_JOB_ID").is_ok_and(|id| id == target.to_string());
        Self::own_target()
            .filter(|own| is_task && is_own_id && own.id == target.id)
            .unwrap_or(target)
    }

    fn find() -> Result<Self> {
        let target = Self::own_target().ok_or_else(|| {
            Error::Usage(
                "this works only inside a job, as in `rota run --nodes 2 -- rota step hostname`"
                    .into(),
            )
        })?;
        Self::new(target, Self::own_nodes())
    }

    pub fn new(target: Target, nodes: Vec<String>) -> Result<Self> {
        let mut around = Surroundings::capture().map_err(Error::Workdir)?;
        // Where files travel, each box has the job's folder under a path of its own.
        if let Ok(below) =
            Path::new(&around.workdir).strip_prefix(env::var_os("ROTA_WORKDIR").unwrap_or_default())
        {
            around.workdir = below.into();
        }
        Ok(Self { target, nodes, around })
    }

    pub fn step(
        &self,
        node: &str,
        command: Vec<OsString>,
        more: Vec<(&str, String)>,
    ) -> (Spot, Step) {
        let more = more.into_iter().map(|(name, value)| (name.into(), value.into()));
        let variables = entries(self.around.variables.clone().into_iter().chain(more));
        let step =
            Step { command, workdir: self.around.workdir.clone(), variables, ..Step::default() };
        (Spot { target: self.target, node: Some(node.into()) }, step)
    }

    /// For a rank with so many CPUs, where the user has not said otherwise.
    pub fn threads(&self, cpus: u32) -> Vec<(&'static str, String)> {
        let unset = THREAD_VARIABLES
            .into_iter()
            .filter(|name| !self.around.variables.contains_key(OsStr::new(name)));
        unset.map(|name| (name, cpus.max(1).to_string())).collect()
    }
}

pub fn check_size(ranks: u32) -> Result<()> {
    let most = limits::RANKS;
    (ranks <= most)
        .then_some(())
        .ok_or_else(|| Error::Usage(format!("a step may have {most} ranks; use mpirun for more")))
}

/// As `rsh [OPTION]... NODE WORD...`, which is how `mpirun` starts its helpers.
pub fn rsh(arguments: impl Iterator<Item = OsString>) -> Result {
    let mut words = arguments.skip_while(|word| word.as_encoded_bytes().starts_with(b"-"));
    let node = words.next().unwrap_or_default();
    let text = words.collect::<Vec<_>>().join(OsStr::new(" "));
    let (spot, step) = Allocation::find()?.step(
        &node.to_string_lossy(),
        vec!["sh".into(), "-c".into(), text],
        Vec::new(),
    );
    visit(connect()?, &spot, Door::Step(step), false).map(Into::into)
}

pub fn step(cli::Step { per_node, on, label, command }: cli::Step) -> Result {
    let job = Allocation::find()?;
    if let Some(stranger) =
        on.iter().find(|name| !job.nodes.iter().any(|node| node.eq_ignore_ascii_case(name)))
    {
        return Err(Error::Usage(format!(
            "{stranger} is none of the job's boxes, which are {}",
            listing(&job.nodes)
        )));
    }
    let nodes = if on.is_empty() { &job.nodes } else { &on };
    let size = per_node.saturating_mul(nodes.len() as u32);
    check_size(size)?;
    let cpus = env::var("ROTA_CPUS").ok().and_then(|cpus| cpus.parse::<u32>().ok()).unwrap_or(1);
    let threads = if per_node > 1 { job.threads(cpus / per_node) } else { Vec::new() };

    let ranks = (0..size).map(|rank| {
        let (node_rank, local_rank) = (rank / per_node, rank % per_node);
        let numbers = [
            (["ROTA_RANK", "RANK"], rank),
            (["ROTA_RANKS", "WORLD_SIZE"], size),
            (["ROTA_LOCAL_RANK", "LOCAL_RANK"], local_rank),
            (["NODE_RANK", "PET_NODE_RANK"], node_rank),
            (["NNODES", "PET_NNODES"], nodes.len() as u32),
        ];
        let numbers = numbers
            .into_iter()
            .flat_map(|(names, value)| names.map(|name| (name, value.to_string())));
        let (spot, step) = job.step(
            &nodes[node_rank as usize],
            command.clone(),
            numbers.chain(threads.clone()).collect(),
        );
        let label = if label { format!("{rank}: ") } else { String::new() };
        Rank {
            spot,
            step,
            label,
            sinks: [Box::new(io::stdout()), Box::new(io::stderr())],
            reads_input: rank == 0,
        }
    });
    let ranks = Ranks::start(ranks.collect(), terminal::Input, size > 1)?;
    let Some((rank, end)) = std::iter::from_fn(|| ranks.next_end(None))
        .find(|(_, end)| !matches!(end, Ok(Exit::Code(0))))
    else {
        return Ok(ExitCode::SUCCESS);
    };
    if let Ok(exit) = end
        && size > 1
    {
        let node = &nodes[rank / per_node as usize];
        notice(format_args!(
            "rank {rank} on {node} failed ({}), so the others are stopped",
            show::jobs::exit(exit)
        ));
    }
    ranks.stop();
    end.map(|exit| ExitCode::from(exit.status()))
}

//! `srun` runs a step in the job that it is in. Outside one it makes a job, whose command does that.

mod layout;
mod pmi;
mod step;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use rota_model::Target;

pub use self::layout::SLOTS;
use super::submit::{apply, name_unless_named, rehearse, split};
use super::submit::{give_up_after, patience};
use crate::draft::{Draft, default_name};
use crate::error::{Error, Result};
use crate::inside::run::follow;
use crate::inside::step::Allocation;
use crate::script::{Program, Slurm};
use crate::{show, terminal};

pub const INSIDE: &str = "__srun";
/// The options that `srun` takes from the variables of its job.
const IN_A_JOB: [&str; 7] =
    ["label", "mpi", "overlap", "kill-on-bad-exit", "input", "output", "error"];

pub fn srun(words: &[OsString]) -> Result {
    let (given, command) = split(Program::Srun, words)?;
    let named = given.iter().rfind(|(known, _)| known.name == "jobid").map(|(_, id)| id.clone());
    let own = Allocation::own_target();
    let target = match named.or(env::var("SLURM_JOB_ID").ok()) {
        // The first task of an array has the array's own id.
        Some(id) => id
            .parse::<Target>()
            .map(|it| own.filter(|own| it == own.id.into()).or(Some(it)))
            .map_err(|error| Error::Usage(error.to_string()))?,
        // Unless the script has unset the id, in order to get a job of its own.
        None => own.filter(|_| env::var_os("SLURM_CLUSTER_NAME").is_none()),
    };
    let inherited = Program::Srun
        .options_from_variables("SLURM_")
        .into_iter()
        .filter(|(it, _)| target.is_none() || IN_A_JOB.contains(&it.name));
    let cpus = env::var("SRUN_CPUS_PER_TASK")
        .ok()
        .and_then(|cpus| Some((Program::Srun.option("cpus-per-task").ok()?, cpus)));
    let slurm = apply(Slurm::default(), inherited.chain(cpus).chain(given))?;
    match slurm.get("mpi") {
        Some("list") => {
            return Ok(show::line("MPI plugin types are...\n\tnone\n\tpmi2")
                .map(|()| ExitCode::SUCCESS)?);
        }
        None | Some("none" | "pmi2" | "pmi1") => {}
        Some(other) => {
            return Err(Error::Usage(format!(
                "rota cannot honor --mpi={other}; it speaks MPICH's PMI, and Open MPI needs its mpirun"
            )));
        }
    }
    if command.iter().any(|word| word == ":") {
        return Err(Error::Usage(
            "rota cannot honor a heterogeneous step; run each part by itself".into(),
        ));
    }
    if slurm.has("pty") && ["input", "output", "error"].iter().any(|it| slurm.has(it)) {
        return Err(Error::Usage(
            "--pty is incompatible with --input, --output and --error".into(),
        ));
    }
    let program =
        command.first().ok_or_else(|| Error::Usage("No command given to execute".into()))?;
    let slurm = name_unless_named(slurm, Program::Srun, &default_name(Path::new(program)))?;
    match target {
        Some(target) if !slurm.has("test-only") => step::run(target, slurm, command),
        _ => allocate(slurm, words, command),
    }
}

/// The command of a job that `srun` has made, which has had some of the options applied to it.
pub fn inside(words: &[OsString]) -> Result {
    let (given, command) = split(Program::Srun, words)?;
    let given = given.into_iter().filter(|(it, _)| {
        !["chdir", "export", "time", "nodes", "nodelist", "immediate"].contains(&it.name)
    });
    let name = env::var("ROTA_JOB_NAME").unwrap_or_default();
    let target = Allocation::own_target()
        .filter(|_| !command.is_empty())
        .ok_or_else(|| Error::Usage("this is for srun to call".into()))?;
    step::run(
        target,
        name_unless_named(apply(Slurm::default(), given)?, Program::Srun, &name)?,
        command,
    )
}

fn allocate(slurm: Slurm, words: &[OsString], command: &[OsString]) -> Result {
    let (has_terminal, patience, is_test) =
        (slurm.has("pty"), patience(&slurm), slurm.has("test-only"));
    let is_plain = slurm.terms().spread(slurm.nodes() as usize) == [1]
        && !["label", "input", "output", "error"].iter().any(|it| slurm.has(it));
    let is_step = has_terminal || is_plain;
    let command = if is_step { command.to_vec() } else { [&super::helper(INSIDE), words].concat() };
    let draft = Draft { command, script: None, stem: None, slurm: Some(slurm), layers: Vec::new() };
    if is_test {
        return rehearse(draft, &mut super::patient_client());
    }
    let submit = |client: &mut _| {
        let job = draft.send(client, |client, mut submission| {
            submission.spec.terminal = has_terminal.then(terminal::window);
            for terms in submission.spec.terms.iter_mut() {
                terms.is_step = is_step;
                terms.ranks =
                    terms.ranks.or((!terms.counts_ranks()).then_some(submission.spec.demand.nodes));
            }
            client.submit(submission)
        });
        job.inspect(|job| give_up_after(patience, *job))
    };
    follow(super::patient_client(), submit, has_terminal, false)
}

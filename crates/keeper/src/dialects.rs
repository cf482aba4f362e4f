//! The variables that a script for another scheduler expects.

use std::ffi::CString;
use std::path::Path;
use std::{fs, io};

use nix::unistd::{Gid, Uid};
use rota_model::{DEFAULT_PARTITION, DEFAULT_QOS, Dialect, Memory, Terms, host_list};

use crate::Assignment;
use crate::environment::variable;

/// Each entry has the names for one value, with spaces between.
fn named<const N: usize>(entries: [(&str, Option<String>); N]) -> Vec<CString> {
    let given = entries.into_iter().filter_map(|(names, value)| Some((names, value?)));
    given
        .flat_map(|(names, value)| names.split(' ').map(move |name| variable(name, &value)))
        .collect()
}

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// Those that a step may replace. `folder` is the job's temporary one.
pub(crate) fn for_job(assignment: &Assignment, folder: &Path) -> io::Result<Vec<CString>> {
    let Assignment { job, spec, hosts, charge, .. } = assignment;
    let Some(terms) = &spec.terms else { return Ok(Vec::new()) };
    let slots = || {
        hosts
            .iter()
            .flat_map(|(host, cpus)| (0..*cpus).map(move |_| host.as_str()))
            .collect::<Vec<_>>()
    };
    let node_file = |lines: String| {
        let path = folder.join(".nodes");
        fs::write(&path, lines).map(|()| text(path.display()))
    };
    let queue = text(spec.class.as_deref().unwrap_or(DEFAULT_PARTITION));
    let [first, last, step] =
        spec.array.as_ref().map_or([None, None, None], |array| array.bounds().map(text));
    Ok(match terms.dialect {
        Dialect::Slurm => [
            for_slurm(assignment, terms),
            named([
                ("SLURM_JOB_PARTITION", queue),
                ("SLURM_ARRAY_JOB_ID", first.as_ref().and(text(job))),
                ("SLURM_ARRAY_TASK_COUNT", first.as_ref().and(text(spec.task_count()))),
                ("SLURM_ARRAY_TASK_MIN", first),
                ("SLURM_ARRAY_TASK_MAX", last),
                ("SLURM_ARRAY_TASK_STEP", step),
            ]),
        ]
        .concat(),
        Dialect::GridEngine => named([
            (
                "PE_HOSTFILE",
                node_file(
                    hosts
                        .iter()
                        .map(|(host, cpus)| {
                            format!("{host} {cpus} {DEFAULT_PARTITION} UNDEFINED\n")
                        })
                        .collect(),
                )?,
            ),
            ("JOB_ID", text(job)),
            ("JOB_NAME", text(&spec.name)),
            ("QUEUE", queue),
            ("NSLOTS", text(slots().len())),
            ("NHOSTS", text(hosts.len())),
            ("RESTARTED", text(u8::from(assignment.attempt > 1))),
            ("SGE_TASK_FIRST", first.or(text("undefined"))),
            ("SGE_TASK_LAST", last.or(text("undefined"))),
            ("SGE_TASK_STEPSIZE", step.or(text("undefined"))),
        ]),
        Dialect::Pbs => {
            let lines = hosts.iter().map(|(host, cpus)| {
                format!("{host}\n").repeat(terms.ranks_per_node.unwrap_or(*cpus) as usize)
            });
            named([
                ("PBS_JOBNAME", text(&spec.name)),
                ("PBS_QUEUE", queue),
                ("PBS_NODEFILE", node_file(lines.collect())?),
                ("PBS_NP", text(slots().len())),
                ("PBS_NUM_NODES", text(hosts.len())),
                ("PBS_NUM_PPN NCPUS", text(charge.cpus)),
            ])
        }
        Dialect::Lsf => named([
            ("LSB_JOBID", text(job)),
            ("LSB_JOBNAME", text(&spec.name)),
            ("LSB_QUEUE", queue),
            ("LSB_DJOB_NUMPROC LSB_MAX_NUM_PROCESSORS", text(slots().len())),
            ("LSB_HOSTS", text(slots().join(" "))),
        ]),
    })
}

fn for_slurm(assignment: &Assignment, terms: &Terms) -> Vec<CString> {
    let Assignment { spec, hosts, charge, attempt, .. } = assignment;
    let (names, cpus): (Vec<_>, Vec<_>) = hosts.iter().cloned().unzip();
    let (ranks, mib) =
        (terms.spread(hosts.len()), |bytes: u64| bytes.div_ceil(1 << 20).to_string());
    let is_per_node = terms.bytes_per_cpu.is_none() && spec.demand.memory != Memory::Share;
    let gpus = assignment.cards.as_ref().map(Vec::len).filter(|gpus| *gpus > 0);
    named([
        ("SLURM_CLUSTER_NAME", text(rota_model::CLUSTER_NAME)),
        ("SLURM_SUBMIT_HOST", text(&spec.origin)),
        (
            "SLURM_LAUNCH_NODE_IPADDR SLURM_SRUN_COMM_HOST",
            text(assignment.way.address).filter(|_| assignment.is_first),
        ),
        ("SLURM_JOB_NAME", text(&spec.name)),
        ("SLURM_JOB_USER", text(&assignment.user)),
        ("SLURM_JOB_UID", text(Uid::current())),
        ("SLURM_JOB_GID", text(Gid::current())),
        ("SLURM_JOB_ACCOUNT", spec.account.clone()),
        ("SLURM_JOB_QOS", text(assignment.class.as_deref().unwrap_or(DEFAULT_QOS))),
        ("SLURM_JOB_NODELIST SLURM_NODELIST", text(host_list::compress(&names))),
        ("SLURM_JOB_NUM_NODES SLURM_NNODES", text(hosts.len())),
        ("SLURM_JOB_CPUS_PER_NODE", text(host_list::counts(&cpus))),
        ("SLURM_TASKS_PER_NODE", text(host_list::counts(&ranks))),
        (
            "SLURM_NTASKS SLURM_NPROCS",
            text(ranks.iter().sum::<u32>()).filter(|_| terms.counts_ranks()),
        ),
        ("SLURM_NTASKS_PER_NODE", terms.ranks_per_node.and_then(text)),
        ("SLURM_CPUS_PER_TASK", terms.cpus_per_rank.and_then(text)),
        ("SLURM_MEM_PER_CPU", terms.bytes_per_cpu.map(mib)),
        ("SLURM_MEM_PER_NODE", is_per_node.then(|| mib(charge.memory_bytes))),
        ("SLURM_GPUS_ON_NODE", gpus.and_then(text)),
        ("SLURM_GPUS_PER_TASK", terms.gpus_per_rank.and_then(text)),
        ("SLURM_RESTART_COUNT", (*attempt > 1).then(|| (attempt - 1).to_string())),
        ("SLURM_PROCID SLURM_LOCALID SLURM_NODEID SLURM_GTIDS", text(0)),
        ("SLURM_STEP_ID SLURM_STEPID", text(0).filter(|_| terms.is_step)),
    ])
}

pub(crate) fn for_box(assignment: &Assignment) -> Vec<CString> {
    let is_slurm =
        assignment.spec.terms.as_ref().is_some_and(|terms| terms.dialect == Dialect::Slurm);
    named([
        ("SLURMD_NODENAME", is_slurm.then(|| assignment.node.clone())),
        ("SLURM_CPUS_ON_NODE", is_slurm.then(|| assignment.charge.cpus.to_string())),
    ])
}

/// The same names for every task.
pub(crate) fn for_task(Assignment { job, spec, .. }: &Assignment, task: u32) -> Vec<CString> {
    let Some(terms) = &spec.terms else { return Vec::new() };
    let index = spec.array.as_ref().and(text(spec.index_of(task)));
    match terms.dialect {
        Dialect::Slurm => named([
            ("SLURM_JOB_ID SLURM_JOBID", text(job.0 + u64::from(task))),
            ("SLURM_ARRAY_TASK_ID", index),
        ]),
        Dialect::GridEngine => named([("SGE_TASK_ID", index.or(text("undefined")))]),
        Dialect::Pbs => named([
            ("PBS_JOBID", text(job.0 + u64::from(task))),
            ("PBS_ARRAYID PBS_ARRAY_INDEX", index),
        ]),
        Dialect::Lsf => named([("LSB_JOBINDEX", index.or(text(0)))]),
    }
}

//! `scontrol show`.

use std::io::Write;
use std::time::Duration;

use rota_model::api::Query;
use rota_model::{CLUSTER_NAME, Name, Resources, Status, host_list, limits};

use super::means;
use crate::error::{Error, Result};
use crate::show::stdout;
use crate::show::{line, plain};
use crate::slurm::cluster::{Cluster, Node, Partition};
use crate::slurm::errors::no_such_job;
use crate::slurm::filter::admits;
use crate::slurm::ids::{names_step, parse_ids};
use crate::slurm::job::{self, Job, Step};
use crate::slurm::words::{self, commas, long_span, mebibytes, or_null, time};
use crate::slurm::{MIN_JOB_AGE, VERSION, fresh, list, patient_client};
use crate::time::cluster_time;

/// Its lines.
type Record = Vec<String>;

pub fn show(words: &[String], is_one_line: bool) -> Result<()> {
    let first = words.first().map_or("", String::as_str);
    let (kind, name) = first
        .split_once('=')
        .map_or((first, words.get(1).map(String::as_str)), |(kind, name)| (kind, Some(name)));
    let hosts = || {
        host_list::expand(name.unwrap_or_default()).map_err(|error| Error::Usage(error.to_string()))
    };
    let (records, plural) = match kind {
        _ if means(kind, "jobs", 1) || means(kind, "jobid", 1) => (jobs(name)?, "jobs"),
        _ if means(kind, "steps", 1) => (steps(name)?, "steps"),
        _ if means(kind, "hostnames", 5) => {
            let list = name
                .map(String::from)
                .or(std::env::var("SLURM_JOB_NODELIST").ok())
                .ok_or_else(|| Error::Usage("host list is empty".into()))?;
            return Ok(host_list::expand(&list)
                .map_err(|error| Error::Usage(error.to_string()))?
                .iter()
                .try_for_each(line)?);
        }
        _ if means(kind, "hostlistsorted", 5) => {
            let mut hosts = hosts()?;
            hosts.sort_by_key(|host| {
                (kind.len() > "hostlist".len()).then(|| {
                    (host.trim_end_matches(char::is_numeric).to_owned(), host.len(), host.clone())
                })
            });
            return Ok(line(host_list::compress(&hosts))?);
        }
        _ if means(kind, "config", 1) => return config(&Cluster::read(&mut patient_client())?),
        _ => of_cluster(kind, &hosts()?, &Cluster::read(&mut patient_client())?)?,
    };
    match name {
        _ if !records.is_empty() => {}
        Some(name) => return Err(Error::Usage(format!("{name} not found among the {plural}"))),
        None => return Ok(line(format_args!("No {plural} in the system"))?),
    }
    let (between, after) = if is_one_line {
        (" ", "")
    } else {
        ("\n   ", if plural == "licenses" { "" } else { "\n" })
    };
    let mut out = stdout();
    for record in records {
        writeln!(
            out,
            "{}{after}",
            record.iter().map(|line| plain(line)).collect::<Vec<_>>().join(between)
        )?;
    }
    Ok(out.flush()?)
}

fn of_cluster(
    kind: &str,
    names: &[String],
    cluster: &Cluster,
) -> Result<(Vec<Record>, &'static str)> {
    Ok(match kind {
        _ if means(kind, "nodes", 1) || means(kind, "nodename", 1) => (
            cluster
                .nodes
                .iter()
                .filter(|it| admits(names, &it.view.name))
                .map(|it| node(it, cluster))
                .collect(),
            "nodes",
        ),
        _ if means(kind, "partitions", 2) || means(kind, "partitionname", 2) => (
            cluster
                .partitions
                .iter()
                .filter(|it| admits(names, &it.name))
                .map(|it| partition(it, cluster))
                .collect(),
            "partitions",
        ),
        _ if means(kind, "licenses", 1) => {
            let licenses =
                cluster.status.licenses.iter().filter(|it| admits(names, &it.name)).map(|it| {
                    let (total, used, free) = (
                        it.total.unwrap_or(u32::MAX),
                        it.used + it.outside,
                        it.free.unwrap_or(u32::MAX),
                    );
                    vec![
                        format!("LicenseName={}", it.name),
                        format!(" Total={total} Used={used} Free={free} Reserved=0 Remote=no"),
                    ]
                });
            (licenses.collect(), "licenses")
        }
        _ if means(kind, "reservations", 1) => {
            let all =
                reservations(&cluster.status).into_iter().zip(cluster.status.reservations.values());
            let all = all.filter(|([name, ..], _)| admits(names, name)).map(
                |([name, state, start, end, span, nodes], it)| {
                    let licenses = or_null(commas(
                        it.licenses.iter().map(|(name, seats)| format!("{name}:{seats}")),
                    ));
                    vec![
                        format!(
                            "ReservationName={name} StartTime={start} EndTime={end} Duration={span}"
                        ),
                        format!("Nodes={nodes}"),
                        format!(
                            "Users={} Licenses={licenses} State={state}",
                            or_null(commas(&it.users))
                        ),
                    ]
                },
            );
            (all.collect(), "reservations")
        }
        _ => return Err(Error::Usage(format!("invalid entity: {kind} for keyword: show"))),
    })
}

/// Each one's name and state, its next start, end and length, and its boxes.
pub fn reservations(status: &Status) -> Vec<[String; 6]> {
    let now = cluster_time(jiff::Timestamp::now());
    let all = status.reservations.iter().map(|(name, it)| {
        let window =
            it.windows_from(now).first().or(it.windows.last()).cloned().unwrap_or_default();
        let state = if window.contains(&now) { "ACTIVE" } else { "INACTIVE" };
        let [start, end] = [window.start, window.end].map(|at| time(Some(at), ""));
        [
            name.to_string(),
            state.into(),
            start,
            end,
            long_span(window.end.since(window.start)),
            it.nodes.as_ref().map_or("ALL".into(), host_names),
        ]
    });
    all.collect()
}

fn host_names<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    or_null(host_list::compress(&Vec::from_iter(names.into_iter().map(|name| &**name))))
}

fn jobs(name: Option<&str>) -> Result<Vec<Record>> {
    let targets: Vec<_> =
        parse_ids(&Vec::from_iter(name.map(String::from)))?.iter().map(|id| id.target).collect();
    let (ended_within, mut client) =
        (Some(if name.is_some() { Duration::MAX } else { MIN_JOB_AGE }), patient_client());
    let found = list(
        &mut client,
        Query { targets: targets.clone(), ended_within, with_detail: true, ..Query::default() },
    )?;
    if let (Some(target), []) = (targets.first(), &found[..]) {
        return Err(no_such_job(*target));
    }
    let policy = fresh(client.policy())?.value;
    Ok(found.iter().map(|it| job(it, job::priority(&it.view, &policy))).collect())
}

fn job(job: &Job, priority: i64) -> Record {
    let (view, demand, terms) = (&job.view, &job.view.demand, job.terms());
    let ([uid, group, gid], [input, output, errors]) = (words::identity(&view.user), job.files());
    let [requeue, is_batch] =
        job.detail().map_or([0, 0], |it| [it.requeue.into(), u8::from(!it.is_attached)]);
    let throttle = view
        .indexes
        .as_ref()
        .and_then(|it| it.throttle)
        .map(|most| format!(" ArrayTaskThrottle={most}"))
        .unwrap_or_default();
    let array = job
        .indexes()
        .map(|it| format!(" ArrayJobId={} ArrayTaskId={it}{throttle}", view.target.id))
        .unwrap_or_default();
    let deadline = job.detail().and_then(|detail| detail.worth?.deadline);
    let if_any = |key: &str, value: String| (!value.is_empty()).then(|| format!("{key}={value}"));
    let always = [
        format!("JobId={}{array} JobName={}", job.number(), view.name),
        format!("UserId={}({uid}) GroupId={group}({gid}) MCS_label=N/A", view.user),
        format!(
            "Priority={priority} Nice={} Account={} QOS={}",
            terms.nice,
            or_null(job.account()),
            job.qos()
        ),
        format!(
            "JobState={} Reason={} Dependency={}",
            job.state(),
            job.reason(),
            or_null(job.dependencies())
        ),
        format!(
            "Requeue={requeue} Restarts={} BatchFlag={is_batch} Reboot=0 ExitCode={}",
            job.restarts(),
            job.exit_code()
        ),
        format!(
            "RunTime={} TimeLimit={} TimeMin=N/A",
            long_span(job.elapsed()),
            job.time_limit(long_span)
        ),
        format!(
            "SubmitTime={} EligibleTime={}",
            time(Some(view.submitted_at), ""),
            time(job.eligible_at(), "Unknown")
        ),
        format!(
            "StartTime={} EndTime={} Deadline={}",
            time(job.start(), "Unknown"),
            time(job.end(), "Unknown"),
            time(deadline, "N/A")
        ),
        format!(
            "Partition={} AllocNode:Sid={}:0",
            job.partition(),
            job.detail().map_or("", |detail| &detail.origin)
        ),
        format!(
            "ReqNodeList={} ExcNodeList={}",
            host_names(&demand.among),
            host_names(&demand.excluded)
        ),
        format!("NodeList={}", job.node_list()),
    ];
    let sizes = [
        format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:*:*",
            demand.nodes,
            job.cpus(),
            job.ranks(),
            terms.cpus_per_rank.unwrap_or(1)
        ),
        format!("TRES={}", commas(job.resources())),
        format!(
            "Socks/Node=* NtasksPerN:B:S:C={}:0:*:* CoreSpec=*",
            terms.ranks_per_node.unwrap_or(0)
        ),
        format!(
            "MinCPUsNode={} MinMemory{}={} MinTmpDiskNode=0",
            demand.cpus.unwrap_or(1),
            terms.bytes_per_cpu.map_or("Node", |_| "CPU"),
            job.least_memory()
        ),
        format!(
            "Features={} DelayBoot=00:00:00",
            or_null(commas(&demand.features).replace(',', "&"))
        ),
        format!(
            "OverSubscribe={} Contiguous=0 Licenses={} Network=(null)",
            if demand.exclusive { "NO" } else { "OK" },
            or_null(job.licenses())
        ),
        format!("Command={}", or_null(job.command())),
        format!("WorkDir={}", or_null(job.workdir())),
    ];
    let host = if_any("BatchHost", job.nodes().first().cloned().unwrap_or_default());
    let rest = [
        ("Comment", job.comment()),
        ("StdErr", errors),
        ("StdIn", input),
        ("StdOut", output),
        ("TresPerNode", job.gres()),
    ];
    always
        .into_iter()
        .chain(host)
        .chain(sizes)
        .chain(rest.into_iter().filter_map(|(key, value)| if_any(key, value)))
        .collect()
}

fn steps(name: Option<&str>) -> Result<Vec<Record>> {
    let ids = parse_ids(&Vec::from_iter(name.map(String::from)))?;
    let found = list(
        &mut patient_client(),
        Query {
            targets: ids.iter().map(|id| id.target).collect(),
            with_detail: true,
            ..Query::default()
        },
    )?;
    let record = |job: &Job, Step { id, record, .. }: Step| {
        let (uid, start) =
            (words::identity(&job.view.user)[0].clone(), time(Some(record.started_at), ""));
        vec![
            format!("StepId={}.{id} UserId={uid} StartTime={start} TimeLimit=UNLIMITED", job.id()),
            format!(
                "State=RUNNING Partition={} NodeList={}",
                job.partition(),
                host_list::compress(&record.nodes)
            ),
            format!(
                "Nodes={} CPUs={} Tasks={} Name={} Network=(null)",
                record.nodes.len(),
                record.cpus,
                record.ranks,
                record.name
            ),
        ]
    };
    let all = found.iter().flat_map(|job| job.steps().into_iter().map(move |step| (job, step)));
    Ok(all
        .filter(|(job, step)| step.ended_at.is_none() && names_step(&ids, job, Some(step)))
        .map(|(job, step)| record(job, step))
        .collect())
}

fn resources(Resources { cpus, memory_bytes, gpus }: Resources) -> String {
    format!(
        "cpu={cpus},mem={}{}",
        words::memory(memory_bytes),
        if gpus > 0 { format!(",gres/gpu={gpus}") } else { String::new() }
    )
}

fn node(node: &Node, cluster: &Cluster) -> Record {
    let (view, Resources { cpus, memory_bytes, .. }) = (&node.view, node.view.capacity);
    let state = match (view.used.cpus, node.is_open()) {
        _ if view.presence.is_none() => "DOWN+NOT_RESPONDING".into(),
        (used, is_open) => format!(
            "{}{}",
            if used == 0 {
                "IDLE"
            } else if used < cpus {
                "MIXED"
            } else {
                "ALLOCATED"
            },
            if is_open { "" } else { "+DRAIN" }
        ),
    };
    let free = memory_bytes.saturating_sub(view.used.memory_bytes) >> 20;
    let lines = [
        format!("NodeName={} CoresPerSocket=1", view.name),
        format!("CPUAlloc={} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A", view.used.cpus),
        format!("AvailableFeatures={}", node.features),
        format!("ActiveFeatures={}", node.features),
        format!("Gres={}", node.gres(false)),
        format!("NodeAddr={} NodeHostName={} Version={VERSION}", node.address(), view.name),
        format!(
            "RealMemory={} AllocMem={} FreeMem={free} Sockets={cpus} Boards=1",
            memory_bytes >> 20,
            mebibytes(view.used.memory_bytes)
        ),
        format!("State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A"),
        format!("Partitions={}", commas(cluster.partitions.iter().map(|it| &it.name))),
        format!("CfgTRES={},billing={cpus}", resources(view.capacity)),
        format!(
            "AllocTRES={}",
            if view.used.cpus > 0 { resources(view.used) } else { String::new() }
        ),
    ];
    lines.into_iter().chain(node.reason().map(|reason| format!("Reason={reason}"))).collect()
}

fn partition(partition: &Partition, Cluster { nodes, status, .. }: &Cluster) -> Record {
    let all: Resources = nodes.iter().map(|node| node.view.capacity).sum();
    let licenses: String = status
        .licenses
        .iter()
        .filter_map(|it| Some(format!(",license/{}={}", it.name, it.total?)))
        .collect();
    vec![
        format!("PartitionName={}", partition.name),
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL".into(),
        format!(
            "AllocNodes=ALL Default={} QoS=N/A",
            if partition.is_default() { "YES" } else { "NO" }
        ),
        format!(
            "DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO",
            partition.default_time.map_or("NONE".into(), long_span)
        ),
        format!(
            "MaxNodes=UNLIMITED MaxTime={} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
            partition.max_time.map_or("UNLIMITED".into(), long_span)
        ),
        format!(
            "Nodes={}",
            host_list::compress(&Vec::from_iter(nodes.iter().map(|node| &node.view.name)))
        ),
        format!(
            "PriorityJobFactor=1 PriorityTier={} RootOnly=NO ReqResv=NO OverSubscribe=NO",
            partition.priority.saturating_add(1).max(0)
        ),
        format!(
            "State=UP TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE",
            all.cpus,
            nodes.len()
        ),
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED".into(),
        format!("TRES={},node={},billing={}{licenses}", resources(all), nodes.len(), all.cpus),
    ]
}

fn config(Cluster { policy, status, .. }: &Cluster) -> Result<()> {
    line(format_args!(
        "Configuration data as of {}",
        time(Some(cluster_time(jiff::Timestamp::now())), "")
    ))?;
    let settings = [
        ("AccountingStorageType", "accounting_storage/slurmdbd".into()),
        ("ClusterName", CLUSTER_NAME.into()),
        ("GresTypes", "gpu".into()),
        ("JobRequeue", "1".into()),
        ("KillWait", format!("{} sec", policy.kill_grace.as_secs())),
        (
            "Licenses",
            or_null(commas(
                status.licenses.iter().filter_map(|it| Some(format!("{}:{}", it.name, it.total?))),
            )),
        ),
        ("MaxArraySize", limits::ARRAY_TASKS.to_string()),
        ("MaxJobCount", limits::JOBS_PER_USER.to_string()),
        ("MinJobAge", format!("{} sec", MIN_JOB_AGE.as_secs())),
        ("MpiDefault", "pmi2".into()),
        ("ROTA_VERSION", env!("CARGO_PKG_VERSION").into()),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", "select/cons_tres".into()),
        ("SelectTypeParameters", "CR_CPU_MEMORY".into()),
        ("SLURM_VERSION", VERSION.into()),
    ];
    Ok(settings
        .iter()
        .try_for_each(|(key, value): &(&str, String)| line(format_args!("{key:23} = {value}")))?)
}

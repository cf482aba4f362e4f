use std::cell::Cell;
use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::io::Write;

use clap::Args;
use rota_client::Client;
use rota_model::api::Query;
use rota_model::{Estimate, JobState, host_list};

use super::columns::{self, Field, Format, NO_LETTER};
use super::errors::no_such_job;
use super::filter::Filter;
use super::job::{self, Job, Step, parse_states};
use super::words::{self, NULL, commas, or_null, short_span, time};
use super::{MIN_JOB_AGE, fresh, list_as, patient_client};
use crate::error::Result;
use crate::own::own_name;
use crate::show;
use crate::show::stdout;
use crate::slurm::filter::admits;
use crate::slurm::ids::{names_step, parse_ids};
use rota_model::Policy;

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const STARTS: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const OF_STEPS: &str = "%.15i %.8j %.9P %.8u %.9M %N";
const LETTERS_WITHOUT_DETAIL: &str = "iAFKPjutTMlLDRrNqVWnx";
/// Each estimate plays the whole queue forward.
const MOST_ESTIMATES: usize = 20;

/// List jobs
#[derive(Args)]
struct Options {
    #[arg(short = 'A', long, value_delimiter = ',', env = "SQUEUE_ACCOUNT")]
    account: Vec<String>,
    #[arg(short = 'a', long = "all", aliases = ["hide", "noconvert", "only-job-state", "array-unique"], hide = true, action = clap::ArgAction::Count)]
    ignored: u8,
    /// A row for each task of an array
    #[arg(short = 'r', long)]
    array: bool,
    /// Like "%.10i %j"
    #[arg(short = 'o', long, allow_hyphen_values = true)]
    format: Option<String>,
    /// Like JobID:10,Name
    #[arg(short = 'O', long = "Format")]
    long_format: Option<String>,
    #[arg(short = 'h', long)]
    noheader: bool,
    /// Repeat after so many seconds
    #[arg(short, long)]
    iterate: Option<u64>,
    #[arg(short, long, alias = "job", num_args = 0..=1)]
    jobs: Vec<String>,
    #[arg(short = 'L', long, value_delimiter = ',')]
    licenses: Vec<String>,
    /// With time limits
    #[arg(short, long)]
    long: bool,
    /// Only your jobs
    #[arg(long)]
    me: bool,
    #[arg(short, long, alias = "names", value_delimiter = ',', env = "SQUEUE_NAMES")]
    name: Vec<String>,
    #[arg(short = 'w', long, aliases = ["nodes", "node"], value_parser = host_list::expand)]
    nodelist: Option<std::vec::Vec<String>>,
    #[arg(short, long, alias = "partitions", value_delimiter = ',', env = "SQUEUE_PARTITION")]
    partition: Vec<String>,
    #[arg(short, long, value_delimiter = ',', env = "SQUEUE_QOS")]
    qos: Vec<String>,
    /// By the letters of --format, like P,-t
    #[arg(short = 'S', long, allow_hyphen_values = true, env = "SQUEUE_SORT")]
    sort: Option<String>,
    /// When waiting jobs should start
    #[arg(long)]
    start: bool,
    /// Like PD,R, or all
    #[arg(short = 't', long, alias = "state", value_delimiter = ',', env = "SQUEUE_STATES")]
    states: Vec<String>,
    /// List running steps
    #[arg(short, long, alias = "step", num_args = 0..=1)]
    steps: Option<Vec<String>>,
    #[arg(short, long, alias = "users", value_delimiter = ',', env = "SQUEUE_USERS")]
    user: Vec<String>,
}

struct Row {
    job: Job,
    step: Option<Box<Step>>,
    priority: i64,
}

#[rustfmt::skip]
const FIELDS: &[Field<Row>] = &[
    ('a', "Account", "ACCOUNT", |it| or_null(it.job.account())),
    ('b', "Gres tres-per-node", "TRES_PER_NODE", |it| Some(it.job.gres()).filter(|gres| !gres.is_empty()).unwrap_or("N/A".into())),
    ('c', "MinCpus", "MIN_CPUS", |it| it.job.view.demand.cpus.unwrap_or(1).to_string()),
    ('d', "MinTmpDisk", "MIN_TMP_DISK", |_| "0".into()),
    ('e', "EndTime", "END_TIME", |it| time(it.job.end(), if it.job.is_waiting() { "N/A" } else { "NONE" })),
    ('f', "Feature", "FEATURES", |it| or_null(commas(&it.job.view.demand.features).replace(',', "&"))),
    ('g', "GroupName", "GROUP", |it| words::identity(&it.job.view.user)[1].clone()),
    ('h', "OverSubscribe", "OVER_SUBSCRIBE", |it| if it.job.view.demand.exclusive { "NO" } else { "OK" }.into()),
    ('i', "JobArrayID StepID", "JOBID", |it| it.step.as_ref().map_or_else(|| it.job.id(), |step| format!("{}.{}", it.job.id(), step.id))),
    ('j', "Name StepName", "NAME", |it| it.step.as_ref().map_or(&it.job.view.name, |step| &step.record.name).clone()),
    ('k', "Comment", "COMMENT", |it| or_null(it.job.comment())),
    ('l', "TimeLimit", "TIME_LIMIT", |it| it.job.time_limit(short_span)),
    ('m', "MinMemory", "MIN_MEMORY", |it| it.job.least_memory()),
    ('n', "ReqNodes", "REQ_NODES", |it| host_list::compress(&Vec::from_iter(it.job.view.demand.among.iter().map(|name| &**name)))),
    ('o', "Command", "COMMAND", |it| or_null(it.job.command())),
    ('p', "Priority", "PRIORITY", |it| format!("{:.14}", it.priority as f64 / f64::from(u32::MAX))),
    ('q', "QOS", "QOS", |it| it.job.qos().into()),
    ('r', "Reason", "REASON", |it| it.job.reason().into()),
    ('t', "StateCompact", "ST", |it| it.job.state_code().into()),
    ('u', "UserName", "USER", |it| it.job.view.user.clone()),
    ('v', "Reservation", "RESERVATION", |_| NULL.into()),
    ('w', "WCKey", "WCKEY", |_| NULL.into()),
    ('x', "ExcNodes", "EXC_NODES", |it| host_list::compress(&Vec::from_iter(it.job.view.demand.excluded.iter().map(|name| &**name)))),
    ('y', "Nice", "NICE", |it| it.job.terms().nice.to_string()),
    ('z', "SCT", "S:C:T", |_| "*:*:*".into()),
    ('A', "JobID", "JOBID", |it| it.job.number().to_string()),
    ('B', "BatchHost", "EXEC_HOST", |it| it.job.nodes().first().map_or("n/a", String::as_str).into()),
    ('C', "NumCPUs", "CPUS", |it| it.job.cpus().to_string()),
    ('D', "NumNodes", "NODES", |it| it.job.view.demand.nodes.to_string()),
    ('E', "Dependency", "DEPENDENCY", |it| or_null(it.job.dependencies())),
    ('F', "ArrayJobID", "ARRAY_JOB_ID", |it| it.job.view.target.id.to_string()),
    ('G', "GroupID", "GROUP", |it| words::identity(&it.job.view.user)[2].clone()),
    ('H', "Sockets", "SOCKETS_PER_NODE", |_| "*".into()),
    ('I', "Cores", "CORES_PER_SOCKET", |_| "*".into()),
    ('J', "Threads", "THREADS_PER_CORE", |_| "*".into()),
    ('K', "ArrayTaskID", "ARRAY_TASK_ID", |it| it.job.indexes().unwrap_or("N/A".into())),
    ('L', "TimeLeft", "TIME_LEFT", |it| it.job.view.time_limit.map_or("UNLIMITED".into(), |limit| short_span(limit.saturating_sub(it.job.elapsed())))),
    ('M', "TimeUsed", "TIME", |it| short_span(it.step.as_ref().map_or_else(|| it.job.elapsed(), |step| step.elapsed(it.job.now)))),
    ('N', "NodeList", "NODELIST", |it| host_list::compress(it.step.as_ref().map_or(it.job.nodes(), |step| &step.record.nodes))),
    ('O', "Contiguous", "CONTIGUOUS", |_| "0".into()),
    ('P', "Partition", "PARTITION", |it| it.job.partition().into()),
    ('Q', "PriorityLong", "PRIORITY", |it| it.priority.to_string()),
    ('R', "ReasonList", "NODELIST(REASON)", |it| match it.job.reason() {
        "None" if !it.job.is_waiting() => it.job.node_list(),
        reason => format!("({reason})"),
    }),
    ('S', "StartTime", "START_TIME", |it| time(it.job.start(), "N/A")),
    ('T', "State", "STATE", |it| it.job.state().into()),
    ('U', "UserID", "UID", |it| words::identity(&it.job.view.user)[0].clone()),
    ('V', "SubmitTime", "SUBMIT_TIME", |it| time(Some(it.job.view.submitted_at), "")),
    ('W', "Licenses", "LICENSES", |it| or_null(it.job.licenses())),
    ('X', "CoreSpec", "CORE_SPEC", |_| "N/A".into()),
    ('Y', "SchedNodes", "SCHEDNODES", |it| or_null(it.job.detail().map(|detail| host_list::compress(&detail.booked_nodes)).unwrap_or_default())),
    ('Z', "WorkDir", "WORK_DIR", |it| or_null(it.job.workdir())),
    (NO_LETTER, "BatchFlag", "BATCH_FLAG", |it| u8::from(it.job.detail().is_some_and(|detail| !detail.is_attached)).to_string()),
    (NO_LETTER, "Cluster", "CLUSTER", |_| rota_model::CLUSTER_NAME.into()),
    (NO_LETTER, "cpus-per-task", "CPUS_PER_TASK", |it| it.job.terms().cpus_per_rank.unwrap_or(1).to_string()),
    (NO_LETTER, "Deadline", "DEADLINE", |it| time(it.job.detail().and_then(|detail| detail.worth?.deadline), "N/A")),
    (NO_LETTER, "EligibleTime", "ELIGIBLE_TIME", |it| time(it.job.eligible_at(), "N/A")),
    (NO_LETTER, "exit_code", "EXIT_CODE", |it| it.job.exit_code()),
    (NO_LETTER, "NumTasks", "TASKS", |it| it.job.ranks().to_string()),
    (NO_LETTER, "PendingTime", "PENDING_TIME", |it| it.job.started_at().unwrap_or(it.job.now).since(it.job.view.submitted_at).as_secs().to_string()),
    (NO_LETTER, "Requeue", "REQUEUE", |it| u8::from(it.job.detail().is_some_and(|detail| detail.requeue)).to_string()),
    (NO_LETTER, "RestartCnt", "RESTART_COUNT", |it| it.job.restarts().to_string()),
    (NO_LETTER, "StdIn", "STDIN", |it| it.job.files()[0].clone()),
    (NO_LETTER, "StdOut", "STDOUT", |it| it.job.files()[1].clone()),
    (NO_LETTER, "StdErr", "STDERR", |it| it.job.files()[2].clone()),
    (NO_LETTER, "tres-alloc tres", "TRES_ALLOC", |it| commas(it.job.resources())),
];

pub fn squeue(words: &[OsString]) -> Result {
    let mut options: Options = super::parse(words)?;
    options.user.extend(options.me.then(own_name));
    options.states.extend((options.start && options.states.is_empty()).then(|| "PD".into()));
    let usual = || match (env::var("SQUEUE_FORMAT2"), env::var("SQUEUE_FORMAT")) {
        _ if options.steps.is_some() => Format::short(OF_STEPS, FIELDS),
        _ if options.long || options.start => {
            Format::short(if options.start { STARTS } else { LONG }, FIELDS)
        }
        (Ok(long), Err(_)) => Format::long(&long, FIELDS),
        (_, short) => Format::short(short.as_deref().unwrap_or(USUAL), FIELDS),
    };
    let given = options.format.as_ref().map(|text| Format::short(text, FIELDS));
    let mut format = given
        .or(options.long_format.as_ref().map(|text| Format::long(text, FIELDS)))
        .unwrap_or_else(usual)?;
    if options.steps.is_some() {
        format.retitle("JOBID", "STEPID");
    }
    super::repeat(options.iterate, || print(&options, &format))
}

fn print(options: &Options, format: &Format<Row>) -> Result<()> {
    let (client, out) = (&mut patient_client(), &mut stdout());
    let heading = || match (options.long || options.iterate.is_some()) && !options.noheader {
        true => show::line(words::heading()),
        false => Ok(()),
    };
    let order = options.sort.as_deref().or(options.start.then_some("S"));
    if let (Some(widths), None) = (format.fixed_widths(), order) {
        // Each row is put into words as it comes, while the node prepares the next.
        let lines = select(client, options, format, |lines: &mut Vec<u8>, row| {
            lines.reserve(128);
            drop(format.write_line(lines, Some(&row), &widths));
        })?;
        heading()?;
        format.write(out, &[], !options.noheader)?;
        lines.iter().try_for_each(|lines| out.write_all(lines))?;
        return Ok(out.flush()?);
    }
    let rows = select(client, options, format, |rows: &mut Vec<_>, row| rows.push(Box::new(row)))?;
    let mut rows: Vec<_> = rows.into_iter().flatten().map(|row| *row).collect();
    if options.start {
        estimate_starts(client, &mut rows)?;
    }
    columns::sort(&mut rows, order.unwrap_or_default(), FIELDS)?;
    heading()?;
    Ok(format.write(out, &rows, !options.noheader)?)
}

fn estimate_starts(client: &mut Client, rows: &mut [Row]) -> Result<()> {
    let jobs = rows.iter_mut().map(|row| &mut row.job);
    let unknown = jobs.filter(|job| job.view.state == JobState::Pending && job.start().is_none());
    // The tasks of an array share one.
    let mut starts = BTreeMap::new();
    for job in unknown {
        let target = job.view.target;
        if starts.len() < MOST_ESTIMATES && !starts.contains_key(&target.id) {
            let estimate =
                client.why(target)?.value.detail.and_then(|detail| detail.outlook?.estimate);
            starts.insert(
                target.id,
                if let Some(Estimate::At(time)) = estimate { Some(time) } else { None },
            );
        }
        job.view.promise = starts.get(&target.id).copied().flatten();
    }
    Ok(())
}

/// In Slurm's order. Each job's rows are added to a `T` of its own.
fn select<T: Default>(
    client: &mut Client,
    options: &Options,
    format: &Format<Row>,
    add: impl Fn(&mut T, Row),
) -> Result<Vec<T>> {
    let Options { account, partition, qos, licenses, sort, .. } = options;
    let ids =
        parse_ids(&[&options.jobs[..], options.steps.as_deref().unwrap_or_default()].concat())?;
    let (targets, states) =
        (Vec::from_iter(ids.iter().map(|id| id.target)), parse_states(&options.states)?);
    let keys = columns::sort_keys(sort.as_deref().unwrap_or_default(), FIELDS)?;
    let fields = format.fields().chain(keys.into_iter().map(|(field, _)| field));
    let letters: String = fields.map(|field| field.0).collect();
    let is_active = |state: &String| {
        ["PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING"].contains(&state.as_str())
    };
    let query = Query {
        users: words::user_names(&options.user),
        names: options.name.clone(),
        ended_within: (!states.iter().all(is_active)).then_some(MIN_JOB_AGE),
        with_detail: letters.contains(|letter| !LETTERS_WITHOUT_DETAIL.contains(letter))
            || !account.is_empty()
            || options.steps.is_some(),
        targets: targets.clone(),
        ..Query::default()
    };
    let policy = if letters.contains(['p', 'Q']) {
        fresh(client.policy())?.value
    } else {
        Policy::default()
    };
    let nodes = options.nodelist.as_deref().unwrap_or_default();
    let filter = Filter { states: &states, partitions: partition, qos, accounts: account, nodes };
    let is_wanted = |job: &Job| {
        filter.admits(job, job.state())
            && (licenses.is_empty()
                || job.view.demand.licenses.keys().any(|name| admits(licenses, name)))
    };
    let has_any = Cell::new(false);
    let mut jobs = list_as(client, query, |job| {
        has_any.set(true);
        if !is_wanted(&job) {
            return None;
        }
        let rank = (job.partition().to_owned(), job.state_code(), job.view.state == JobState::Held);
        let priority = job::priority(&job.view, &policy);
        let mut rows = T::default();
        let mut add = |job, step| add(&mut rows, Row { job, step, priority });
        if options.steps.is_some() {
            let mut steps = job.steps();
            steps.retain(|step| step.ended_at.is_none() && names_step(&ids, &job, Some(step)));
            steps.sort_by_key(|step| step.id == "batch");
            steps.into_iter().for_each(|step| add(job.clone(), Some(step.into())));
        } else if options.array {
            job.tasks().into_iter().for_each(|job| add(job, None));
        } else {
            add(job, None);
        }
        Some((rank, rows))
    })?;
    if let ([target], false) = (&targets[..], has_any.get()) {
        let job = fresh(client.job(*target))?;
        if job.value.ended_at.is_some_and(|end| job.at.since(end) > MIN_JOB_AGE) {
            return Err(no_such_job(*target));
        }
    }
    jobs.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(jobs.into_iter().map(|(_, rows)| rows).collect())
}

//! `sacct` and `sstat`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use clap::Args;
use nix::unistd::Uid;
use rota_model::api::Query;
use rota_model::{CLUSTER_NAME, JobState, Timestamp, Usage, host_list};

use super::filter::Filter;
use super::job::{Job, Step, parse_states};
use super::selection::{Item, Layout, Selection};
use super::words::{self, commas, cpu_span, long_span, parse_past, time};
use super::{fresh, list, patient_client};
use crate::error::{Error, Result};
use crate::own::own_name;
use crate::show::stdout;
use crate::show::{self};
use crate::slurm::ids::{names_step, parse_ids};
use crate::time::cluster_time;

const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES";
const OF_SSTAT: &str = "JobID,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,AveCPU,NTasks";
/// This box's clock may be behind the cluster's.
const CLOCK_SLACK: Duration = Duration::from_hours(1);

/// List jobs and their steps, however long ago they ended
#[derive(Args)]
struct Options {
    #[arg(short = 'A', long, alias = "account", value_delimiter = ',')]
    accounts: Vec<String>,
    /// No steps
    #[arg(short = 'X', long)]
    allocations: bool,
    #[arg(short, long)]
    allusers: bool,
    /// A row for each waiting task of an array
    #[arg(long)]
    array: bool,
    #[arg(short, long)]
    brief: bool,
    #[arg(short = 'D', long = "duplicates", short_aliases = ['L', 'c'], aliases = ["allclusters", "completion"], hide = true, action = clap::ArgAction::Count)]
    ignored: u8,
    /// [default: now]
    #[arg(short = 'E', long, value_parser = parse_past)]
    endtime: Option<std::option::Option<Timestamp>>,
    #[arg(short, long)]
    jobs: Vec<String>,
    #[arg(short, long)]
    long: bool,
    #[arg(long, value_delimiter = ',')]
    name: Vec<String>,
    #[arg(short = 'N', long, value_parser = host_list::expand)]
    nodelist: Option<std::vec::Vec<String>>,
    #[arg(short = 'r', long, value_delimiter = ',')]
    partition: Vec<String>,
    #[arg(short, long, value_delimiter = ',')]
    qos: Vec<String>,
    /// [default: midnight, or with --jobs any time]
    #[arg(short = 'S', long, value_parser = parse_past)]
    starttime: Option<std::option::Option<Timestamp>>,
    #[arg(short, long, value_delimiter = ',')]
    state: Vec<String>,
    #[arg(short, long, alias = "uid", value_delimiter = ',')]
    user: Vec<String>,
    #[command(flatten)]
    output: OutputOptions,
}

/// Show what running jobs have used
#[derive(Args)]
struct Sstat {
    #[arg(short = 'a', long = "allsteps", hide = true)]
    ignored: bool,
    #[arg(short, long)]
    jobs: Vec<String>,
    #[arg(hide = true)]
    ids: Vec<String>,
    #[command(flatten)]
    output: OutputOptions,
}

#[derive(Args)]
struct OutputOptions {
    /// Like JobID,JobName%30
    #[arg(short = 'o', long, alias = "fields")]
    format: Vec<String>,
    /// List the fields
    #[arg(short = 'e', long)]
    helpformat: bool,
    #[arg(long = "noconvert", hide = true)]
    unconverted: bool,
    /// Of memory
    #[arg(long, value_parser = ["K", "M", "G", "T"], ignore_case = true)]
    units: Option<String>,
    #[command(flatten)]
    layout: Layout,
}

struct Row {
    job: Rc<Job>,
    step: Option<Step>,
    /// As a power of 1024.
    unit: Option<i32>,
}

impl Row {
    fn suffixed(&self, id: impl ToString) -> String {
        id.to_string() + &self.step.as_ref().map(|step| format!(".{}", step.id)).unwrap_or_default()
    }

    fn of_job(&self, cell: impl Fn(&Job) -> String) -> String {
        if self.step.is_none() { cell(&self.job) } else { String::new() }
    }

    fn usage(&self) -> Option<Usage> {
        self.job
            .detail()
            .filter(|_| self.step.as_ref().is_none_or(|step| step.is_whole_job))
            .map(|detail| detail.usage)
    }

    /// What Slurm has only for a step.
    fn of_use(&self, cell: impl Fn(&Step, Usage) -> String) -> String {
        self.step
            .as_ref()
            .zip(self.usage())
            .map(|(step, usage)| cell(step, usage))
            .unwrap_or_default()
    }

    fn size(&self, bytes: u64, usual: String) -> String {
        let Some(power) = self.unit else { return usual };
        let (amount, letter) =
            (bytes as f64 / 1024f64.powi(power), ["K", "M", "G", "T"][power as usize - 1]);
        if amount.fract() == 0.0 {
            format!("{amount}{letter}")
        } else {
            format!("{amount:.2}{letter}")
        }
    }

    fn peak(&self) -> String {
        self.of_use(|_, usage| self.size(usage.peak_bytes, format!("{}K", usage.peak_bytes >> 10)))
    }

    fn cpus(&self) -> u32 {
        self.step.as_ref().map_or_else(|| self.job.cpus(), |step| step.record.cpus)
    }

    fn nodes(&self) -> usize {
        self.step
            .as_ref()
            .map_or(self.job.view.demand.nodes as usize, |step| step.record.nodes.len())
    }

    fn started_at(&self) -> Option<Timestamp> {
        self.step.as_ref().map(|step| step.record.started_at).or(self.job.started_at())
    }

    fn elapsed(&self) -> Duration {
        self.step.as_ref().map_or_else(|| self.job.elapsed(), |step| step.elapsed(self.job.now))
    }

    fn waited(&self) -> String {
        self.of_job(|job| {
            long_span(
                job.started_at()
                    .or(job.ended_at())
                    .unwrap_or(job.now)
                    .since(job.eligible_at().unwrap_or(job.now)),
            )
        })
    }

    fn resources(&self) -> String {
        let mut all = self.job.resources();
        all.sort();
        self.step
            .as_ref()
            .map_or(commas(all), |_| format!("cpu={},node={}", self.cpus(), self.nodes()))
    }
}

static ITEMS: LazyLock<Vec<Item<Row>>> = LazyLock::new(|| {
    let rare = RARE
        .split_whitespace()
        .map(|name| -> Item<Row> { (name, name.len().max(10) as i16, |_| String::new()) });
    COMMON.iter().copied().chain(rare).collect()
});

/// Programs ask for these along with the rest. They are empty.
const RARE: &str = "AssocID BlockID Container DBIndex Layout MaxDiskReadNode MaxDiskReadTask MaxDiskWriteNode \
    MaxDiskWriteTask MaxPagesNode MaxPagesTask MaxVMSizeNode MaxVMSizeTask McsLabel MinCPUNode MinCPUTask QOSRAW \
    ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin ReservationId ResvCPU ResvCPURAW SystemComment \
    TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin TRESUsageInMinNode \
    TRESUsageInMinTask TRESUsageOutAve TRESUsageOutMax TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutMin \
    TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot WCKeyID";

/// Those that rota does not measure are empty.
#[rustfmt::skip]
const COMMON: &[Item<Row>] = &[
    ("Account", 10, |it| it.job.account()),
    ("AdminComment", 15, |_| String::new()),
    ("AllocCPUS", 10, |it| it.cpus().to_string()),
    ("AllocNodes", 10, |it| it.started_at().map_or(0, |_| it.nodes()).to_string()),
    ("AllocTRES", 10, |it| it.started_at().map(|_| it.resources()).unwrap_or_default()),
    ("AveCPU", 10, |it| it.of_use(|_, usage| long_span(usage.cpu_time))),
    ("AveCPUFreq", 10, |_| String::new()),
    ("AveDiskRead", 14, |_| String::new()),
    ("AveDiskWrite", 14, |_| String::new()),
    ("AvePages", 10, |_| String::new()),
    ("AveRSS", 10, Row::peak),
    ("AveVMSize", 10, |_| String::new()),
    ("Cluster", 10, |_| CLUSTER_NAME.into()),
    ("Comment", 14, |it| it.of_job(Job::comment)),
    ("Constraints", 19, |it| it.of_job(|job| commas(&job.view.demand.features).replace(',', "&"))),
    ("ConsumedEnergy", 14, |_| String::new()),
    ("ConsumedEnergyRaw", 17, |_| String::new()),
    ("CPUTime", 10, |it| long_span(Duration::from_secs(it.elapsed().as_secs()).saturating_mul(it.cpus()))),
    ("CPUTimeRAW", 10, |it| it.elapsed().as_secs().saturating_mul(it.cpus().into()).to_string()),
    ("DerivedExitCode", 15, |it| it.of_job(|job| {
        let exits = job.detail().into_iter().flat_map(|detail| &detail.steps).filter_map(|(_, step)| Some(step.end?.1));
        super::job::exit_code(exits.max_by_key(|exit| exit.status()))
    })),
    ("Elapsed", 10, |it| long_span(it.elapsed())),
    ("ElapsedRaw", 10, |it| it.elapsed().as_secs().to_string()),
    ("Eligible", 19, |it| time(it.step.as_ref().map_or(it.job.eligible_at(), |_| it.started_at()), "Unknown")),
    ("End", 19, |it| time(it.step.as_ref().map_or(it.job.ended_at(), |step| step.ended_at), "Unknown")),
    ("ExitCode", 8, |it| match (&it.step, it.job.view.state) {
        (Some(step), _) => step.exit_code.clone(),
        (None, JobState::Cancelled | JobState::Timeout) => "0:0".into(),
        (None, _) => it.job.exit_code(),
    }),
    ("Flags", 19, |_| String::new()),
    ("GID", 6, |it| it.of_job(|job| words::identity(&job.view.user)[2].clone())),
    ("Group", 9, |it| it.of_job(|job| words::identity(&job.view.user)[1].clone())),
    ("JobID", -12, |it| it.suffixed(it.job.id())),
    ("JobIDRaw", -12, |it| it.suffixed(it.job.number())),
    ("JobName", 10, |it| it.step.as_ref().map_or(&it.job.view.name, |step| &step.record.name).clone()),
    ("MaxDiskRead", 12, |_| String::new()),
    ("MaxDiskWrite", 12, |_| String::new()),
    ("MaxPages", 8, |_| String::new()),
    ("MaxRSS", 10, Row::peak),
    ("MaxRSSNode", 10, |it| it.of_use(|step, _| step.record.nodes.first().cloned().unwrap_or_default())),
    ("MaxRSSTask", 10, |it| it.of_use(|_, _| "0".into())),
    ("MaxVMSize", 10, |_| String::new()),
    ("MinCPU", 10, |_| String::new()),
    ("NCPUS", 10, |it| it.cpus().to_string()),
    ("NNodes", 8, |it| it.nodes().to_string()),
    ("NodeList", 15, |it| match it.step.as_ref().map_or(it.job.nodes(), |step| &step.record.nodes) {
        [] => "None assigned".into(),
        nodes => host_list::compress(nodes),
    }),
    ("NTasks", 8, |it| it.step.as_ref().map(|step| step.record.ranks.to_string()).unwrap_or_default()),
    ("Partition", 10, |it| it.of_job(|job| job.partition().into())),
    ("Planned", 10, Row::waited),
    ("Priority", 10, |_| String::new()),
    ("QOS", 10, |it| it.of_job(|job| job.qos().into())),
    ("Reason", 22, |it| it.of_job(|job| if job.is_waiting() { job.reason() } else { "None" }.into())),
    ("ReqCPUS", 8, |it| it.step.as_ref().map_or(it.job.view.demand.least_cpus(), |_| it.cpus()).to_string()),
    ("ReqMem", 10, |it| it.of_job(|job| {
        let bytes = job.bytes_per_node().saturating_mul(job.view.demand.nodes.into());
        it.size(bytes, words::memory(bytes))
    })),
    ("ReqNodes", 8, |it| it.nodes().to_string()),
    ("ReqTRES", 10, |it| it.of_job(|_| it.resources())),
    ("Reservation", 20, |_| String::new()),
    ("Reserved", 10, Row::waited),
    ("Restarts", 8, |it| it.of_job(|job| job.restarts().to_string())),
    ("Start", 19, |it| time(it.started_at(), if it.job.is_waiting() { "Unknown" } else { "None" })),
    ("State", 10, |it| it.step.as_ref().map_or_else(|| it.job.recorded_state(), |step| step.state).into()),
    ("StdErr", 20, |it| it.of_job(|job| job.files()[2].clone())),
    ("StdIn", 20, |it| it.of_job(|job| job.files()[0].clone())),
    ("StdOut", 20, |it| it.of_job(|job| job.files()[1].clone())),
    ("Submit", 19, |it| time(it.step.as_ref().map_or(Some(it.job.view.submitted_at), |_| it.started_at()), "")),
    ("SubmitLine", 20, |it| it.of_job(Job::command)),
    ("Suspended", 10, |_| String::new()),
    ("SystemCPU", 10, |_| String::new()),
    ("Timelimit", 10, |it| it.of_job(|job| job.time_limit(long_span))),
    ("TimelimitRaw", 10, |it| it.of_job(|job| job.time_limit(|limit| limit.as_secs().div_ceil(60).to_string()))),
    ("TotalCPU", 10, |it| cpu_span(it.usage().unwrap_or_default().cpu_time)),
    ("TRESUsageInTot", 14, |it| it.of_use(|_, usage| format!("cpu={},mem={}K", long_span(usage.cpu_time), usage.peak_bytes >> 10))),
    ("UID", 6, |it| it.of_job(|job| words::identity(&job.view.user)[0].clone())),
    ("User", 9, |it| it.of_job(|job| job.view.user.clone())),
    ("UserCPU", 10, |_| String::new()),
    ("WCKey", 10, |_| String::new()),
    ("WorkDir", 20, |it| it.of_job(Job::workdir)),
];

impl OutputOptions {
    /// `find` gives each job with the steps that are to have a row. None is the job's own.
    fn show(
        &self,
        usual: &str,
        find: impl FnOnce() -> Result<Vec<(Job, Vec<Option<Step>>)>>,
    ) -> Result {
        if self.helpformat {
            let line = |items: &[Item<Row>]| {
                items.iter().map(|item| format!("{:19}", item.0)).collect::<Vec<_>>().join(" ")
            };
            ITEMS.chunks(4).try_for_each(|items| show::line(line(items)))?;
            return Ok(ExitCode::SUCCESS);
        }
        let selection = Selection::new(
            &Some(self.format.join(",")).filter(|it| !it.is_empty()).unwrap_or(usual.into()),
            &ITEMS,
        )?;
        let unit = self
            .units
            .as_ref()
            .and_then(|unit| "KMGT".find(&unit.to_uppercase()))
            .map(|at| at as i32 + 1);
        let rows = find()?.into_iter().flat_map(|(job, steps)| {
            let job = Rc::new(job);
            steps.into_iter().map(move |step| Row { job: job.clone(), step, unit })
        });
        selection.write(&mut stdout(), rows, &self.layout)?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn sacct(words: &[OsString]) -> Result {
    let options: Options = super::parse(words)?;
    let (ids, states) = (parse_ids(&options.jobs)?, parse_states(&options.state)?);
    let now = cluster_time(jiff::Timestamp::now());
    let midnight = parse_past("midnight").ok().flatten().filter(|_| ids.is_empty());
    let (from, until) =
        (options.starttime.map(|time| time.unwrap_or(now)).or(midnight), options.endtime.flatten());
    let is_own = options.user.is_empty()
        && ids.is_empty()
        && !options.allusers
        && !Uid::effective().is_root();
    let query = Query {
        targets: ids.iter().map(|id| id.target).collect(),
        users: if is_own { vec![own_name()] } else { words::user_names(&options.user) },
        names: options.name.clone(),
        ended_within: Some(from.map_or(Duration::MAX, |from| now.since(from) + CLOCK_SLACK)),
        with_detail: true,
        ..Query::default()
    };
    let filter = Filter {
        states: &states,
        partitions: &options.partition,
        qos: &options.qos,
        accounts: &options.accounts,
        nodes: options.nodelist.as_deref().unwrap_or_default(),
    };
    let is_wanted = |job: &Job| {
        filter.admits(job, job.recorded_state())
            && job.ended_at().is_none_or(|end| Some(end) >= from)
            && until.is_none_or(|until| job.view.submitted_at <= until)
    };
    let usual = std::env::var("SACCT_FORMAT").unwrap_or(USUAL.into());
    options.output.show(
        if options.brief {
            BRIEF
        } else if options.long {
            LONG
        } else {
            &usual
        },
        || {
            let jobs = list(&mut patient_client(), query)?.into_iter().filter(is_wanted);
            let jobs = jobs.flat_map(|job| if options.array { job.tasks() } else { vec![job] });
            let with_steps = |job: Job| {
                let steps = job.steps().into_iter().filter(|_| !options.allocations).map(Some);
                let rows = [None]
                    .into_iter()
                    .chain(steps)
                    .filter(|step| names_step(&ids, &job, step.as_ref()))
                    .collect();
                (job, rows)
            };
            Ok(jobs.map(with_steps).collect())
        },
    )
}

pub fn sstat(words: &[OsString]) -> Result {
    let Sstat { jobs, ids, output, .. } = super::parse(words)?;
    output.show(OF_SSTAT, || {
        let (ids, mut client, mut found) =
            (parse_ids(&[jobs, ids].concat())?, patient_client(), Vec::new());
        ids.first().ok_or_else(|| {
            Error::Usage("You didn't give me any jobs to stat; name some with -j".into())
        })?;
        let running = list(
            &mut client,
            Query { targets: ids.iter().map(|id| id.target).collect(), ..Query::default() },
        )?;
        for listed in running.iter().filter(|job| !job.is_waiting()) {
            let job = Job::from(fresh(client.job(listed.view.target))?);
            let steps =
                job.steps().into_iter().filter(|step| step.is_whole_job).map(Some).collect();
            found.push((job, steps));
        }
        if found.is_empty() {
            show::notice(format_args!("error: no steps running for job {}", ids[0].target));
        }
        Ok(found)
    })
}

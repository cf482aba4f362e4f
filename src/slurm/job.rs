//! A job as Slurm would describe it.

use std::sync::LazyLock;
use std::time::Duration;

use rota_model::api::Reading;
use rota_model::{
    DEFAULT_PARTITION, DEFAULT_QOS, Dependency, Exit, Io, JobDetail, JobId, JobState, JobView,
    Measure, Memory, Private, Reason, Scope, StepRecord, Target, Terms, Timestamp, host_list,
};

use super::words::{self, commas};
use crate::error::{Error, Result};
use crate::inside::step::Allocation;
use rota_model::Policy;

/// Each state's name and code. rota has none that is like the last few.
#[rustfmt::skip]
const STATES: [(&str, &str); 19] = [
    ("PENDING", "PD"), ("RUNNING", "R"), ("SUSPENDED", "S"), ("COMPLETING", "CG"), ("COMPLETED", "CD"),
    ("FAILED", "F"), ("CANCELLED", "CA"), ("TIMEOUT", "TO"), ("OUT_OF_MEMORY", "OOM"), ("DEADLINE", "DL"),
    ("NODE_FAIL", "NF"), ("REQUEUED", "RQ"), ("CONFIGURING", "CF"), ("PREEMPTED", "PR"), ("BOOT_FAIL", "BF"),
    ("RESIZING", "RS"), ("REVOKED", "RV"), ("SPECIAL_EXIT", "SE"), ("STOPPED", "ST"),
];
/// Slurm's priorities are positive, and 0 is held.
const PLAIN_PRIORITY: i64 = 1000;

/// One task, or the tasks of an array that wait alike.
#[derive(Clone)]
pub struct Job {
    /// Boxed, since a long listing is sorted and moved about.
    pub view: Box<JobView>,
    pub now: Timestamp,
}

/// The names of the states in a list like `PD,running`.
pub fn parse_states(words: &[String]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for word in words {
        let is_meant = |(name, code): &&(&str, &str)| {
            ["all", name, code].iter().any(|it| it.eq_ignore_ascii_case(word))
        };
        let meant: Vec<_> =
            STATES.iter().filter(is_meant).map(|(name, _)| name.to_string()).collect();
        let known = || commas(STATES.map(|(name, _)| name));
        meant.first().ok_or_else(|| {
            Error::Usage(format!("Invalid job state specified: {word}; the states are {}", known()))
        })?;
        names.extend(meant);
    }
    Ok(names)
}

pub fn exit_code(exit: Option<Exit>) -> String {
    match exit {
        Some(Exit::Code(code)) => format!("{code}:0"),
        Some(Exit::Signal(signal)) => format!("0:{signal}"),
        None => "0:0".into(),
    }
}

pub fn priority(job: &JobView, policy: &Policy) -> i64 {
    let class = policy.class(job.class.as_ref()).map_or(0, |class| class.priority);
    match job.state {
        JobState::Held => 0,
        _ if job.jump.is_some() => u32::MAX.into(),
        _ => (PLAIN_PRIORITY + i64::from(class)).max(1),
    }
}

impl From<Reading<JobView>> for Job {
    fn from(job: Reading<JobView>) -> Self {
        Self::new(job.value, job.at)
    }
}

impl Job {
    pub fn new(mut view: JobView, now: Timestamp) -> Self {
        static OWN: LazyLock<Option<Target>> = LazyLock::new(Allocation::own_target);
        // Within a range, only the task itself knows that it runs.
        if view.state == JobState::Pending && view.indexes.is_none() && Some(view.target) == *OWN {
            (view.state, view.reason, view.started_at) = (JobState::Running, None, Some(now));
            view.nodes = Allocation::own_nodes();
        }
        Self { view: view.into(), now }
    }

    pub fn detail(&self) -> Option<&JobDetail> {
        self.view.detail.as_deref()
    }

    pub fn private(&self) -> Option<&Private> {
        self.detail()?.private.as_ref()
    }

    pub fn terms(&self) -> Terms {
        self.detail().and_then(|detail| detail.terms.as_deref().cloned()).unwrap_or_default()
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.view.state, JobState::Pending | JobState::Held)
    }

    pub fn id(&self) -> String {
        match self.view.indexes.as_ref().and_then(|_| self.indexes()) {
            Some(indexes) => format!("{}_[{indexes}]", self.view.target.id),
            _ => self.view.target.to_string(),
        }
    }

    pub fn number(&self) -> JobId {
        if self.view.indexes.is_some() { self.view.target.id } else { self.view.number }
    }

    /// Without steps, which some programs cannot read.
    pub fn indexes(&self) -> Option<String> {
        let Some(array) = &self.view.indexes else {
            return self.view.target.index.map(|index| index.to_string());
        };
        let text = array.to_string();
        let throttle = text.find('%').map_or("", |at| &text[at..]);
        Some(if text.contains(':') { commas(array.indexes()) + throttle } else { text.clone() })
    }

    /// A row for each of the tasks that it stands for.
    pub fn tasks(mut self) -> Vec<Self> {
        let Some(indexes) = self.view.indexes.take() else { return vec![self] };
        let task = |index| {
            let mut task = self.clone();
            (task.view.target.index, task.view.number) = (Some(index), self.view.target.id);
            task
        };
        indexes.indexes().map(task).collect()
    }

    pub fn state(&self) -> &'static str {
        match (self.view.state, &self.view.reason) {
            (JobState::Pending | JobState::Held, _) => "PENDING",
            (
                JobState::Running,
                Some(
                    Reason::Stopping
                    | Reason::Requeueing(..)
                    | Reason::Delivering(_)
                    | Reason::Stuck(_),
                ),
            ) => "COMPLETING",
            (JobState::Running, _) => "RUNNING",
            (JobState::Suspended, _) => "SUSPENDED",
            (JobState::Completed, _) => "COMPLETED",
            (JobState::Failed, _) => "FAILED",
            (JobState::Cancelled, _) => "CANCELLED",
            (JobState::Timeout, _) => "TIMEOUT",
            (JobState::OutOfMemory, _) => "OUT_OF_MEMORY",
            (JobState::Expired, _) => "DEADLINE",
            (JobState::Lost, _) => "NODE_FAIL",
        }
    }

    /// As `sacct` has it. Programs take `SUSPENDED` for an end, so a job that is sure to go on is running.
    pub fn recorded_state(&self) -> &'static str {
        match (self.state(), &self.view.reason) {
            ("SUSPENDED", Some(Reason::SuspendedBy(_))) => "SUSPENDED",
            ("COMPLETING", Some(Reason::Stopping)) => "CANCELLED",
            ("COMPLETING", Some(Reason::Requeueing(..))) => "REQUEUED",
            ("COMPLETING" | "SUSPENDED", _) => "RUNNING",
            (state, _) => state,
        }
    }

    pub fn state_code(&self) -> &'static str {
        let state = self.state();
        STATES.iter().find(|(name, _)| *name == state).map_or("", |(_, code)| code)
    }

    pub fn reason(&self) -> &'static str {
        match (self.view.state, self.view.reason.as_ref().filter(|_| self.is_waiting())) {
            (JobState::Failed, _) => "NonZeroExitCode",
            (JobState::Timeout, _) => "TimeLimit",
            (JobState::OutOfMemory, _) => "OutOfMemory",
            (JobState::Expired, _) => "DeadLine",
            (JobState::Lost, _) => "NodeDown",
            (_, None | Some(Reason::Starting)) => "None",
            (_, Some(Reason::Held)) => "JobHeldUser",
            (_, Some(Reason::Throttled { .. })) => "JobArrayTaskLimit",
            (_, Some(Reason::Early)) => "BeginTime",
            (_, Some(Reason::After(_))) => "Dependency",
            (_, Some(Reason::NeverAfter(_))) => "DependencyNeverSatisfied",
            (_, Some(Reason::Impossible(_))) => "PartitionConfig",
            (_, Some(Reason::NoBoxUp | Reason::Shunned)) => "ReqNodeNotAvail",
            (_, Some(Reason::Seats { .. } | Reason::NoSeats(..))) => "Licenses",
            (_, Some(Reason::Reserved(_))) => "Reservation",
            (
                _,
                Some(
                    Reason::Promised(_) | Reason::Behind(_) | Reason::Room(_) | Reason::BesideCards,
                ),
            ) => "Priority",
            (_, Some(Reason::Limit(limit))) => match (limit.scope == Scope::User, &limit.measure) {
                (true, Measure::Cpus) => "QOSMaxCpuPerUserLimit",
                (true, Measure::Memory) => "QOSMaxMemoryPerUser",
                (true, Measure::Gpus | Measure::Named(_)) => "QOSMaxGRESPerUser",
                (true, _) => "QOSMaxJobsPerUserLimit",
                (false, Measure::Cpus) => "QOSGrpCpuLimit",
                (false, Measure::Memory) => "QOSGrpMemLimit",
                (false, Measure::Gpus | Measure::Named(_)) => "QOSGrpGRES",
                (false, _) => "QOSGrpJobsLimit",
            },
            (_, Some(_)) => "Resources",
        }
    }

    /// Only a class that the job asked for, so that `squeue -p` finds what `sbatch -p` made.
    pub fn partition(&self) -> &str {
        self.view.class.as_deref().filter(|_| self.view.names_class).unwrap_or(DEFAULT_PARTITION)
    }

    pub fn qos(&self) -> &str {
        self.view.class.as_deref().unwrap_or(DEFAULT_QOS)
    }

    pub fn account(&self) -> String {
        self.detail().and_then(|detail| detail.account.clone()).unwrap_or_default()
    }

    pub fn comment(&self) -> String {
        self.detail().and_then(|detail| detail.comment.clone()).unwrap_or_default()
    }

    pub fn nodes(&self) -> &[String] {
        if self.is_waiting() { &[] } else { &self.view.nodes }
    }

    pub fn node_list(&self) -> String {
        host_list::compress(self.nodes())
    }

    /// Whether it has run on any of these boxes, if any are given.
    pub fn is_on_any(&self, nodes: &[String]) -> bool {
        nodes.is_empty() || self.nodes().iter().any(|node| super::filter::admits(nodes, node))
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        self.view.started_at.filter(|_| !self.is_waiting())
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.view.ended_at.filter(|_| self.view.state.is_final())
    }

    /// When it could first have started, if that is known.
    pub fn eligible_at(&self) -> Option<Timestamp> {
        let is_blocked = matches!(
            self.view.reason,
            Some(Reason::Held | Reason::After(_) | Reason::NeverAfter(_))
        );
        // A task that was requeued has waited anew since its start.
        let latest = self.started_at().or(self.is_waiting().then_some(self.now));
        let released = self.detail().zip(latest).map(|(it, latest)| it.eligible_at.min(latest));
        let begin = self.detail().and_then(|detail| detail.begin);
        (!is_blocked).then(|| begin.max(released).unwrap_or_default().max(self.view.submitted_at))
    }

    /// The real one, or else the promised one.
    pub fn start(&self) -> Option<Timestamp> {
        let begin = self
            .detail()
            .and_then(|detail| detail.begin)
            .filter(|_| self.view.reason == Some(Reason::Early));
        self.started_at().or(self.view.promise).or(begin).or(self.ended_at())
    }

    /// The real one, or else the latest possible.
    pub fn end(&self) -> Option<Timestamp> {
        self.ended_at().or_else(|| Some(self.start()? + self.view.time_limit?))
    }

    pub fn elapsed(&self) -> Duration {
        self.started_at()
            .map(|start| self.ended_at().unwrap_or(self.now).since(start))
            .unwrap_or_default()
    }

    pub fn time_limit(&self, form: fn(Duration) -> String) -> String {
        self.view.time_limit.map_or("UNLIMITED".into(), form)
    }

    pub fn exit_code(&self) -> String {
        match self.view.state {
            JobState::OutOfMemory => "0:125".into(),
            _ => exit_code(self.view.exit),
        }
    }

    pub fn restarts(&self) -> u32 {
        self.view.attempts.saturating_sub((!self.is_waiting()).into())
    }

    pub fn ranks(&self) -> u32 {
        self.terms().spread(self.view.demand.nodes as usize).iter().sum()
    }

    /// On its first box.
    pub fn cpus_per_node(&self) -> u32 {
        let granted = self.detail().and_then(|detail| detail.charge).filter(|_| !self.is_waiting());
        granted.map_or(self.view.demand.cpus.unwrap_or(1), |charge| charge.cpus)
    }

    pub fn cpus(&self) -> u32 {
        let granted = self.detail().map_or(0, |detail| detail.cpus.iter().sum());
        if granted > 0 {
            granted
        } else {
            self.cpus_per_node().saturating_mul(self.view.demand.nodes)
        }
    }

    /// Zero while that depends on the box.
    pub fn bytes_per_node(&self) -> u64 {
        match self.view.demand.memory {
            Memory::Bytes(bytes) => bytes,
            _ => self
                .detail()
                .and_then(|detail| detail.charge)
                .map_or(0, |charge| charge.memory_bytes),
        }
    }

    /// Of a CPU or of a box, as it was asked for.
    pub fn least_memory(&self) -> String {
        words::memory(self.terms().bytes_per_cpu.unwrap_or(self.bytes_per_node()))
    }

    pub fn gres(&self) -> String {
        let demand = &self.view.demand;
        let model = demand.card.model.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
        let gpus = (demand.gpus > 0).then(|| format!("gres:gpu:{model}{}", demand.gpus));
        commas(
            gpus.into_iter().chain(
                demand.resources.iter().map(|(name, amount)| format!("gres:{name}:{amount}")),
            ),
        )
    }

    pub fn licenses(&self) -> String {
        commas(self.view.demand.licenses.iter().map(|(name, seats)| format!("{name}:{seats}")))
    }

    /// Over all its boxes, like `cpu=2`.
    pub fn resources(&self) -> Vec<String> {
        let (demand, nodes) = (&self.view.demand, u64::from(self.view.demand.nodes));
        let memory = Some(self.bytes_per_node().saturating_mul(nodes)).filter(|bytes| *bytes > 0);
        let counted = [
            Some(format!("cpu={}", self.cpus())),
            memory.map(|bytes| format!("mem={}", words::memory(bytes))),
            Some(format!("node={nodes}")),
            Some(format!("billing={}", self.cpus())),
            (demand.gpus > 0).then(|| format!("gres/gpu={}", u64::from(demand.gpus) * nodes)),
        ];
        counted
            .into_iter()
            .flatten()
            .chain(demand.licenses.iter().map(|(name, seats)| format!("license/{name}={seats}")))
            .collect()
    }

    /// While it waits for them.
    pub fn dependencies(&self) -> String {
        let standing = match self.view.reason {
            Some(Reason::NeverAfter(_)) => "failed",
            Some(Reason::After(_) | Reason::Held) => "unfulfilled",
            _ => return String::new(),
        };
        let Some(after) = self.detail().map(|detail| &detail.after) else { return String::new() };
        let items = after.list.iter().map(|dependency| match dependency {
            Dependency::Singleton => format!("singleton({standing})"),
            Dependency::After(milestone, target) => {
                format!("{}:{target}({standing})", milestone.slurm_word())
            }
        });
        items.collect::<Vec<_>>().join(if after.is_any { "?" } else { "," })
    }

    pub fn workdir(&self) -> String {
        self.private().map(|private| private.workdir.display().to_string()).unwrap_or_default()
    }

    pub fn command(&self) -> String {
        self.private()
            .map(|private| private.command.join(" ".as_ref()).display().to_string())
            .unwrap_or_default()
    }

    /// Its standard input, output and error.
    pub fn files(&self) -> [String; 3] {
        let Some(private @ Private { io: Io::Files { .. }, .. }) = self.private() else {
            return Default::default();
        };
        let file = |stderr| private.io.file(stderr).map(ToString::to_string).unwrap_or_default();
        [
            private.input.as_ref().map_or("/dev/null".into(), ToString::to_string),
            file(false),
            file(true),
        ]
    }

    /// Its script first. None if it has not started.
    pub fn steps(&self) -> Vec<Step> {
        let Some((detail, started_at)) = self.detail().zip(self.started_at()) else {
            return Vec::new();
        };
        let own = (!detail.is_attached || self.terms().is_step).then(|| Step {
            id: if detail.is_attached { "0" } else { "batch" }.into(),
            state: if self.view.state == JobState::Timeout {
                "CANCELLED"
            } else {
                self.recorded_state()
            },
            exit_code: self.exit_code(),
            ended_at: self.ended_at(),
            is_whole_job: true,
            record: StepRecord {
                name: if detail.is_attached { self.view.name.clone() } else { "batch".into() },
                nodes: self.nodes().iter().take(1).cloned().collect(),
                ranks: 1,
                cpus: self.cpus_per_node(),
                started_at,
                end: None,
            },
        });
        let numbered =
            detail.steps.iter().filter(|(_, record)| record.started_at >= started_at).map(
                |(number, record)| Step {
                    id: number.to_string(),
                    state: match record.end {
                        None if !self.view.state.is_final() => "RUNNING",
                        None | Some((_, Exit::Signal(_))) => "CANCELLED",
                        Some((_, Exit::Code(0))) => "COMPLETED",
                        Some(_) => "FAILED",
                    },
                    exit_code: exit_code(record.end.map(|(_, exit)| exit)),
                    ended_at: record.end.map(|(at, _)| at).or(self.ended_at()),
                    is_whole_job: detail.is_attached && detail.steps.len() == 1,
                    record: record.clone(),
                },
            );
        own.into_iter().chain(numbered).collect()
    }
}

#[derive(Clone)]
pub struct Step {
    pub id: String,
    pub state: &'static str,
    pub exit_code: String,
    pub ended_at: Option<Timestamp>,
    /// Use is measured for a whole job, and shown on this step.
    pub is_whole_job: bool,
    pub record: StepRecord,
}

impl Step {
    pub fn elapsed(&self, now: Timestamp) -> Duration {
        self.ended_at.unwrap_or(now).since(self.record.started_at)
    }
}

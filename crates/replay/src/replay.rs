use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rota_ledger::{
    Action, Caller, Charter, Command, Content, HORIZON, LEEWAY, Ledger, NewJob, Newcomer, Taker,
    Verdict,
};
use rota_model::{
    Blob, Digest, Exit, GrantId, Host, Io, JobId, JobSpec, NodeId, OutputPattern, Policy, Progress,
    Refusal, RequestId, Resources, TaskSet, Timestamp, Trust,
};
use rota_planner::{Cluster, plan};

use crate::{Record, Trace};

const NODE: NodeId = Ledger::FOUNDER;

/// What became of a job, in seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// Several if it was suspended, and none if it expired.
    pub stretches: Vec<Range<u64>>,
    /// The first latest start that it was promised.
    pub promise: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the policy refuses job {0}: {1}")]
    Refused(i64, Box<Refusal>),
    #[error("under this policy job {0} never starts")]
    Stuck(i64),
    #[error("a replay cannot requeue jobs; give each class `on_preempt = \"suspend\"`")]
    Requeues,
}

/// One box, whose memory is not counted and whose jobs are gone at their limit.
struct Machine {
    ledger: Ledger,
    requests: u128,
}

/// One run for each of the trace's jobs. At each instant jobs end, then arrive, and then the planner
/// makes a pass.
pub fn replay(trace: &Trace, policy: Policy) -> Result<Vec<Run>, ReplayError> {
    if policy.classes.iter().any(|class| class.preemption.eviction.is_some()) {
        return Err(ReplayError::Requeues);
    }
    let mut machine = Machine::new(trace.cpus, policy);
    let cluster = Cluster { ready: [NODE].into(), voters: 1, ..Cluster::default() };
    let mut log = Log {
        trace,
        runs: vec![Run::default(); trace.jobs.len()],
        jobs: Vec::new(),
        ends: BTreeSet::new(),
    };
    let (mut arrivals, mut wake_at) = (trace.jobs.iter().peekable(), None);
    loop {
        let next =
            [arrivals.peek().map(|job| job.submit), log.ends.first().map(|end| end.0), wake_at];
        let Some(now) = next.into_iter().flatten().min() else { break };
        machine.ledger.begin_batch(Timestamp(now * 1000), Duration::from_secs(now));
        log.ends
            .extract_if(..(now + 1, GrantId(0)), |_| true)
            .for_each(|(_, grant)| machine.finish(grant));
        while let Some(job) = arrivals.next_if(|job| job.submit == now) {
            machine
                .submit(job)
                .map_err(|refusal| ReplayError::Refused(job.number, refusal.into()))?;
        }
        let plan = plan(&mut machine.ledger, &cluster);
        wake_at = plan.wake_at.map(|time| time.0.div_ceil(1000));
        plan.commands.iter().for_each(|command| log.note(command, now));
    }
    let stuck = machine.ledger.jobs().next().map(|job| trace.jobs[position(job.id)].number);
    stuck.map_or(Ok(log.runs), |number| Err(ReplayError::Stuck(number)))
}

/// Ids count from 1, in order of arrival.
fn position(job: JobId) -> usize {
    job.0 as usize - 1
}

/// What has run so far. A running job's last stretch reaches to its end.
struct Log<'a> {
    trace: &'a Trace,
    runs: Vec<Run>,
    /// Of each grant.
    jobs: Vec<JobId>,
    ends: BTreeSet<(u64, GrantId)>,
}

impl Log<'_> {
    fn note(&mut self, command: &Command, now: u64) {
        if let Command::Switch { victims, .. } = command {
            victims.iter().for_each(|victim| self.stop(victim.grant, now));
        }
        match command {
            Command::Grant(placement) | Command::Switch { taker: Taker::Job(placement), .. } => {
                self.jobs.push(placement.job);
                self.go_on(GrantId(self.jobs.len() as u64), now);
            }
            Command::Resume(grant) | Command::Switch { taker: Taker::Turn(grant), .. } => {
                self.go_on(*grant, now)
            }
            Command::Book { job, start, .. } if *start < HORIZON => {
                self.runs[position(*job)].promise.get_or_insert((*start + LEEWAY).0 / 1000);
            }
            _ => {}
        }
    }

    fn go_on(&mut self, grant: GrantId, now: u64) {
        let at = position(self.jobs[grant.0 as usize - 1]);
        let done: u64 = self.runs[at].stretches.iter().map(|it| it.end - it.start).sum();
        let end = now + self.trace.jobs[at].run_time - done;
        self.runs[at].stretches.push(now..end);
        self.ends.insert((end, grant));
    }

    fn stop(&mut self, grant: GrantId, now: u64) {
        let stretches = &mut self.runs[position(self.jobs[grant.0 as usize - 1])].stretches;
        if let Some(last) = stretches.pop_if(|last| self.ends.remove(&(last.end, grant))) {
            stretches.extend((last.start < now).then_some(last.start..now));
        }
    }
}

impl Machine {
    fn new(cpus: u32, mut policy: Policy) -> Self {
        let host = Host::imagined("box", Resources { cpus, ..Resources::default() });
        let charter = Charter {
            trust: Trust::Root,
            authority_key: Blob::default(),
            predecessors: Vec::new(),
        };
        let newcomer = Newcomer { key: Digest([0; 32]), pass: Digest([0; 32]), host: host.clone() };
        let mut machine = Self { ledger: Ledger::default(), requests: 0 };
        policy.kill_grace = Duration::ZERO;
        // An empty ledger refuses none of these.
        let _ = machine.ledger.execute(&Command::Found { charter, node: NODE, newcomer });
        let _ = machine.ledger.execute(&Command::Announce { node: NODE, host });
        let _ = machine.ask("root".into(), Action::SetPolicy(policy.into()));
        machine
    }

    fn ask(&mut self, user: String, action: Action) -> Verdict {
        self.requests += 1;
        let (id, caller) = (
            RequestId(self.requests.to_be_bytes()),
            Caller { user, groups: Vec::new(), is_admin: true },
        );
        self.ledger.execute(&Command::Request { id, caller, action })
    }

    fn submit(&mut self, job: &Record) -> Verdict {
        let io = Io::Files { output: OutputPattern::default_for(false), error: None };
        let mut spec = JobSpec::new(job.number.to_string(), vec!["job".into()], io);
        (spec.demand.cpus, spec.time_limit) =
            (Some(job.cpus), Some(Duration::from_secs(job.limit)));
        spec.worth = job.worth.map(Box::new);
        let environment = Content { digest: Digest([0; 32]), bytes: Some(Blob::default()) };
        let new = NewJob {
            spec: Arc::new(spec),
            held: false,
            script: None,
            environment,
            settled: Vec::new(),
        };
        self.ask(job.user.to_string(), Action::Submit(new))
    }

    fn finish(&mut self, grant: GrantId) {
        let Some(time) = self.ledger.grant(grant).map(|grant| grant.run_time(self.ledger.now()))
        else {
            return;
        };
        let progress = Progress::exited(TaskSet::one(0), Exit::Code(0), time);
        let _ = self.ledger.execute(&Command::Report {
            node: NODE,
            life: Default::default(),
            grant,
            progress,
        });
    }
}

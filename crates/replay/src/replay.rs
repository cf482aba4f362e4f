use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rota_ledger::{
    Action, Caller, Charter, Command, Content, HORIZON, LEEWAY, Ledger, NewJob, Newcomer, Taker,
    Verdict,
};
use rota_model::api::Outcome;
use rota_model::{
    Blob, Digest, Exit, GrantId, Host, Io, JobId, JobSpec, OutputPattern, Policy, Progress,
    Refusal, RequestId, TaskSet, Timestamp, Trust,
};
use rota_planner::{Cluster, plan};

use crate::{Trace, TraceJob};

/// What became of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// Several if it gave way, and none if it never started.
    pub stretches: Vec<Range<Timestamp>>,
    /// The first latest start that it was promised.
    pub promise: Option<Timestamp>,
    pub refusal: Option<Box<Refusal>>,
    /// The work that it has behind it, with all of its last stretch.
    done: Duration,
}

impl Run {
    /// With the time that it lost by giving way.
    pub fn wait(&self, job: &TraceJob) -> Option<Duration> {
        Some(self.stretches.last()?.end.since(job.submit).saturating_sub(self.done))
    }
}

pub struct Replay<'a> {
    trace: &'a Trace,
    pub ledger: Ledger,
    /// One for each of the trace's jobs.
    pub runs: Vec<Run>,
    cluster: Cluster,
    requests: u128,
    /// For each job id from 1 on, a position in the trace.
    positions: Vec<usize>,
    running: BTreeMap<GrantId, usize>,
    last_grant: GrantId,
    ends: BTreeSet<(Timestamp, GrantId)>,
}

impl<'a> Replay<'a> {
    /// At each instant jobs end, then arrive, and then the planner makes a pass. Nothing is measured
    /// or probed: a license has its `total`, and a load is counted as it is claimed.
    pub fn run(trace: &'a Trace, policy: Policy) -> Self {
        Self::run_on(Ledger::default().without_annals(), trace, policy)
    }

    /// `ledger` is empty.
    pub fn run_on(ledger: Ledger, trace: &'a Trace, mut policy: Policy) -> Self {
        policy.loads.clear();
        policy.licenses.values_mut().for_each(|license| license.probe = None);
        let (cluster, requests, positions, running, last_grant, ends) = Default::default();
        let runs = vec![Run::default(); trace.jobs.len()];
        let mut replay =
            Self { trace, ledger, runs, cluster, requests, positions, running, last_grant, ends };
        replay.found(policy);
        let (mut arrivals, mut wake_at) = (trace.jobs.iter().enumerate().peekable(), None);
        while let Some(now) = [
            arrivals.peek().map(|(_, job)| job.submit),
            replay.ends.first().map(|end| end.0),
            wake_at,
        ]
        .into_iter()
        .flatten()
        .min()
        {
            replay.ledger.begin_batch(now, now.since(Timestamp(0)));
            while let Some(&(_, grant)) = replay.ends.first().filter(|(end, _)| *end <= now) {
                replay.ends.pop_first();
                replay.finish(grant, true);
            }
            while let Some((at, job)) = arrivals.next_if(|(_, job)| job.submit <= now) {
                match replay.submit(job) {
                    Ok(_) => replay.positions.push(at),
                    Err(refusal) => replay.runs[at].refusal = Some(refusal.into()),
                }
            }
            let plan = plan(&mut replay.ledger, &replay.cluster);
            wake_at = plan.wake_at.map(|time| {
                Timestamp(time.0.next_multiple_of(if trace.is_in_seconds { 1000 } else { 1 }))
            });
            plan.commands.iter().for_each(|command| replay.note(command));
            if plan.commands.iter().any(|command| matches!(command, Command::Evict { .. })) {
                wake_at = Some(now);
            }
        }
        replay
    }

    /// An empty ledger refuses none of this.
    fn found(&mut self, policy: Policy) {
        let (secret, trust) = (Digest([0; 32]), Trust::Root);
        for (at, host) in self.trace.boxes.iter().enumerate() {
            let mut key = [1; 32];
            key[..8].copy_from_slice(&(at as u64).to_be_bytes());
            let newcomer =
                Newcomer { key: Digest(key), pass: Digest(key), host: Host::clone(host) };
            let charter = Charter {
                trust: trust.clone(),
                authority_key: Blob::default(),
                predecessors: Vec::new(),
            };
            let verdict = self.ledger.execute(&match at {
                0 => Command::Found { charter, node: Ledger::FOUNDER, newcomer },
                _ => Command::Admit { secret, trust: trust.clone(), newcomer, in_place_of: None },
            });
            let node =
                if let Ok(Outcome::Admitted(node)) = verdict { node } else { Ledger::FOUNDER };
            let _ = self.ask(
                &TraceJob::default(),
                Action::Invite { secret, valid_for: Duration::from_secs(1) },
            );
            let _ = self.ledger.execute(&Command::Announce { node, host: host.clone() });
            self.cluster.ready.insert(node);
        }
        self.cluster.voters = 1;
        let _ = self.ask(&TraceJob::default(), Action::SetPolicy(policy.into()));
    }

    fn ask(&mut self, job: &TraceJob, action: Action) -> Verdict {
        self.requests += 1;
        let caller =
            Caller { user: job.user.to_string(), groups: job.groups.to_vec(), is_admin: true };
        self.ledger.execute(&Command::Request {
            id: RequestId(self.requests.to_be_bytes()),
            caller,
            action,
        })
    }

    fn submit(&mut self, job: &TraceJob) -> Verdict {
        let files = Io::Files { output: OutputPattern::default_for(false), error: None };
        let spec = JobSpec {
            demand: job.demand.clone(),
            time_limit: job.limit,
            class: job
                .class
                .clone()
                .filter(|class| self.ledger.policy().class(Some(class)).is_some()),
            worth: job.worth.map(Box::new),
            ..JobSpec::new(
                job.number.to_string(),
                vec!["job".into()],
                if job.is_attached { Io::Attached } else { files },
            )
        };
        let environment = Content { digest: Digest([0; 32]), bytes: Some(Blob::default()) };
        self.ask(
            job,
            Action::Submit(NewJob {
                spec: Arc::new(spec),
                held: false,
                script: None,
                environment,
                settled: Vec::new(),
            }),
        )
    }

    fn note(&mut self, command: &Command) {
        if let Command::Switch { victims, .. } = command {
            victims.iter().for_each(|victim| self.stop(victim.grant));
        }
        match command {
            Command::Grant(placement) | Command::Switch { taker: Taker::Job(placement), .. } => {
                self.last_grant.0 += 1;
                let (grant, at) = (self.last_grant, self.position(placement.job));
                self.running.insert(grant, at);
                for node in placement.others.iter().map(|(node, _)| *node).chain([placement.node]) {
                    self.cluster
                        .samples
                        .entry(node)
                        .or_default()
                        .held_bytes
                        .insert(grant, self.trace.jobs[at].peak_bytes);
                }
                self.go_on(grant);
            }
            Command::Resume(grant) | Command::Switch { taker: Taker::Turn(grant), .. } => {
                self.go_on(*grant)
            }
            Command::Evict { victims, .. } => victims.iter().for_each(|grant| {
                self.stop(*grant);
                self.finish(*grant, false);
            }),
            Command::Book { job, start, .. } if *start < HORIZON => {
                let at = self.position(*job);
                self.runs[at].promise.get_or_insert(*start + LEEWAY);
            }
            _ => {}
        }
    }

    fn position(&self, job: JobId) -> usize {
        self.positions[job.0 as usize - 1]
    }

    fn go_on(&mut self, grant: GrantId) {
        let (at, now) = (self.running[&grant], self.ledger.now());
        // A class may give it a shorter limit than it had.
        let limit = self
            .ledger
            .grant(grant)
            .and_then(|grant| grant.shape.time_limit)
            .unwrap_or(Duration::MAX);
        let (run, whole) = (&mut self.runs[at], self.trace.jobs[at].run_time.min(limit));
        let end = now + whole.saturating_sub(std::mem::replace(&mut run.done, whole));
        run.stretches.push(now..end);
        self.ends.insert((end, grant));
    }

    fn stop(&mut self, grant: GrantId) {
        let (run, now) = (&mut self.runs[self.running[&grant]], self.ledger.now());
        if let Some(last) = run.stretches.pop_if(|last| self.ends.remove(&(last.end, grant))) {
            run.done = run.done.saturating_sub(last.end.since(now));
            run.stretches.extend((last.start < now).then_some(last.start..now));
        }
    }

    fn finish(&mut self, id: GrantId, is_done: bool) {
        let Some((grant, at)) = self.ledger.grant(id).zip(self.running.remove(&id)) else { return };
        if grant.requeueing.as_ref().is_some_and(|it| it.eviction.checkpoint.is_none()) {
            self.runs[at].done = Duration::ZERO;
        }
        grant.parts.iter().for_each(|part| {
            _ = self.cluster.samples.entry(part.node).or_default().held_bytes.remove(&id)
        });
        let exit = Progress::exited(
            TaskSet::one(0),
            Exit::Code(0),
            self.ledger.now().since(grant.granted_at),
        );
        let reports =
            self.ledger.reports_of_end(id, &if is_done { exit } else { Progress::unknown() });
        reports.iter().for_each(|report| _ = self.ledger.execute(report));
    }
}

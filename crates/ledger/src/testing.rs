//! A ledger with a short way to say each command, for tests.

use std::sync::Arc;
use std::time::Duration;

use rota_model::api::{Outcome, Verb};
use rota_model::{
    Blob, BootId, Card, Cards, Changes, Digest, Exit, GrantId, Host, Io, JobId, JobSpec, Memory,
    Moment, Name, NodeId, OutputPattern, Progress, Refusal, RequestId, Resources, Target, TaskSet,
    Timestamp, Trust, units,
};

use crate::{
    Action, Batch, Caller, Charter, Command, Content, Finished, Job, Ledger, Meter, NewJob,
    Newcomer, Placement, Verdict,
};

pub const BOOT: BootId = BootId(1);
pub const INVITATION: Digest = Digest([0xff; 32]);

#[derive(Clone, Debug, Default)]
pub struct Lab {
    pub ledger: Ledger,
    pub history: Vec<Finished>,
    /// Every batch so far.
    pub log: Vec<Batch>,
    pub now: Timestamp,
    pub age: Duration,
    requests: u128,
}

/// A box with 1 GiB for each CPU.
pub fn host(node: NodeId, cpus: u32) -> Host {
    let capacity = Resources { cpus, memory_bytes: u64::from(cpus) << 30, gpus: 0 };
    Host { boot: BOOT, ..Host::imagined(&format!("n{node}"), capacity) }
}

pub fn newcomer(node: NodeId, cpus: u32) -> Newcomer {
    let [key, pass] = [0, 128].map(|kind| Digest([node.0 as u8 + kind; 32]));
    Newcomer { key, pass, host: host(node, cpus) }
}

/// `root` is the administrator, and users whose name begins with `s` are in the group `students`.
pub fn caller(user: &str) -> Caller {
    let groups = user.starts_with('s').then(|| "students".into()).into_iter().collect();
    Caller { user: user.into(), groups, is_admin: user == "root" }
}

/// A job from words like `cpus=2 mem=1G time=1h array=1-9%2 matlab=1 held once`.
pub fn job(words: &str) -> NewJob {
    let has = |flag| words.split_whitespace().any(|word| word == flag);
    let files = Io::Files { output: OutputPattern::default_for(false), error: None };
    let mut spec = JobSpec::new(
        "test".into(),
        vec!["true".into()],
        if has("attached") { Io::Attached } else { files },
    );
    spec.requeue &= !has("once");
    spec.stays_pending = has("stay");
    let array = words.split_whitespace().find_map(|word| word.strip_prefix("array="));
    spec.array = array.map(|array| array.parse().expect("an array"));
    for (key, text) in words.split_whitespace().filter_map(|word| word.split_once('=')) {
        match key {
            "value" => spec.worth.get_or_insert_default().value = text.parse().ok(),
            "wait_cost" => {
                spec.worth.get_or_insert_default().wait_cost = text.parse().expect("an amount")
            }
            "deadline" => {
                spec.worth.get_or_insert_default().deadline =
                    units::parse_duration(text).ok().map(|it| Timestamp(0) + it)
            }
            "command" => spec.command = vec![text.into()],
            _ => {}
        }
    }
    changes(words).apply_to(&mut spec);
    let environment = Content { digest: Digest([0; 32]), bytes: Some(Blob::from(&b"A=1\0"[..])) };
    NewJob {
        spec: Arc::new(spec),
        held: has("held"),
        script: None,
        environment,
        settled: Vec::new(),
    }
}

/// `io` and `db` are resources, and any other key that is no option is a license.
pub fn changes(words: &str) -> Changes {
    let mut changes = Changes::default();
    for (key, value) in words.split_whitespace().filter_map(|word| word.split_once('=')) {
        let number = || value.parse::<u32>().expect("a number");
        let span = || units::parse_duration(value).expect("a duration");
        let names = || Some(value.split(',').map(name).collect());
        match key {
            "array" | "value" | "wait_cost" | "deadline" | "command" => {}
            "name" => changes.name = Some(value.into()),
            "nodes" => changes.nodes = Some(number()),
            "cpus" => changes.cpus = Some(number()),
            "gpus" => changes.gpus = Some((number(), None)),
            "gpu_mem" => changes.gpu_least_bytes = units::parse_size(value).ok(),
            "gpu_share" => changes.gpu_share_bytes = units::parse_size(value).ok(),
            "mem" => {
                changes.memory = Some(Memory::Bytes(units::parse_size(value).expect("a size")))
            }
            "exclusive" => changes.exclusive = Some(value == "true"),
            "time" => changes.time_limit = Some(Some(span()).filter(|limit| !limit.is_zero())),
            "begin" => changes.begin = Some(Moment::In(span())),
            "class" => changes.class = Some(Some(name(value))),
            "after" => changes.after = Some(value.parse().expect("dependencies")),
            "feature" => changes.features = names(),
            "on" => changes.among = names(),
            "exclude" => changes.excluded = names(),
            "io" | "db" => {
                _ = changes.resources.get_or_insert_default().insert(name(key), number())
            }
            _ => _ = changes.licenses.get_or_insert_default().insert(name(key), number()),
        }
    }
    changes
}

pub fn name(text: &str) -> Name {
    text.parse().expect("a name")
}

/// The end of a grant whose tasks all exited with `code`, after `each` apiece.
pub fn exited(tasks: TaskSet, code: u8, each: Duration) -> Progress {
    let run_time = each * tasks.len();
    Progress::exited(tasks, Exit::Code(code), run_time)
}

impl Lab {
    /// Nodes 1, 2, … with these numbers of CPUs.
    pub fn new(cpus: &[u32]) -> Self {
        let mut lab = Self::default();
        for (node, &cpus) in (1..).map(NodeId).zip(cpus) {
            let newcomer = newcomer(node, cpus);
            let (trust, announce) =
                (Trust::Root, Command::Announce { node, host: host(node, cpus) });
            if node == Ledger::FOUNDER {
                let charter =
                    Charter { trust, authority_key: Blob::default(), predecessors: Vec::new() };
                lab.must(Command::Found { charter, node, newcomer });
                let valid_for = Duration::from_secs(60);
                let invite = lab.request("root", Action::Invite { secret: INVITATION, valid_for });
                lab.must(invite);
            } else {
                lab.must(Command::Admit { secret: INVITATION, trust, newcomer, in_place_of: None });
            }
            lab.must(announce);
        }
        lab
    }

    pub fn run(&mut self, command: Command) -> Verdict {
        let batch = Batch { time: self.now, age: self.age, commands: vec![command] };
        let mut applied = self.ledger.apply(&batch);
        self.log.push(batch);
        self.history.append(&mut applied.finished);
        applied.verdicts.remove(0)
    }

    #[track_caller]
    pub fn must(&mut self, command: Command) -> Outcome {
        self.run(command).expect("the command is accepted")
    }

    pub fn request(&mut self, user: &str, action: Action) -> Command {
        self.requests += 1;
        let id = RequestId(self.requests.to_be_bytes());
        Command::Request { id, caller: caller(user), action }
    }

    pub fn ask(&mut self, user: &str, action: Action) -> Verdict {
        let request = self.request(user, action);
        self.run(request)
    }

    pub fn set_policy(&mut self, text: &str) {
        let policy = Box::new(text.to_owned().try_into().expect("a policy"));
        self.ask("root", Action::SetPolicy(policy)).expect("root sets the policy");
    }

    /// As the user `ana`.
    #[track_caller]
    pub fn submit(&mut self, words: &str) -> JobId {
        match self.ask("ana", Action::Submit(job(words))) {
            Ok(Outcome::Submitted(id)) => id,
            other => panic!("the submit gave {other:?}"),
        }
    }

    pub fn control(&mut self, user: &str, verb: Verb, target: impl Into<Target>) -> Verdict {
        self.ask(user, Action::Control(verb, vec![target.into()]))
    }

    pub fn edit(&mut self, user: &str, job: JobId, words: &str) -> Verdict {
        self.ask(user, Action::Edit { job, changes: changes(words).into(), settled: Vec::new() })
    }

    /// Its cards have 8 GiB, 16 GiB and so on.
    pub fn resize(&mut self, node: NodeId, capacity: Resources) {
        let card = |at| Card {
            uuid: format!("GPU-{at}"),
            model: "Test".into(),
            memory_bytes: 8u64 << 30 << at,
            minor: None,
        };
        let cards = (0..capacity.gpus).map(card).collect();
        self.must(Command::Announce { node, host: Host { capacity, cards, ..host(node, 0) } });
    }

    pub fn seats_used(&self, license: &str) -> u64 {
        self.ledger.used(&Meter::Cluster(name(license)))
    }

    pub fn try_grant(&mut self, job: JobId, tasks: TaskSet, node: u64) -> Option<GrantId> {
        let placement = Placement {
            job,
            tasks,
            node: NodeId(node),
            boot: BOOT,
            cards: Cards::default(),
            others: Vec::new(),
            leased: true,
        };
        self.run(Command::Grant(placement)).ok()?;
        Some(self.job(job).past.last_grant?.0)
    }

    /// Grants a job's first task.
    #[track_caller]
    pub fn grant(&mut self, job: JobId, node: u64) -> GrantId {
        self.try_grant(job, TaskSet::one(0), node).expect("the grant is accepted")
    }

    pub fn report(&mut self, grant: GrantId, progress: Progress) -> Verdict {
        let reports = self.ledger.reports_of_end(grant, &progress);
        reports.into_iter().map(|report| self.run(report)).last().unwrap_or(Err(Refusal::Outdated))
    }

    /// Finished or not.
    #[track_caller]
    pub fn job(&self, id: JobId) -> &Job {
        let finished = self.history.iter().map(|finished| &finished.job);
        self.ledger.jobs().chain(finished).find(|job| job.id == id).expect("a known job")
    }
}

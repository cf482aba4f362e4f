mod backfill;
mod dependencies;
mod licenses;
mod load;
mod preemption;
mod promises;
mod properties;
mod stories;
mod value;

use std::collections::BTreeMap;
use std::time::Duration;

use rota_ledger::testing::{Lab, exited, job, name};
use rota_ledger::{Action, Command, HORIZON, LEEWAY, Placement, Taker};
use rota_model::api::{Outcome, Verb};
use rota_model::units::{format_duration, parse_duration, parse_size};
use rota_model::{
    Checkout, Estimate, Feature, GrantId, JobId, NodeId, Progress, Refusal, Reservation, Resources,
    Service, Timestamp,
};

use crate::{Cluster, Reasons, census, plan};

/// What each task really holds.
const HELD_BYTES: u64 = 100 << 20;

/// A ledger and its planner, in virtual time.
struct World {
    lab: Lab,
    cluster: Cluster,
    names: BTreeMap<JobId, String>,
    /// Of the jobs that end by themselves.
    run_times: BTreeMap<JobId, Duration>,
    wake_at: Option<Timestamp>,
    /// What has been decided or answered since the last look.
    seen: Vec<String>,
}

fn example(name: &str) -> String {
    std::fs::read_to_string(format!("../../deploy/{name}.toml")).unwrap()
}

fn time(text: &str) -> Timestamp {
    Timestamp(0) + parse_duration(text).unwrap()
}

fn show(time: Timestamp) -> String {
    format_duration(time.since(Timestamp(0)))
}

/// Each step is a time, an event, and all that has happened since the step before. A task is booked
/// for its limit and 4 seconds, and a promise is 2 seconds after its booking.
#[track_caller]
fn check(boxes: &str, policy: &str, steps: &[(&str, &str, &str)]) {
    let mut world = World::new(boxes, policy);
    for (at, event, expected) in steps {
        world.advance(time(at));
        world.happen(event);
        assert_eq!(std::mem::take(&mut world.seen).join(", "), *expected, "at {at}, `{event}`");
    }
}

impl World {
    /// `boxes` is like `4 8/64G 8/8G/2`: for each its CPUs, and perhaps its memory and its GPUs.
    fn new(boxes: &str, policy: &str) -> Self {
        let mut lab = Lab::new(&vec![1; boxes.split(' ').count()]);
        for (node, size) in (1..).map(NodeId).zip(boxes.split(' ')) {
            let mut fields = size.split('/');
            let cpus: u32 = fields.next().unwrap().parse().unwrap();
            let memory_bytes =
                fields.next().map_or(u64::from(cpus) << 30, |size| parse_size(size).unwrap());
            let gpus = fields.next().map_or(0, |gpus| gpus.parse().unwrap());
            lab.resize(node, Resources { cpus, memory_bytes, gpus });
        }
        lab.set_policy(&format!("kill_grace = '0s'\n{policy}"));
        let cluster = Cluster {
            ready: lab.ledger.members().map(|(id, _)| id).collect(),
            voters: 3,
            ..Cluster::default()
        };
        let (names, run_times, wake_at, seen) = Default::default();
        Self { lab, cluster, names, run_times, wake_at, seen }
    }

    fn ends(&self) -> impl Iterator<Item = (Timestamp, GrantId)> {
        let grants = self.lab.ledger.grants();
        grants.filter_map(|(id, grant)| {
            let end = match (&grant.requeueing, &grant.suspension) {
                // It takes all its grace.
                (Some(_), _) => Timestamp(grant.until.0 - 2 * LEEWAY.as_millis() as u64),
                (None, Some(_)) => return None,
                (None, None) => {
                    grant.granted_at + grant.suspended_for + *self.run_times.get(&grant.job)?
                }
            };
            Some((end.max(self.lab.now), id))
        })
    }

    fn next_event(&self) -> Option<Timestamp> {
        self.ends().map(|(end, _)| end).chain(self.wake_at).min()
    }

    fn advance(&mut self, to: Timestamp) {
        while let Some(next) = self.next_event().filter(|next| *next <= to) {
            self.lab.now = next;
            for (_, id) in self.ends().filter(|(end, _)| *end == next).collect::<Vec<_>>() {
                self.end(id, 0, None);
            }
            self.settle();
        }
        self.lab.now = to;
    }

    fn end(&mut self, id: GrantId, code: u8, each: Option<Duration>) {
        let grant = self.lab.ledger.grant(id).unwrap();
        let progress = match grant.requeueing {
            Some(_) => Progress::unknown(),
            None => exited(
                grant.tasks.clone(),
                code,
                each.unwrap_or(self.lab.now.since(grant.granted_at)),
            ),
        };
        self.lab.report(id, progress).unwrap();
    }

    /// Plans until there is nothing more to decide, as a leader does after each entry.
    fn settle(&mut self) {
        loop {
            for (node, _) in self.lab.ledger.members() {
                let held = self.lab.ledger.grants_on(node).map(|(id, _)| (id, HELD_BYTES));
                self.cluster.samples.entry(node).or_default().held_bytes = held.collect();
            }
            let plan = plan(&mut self.lab.ledger.at(self.lab.now), &self.cluster);
            self.wake_at = plan.wake_at;
            if plan.commands.is_empty() {
                return;
            }
            for command in plan.commands {
                self.seen.push(self.describe(&command));
                self.lab.must(command);
            }
        }
    }

    fn start(&self, it: &Placement) -> String {
        let sites = [(it.node, it.cards)].into_iter().chain(it.others.iter().copied());
        let nodes: Vec<_> = sites
            .map(|(node, cards)| {
                cards.iter().fold(format!("n{node}"), |text, at| format!("{text}/{at}"))
            })
            .collect();
        let range =
            if it.tasks.len() > 1 { format!(" x{}", it.tasks.len()) } else { String::new() };
        format!("{}{range} on {}", self.names[&it.job], nodes.join("+"))
    }

    fn jobs_of(&self, grants: impl IntoIterator<Item = GrantId>) -> String {
        let name = |id| &*self.names[&self.lab.ledger.grant(id).unwrap().job];
        grants.into_iter().map(name).collect::<Vec<_>>().join("+")
    }

    /// Before it is carried out.
    fn describe(&self, command: &Command) -> String {
        match command {
            Command::Grant(it) => self.start(it),
            Command::Switch { victims, taker } => {
                let is_running =
                    |id: &GrantId| self.lab.ledger.grant(*id).unwrap().suspension.is_none();
                let stopped = self.jobs_of(victims.iter().map(|it| it.grant).filter(is_running));
                let taker = match taker {
                    Taker::Job(it) => self.start(it),
                    Taker::Turn(id) => self.jobs_of([*id]),
                };
                format!("{taker} suspends {stopped}").trim_end_matches(" suspends ").into()
            }
            Command::Resume(id) => format!("{} resumes", self.jobs_of([*id])),
            Command::Evict { victims, job, .. } => {
                format!("{} evicts {}", self.names[job], self.jobs_of(victims.clone()))
            }
            Command::ExpireJob(job) => format!("{} expires", self.names[job]),
            Command::Book { job, start, .. } if *start >= HORIZON => {
                format!("{} in line", self.names[job])
            }
            Command::Book { job, start, .. } => {
                format!("{} by {}", self.names[job], show(*start + LEEWAY))
            }
            Command::Void { job, .. } => format!("{} void", self.names[job]),
            other => panic!("the planner made {other:?}"),
        }
    }

    fn id(&self, name: &str) -> JobId {
        *self.names.iter().find(|(_, known)| *known == name).unwrap().0
    }

    /// `who` is a job's name, or `user/name`. With `runs=1m` each task ends by itself.
    fn submit(&mut self, who: &str, words: &str) -> Result<JobId, Refusal> {
        let (user, name) = who.split_once('/').unwrap_or(("ana", who));
        let (words, run_time) =
            words.split_once("runs=").map_or((words, None), |(a, b)| (a, Some(b)));
        let Outcome::Submitted(id) = self.lab.ask(user, Action::Submit(job(words)))? else {
            panic!()
        };
        self.names.insert(id, name.into());
        self.run_times.extend(run_time.map(|text| (id, parse_duration(text).unwrap())));
        Ok(id)
    }

    fn happen(&mut self, event: &str) {
        let mut words = event.splitn(3, ' ');
        let [verb, noun, rest] = [(); 3].map(|()| words.next().unwrap_or_default());
        let node = || NodeId(noun[1..].parse().unwrap());
        let verdict = match verb {
            "" => Ok(()),
            "submit" => self.submit(noun, rest).map(drop),
            "edit" => self.lab.edit("root", self.id(noun), rest).map(drop),
            "cancel" => self.lab.control("root", Verb::Cancel, self.id(noun)).map(drop),
            "hold" => self.lab.control("root", Verb::Hold, self.id(noun)).map(drop),
            "release" => self.lab.control("root", Verb::Release, self.id(noun)).map(drop),
            "resume" => self.lab.control("root", Verb::Resume, self.id(noun)).map(drop),
            "requeue" => self.lab.control("root", Verb::Requeue, self.id(noun)).map(drop),
            "suspend" => {
                let user = if rest.is_empty() { "root" } else { rest };
                self.lab
                    .ask(user, Action::Suspend(vec![(self.id(noun).into(), HELD_BYTES)]))
                    .map(drop)
            }
            "jump" => self.lab.ask(rest, Action::Jump(self.id(noun), "thesis".into())).map(drop),
            "server" => self.probe(noun, rest),
            "drain" => {
                let service = Service::Drained { reason: String::new() };
                self.lab.ask("root", Action::SetService { node: noun.into(), service }).map(drop)
            }
            "reserve" => self.reserve(noun, rest),
            _ => {
                match verb {
                    "finish" | "fail" => {
                        let each = rest
                            .strip_suffix("ms")
                            .map(|ms| Duration::from_millis(ms.parse().unwrap()));
                        self.end(
                            self.lab.job(self.id(noun)).grants[0],
                            (verb == "fail").into(),
                            each,
                        );
                    }
                    "denied" => {
                        let progress = Progress { was_denied: true, ..Progress::unknown() };
                        self.lab.report(self.lab.job(self.id(noun)).grants[0], progress).unwrap();
                    }
                    "load" => {
                        let loads = rest.parse().into_iter().map(|level| (name("io"), level));
                        self.cluster.samples.entry(node()).or_default().loads = loads.collect();
                    }
                    "silence" => _ = self.cluster.ready.remove(&node()),
                    "withhold" => {
                        _ = self.cluster.withheld.insert(node(), rest.parse().into_iter().collect())
                    }
                    "hear" => _ = self.cluster.ready.insert(node()),
                    "policy" => self.lab.set_policy(&format!("kill_grace = '0s'\n{noun} {rest}")),
                    _ => self.seen.push(self.answer(verb, self.id(noun))),
                }
                Ok(())
            }
        };
        self.seen.extend(verdict.err().map(|refusal| refusal.to_string()));
        self.settle();
    }

    /// `rest` is `down`, or the seats that are issued and each checkout, like `4 ana@n1 bo@desk`.
    fn probe(&mut self, license: &str, rest: &str) -> Result<(), Refusal> {
        let mut words = rest.split(' ');
        let issued = words.next().unwrap().parse().ok();
        let checkouts: Vec<_> = (words.filter_map(|word| word.split_once('@')))
            .map(|(user, host)| Checkout {
                user: user.into(),
                host: host.into(),
                count: 1,
                handle: String::new(),
            })
            .collect();
        let feature =
            Feature { issued, in_use: checkouts.len() as u32, checkouts, ..Feature::default() };
        let reading = issued.map(|_| &feature).ok_or_else(|| "it is down".into());
        let found = census(&name(license), reading, [&self.lab.ledger; 2]);
        self.lab.run(Command::Counted(name(license), found.into())).map(drop)
    }

    /// `rest` is a start, an end, a box or a license, and the users.
    fn reserve(&mut self, title: &str, rest: &str) -> Result<(), Refusal> {
        let words: Vec<_> = rest.split(' ').collect();
        let seats = words[2]
            .split_once('=')
            .map(|(license, seats)| (name(license), seats.parse().unwrap()));
        let reservation = Reservation {
            windows: vec![time(words[0])..time(words[1])],
            nodes: Some(seats.is_none().then(|| name(words[2])).into_iter().collect()),
            licenses: seats.into_iter().collect(),
            users: words[3..].iter().map(|user| (*user).into()).collect(),
        };
        self.lab.ask("root", Action::SetReservation(name(title), Some(reservation))).map(drop)
    }

    fn answer(&self, question: &str, id: JobId) -> String {
        let (job, reasons) =
            (self.lab.job(id), Reasons::new(&self.lab.ledger, &self.cluster, self.lab.now));
        match question {
            "why" => reasons.of(job, None).unwrap().brief(),
            "attempts" => job.most_past_attempts().to_string(),
            "state" => format!("{:?}", job.tally()),
            "void" => {
                job.past.voided.as_ref().map_or("kept".into(), |voided| voided.cause.to_string())
            }
            "outlook" => {
                let outlook = reasons.outlook(job, None);
                let holders =
                    outlook.holders.iter().map(|(user, amount)| format!("{user} has {amount}"));
                let estimate = outlook.estimate.map(|estimate| match estimate {
                    Estimate::At(at) => format!("at {}", show(at)),
                    Estimate::After(_) => "much later".into(),
                });
                let endless = outlook.endless.map(|job| format!("{} is endless", self.names[&job]));
                holders.chain(estimate).chain(endless).collect::<Vec<_>>().join("; ")
            }
            _ => panic!("{question} is no event"),
        }
    }
}

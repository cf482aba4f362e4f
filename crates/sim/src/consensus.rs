//! A model of Raft and of the network: one log, and leaders who lose what they had not committed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rota_ledger::testing::name;
use rota_ledger::{Applied, Batch, Command, Ledger, Verdict};
use rota_model::{Feature, NodeId, Sample, Timestamp};
use rota_planner::{Cluster, LeaseWatch, agreed_time, census, plan};

use crate::TICK;
use crate::audit::SEATS;

/// A command on its way to whoever leads. Its sender repeats it until the ticket is answered.
#[derive(Clone)]
pub struct Letter {
    pub command: Command,
    pub ticket: Option<u64>,
}

pub struct Raft {
    /// The ledger before each batch, and after the last.
    pub states: Vec<Ledger>,
    pub log: Vec<Batch>,
    pub office: Option<Office>,
    /// How often, in a hundred, a message is lost, and how often it is repeated or very late.
    pub unreliability: u8,
    mail: Vec<(Duration, Letter)>,
    tickets: u64,
    answers: BTreeMap<u64, Verdict>,
}

pub struct Office {
    pub leader: NodeId,
    began: Duration,
    age: Duration,
    time: Timestamp,
    watch: LeaseWatch,
    heard: BTreeMap<NodeId, Duration>,
    draft: Ledger,
    in_flight: VecDeque<(Batch, Vec<Option<u64>>)>,
}

/// What the leader hears in one tick.
pub struct Hearsay {
    pub present: BTreeSet<NodeId>,
    pub ready: BTreeSet<NodeId>,
    pub voters: usize,
    pub does_probe_fail: bool,
    pub wall_clocks: Vec<Timestamp>,
}

impl Raft {
    pub fn new(founded: Ledger) -> Self {
        Self {
            states: vec![founded],
            log: Vec::new(),
            office: None,
            unreliability: 0,
            mail: Vec::new(),
            tickets: 0,
            answers: BTreeMap::new(),
        }
    }

    /// The ledger with all that is committed.
    pub fn truth(&self) -> &Ledger {
        &self.states[self.log.len()]
    }

    pub fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    pub fn answer(&mut self, ticket: u64) -> Option<Verdict> {
        self.answers.remove(&ticket)
    }

    pub fn post(&mut self, letter: Letter, now: Duration, rng: &mut Rng) {
        if self.fails(rng) {
            self.mail.push((now + TICK * rng.u32(..100), letter.clone()));
        }
        if !self.fails(rng) {
            self.mail.push((now + TICK * rng.u32(..2), letter));
        }
    }

    fn fails(&self, rng: &mut Rng) -> bool {
        rng.u8(..100) < self.unreliability
    }

    /// Any prefix of the old leader's entries survives. Its other plans turn up late, as they
    /// would if nothing fenced them.
    pub fn elect(&mut self, leader: NodeId, now: Duration, rng: &mut Rng) -> Vec<Applied> {
        let mut in_flight = self.office.take().map(|office| office.in_flight).unwrap_or_default();
        let kept = in_flight.drain(..rng.usize(..=in_flight.len()));
        let applied = kept.map(|(batch, _)| self.commit(batch)).collect();
        for command in in_flight.into_iter().flat_map(|(batch, _)| batch.commands) {
            if self.unreliability > 0 {
                self.mail.push((now + TICK * rng.u32(..30), Letter { command, ticket: None }));
            }
        }
        let draft = self.truth().clone();
        self.office = Some(Office {
            leader,
            began: now,
            age: draft.age(),
            time: draft.now(),
            watch: LeaseWatch::default(),
            heard: BTreeMap::new(),
            draft,
            in_flight: VecDeque::new(),
        });
        applied
    }

    /// The leader's work in one tick, whether or not it still has a quorum.
    pub fn lead(&mut self, hearsay: Hearsay, now: Duration) {
        let (Some(office), truth) = (&mut self.office, &self.states[self.log.len()]) else {
            return;
        };
        let tenure = now - office.began;
        office.heard.extend(hearsay.present.iter().map(|node| (*node, tenure)));
        office.time = agreed_time(office.time + TICK, hearsay.wall_clocks, hearsay.voters);
        let mut batch = Batch { time: office.time, age: office.age + tenure, commands: Vec::new() };
        let mut judgments = office.watch.review(truth, &office.heard, tenure, batch.age);
        let (license, feature) =
            (name("matlab"), Feature { issued: Some(SEATS), ..Feature::default() });
        let reading = if hearsay.does_probe_fail { Err("down".into()) } else { Ok(&feature) };
        let found = Arc::new(census(&license, reading, [truth; 2]));
        let is_news = truth.policy().licenses[&license].probe.is_some()
            && office.draft.census(&license) != Some(&found);
        judgments.extend(is_news.then_some(Command::Counted(license, found)));
        let arrived = self.mail.extract_if(.., |(due, _)| *due <= now).map(|(_, letter)| letter);

        office.draft.begin_batch(batch.time, batch.age);
        let mut tickets = Vec::new();
        for mut letter in
            arrived.chain(judgments.into_iter().map(|command| Letter { command, ticket: None }))
        {
            office.draft.strip_known_contents(&mut letter.command);
            let _ = office.draft.execute(&letter.command);
            batch.commands.push(letter.command);
            tickets.push(letter.ticket);
        }
        let sample = |node: &NodeId| {
            let held_bytes =
                truth.grants_on(*node).map(|(id, _)| (id, id.0 % 5 * (100 << 20))).collect();
            (*node, Sample { held_bytes, ..Sample::default() })
        };
        let samples = hearsay.ready.iter().map(sample).collect();
        let cluster =
            Cluster { ready: hearsay.ready, voters: hearsay.voters, samples, ..Cluster::default() };
        batch.commands.extend(plan(&mut office.draft, &cluster).commands);
        if !batch.commands.is_empty() {
            office.in_flight.push_back((batch, tickets));
        }
    }

    /// Commits the oldest entry in flight.
    pub fn replicate(&mut self, rng: &mut Rng) -> Option<Applied> {
        let (batch, tickets) = self.office.as_mut()?.in_flight.pop_front()?;
        let applied = self.commit(batch);
        for (ticket, verdict) in tickets.into_iter().zip(&applied.verdicts) {
            if let Some(ticket) = ticket.filter(|_| !self.fails(rng)) {
                self.answers.insert(ticket, verdict.clone());
            }
        }
        Some(applied)
    }

    fn commit(&mut self, batch: Batch) -> Applied {
        let mut ledger = self.truth().clone();
        let applied = ledger.apply(&batch);
        self.states.push(ledger);
        self.log.push(batch);
        applied
    }
}

/// The commands that one sender is waiting to have answered.
#[derive(Default)]
pub struct Outbox(Vec<(u64, Command, Duration)>);

impl Outbox {
    pub fn send(&mut self, command: Command, raft: &mut Raft) {
        self.0.push((raft.ticket(), command, Duration::ZERO));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Repeats what is overdue, and returns what has been answered.
    pub fn step(
        &mut self,
        raft: &mut Raft,
        now: Duration,
        rng: &mut Rng,
    ) -> Vec<(Command, Verdict)> {
        let mut answered = Vec::new();
        self.0.retain_mut(|(ticket, command, due)| {
            let verdict = raft.answer(*ticket);
            if verdict.is_none() && now >= *due {
                raft.post(Letter { command: command.clone(), ticket: Some(*ticket) }, now, rng);
                *due = now + TICK * 8;
            }
            verdict.map(|verdict| answered.push((command.clone(), verdict))).is_none()
        });
        answered
    }
}

//! The cluster, its faults, and the order of things in a tick.

use std::time::Duration;

use fastrand::Rng;
use rota_format::{decode, encode};
use rota_ledger::testing::Lab;
use rota_ledger::{Command, Ledger, Taker};
use rota_model::Timestamp;

use crate::audit::{Audit, SEATS, ensure};
use crate::consensus::{Hearsay, Raft};
use crate::node::{Node, Surroundings};
use crate::users::Users;
use crate::{TICK, Tally, Violation};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Election,
    Restart,
    ClockJump,
    Crash,
    Reboot,
    Shutdown,
    Partition,
    Pause,
    Sleep,
    KeeperDeath,
    Misfit,
    ProbeFailure,
}

/// The first three must disturb no job.
const FAULTS: [Fault; 12] = {
    use Fault::*;
    [
        Election,
        Restart,
        ClockJump,
        Crash,
        Reboot,
        Shutdown,
        Partition,
        Pause,
        Sleep,
        KeeperDeath,
        Misfit,
        ProbeFailure,
    ]
};

/// Only the last may run a job twice.
const RULES: [&str; 4] = [
    "",
    "class = [{ name = 'all', slice = '1s' }]",
    "licenses.matlab.probe.command = ['lmstat']
     class = [{ name = 'short', when.max_time = '2s', preempts = ['long'] }, { name = 'long', max_suspended = '20s' }]",
    "licenses.matlab.probe.command = ['lmstat']
     class = [{ name = 'short', when.max_time = '5s', preempts = ['long'] }, { name = 'long', slice = '2s', max_suspended = '1m', on_preempt = ['suspend', 'requeue'] }]",
];

pub struct World {
    now: Duration,
    rng: Rng,
    pub raft: Raft,
    nodes: Vec<Node>,
    /// The first so many nodes vote.
    voters: usize,
    users: Users,
    audit: Audit,
    /// Each seed has only some kinds, so that those get to go deep.
    faults: Vec<Fault>,
    is_calm: bool,
    election_due: bool,
    probe_fails_until: Duration,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let size = [1, 2, 3, 3, 3, 4, 5, 6][rng.usize(..8)];
        let weather = rng.u8(..8);
        let (is_gentle, is_fair) = (weather < 2, weather == 0);
        let kinds = &FAULTS[..if is_gentle { 3 } else { FAULTS.len() }];
        let faults = kinds.iter().copied().filter(|_| rng.bool()).chain([Fault::Election]);
        let faults = faults.filter(|_| !is_fair).collect();
        let mut lab = Lab::new(&vec![2; size]);
        let lease = if is_gentle { 300 } else { rng.u8(1..=4).into() };
        let rules = RULES[rng.usize(..if is_gentle { 3 } else { RULES.len() })];
        lab.set_policy(&format!("node_lease = '{lease}s'\nkill_grace = '0s'\npromise_after = '1s'\nlicenses.matlab.total = {SEATS}\n{rules}"));
        let nodes =
            lab.ledger.members().map(|(id, member)| Node::new(id, member.host.clone(), &mut rng));
        let (nodes, mut raft, mut audit) =
            (nodes.collect(), Raft::new(lab.ledger.clone()), Audit::default());
        raft.unreliability = if is_fair { 0 } else { [0, 5, 25][rng.usize(..3)] };
        (audit.is_gentle, audit.is_fair) = (is_gentle, is_fair);
        let voters = [5, 3].into_iter().find(|voters| *voters <= size).unwrap_or(1);
        Self {
            now: Duration::ZERO,
            rng,
            raft,
            nodes,
            voters,
            users: Users::default(),
            audit,
            faults,
            is_calm: false,
            election_due: true,
            probe_fails_until: Duration::ZERO,
        }
    }

    pub fn strike(&mut self) {
        self.users.act(self.nodes.len(), &mut self.raft, &mut self.rng);
        let rng = &mut self.rng;
        let Some(&fault) = rng.choice(&self.faults).filter(|_| rng.u8(..15) == 0) else { return };
        let until = self.now + TICK * [rng.u32(..10), rng.u32(..100)][rng.usize(..2)];
        let at = rng.usize(..self.nodes.len());
        let node = &mut self.nodes[at];
        match fault {
            Fault::Election => self.election_due = true,
            Fault::Restart => node.daemon = None,
            Fault::ClockJump => {
                node.clock_offset = Duration::from_secs(rng.u64(..2) * rng.u64(..1 << 30))
            }
            Fault::Crash => (node.daemon, node.down_until) = (None, until),
            Fault::Reboot => {
                self.audit.count("reboot");
                node.reboot(rng);
                node.down_until = until;
            }
            // One that is called off ends with the daemon's next start.
            Fault::Shutdown => {
                node.daemon.iter_mut().for_each(|daemon| daemon.agent.is_vacating = true)
            }
            Fault::Partition => node.cut_off_until = until,
            Fault::Pause => node.stopped_until = until,
            Fault::Sleep => node.asleep_until = until,
            Fault::KeeperDeath => _ = node.keepers.values_mut().next().map(|keeper| keeper.die()),
            Fault::ProbeFailure => self.probe_fails_until = until,
            Fault::Misfit => node.misfit_until = until,
        }
    }

    pub fn calm_down(&mut self) {
        self.is_calm = true;
        self.raft.unreliability = 0;
        for node in &mut self.nodes {
            node.daemon.take_if(|daemon| daemon.agent.is_vacating);
        }
    }

    pub fn step(&mut self) -> Result<(), Violation> {
        self.now += TICK;
        let has_quorum = self.reach_consensus()?;
        let Self { now, raft, audit, rng, .. } = self;
        self.users.step(raft, audit, *now, rng);
        if self.is_calm && self.users.outbox.is_empty() {
            self.users.unblock(raft);
        }
        let mut around = Surroundings { now: *now, has_quorum, raft, audit, rng };
        self.nodes.iter_mut().for_each(|node| node.step(&mut around));

        let awake = self.nodes.iter().filter(|node| node.is_awake(self.now));
        let keepers = awake.flat_map(|node| node.keepers.values());
        let running = keepers.filter_map(|keeper| Some((keeper, keeper.running_task()?)));
        self.audit.check_running(self.raft.truth(), running)
    }

    /// Returns whether a leader has a quorum.
    fn reach_consensus(&mut self) -> Result<bool, Violation> {
        let (now, rng) = (self.now, &mut self.rng);
        let reachable = || self.nodes.iter().filter(|node| node.is_reachable(now));
        let voters: Vec<_> = reachable().filter(|node| node.id.0 <= self.voters as u64).collect();
        let has_majority = voters.len() > self.voters / 2;
        let leader = |raft: &Raft| {
            raft.office.as_ref().map(|office| &self.nodes[office.leader.0 as usize - 1])
        };
        // A leader's office ends with its daemon, and a cut-off one goes on in ignorance.
        self.election_due |= leader(&self.raft).is_some_and(|node| node.daemon.is_none());
        let is_missed = leader(&self.raft).is_some_and(|node| !node.is_reachable(now));
        let mut commits = Vec::new();
        if has_majority && (self.election_due || is_missed) && rng.u8(..4) == 0 {
            self.audit.count("election");
            commits = self.raft.elect(voters[rng.usize(..voters.len())].id, now, rng);
            self.election_due = false;
        }
        let leader = leader(&self.raft).filter(|node| node.is_running(now));
        let is_heard = leader.is_some_and(|node| node.is_reachable(now)) && !self.election_due;
        if let Some(leader) = leader {
            let heard = || reachable().filter(|_| is_heard).chain((!is_heard).then_some(leader));
            let is_fit = |node: &&Node| {
                node.daemon
                    .as_ref()
                    .is_some_and(|daemon| daemon.is_confirmed && !daemon.agent.is_vacating)
            };
            let clocks = heard().filter(|node| node.id.0 <= self.voters as u64);
            let hearsay = Hearsay {
                present: heard().map(|node| node.id).collect(),
                ready: heard().filter(is_fit).map(|node| node.id).collect(),
                voters: self.voters,
                does_probe_fail: now < self.probe_fails_until,
                wall_clocks: clocks
                    .map(|node| Timestamp::default() + now + node.clock_offset)
                    .collect(),
            };
            self.raft.lead(hearsay, now);
        }
        while is_heard
            && has_majority
            && rng.u8(..4) > 0
            && let Some(applied) = self.raft.replicate(rng)
        {
            commits.push(applied);
        }
        let first = self.raft.log.len() - commits.len();
        for (at, applied) in (first..).zip(commits) {
            for (command, _) in self.raft.log[at]
                .commands
                .iter()
                .zip(&applied.verdicts)
                .filter(|(_, it)| it.is_ok())
            {
                self.audit.count(match command {
                    Command::Switch { taker: Taker::Job(_), .. } => "loan",
                    Command::Switch { .. } => "turn",
                    Command::Evict { .. } => "eviction",
                    Command::ExpireLease { .. } => "expiry",
                    Command::Counted(_, census) if census.trouble.is_some() => "probe failure",
                    _ => continue,
                });
            }
            self.audit.committed(&self.raft.states[at], &self.raft.states[at + 1], applied)?;
        }
        Ok(is_heard && has_majority)
    }

    pub fn is_idle(&self) -> bool {
        let is_clear = |node: &Node| node.keepers.is_empty();
        self.users.outbox.is_empty()
            && self.raft.truth().jobs().next().is_none()
            && self.nodes.iter().all(is_clear)
    }

    pub fn finish(mut self) -> Result<Tally, Violation> {
        self.audit.check_ends()?;
        let from = self.rng.usize(..=self.raft.log.len());
        let snapshot = decode::<Ledger>(&encode(&self.raft.states[from]));
        let mut replica = snapshot.map_err(|error| Violation(error.to_string()))?;
        self.raft.log[from..].iter().for_each(|batch| drop(replica.apply(batch)));
        ensure!(replica == *self.raft.truth(), "a replica that began from a snapshot has drifted");
        Ok(self.audit.tally)
    }
}

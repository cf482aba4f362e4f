//! A box, and a model of the daemon around the real agent.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rota_agent::{Action, Agent, Uptime};
use rota_ledger::Command;
use rota_model::{GrantId, Host, NodeId, Progress};

use crate::TICK;
use crate::audit::Audit;
use crate::consensus::{Outbox, Raft};
use crate::keeper::Keeper;

pub struct Node {
    pub id: NodeId,
    pub host: Host,
    pub keepers: BTreeMap<GrantId, Keeper>,
    pub daemon: Option<Daemon>,
    uptime: Uptime,
    /// Its clock runs a little fast or slow.
    tick: Duration,
    pub clock_offset: Duration,
    /// Until when each kind of trouble lasts.
    pub down_until: Duration,
    pub cut_off_until: Duration,
    pub stopped_until: Duration,
    pub asleep_until: Duration,
    pub misfit_until: Duration,
}

pub struct Daemon {
    pub agent: Agent,
    /// How many batches its copy of the ledger has.
    applied: usize,
    outbox: Outbox,
    read: Read,
    pub is_confirmed: bool,
    buried: Vec<GrantId>,
}

/// A linearizable read, any step of which may take long.
enum Read {
    Due(Uptime),
    Asked { began: Uptime },
    CatchingUp { began: Uptime, index: usize },
}

/// What a node depends on in one tick.
pub struct Surroundings<'a> {
    pub now: Duration,
    pub has_quorum: bool,
    pub raft: &'a mut Raft,
    pub audit: &'a mut Audit,
    pub rng: &'a mut Rng,
}

impl Node {
    pub fn new(id: NodeId, host: Host, rng: &mut Rng) -> Self {
        let never = Duration::ZERO;
        Self {
            id,
            host,
            keepers: BTreeMap::new(),
            daemon: None,
            uptime: Uptime::ZERO,
            tick: TICK * rng.u32(996..=1004) / 1000,
            clock_offset: Duration::ZERO,
            down_until: never,
            cut_off_until: never,
            stopped_until: never,
            asleep_until: never,
            misfit_until: never,
        }
    }

    pub fn is_awake(&self, now: Duration) -> bool {
        now >= self.asleep_until
    }

    pub fn is_running(&self, now: Duration) -> bool {
        self.daemon.is_some() && self.is_awake(now) && now >= self.stopped_until
    }

    pub fn is_reachable(&self, now: Duration) -> bool {
        self.is_running(now) && now >= self.cut_off_until
    }

    /// Of a journal that was not flushed, all or nothing may be left.
    pub fn reboot(&mut self, rng: &mut Rng) {
        self.keepers.retain(|_, keeper| keeper.is_flushed || rng.bool());
        self.keepers.values_mut().for_each(Keeper::die);
        (self.daemon, self.uptime) = (None, Uptime::ZERO);
        self.host.boot.0 += 1;
    }

    pub fn step(&mut self, around: &mut Surroundings<'_>) {
        self.uptime += self.tick;
        if !self.is_awake(around.now) {
            return;
        }
        for keeper in self.keepers.values_mut() {
            keeper.step(self.uptime, around.audit, around.rng);
        }
        if self.daemon.is_none() && around.now >= self.down_until {
            self.host.life.number += 1;
            self.daemon = Some(Daemon {
                agent: Agent::new(self.id, self.host.boot, self.keepers.keys().copied()),
                // A restart replays the log from wherever it is known to be committed.
                applied: around.rng.usize(..=around.raft.log.len()),
                outbox: Outbox::default(),
                read: Read::Due(Uptime::ZERO),
                is_confirmed: false,
                buried: Vec::new(),
            });
        }
        let (is_running, is_reachable) =
            (self.is_running(around.now), self.is_reachable(around.now));
        if let Some(mut daemon) = self.daemon.take_if(|_| is_running) {
            if is_reachable {
                daemon.outbox.step(around.raft, around.now, around.rng);
            }
            self.read(&mut daemon, is_reachable && around.has_quorum, around);
            self.reconcile(&mut daemon, around);
            self.daemon = Some(daemon);
        }
    }

    fn read(&self, daemon: &mut Daemon, is_in_touch: bool, around: &mut Surroundings<'_>) {
        let (committed, is_quick) = (around.raft.log.len(), around.rng.u8(..4) > 0);
        if is_in_touch {
            daemon.applied =
                if is_quick { committed } else { around.rng.usize(daemon.applied..=committed) };
        }
        daemon.read = match daemon.read {
            Read::Due(at) if self.uptime >= at => Read::Asked { began: self.uptime },
            Read::Asked { began } if is_in_touch => Read::CatchingUp { began, index: committed },
            Read::CatchingUp { began, index } if daemon.applied >= index && is_quick => {
                let ledger = &around.raft.states[daemon.applied];
                let member = ledger.member(self.id);
                let pause = ledger.policy().node_lease.min(TICK * 60) / 6;
                if member.is_some_and(|member| member.is_in_touch() && member.host == self.host) {
                    daemon.agent.confirm(ledger, began);
                    daemon.is_confirmed = true;
                } else {
                    daemon.outbox.send(
                        Command::Announce { node: self.id, host: self.host.clone() },
                        around.raft,
                    );
                }
                Read::Due(began + pause)
            }
            _ => return,
        };
    }

    fn reconcile(&mut self, daemon: &mut Daemon, around: &mut Surroundings<'_>) {
        for (&id, keeper) in &self.keepers {
            if !keeper.is_dead && (keeper.progress.closed || keeper.progress.evicted) {
                daemon.agent.observe(id, keeper.progress.clone());
            } else if keeper.is_dead && !daemon.buried.contains(&id) {
                daemon.agent.bury(id, keeper.progress.clone(), true);
                daemon.buried.push(id);
            }
        }
        let ledger = around.raft.states[daemon.applied].clone();
        for action in daemon.agent.reconcile(&ledger, self.uptime) {
            match action {
                // As for a user without an account, which needs no keeper.
                Action::Launch { grant, .. } if around.now < self.misfit_until => {
                    around.audit.count("refusal");
                    daemon.agent.observe(
                        grant,
                        Progress { refusal: Some("no".into()), ..Progress::untouched() },
                    );
                }
                Action::Launch { grant: id, lease_until } => {
                    let grant = ledger.grant(id).expect("the agent launches what the ledger has");
                    if grant.tasks.len() > 1 {
                        around.audit.count("range");
                    }
                    self.keepers
                        .insert(id, Keeper::new(id, grant, grant.node != self.id, lease_until));
                }
                Action::Renew(id, until) => {
                    self.direct(id, |keeper| keeper.lease_until = Some(until))
                }
                Action::Cancel(id, tasks) => self.direct(id, |keeper| keeper.cancelled = tasks),
                Action::Extend(id, limit) => self.direct(id, |keeper| keeper.time_limit = limit),
                Action::Kill(id) => self.direct(id, Keeper::kill),
                Action::Dismiss(id) => self.direct(id, |keeper| keeper.is_dismissed = true),
                Action::Suspend(id, is_suspended) => {
                    self.direct(id, |keeper| keeper.is_suspended = is_suspended)
                }
                Action::Vacate(id) | Action::Preempt(id, _) => self.direct(id, |keeper| {
                    keeper.progress.evicted = true;
                    keeper.kill();
                }),
                Action::Report(grant, progress) => {
                    daemon.outbox.send(
                        Command::Report { node: self.id, life: self.host.life, grant, progress },
                        around.raft,
                    );
                }
                Action::Forget(id) => drop(self.keepers.remove(&id)),
            }
        }
    }

    fn direct(&mut self, id: GrantId, directive: impl FnOnce(&mut Keeper)) {
        self.keepers.get_mut(&id).filter(|keeper| !keeper.is_dead).map(directive);
    }
}

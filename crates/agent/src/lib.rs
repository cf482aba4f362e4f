//! What one node does about its grants. No I/O and no clock.
//!
//! The agent compares the ledger with what the node's keepers say, and never acts on log entries:
//! a replay would restart finished jobs, and a snapshot would skip cancels.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use rota_ledger::{Grant, Ledger};
use rota_model::{BootId, Eviction, GrantId, NodeId, Progress, Service, TaskSet};

/// A reading of the box's clock that counts from its boot, sleep included.
pub type Uptime = Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Launch {
        grant: GrantId,
        lease_until: Option<Uptime>,
    },
    /// The tasks may run until then, and are thawed if they were frozen.
    Renew(GrantId, Uptime),
    Cancel(GrantId, TaskSet),
    /// The tasks have a longer time limit, or none.
    Extend(GrantId, Option<Duration>),
    /// The ledger has given the tasks up, and they may be running elsewhere.
    Kill(GrantId),
    /// The tasks are stopped as for a cancel, and go back to the queue at no cost.
    Vacate(GrantId),
    /// The tasks are frozen, or with false thawed.
    Suspend(GrantId, bool),
    /// As `Vacate`, in the way that the policy has.
    Preempt(GrantId, Eviction),
    /// The job is over on another of its boxes.
    Dismiss(GrantId),
    /// To be repeated until the ledger has answered.
    Report(GrantId, Progress),
    /// Removes the start marker.
    Forget(GrantId),
}

#[derive(Debug)]
pub struct Agent {
    node: NodeId,
    boot: BootId,
    /// When the latest linearizable read began that showed this node under no suspicion.
    confirmed_at: Option<Uptime>,
    /// Set while the box shuts down.
    pub is_vacating: bool,
    /// The grants that have a start marker, or are about to.
    kept: BTreeMap<GrantId, KeeperState>,
}

#[derive(Debug, Default)]
struct KeeperState {
    progress: Progress,
    has_news: bool,
    has_whole_record: bool,
    cancelled: TaskSet,
    lease_until: Option<Uptime>,
    extensions: u32,
    killed: bool,
    evicted: bool,
    dismissed: bool,
    preempted: bool,
    /// None for the keeper of an earlier daemon, until it has been told.
    suspended: Option<bool>,
}

impl Agent {
    /// `markers` are the grants that an earlier daemon launched.
    pub fn new(node: NodeId, boot: BootId, markers: impl IntoIterator<Item = GrantId>) -> Self {
        let kept = markers.into_iter().map(|grant| (grant, KeeperState::default())).collect();
        Self { node, boot, confirmed_at: None, is_vacating: false, kept }
    }

    /// A linearizable read that began at `began` has returned `ledger`.
    pub fn confirm(&mut self, ledger: &Ledger, began: Uptime) {
        if ledger.member(self.node).is_some_and(|member| member.suspicion.is_none()) {
            self.confirmed_at = self.confirmed_at.max(Some(began));
        }
    }

    /// A keeper has told its progress.
    pub fn observe(&mut self, grant: GrantId, progress: Progress) {
        if let Some(kept) = self.kept.get_mut(&grant) {
            kept.has_news |= kept.progress != progress;
            kept.progress = progress;
        }
    }

    /// A keeper is gone, and so are its processes. `progress` is what it left on disk, which
    /// `is_whole` unless it was found damaged.
    pub fn bury(&mut self, grant: GrantId, progress: Progress, is_whole: bool) {
        self.observe(grant, Progress { ended: true, ..progress });
        self.kept.entry(grant).and_modify(|kept| kept.has_whole_record = is_whole);
    }

    /// `ledger` must be no older than the one last given to this agent.
    pub fn reconcile(&mut self, ledger: &Ledger, now: Uptime) -> Vec<Action> {
        // Until a read has confirmed it, the ledger may show grants that are long over.
        let Some(confirmed_at) = self.confirmed_at else { return Vec::new() };
        let mut actions = Vec::new();
        self.kept.retain(|&id, kept| {
            if !ledger.has_released(id, self.node) {
                return true;
            }
            if kept.progress.ended {
                actions.push(Action::Forget(id));
            } else if !std::mem::replace(&mut kept.killed, true) {
                actions.push(Action::Kill(id));
            }
            !kept.progress.ended
        });
        let service = ledger.member(self.node).map(|member| &member.service);
        let is_vacating = self.is_vacating || service == Some(&Service::Retiring { now: true });
        for (id, grant) in ledger.grants_on(self.node) {
            let lease_until = grant.lease.map(|lease| confirmed_at + lease);
            let same_boot = grant.boot_of(self.node) == Some(self.boot);
            let is_first = grant.node == self.node;
            if let Some(kept) = self.kept.get_mut(&id) {
                kept.follow(id, grant, same_boot, lease_until, &mut actions);
                kept.give_way(id, grant, is_first, &mut actions);
                let (action, is_done) = match (is_vacating || is_first, grant.is_broken_up()) {
                    (_, false) if !is_vacating => continue,
                    (true, _) => (Action::Vacate(id), &mut kept.evicted),
                    (false, _) => (Action::Dismiss(id), &mut kept.dismissed),
                };
                let is_running = !kept.progress.ended && !kept.progress.is_delivering;
                actions.extend((is_running && !std::mem::replace(is_done, true)).then_some(action));
                continue;
            }
            // A marker is not flushed, so after a reboot its absence proves nothing.
            let unlaunched = if !same_boot {
                Progress::unknown()
            } else if is_vacating || !grant.cancelled.is_empty() || grant.is_ending() {
                Progress::untouched()
            } else {
                if lease_until.is_none_or(|until| now < until)
                    && (!is_first || grant.is_gathered())
                    && grant.suspension.is_none()
                {
                    actions.push(Action::Launch { grant: id, lease_until });
                    self.kept.insert(
                        id,
                        KeeperState {
                            lease_until,
                            suspended: Some(false),
                            ..KeeperState::default()
                        },
                    );
                }
                continue;
            };
            actions.push(Action::Report(id, unlaunched.clone()));
            self.kept.insert(id, KeeperState { progress: unlaunched, ..KeeperState::default() });
        }
        // Whoever gives way does so before another starts.
        actions.sort_by_key(|action| !matches!(action, Action::Suspend(_, true)));
        actions
    }
}

impl KeeperState {
    fn give_way(&mut self, id: GrantId, grant: &Grant, is_first: bool, actions: &mut Vec<Action>) {
        if self.progress.ended {
            return;
        }
        // The command passes the signal on to its other boxes.
        if let Some(requeueing) = grant.requeueing.as_ref().filter(|_| is_first)
            && !std::mem::replace(&mut self.preempted, true)
        {
            actions.push(Action::Preempt(id, requeueing.eviction));
        }
        let is_suspended = grant.is_suspended();
        if self.suspended.replace(is_suspended) != Some(is_suspended) {
            actions.push(Action::Suspend(id, is_suspended));
        }
    }

    fn follow(
        &mut self,
        id: GrantId,
        grant: &Grant,
        same_boot: bool,
        lease_until: Option<Uptime>,
        actions: &mut Vec<Action>,
    ) {
        if std::mem::take(&mut self.has_news) {
            // After a reboot, a record that looks whole may lack its end.
            let closed = self.progress.closed || (self.has_whole_record && same_boot);
            actions.push(Action::Report(id, Progress { closed, ..self.progress.clone() }));
        }
        if self.progress.ended {
            return;
        }
        if let Some(until) = lease_until.filter(|_| lease_until > self.lease_until) {
            self.lease_until = lease_until;
            actions.push(Action::Renew(id, until));
        }
        if std::mem::replace(&mut self.extensions, grant.extensions) != grant.extensions {
            actions.push(Action::Extend(id, grant.shape.time_limit));
        }
        if self.cancelled != grant.cancelled {
            self.cancelled = grant.cancelled.clone();
            actions.push(Action::Cancel(id, grant.cancelled.clone()));
        }
    }
}

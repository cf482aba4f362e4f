//! Feeds the agent, and carries out what it decides.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rota_agent::{Action, Agent};
use rota_keeper::{Assignment, Directive, ORPHAN_CHECK, uptime};
use rota_ledger::{Command, Ledger};
use rota_model::{GrantId, Progress};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use crate::NodeError;
use crate::assignment::{as_uptime, assignment};
use crate::lease::Confirmation;
use crate::node::{Node, changed, update};
use crate::supervisor::{Event, Supervisor};

/// How long a box that could not launch a job is given no other, at first and at most.
const SET_ASIDE_FOR: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(120)];

struct Executor {
    node: Arc<Node>,
    events: mpsc::UnboundedSender<(GrantId, Event)>,
    /// Dropping one lets its supervisor remove the grant's files.
    supervisors: BTreeMap<GrantId, mpsc::UnboundedSender<Directive>>,
}

pub(crate) async fn run(
    node: Arc<Node>,
    mut confirmations: mpsc::Receiver<Confirmation>,
) -> Result<Infallible, NodeError> {
    let markers = node.work.markers()?;
    let mut agent = Agent::new(node.id, node.host.boot, markers.iter().copied());
    // Each supervisor sends a few events in its life.
    let (events, mut heard) = mpsc::unbounded_channel();
    let mut replica = node.replica.clone();
    let mut executor = Executor { node: node.clone(), events, supervisors: BTreeMap::new() };
    markers.iter().for_each(|grant| executor.supervise(*grant, None));
    let (mut health, mut told_pause) = (node.health.subscribe(), None);
    health.mark_changed();
    let (mut set_aside_for, mut set_aside_until) = (SET_ASIDE_FOR[0], None);
    loop {
        tokio::select! {
            () = changed(&mut replica) => {}
            () = changed(&mut health) => {}
            Some((ledger, began)) = confirmations.recv() => {
                if node.work.may_have_lost_markers() && !node.health.borrow().is_confirmed {
                    write_off_unmarked(&node, &ledger, &markers).await;
                }
                agent.confirm(&ledger, began);
                update(&node.health, |health| health.is_confirmed = true);
            }
            Some((grant, event)) = heard.recv() => match event {
                Event::Progress(progress) => {
                    set_aside_for = SET_ASIDE_FOR[0];
                    agent.observe(grant, progress);
                }
                Event::Gone { progress, is_whole } => agent.bury(grant, progress, is_whole),
                Event::Broken(_) if set_aside_until.is_some() => {}
                Event::Broken(error) => {
                    update(&node.health, |health| health.launch_failure = Some(error));
                    set_aside_until = Some(Instant::now() + set_aside_for);
                    set_aside_for = SET_ASIDE_FOR[1].min(set_aside_for * 2);
                }
            },
            () = sleep_until(set_aside_until.unwrap_or_else(Instant::now)), if set_aside_until.is_some() => {
                set_aside_until = None;
                update(&node.health, |health| health.launch_failure = None);
            }
        }
        agent.is_vacating = health.borrow_and_update().is_shutting_down;
        let paused_until = health.borrow().paused_until;
        if told_pause.replace(paused_until) != Some(paused_until) {
            executor.supervisors.keys().for_each(|grant| {
                executor.direct(*grant, Directive::Pause(as_uptime(paused_until)))
            });
        }
        let current = replica.borrow_and_update().clone();
        for action in agent.reconcile(&current.ledger, uptime()) {
            executor.perform(action, &current.ledger);
        }
    }
}

/// Any grant without a marker may have run, so it must not be launched as if it were new.
async fn write_off_unmarked(node: &Node, ledger: &Ledger, markers: &BTreeSet<GrantId>) {
    let unmarked: Vec<_> =
        ledger.grants_on(node.id).map(|(id, _)| id).filter(|id| !markers.contains(id)).collect();
    if !unmarked.is_empty() {
        tracing::warn!(
            "the files of running jobs have been deleted, so those jobs are interrupted"
        );
        sleep(ORPHAN_CHECK * 2).await;
    }
    for grant in unmarked {
        let _ = node.insist(&node.report(grant, Progress::unknown())).await;
        node.until(|ledger| ledger.has_released(grant, node.id).then_some(())).await;
    }
    // If this fails, the next start is only more careful than it need be.
    let _ = node.work.vouch();
}

impl Node {
    fn report(&self, grant: GrantId, progress: Progress) -> Command {
        Command::Report { node: self.id, life: self.host.life, grant, progress }
    }
}

impl Executor {
    fn perform(&mut self, action: Action, ledger: &Ledger) {
        match action {
            Action::Launch { grant, lease_until } => {
                self.supervise(grant, assignment(&self.node, ledger, grant, lease_until));
            }
            Action::Renew(grant, until) => self.direct(grant, Directive::Renew(until)),
            Action::Cancel(grant, tasks) => self.direct(grant, Directive::Cancel(tasks)),
            Action::Extend(grant, limit) => self.direct(grant, Directive::Extend(limit)),
            Action::Vacate(grant) => self.direct(grant, Directive::Evict),
            Action::Suspend(grant, is_suspended) => {
                self.direct(grant, Directive::Suspend(is_suspended))
            }
            Action::Preempt(grant, eviction) => self.direct(grant, Directive::Preempt(eviction)),
            Action::Dismiss(grant) => self.direct(grant, Directive::Dismiss),
            Action::Kill(grant) => {
                tracing::warn!(%grant, "killing a job that the cluster has given up on");
                self.direct(grant, Directive::Kill);
            }
            Action::Report(grant, progress) => {
                let node = self.node.clone();
                let report = node.report(grant, progress);
                tokio::spawn(async move { node.insist(&report).await });
            }
            Action::Forget(grant) => {
                self.direct(grant, Directive::Release);
                self.supervisors.remove(&grant);
            }
        }
    }

    /// A keeper that is gone needs no directions.
    fn direct(&self, grant: GrantId, directive: Directive) {
        self.supervisors.get(&grant).map(|supervisor| supervisor.send(directive));
    }

    /// Without an assignment, the keeper is an earlier daemon's.
    fn supervise(&mut self, grant: GrantId, assignment: Option<Assignment>) {
        let (direct, directives) = mpsc::unbounded_channel();
        self.supervisors.insert(grant, direct);
        let job = assignment.as_ref().map(|assignment| assignment.job.0);
        let job = job.or_else(|| self.node.ledger().grant(grant).map(|grant| grant.job.0));
        let supervisor =
            Supervisor { node: self.node.clone(), grant, events: self.events.clone(), directives };
        tokio::spawn(
            supervisor.run(assignment).instrument(tracing::warn_span!("grant", job, %grant)),
        );
    }
}

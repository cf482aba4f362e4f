//! The people who submit, cancel and drain, and who repeat a request until it is answered.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rota_ledger::testing::{caller, changes, job};
use rota_ledger::{Action, Command};
use rota_model::api::{Outcome, Verb};
use rota_model::{JobId, Refusal, RequestId, Service, Target};

use crate::audit::Audit;
use crate::consensus::{Outbox, Raft};

const JOBS: [&str; 10] = [
    "",
    "",
    "once",
    "cpus=2",
    "nodes=2 cpus=2",
    "matlab=1",
    "matlab=1 once",
    "matlab=2 mem=1G",
    "array=1-30",
    "array=1-4%2 matlab=1",
];
const LIMITS: [&str; 6] = ["", "time=2s", "time=2s", "time=5s", "time=5s", "time=12s"];

#[derive(Default)]
pub struct Users {
    pub outbox: Outbox,
    requests: u64,
    jobs: Vec<JobId>,
}

impl Users {
    pub fn act(&mut self, nodes: usize, raft: &mut Raft, rng: &mut Rng) {
        let action = match rng.u8(..150) {
            0..10 => {
                let after = self
                    .jobs
                    .last()
                    .filter(|_| rng.u8(..8) == 0)
                    .map(|last| format!("after={last}"));
                let words = [
                    JOBS[rng.usize(..JOBS.len())],
                    LIMITS[rng.usize(..LIMITS.len())],
                    &after.unwrap_or_default(),
                ];
                let mut new = job(&words.join(" "));
                // The name tells which request a job came from.
                Arc::make_mut(&mut new.spec).name = format!("r{}", self.requests);
                return self.ask_as(["ana", "bo", "cy"][rng.usize(..3)], Action::Submit(new), raft);
            }
            10..13 => {
                let Some(&id) = rng.choice(self.jobs.iter().rev().take(5)) else { return };
                let verb = [Verb::Cancel, Verb::Hold, Verb::Release][rng.usize(..3)];
                Action::Control(verb, vec![Target { id, index: rng.bool().then(|| rng.u32(1..9)) }])
            }
            13 => {
                let service = if rng.bool() {
                    Service::Open
                } else {
                    Service::Drained { reason: String::new() }
                };
                Action::SetService { node: format!("n{}", rng.usize(1..=nodes)), service }
            }
            14..16 => {
                let Some(&job) = rng.choice(self.jobs.iter().rev().take(5)) else { return };
                Action::Edit { job, changes: changes("time=8s").into(), settled: Vec::new() }
            }
            _ => return,
        };
        self.ask(action, raft);
    }

    /// Undoes the holds and drains, which would keep jobs waiting for ever.
    pub fn unblock(&mut self, raft: &mut Raft) {
        let truth = raft.truth().clone();
        for job in truth.jobs().filter(|job| !job.hold.is_empty()) {
            self.ask(Action::Control(Verb::Release, vec![job.id.into()]), raft);
        }
        for (_, member) in truth.members().filter(|(_, member)| member.service != Service::Open) {
            self.ask(
                Action::SetService { node: member.host.name.clone(), service: Service::Open },
                raft,
            );
        }
    }

    fn ask(&mut self, action: Action, raft: &mut Raft) {
        self.ask_as("root", action, raft);
    }

    fn ask_as(&mut self, user: &str, action: Action, raft: &mut Raft) {
        self.requests += 1;
        let id = RequestId(u128::from(self.requests).to_le_bytes());
        self.outbox.send(Command::Request { id, caller: caller(user), action }, raft);
    }

    pub fn step(&mut self, raft: &mut Raft, audit: &mut Audit, now: Duration, rng: &mut Rng) {
        for (command, verdict) in self.outbox.step(raft, now, rng) {
            match (verdict, &command) {
                (
                    Ok(Outcome::Submitted(id)),
                    Command::Request { action: Action::Submit(new), .. },
                ) => {
                    audit.acknowledged.push((id, new.spec.name.clone()));
                    self.jobs.push(id);
                }
                (Err(Refusal::Outdated), _) => self.outbox.send(command, raft),
                _ => {}
            }
        }
    }
}

//! Users who keep submitting, writing and reading, and note what they are told.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::lab::Lab;
use crate::run::{Outcome, Run};

/// Every task appends lines like `began NAME.INDEX ATTEMPT SEATS`, so their order is that of events.
pub const LOG: &str = "tasks.log";
const MOST_WAITING: u64 = 30;

#[derive(Clone, Debug)]
pub struct Call {
    pub span: Range<Duration>,
    pub deed: Deed,
}

#[derive(Clone, Debug)]
pub enum Deed {
    Submit {
        name: String,
        requeue: bool,
        told: Told<u64>,
    },
    /// A number in the policy serves as a register.
    Write(u64, Told<()>),
    Read(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Told<T> {
    Done(T),
    NotDone,
    Unknown,
}

pub struct Client<'a> {
    pub lab: &'a Lab,
    pub size: u8,
    pub number: u64,
    pub policy: &'a str,
    pub began: Instant,
    /// How many reads have found a task suspended.
    pub suspensions: &'a AtomicU64,
    pub rng: Rng,
}

pub fn policy_with(policy: &str, register: u64) -> String {
    format!("{policy}licenses.register.total = {register}\n")
}

fn told<T>(outcome: Outcome, done: impl FnOnce(&str) -> T) -> Told<T> {
    match outcome.code {
        0 => Told::Done(done(outcome.stdout.trim())),
        3 => Told::NotDone,
        4 => Told::Unknown,
        _ => panic!("{outcome:?}"),
    }
}

impl Client<'_> {
    pub fn run(mut self, stop: &AtomicBool) -> Vec<Call> {
        let (mut calls, mut waiting) = (Vec::new(), 0);
        for serial in (1..).take_while(|_| !stop.load(Relaxed)) {
            let (node, unique) = (self.rng.u8(1..=self.size), serial * 10 + self.number);
            let start = self.began.elapsed();
            let deed = match self.rng.u8(..4) {
                0 => Some(self.write(node, unique)),
                1 | 2 if waiting < MOST_WAITING => Some(self.submit(node, format!("j{unique}"))),
                _ => self.read(node).map(|(register, pending)| {
                    waiting = pending;
                    Deed::Read(register)
                }),
            };
            calls.extend(deed.map(|deed| Call { span: start..self.began.elapsed(), deed }));
            std::thread::sleep(Duration::from_millis(self.rng.u64(..30)));
        }
        calls
    }

    /// A single job exits with its attempt's number, which shows whose result was kept.
    fn submit(&mut self, node: u8, name: String) -> Deed {
        let (options, ticks, exit) = match self.rng.u8(..12) {
            0 => ("--array 1-12", 0, "0"),
            1 => ("--no-requeue", 4, "$ROTA_ATTEMPT"),
            2 => ("--cpus 2", 40, "$ROTA_ATTEMPT"),
            3..=5 => ("--license matlab", 2, "$ROTA_ATTEMPT"),
            6 => ("--license matlab --time 5m", 1, "$ROTA_ATTEMPT"),
            7 | 8 => ("--time 5m", 1, "$ROTA_ATTEMPT"),
            _ => ("", 1, "$ROTA_ATTEMPT"),
        };
        let seats = u8::from(options.contains("matlab"));
        let say =
            |event| format!("echo {event} {name}.$ROTA_TASK_ID $ROTA_ATTEMPT {seats} >> {LOG}");
        let ticks = format!("sleep 0.05; {}; ", say("tick")).repeat(ticks);
        let text = format!("{}; {ticks}{}; exit {exit}", say("began"), say("ended"));
        let mut submit = self
            .lab
            .rota(node, &format!("submit --name {name} --output /dev/null {options} -- sh -c"));
        let told = told(submit.arg(text).outcome(), |id| id.parse().unwrap());
        Deed::Submit { name, requeue: options != "--no-requeue", told }
    }

    fn write(&self, node: u8, value: u64) -> Deed {
        let file = format!("policy{}.toml", self.number);
        self.lab.write(&file, policy_with(self.policy, value));
        Deed::Write(
            value,
            told(self.lab.rota(node, &format!("policy apply {file}")).outcome(), |_| ()),
        )
    }

    /// The register, and how many tasks wait. A read that is labeled stale promises nothing.
    fn read(&self, node: u8) -> Option<(u64, u64)> {
        let status: Value =
            serde_json::from_str(&self.lab.rota(node, "status --json").outcome().stdout).ok()?;
        let register =
            status["licenses"][1]["total"].as_u64().filter(|_| status["stale"] == false)?;
        self.suspensions.fetch_add((status["tasks"]["suspended"] != 0).into(), Relaxed);
        Some((register, status["tasks"]["pending"].as_u64()?))
    }
}

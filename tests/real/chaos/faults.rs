use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;

use crate::lab::{Lab, number};
use crate::run::{Run, until};

/// While this file exists, the license's probe fails.
pub const NO_SERVER: &str = "no-server";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is restarted as soon as another leads.
    KillLeader,
    Kill,
    Pause,
    Stop,
    KillAll,
    RemoveAndJoin,
    Reinstall,
    ProbeFailure,
    Partition,
    OneWayPartition,
    FullDisk,
    PowerCut,
    Blackout,
}

impl Fault {
    pub const OF_PROCESSES: &[Self] = &[
        Self::KillLeader,
        Self::Kill,
        Self::Pause,
        Self::Stop,
        Self::KillAll,
        Self::RemoveAndJoin,
        Self::Reinstall,
        Self::ProbeFailure,
    ];
    pub const OF_BOXES: &[Self] =
        &[Self::Partition, Self::OneWayPartition, Self::FullDisk, Self::PowerCut, Self::Blackout];
}

pub struct Nemesis<'a> {
    pub lab: &'a Lab,
    pub size: u8,
    pub rng: Rng,
}

impl Nemesis<'_> {
    /// Returns with the fault undone, though the cluster may not have healed.
    pub fn strike(&mut self, fault: Fault) {
        let (lab, all) = (self.lab, Vec::from_iter(1..=self.size));
        let hardware = || lab.hardware.as_ref().unwrap();
        let leader = self.leader(1);
        let mut victims = all.clone();
        self.rng.shuffle(&mut victims);
        if fault == Fault::KillLeader || self.rng.bool() {
            victims.sort_by_key(|node| *node != leader);
        }
        let (victim, bystander) = (victims[0], victims[1]);
        // Up to a majority.
        let (some, rest) = victims.split_at(self.rng.usize(1..=victims.len() / 2 + 1));
        let start = |nodes: &[u8]| nodes.iter().for_each(|node| lab.start(*node, ""));
        let signal = |signal| some.iter().for_each(|node| lab.signal(*node, signal));
        println!("  leader n{leader}, victims {some:?}");
        match fault {
            Fault::KillLeader => {
                lab.await_health(self.size);
                let leader = self.leader(1);
                lab.kill(leader);
                assert_ne!(self.leader(leader % self.size + 1), leader);
                start(&[leader]);
            }
            Fault::Kill | Fault::Stop => {
                signal(if fault == Fault::Kill { Signal::SIGKILL } else { Signal::SIGTERM });
                some.iter().for_each(|node| lab.await_exit(*node, ""));
                self.linger();
                start(some);
            }
            Fault::Pause => {
                signal(Signal::SIGSTOP);
                self.linger();
                signal(Signal::SIGCONT);
            }
            Fault::KillAll => {
                all.iter().for_each(|node| lab.kill(*node));
                start(&victims);
            }
            Fault::RemoveAndJoin => {
                lab.await_health(self.size);
                lab.rota(bystander, &format!("node remove n{victim} --now")).ok();
                lab.await_exit(victim, "was removed");
                lab.join(victim, bystander);
            }
            Fault::Reinstall => {
                lab.await_health(self.size);
                // What only this node has of the history would go with its disk.
                lab.rota(bystander, "jobs --all").ok();
                match lab.hardware {
                    Some(_) => lab.cut_power(&[victim]),
                    None => lab.kill(victim),
                }
                lab.wipe(victim);
                lab.join(victim, bystander);
            }
            Fault::ProbeFailure => {
                lab.write(NO_SERVER, "");
                until("the probe to fail", || {
                    lab.status(victim)["licenses"][0]["trouble"]
                        .as_str()
                        .is_some_and(|it| it.contains("fails"))
                });
                self.linger();
                std::fs::remove_file(lab.path(NO_SERVER)).unwrap();
            }
            Fault::Partition | Fault::OneWayPartition => {
                let is_inward = self.rng.bool();
                for (&inside, &outside) in
                    some.iter().flat_map(|inside| rest.iter().map(move |outside| (inside, outside)))
                {
                    if fault == Fault::Partition || is_inward {
                        hardware().block(outside, inside);
                    }
                    if fault == Fault::Partition || !is_inward {
                        hardware().block(inside, outside);
                    }
                }
                self.linger();
                if self.rng.bool() {
                    lab.kill(bystander);
                    start(&[bystander]);
                }
                hardware().heal();
            }
            Fault::FullDisk => {
                lab.await_health(self.size);
                hardware().fill_disk(victim);
                self.linger();
                hardware().free_disk(victim);
            }
            Fault::PowerCut => {
                lab.cut_power(some);
                self.linger();
                start(some);
            }
            Fault::Blackout => {
                lab.cut_power(&all);
                start(&victims);
            }
        }
    }

    /// How long a fault lasts: less than an election, less than a lease, or more.
    fn linger(&mut self) {
        let longest = [500, 3000, 7000][self.rng.usize(..3)];
        sleep(Duration::from_millis(self.rng.u64(longest / 2..longest)));
    }

    fn leader(&self, asked: u8) -> u8 {
        let mut leader = serde_json::Value::Null;
        until("a leader", || {
            leader = self.lab.status(asked)["leader"].take();
            !leader.is_null()
        });
        number(&leader)
    }
}

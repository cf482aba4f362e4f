//! Tests of the real binary, as separate processes on loopback.
#![cfg(test)]

mod attached;
mod bad_input;
mod boxes;
mod browser;
mod chaos;
mod containers;
mod containment;
mod dashboard;
mod disks;
mod failures;
mod folders;
mod gpus;
mod hardware;
mod jobs;
mod lab;
mod laptops;
mod leases;
mod licenses;
mod limits;
mod load;
mod membership;
mod planning;
mod power;
mod preemption;
mod recovery;
mod run;
mod scripts;
mod slurm;
mod statistics;
mod stories;
mod surroundings;
mod terminals;
mod users;
mod value;
mod wide;

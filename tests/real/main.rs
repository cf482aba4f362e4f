//! Tests of the real binary, as separate processes on loopback.
#![cfg(test)]

mod attached;
mod bad_input;
mod chaos;
mod disks;
mod failures;
mod hardware;
mod jobs;
mod lab;
mod leases;
mod limits;
mod membership;
mod planning;
mod power;
mod recovery;
mod run;
mod stories;
mod users;

//! Tests of the real binary, as separate processes on loopback.
#![cfg(test)]

mod attached;
mod bad_input;
mod failures;
mod jobs;
mod lab;
mod users;

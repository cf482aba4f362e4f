//! The daemon: the thin layer of I/O around the ledger, the planner and the agent.
//!
//! Everything runs on one thread. Whatever may wait for a disk or a directory service goes to
//! `blocking`, so that it delays no heartbeat.

mod accounts;
mod archive;
mod assignment;
mod checks;
mod checkup;
mod clients;
mod consensus;
mod departure;
mod discovery;
mod enroll;
mod error;
mod executor;
#[cfg(test)]
mod formats;
mod gpu_probe;
mod gpus;
mod health;
mod home;
mod hook;
mod host;
mod join;
mod keepers;
mod leader;
mod lease;
mod load;
mod logind;
mod luggage;
mod mail;
mod node;
mod peers;
mod quorum;
mod start;
mod supervisor;
mod views;

pub use enroll::recover_stopped;
pub use error::NodeError;
pub use gpu_probe::{GPU_PROBE_ARGUMENT, run_gpu_probe};
pub use hook::INVITATION_VARIABLE;
pub use host::DEFAULT_PORT;
pub use rota_transport::Invitation;
pub use start::{Options, found_or_join, run};

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        // The runtime is shutting down, and drops this task next.
        Err(_) => std::future::pending().await,
    }
}

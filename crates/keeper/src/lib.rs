//! The processes that run jobs, and that outlive the daemon.
//!
//! ```text
//! daemon ── zygote ──▶ keeper   one for each grant: the cgroup, limits, the lease, an attached job's pipes
//!                        └─ runner   the user: opens the user's paths, starts each task in turn
//!                             └─ task
//! ```
//!
//! Keeper and runner write what happens to the grant's journal, which is all that a later daemon
//! needs in order to report it.

mod account;
mod cell;
mod cgroup;
mod clock;
mod control;
mod docker;
mod environment;
mod family;
#[cfg(test)]
mod formats;
mod journal;
mod keeper;
mod launch;
mod meter;
mod protocol;
mod reader;
mod runner;
mod streams;
mod tripwire;
mod work;
mod zygote;

pub use account::Account;
pub use cgroup::Cgroup;
pub use clock::uptime;
pub use keeper::ORPHAN_CHECK;
pub use protocol::{Assignment, Call, Directive, News, Order, ReadError, ReadReply, Site};
pub use work::Work;
pub use zygote::{ZYGOTE_ARGUMENT, Zygote, run_zygote};

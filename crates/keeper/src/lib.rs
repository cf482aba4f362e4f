//! The processes that run jobs, and that outlive the daemon.
//!
//! ```text
//! daemon ── zygote ──▶ keeper   one for each grant: the cgroup, limits, the lease, the sessions
//!                        └─ runner   the user: opens the user's paths, starts each task in turn, and the steps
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
mod dialects;
mod docker;
mod ends;
mod environment;
mod family;
mod fork;
#[cfg(test)]
mod formats;
mod guests;
mod journal;
mod keeper;
mod launch;
mod listeners;
mod lobby;
mod login;
mod passing;
mod porter;
mod program;
mod protocol;
mod reader;
mod rendezvous;
mod runner;
mod sampler;
mod session;
mod streams;
mod tripwire;
mod work;
mod zygote;

pub use account::Account;
pub use cgroup::Cgroup;
pub use clock::uptime;
pub use keeper::ORPHAN_CHECK;
pub use protocol::{
    Assignment, Call, Directive, Errand, News, Order, PorterNews, ReadError, ReadReply, Site, Way,
};
pub use rendezvous::RSH;
pub use work::Work;
pub use zygote::{ZYGOTE_ARGUMENT, Zygote, run_zygote};

//! The replicated state machine: jobs, grants, members and the policy. No I/O and no clock.
//!
//! Every node applies the same commands and must reach the same state, so nothing here may depend
//! on hash order, and nothing may panic: a bad command is refused as a value.

#[cfg(any(test, feature = "testing"))]
pub mod testing;

mod apply;
mod backup;
mod command;
mod grant;
mod index;
mod job;
mod ledger;
mod member;
mod replies;
#[cfg(test)]
mod tests;
mod usage;

pub use apply::{Applied, Verdict};
pub use backup::Page;
pub use command::{Action, Batch, Caller, Command, Content, NewJob, Placement};
pub use grant::Grant;
pub use index::Shape;
pub use job::{Ending, Finished, Job};
pub use ledger::Ledger;
pub use member::{Charter, Member, Newcomer};

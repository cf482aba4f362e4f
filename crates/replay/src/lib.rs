//! Replays a log of jobs through the real ledger and planner, in virtual time. No I/O and no clock.
//!
//! A job's run time stays here until the job has ended: the planner sees only the ledger.

mod replay;
mod sacct;
mod swf;
#[cfg(test)]
mod tests;
mod trace;

pub use replay::{Replay, Run};
pub use sacct::{SACCT_COMMAND, SacctError};
pub use swf::SwfError;
pub use trace::{Trace, TraceJob};

//! Replays a log of jobs through the real ledger and planner, in virtual time. No I/O and no clock.
//!
//! A job's run time stays here until the job has ended: the planner sees only the ledger.

mod replay;
mod swf;

pub use replay::{ReplayError, Run, replay};
pub use swf::{Record, SwfError, Trace};

//! The replicated state machine: jobs, grants, members and the policy. No I/O and no clock.
//!
//! Every node applies the same commands and must reach the same state, so nothing here may depend
//! on hash order, and nothing may panic: a bad command is refused as a value.

#[cfg(any(test, feature = "testing"))]
pub mod testing;

mod account;
mod annals;
mod apply;
mod backup;
mod command;
mod crew;
mod feasibility;
mod gate;
mod grant;
mod index;
mod job;
mod ledger;
mod member;
mod meters;
mod past;
mod replies;
mod seats;
mod shape;
mod stopwatch;
mod storage;
mod streaks;
mod suspension;
#[cfg(test)]
mod tests;
mod timeline;

pub use account::{Account, Portion, Run, Width};
pub use annals::Cell;
pub use apply::{Applied, Verdict};
pub use backup::Page;
pub use command::{Action, Batch, Caller, Command, Content, NewJob, Placement, Taker, Victim};
pub use crew::{Crew, Outpost};
pub use gate::{Awaited, Gate};
pub use grant::Grant;
pub use index::Queue;
pub use job::{Finished, Job};
pub use ledger::Ledger;
pub use member::{Charter, Member, Newcomer};
pub use meters::{Claim, Meter};
pub use past::{Ending, Lap, Past, Record};
pub use seats::Census;
pub use shape::{Misfit, Part, Shape, WHOLE_CARD};
pub use streaks::{Doubt, QUICK, Streak, Streaks};
pub use suspension::{Requeueing, Suspension, Yield};
pub use timeline::{Booking, ENDLESS, HORIZON, LEEWAY, NEVER, SetAside, Timeline};

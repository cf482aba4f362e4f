//! The leader's decisions: which tasks start where, which are promised a start, who votes, which
//! nodes are given up, and what time it is. No I/O and no clock.
//!
//! `docs/planner.md` describes a pass.

mod backfill;
mod candidate;
mod cards;
mod census;
mod clock;
mod doubts;
mod forecast;
mod headroom;
mod leases;
mod load;
mod order;
mod pass;
mod pool;
mod preemption;
mod promises;
mod range;
mod reasons;
mod shares;
#[cfg(test)]
mod tests;
mod value;
mod victims;
mod voters;

pub use census::census;
pub use clock::agreed_time;
pub use leases::LeaseWatch;
pub use pass::{Cluster, Plan, plan};
pub use reasons::Reasons;
pub use shares::shares;
pub use voters::{Sighting, choose_voters};

//! The leader's decisions: which tasks start where, who votes, which nodes are given up, and what
//! time it is. No I/O and no clock.

mod clock;
mod leases;
mod pass;
mod pool;
mod range;
mod reasons;
#[cfg(test)]
mod tests;
mod voters;

pub use clock::agreed_time;
pub use leases::Watch;
pub use pass::{Cluster, plan};
pub use reasons::Reasons;
pub use voters::{Sighting, choose_voters};

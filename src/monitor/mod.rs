//! Watching a cluster: for a person, for Prometheus, and for a script.

pub mod events;
pub mod metrics;
pub mod top;

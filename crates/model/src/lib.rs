//! rota's vocabulary. No I/O and no clock.
//!
//! Every type that derives `Serialize` is stored or sent, so its fields are a format: see
//! `docs/formats.md` before changing one.

pub mod api;
pub mod attach;
pub mod limits;
pub mod units;

mod array;
mod blob;
mod ids;
mod member;
mod outcome;
mod output;
mod policy;
mod refusal;
mod resources;
mod script;
mod spec;
mod task_set;
mod view;

pub use array::{Array, ArrayError};
pub use blob::Blob;
pub use ids::{BootId, Digest, GrantId, JobId, NodeId, RequestId, Target, TargetError, Timestamp};
pub use member::{
    Condition, Contact, Host, Life, Release, Roster, Service, Trust, check_node_name,
};
pub use outcome::{Exit, JobState, Progress, TaskResult};
pub use output::{OutputPattern, PatternError, TaskNames};
pub use policy::{License, Policy, PolicyError, Voters};
pub use refusal::Refusal;
pub use resources::{Demand, LicenseName, Memory, Resources};
pub use script::{Script, ScriptError, interpreter};
pub use spec::{Io, JobSpec};
pub use task_set::TaskSet;
pub use view::{
    JobDetail, JobView, LicenseView, NodeView, Presence, Private, Reason, Status, Tally, TaskGroup,
};

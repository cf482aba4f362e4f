//! rota's vocabulary. No I/O and no clock.
//!
//! Every type that derives `Serialize` is stored or sent, so its fields are a format: see
//! `docs/formats.md` before changing one.

pub mod api;
pub mod attach;
pub mod host_list;
pub mod limits;
pub mod session;
pub mod units;

mod array;
mod blob;
mod cards;
mod changes;
mod checkup;
mod demand;
mod dependency;
mod environment;
mod figures;
mod folder;
mod ids;
mod luggage;
mod member;
mod name;
mod notice;
mod outcome;
mod output;
mod policy;
mod reason;
mod refusal;
mod reservation;
mod resources;
mod script;
mod seats;
mod signal;
mod spec;
mod step;
mod task_set;
mod terms;
mod text;
mod view;
mod worth;

pub use array::{Array, ArrayError};
pub use blob::Blob;
pub use cards::{Card, CardKind, Cards};
pub use changes::Changes;
pub use checkup::{Checkup, Inside};
pub use demand::{Demand, Memory};
pub use dependency::{Dependencies, Dependency, DependencyError, Milestone};
pub use environment::{Environment, THREAD_VARIABLES};
pub use figures::{Figure, Figures, Report, Subject, WAIT_BOUNDS};
pub use folder::{Folder, Volume};
pub use ids::{BootId, Digest, GrantId, JobId, NodeId, RequestId, Target, TargetError, Timestamp};
pub use luggage::{Luggage, Transfer};
pub use member::{
    Condition, Contact, Host, Lack, Life, Release, Roster, Service, Trust, check_node_name,
};
pub(crate) use name::takes_in;
pub use name::{Name, NameError};
pub use notice::{Event, Mail, Notice};
pub use outcome::{Exit, JobState, Progress, TaskResult, Usage};
pub use output::{OutputPattern, PatternError, TaskNames};
pub use policy::{
    Amendment, Class, Counting, Economy, Eviction, Gauge, Health, Hours, License, Limit, Load,
    LostRace, NodeSettings, Notices, Order, Policy, PolicyError, Preemption, Probe, Scope, Setting,
    SettingKey, Supply, Voters, When,
};
pub use reason::{Cause, Estimate, Outlook, Reason, Voided};
pub use refusal::Refusal;
pub use reservation::Reservation;
pub use resources::{Measure, Resources};
pub use script::{Script, ScriptError, interpreter, typographic_slip};
pub use seats::{Checkout, Feature, Features};
pub use signal::{Audience, SignalError, Warning, parse_signal};
pub use spec::{Io, JobSpec, Moment};
pub use step::{StepNews, StepRecord};
pub use task_set::TaskSet;
pub use terms::{CLUSTER_NAME, DEFAULT_PARTITION, DEFAULT_QOS, Dialect, Terms};
pub use text::{counted, listing};
pub use view::{
    CardView, InvitationView, JobDetail, JobView, LicenseView, NodeView, Presence, Private, Sample,
    SeatHolder, SeatsView, ShareView, Status, Tally, TaskGroup,
};
pub use worth::{Credits, CreditsError, Jump, Worth};

use std::sync::Arc;
use std::time::Duration;

use rota_model::{Demand, Host, Name, Timestamp, Worth};

/// Some boxes, and the jobs that came to them.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub boxes: Vec<Host>,
    /// In order of arrival.
    pub jobs: Vec<TraceJob>,
    /// How many of the source's records could not be used.
    pub skipped: usize,
    /// Its times are whole seconds, and a schedule's must be too.
    pub is_in_seconds: bool,
}

/// One task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceJob {
    pub number: i64,
    pub user: Arc<str>,
    pub groups: Arc<[String]>,
    /// When it could first have started.
    pub submit: Timestamp,
    /// No more than the limit.
    pub run_time: Duration,
    pub limit: Option<Duration>,
    pub demand: Demand,
    /// The one that it named.
    pub class: Option<Name>,
    pub is_attached: bool,
    pub worth: Option<Worth>,
    pub peak_bytes: u64,
    /// How long it really waited.
    pub waited: Duration,
}

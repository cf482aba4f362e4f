//! A license, and how its seats are counted.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct License {
    /// The most that jobs may have. None leaves that to the server.
    pub total: Option<u32>,
    pub count: Counting,
    pub probe: Option<Probe>,
    /// At the server, for desktops.
    pub keep_free: u32,
    /// Empty is all boxes.
    pub on: BTreeSet<Name>,
    pub one_user_per_box: bool,
    /// The programs that need it.
    pub implied_by: Vec<String>,
    pub lost_race: Option<LostRace>,
}

/// What takes one seat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    #[default]
    Job,
    User,
    UserAndHost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub command: Vec<String>,
    pub feature: String,
    pub every: Duration,
    pub timeout: Duration,
}

/// How to know a task that failed because somebody else had just taken its seat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostRace {
    pub exit_codes: Vec<u8>,
    /// In lower case.
    pub output: Vec<String>,
    pub retries: u32,
    /// No job gets a seat for so long, in which the probe catches up.
    pub pause: Duration,
}

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Name, Refusal, Timestamp, limits, takes_in};

/// Boxes and seats that are kept for some users at set times, or for nobody.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// In order.
    pub windows: Vec<Range<Timestamp>>,
    /// None is every box.
    pub nodes: Option<BTreeSet<Name>>,
    pub licenses: BTreeMap<Name, u32>,
    /// User names, and group names after an `@`.
    pub users: Vec<String>,
}

impl Reservation {
    pub fn admits(&self, user: &str, groups: &[String]) -> bool {
        self.users.iter().any(|entry| takes_in(entry, user, groups))
    }

    pub fn covers(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.iter().any(|name| name.is(node)))
    }

    /// The one that is on, if any, and those to come.
    pub fn windows_from(&self, now: Timestamp) -> &[Range<Timestamp>] {
        &self.windows[self.windows.partition_point(|window| window.end <= now)..]
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let ensure = Refusal::invalid_unless;
        ensure(
            (1..=limits::WINDOWS).contains(&self.windows.len()),
            &format!("a reservation may come round up to {} times", limits::WINDOWS),
        )?;
        let is_sound = |window: &Range<Timestamp>| {
            !window.is_empty() && window.end.0 < limits::LAST_MILLISECOND
        };
        ensure(
            self.windows.iter().all(is_sound),
            "a reservation must last for some time, and end before the year 9999",
        )?;
        ensure(
            self.windows.is_sorted_by(|a, b| a.end <= b.start),
            "a reservation must end before it comes round again",
        )?;
        ensure(
            self.nodes.as_ref().is_none_or(|nodes| !nodes.is_empty()) || !self.licenses.is_empty(),
            "a reservation needs boxes or seats",
        )?;
        let names = self.users.iter().map(String::len).sum::<usize>();
        Refusal::if_over("the list of users", names, limits::POLICY_BYTES)
    }
}

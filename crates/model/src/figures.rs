//! The sums that statistics are made of. They only ever add up, so any periods and users can be joined.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobState, Measure, Name, Timestamp};

/// The upper ends of the kinds of wait. The last kind has none, and the first is a start at once.
pub const WAIT_BOUNDS: [Duration; 7] = [
    Duration::from_secs(1),
    Duration::from_secs(10),
    Duration::from_mins(1),
    Duration::from_mins(10),
    Duration::from_hours(1),
    Duration::from_hours(4),
    Duration::from_hours(24),
];

/// Tasks count singly. Times are in milliseconds, and an amount over time is their product, with memory in MiB.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Figure {
    Submitted,
    /// For the first time, after a wait of this kind.
    Started(u8),
    /// Before those starts.
    Wait,
    Ended(JobState),
    /// Of those, the ones that never ran.
    EndedWaiting(JobState),
    Held(Measure),
    Capacity(Measure),
    /// By tasks that have ended: what they had, and how much of that they used.
    Granted(Measure),
    Used(Measure),
    /// The time limits of those that had one, and how long they ran.
    Limit,
    RanWithinLimit,
    Preemptions,
    Jumps,
    /// In thousandths.
    ValueEarned,
    ValueLost,
    /// For what tasks waited, and whether CPUs that they could have used were idle meanwhile.
    Lacked(Arc<str>, bool),
}

/// In order. A list, since most have a few and there are many.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures(Vec<(Figure, u64)>);

/// Whose figures some are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    All,
    User(Arc<str>),
    Group(String),
    Class(Option<Name>),
    Node(String),
    /// Tasks of up to so many CPUs, and more than half that.
    Size(u32),
}

/// All that is known of a period.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// As asked, but rounded out to the spans that figures are kept by.
    pub period: Range<Timestamp>,
    pub subjects: BTreeMap<Subject, Figures>,
    /// The cluster's submissions, use and capacity, by the start of each hour.
    pub hours: Vec<(Timestamp, Figures)>,
    /// Each user's, as at their last submit.
    pub groups: BTreeMap<String, Vec<String>>,
}

impl Figure {
    pub fn start_after(wait: Duration) -> Self {
        Self::Started(WAIT_BOUNDS.partition_point(|bound| *bound <= wait) as u8)
    }
}

impl Figures {
    pub fn add(&mut self, figure: Figure, amount: u64) {
        match self.0.binary_search_by(|(other, _)| other.cmp(&figure)) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(amount),
            Err(at) if amount > 0 => self.0.insert(at, (figure, amount)),
            Err(_) => {}
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.iter().for_each(|(figure, amount)| self.add(figure.clone(), amount));
    }

    pub fn get(&self, figure: &Figure) -> u64 {
        self.0.binary_search_by(|(other, _)| other.cmp(figure)).map_or(0, |at| self.0[at].1)
    }

    pub fn sum(&self, counts: impl Fn(&Figure) -> bool) -> u64 {
        self.iter()
            .filter(|(figure, _)| counts(figure))
            .fold(0, |sum, (_, amount)| sum.saturating_add(amount))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Figure, u64)> {
        self.0.iter().map(|(figure, amount)| (figure, *amount))
    }
}

impl FromIterator<(Figure, u64)> for Figures {
    fn from_iter<T: IntoIterator<Item = (Figure, u64)>>(entries: T) -> Self {
        let mut figures = Self::default();
        entries.into_iter().for_each(|(figure, amount)| figures.add(figure, amount));
        figures
    }
}

//! Telling people of a job's start or end.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Exit, JobId, JobState, Refusal, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Start,
    /// In whatever way.
    End,
    /// Any end but completion or a cancel.
    Fail,
}

/// What a job's owner wants to hear of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mail {
    pub events: BTreeSet<Event>,
    /// None is the owner's own name.
    pub to: Option<String>,
}

/// An array has one for its first start and one for its last end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub event: Event,
    pub job: JobId,
    pub name: String,
    pub user: String,
    pub state: JobState,
    pub exit: Option<Exit>,
    pub node: Option<String>,
    /// None if the job did not ask, and only the policy's command is to hear.
    pub to: Option<String>,
}

impl Event {
    pub const ALL: [Self; 3] = [Self::Start, Self::End, Self::Fail];

    pub fn is_in(self, wanted: &BTreeSet<Self>) -> bool {
        wanted.contains(&self) || (self == Self::Fail && wanted.contains(&Self::End))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::End => "end",
            Self::Fail => "fail",
        }
    }
}

impl Mail {
    /// One, or several with commas. To sendmail, `|command` or `/file` would be an order.
    pub fn is_address(text: &str) -> bool {
        let is_plain = |address: &str| {
            address.starts_with(|c: char| c.is_ascii_alphanumeric())
                && address.chars().all(|c| c.is_ascii_alphanumeric() || "@._+-'".contains(c))
        };
        text.len() <= limits::JOB_NAME_BYTES && text.split(',').all(is_plain)
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let is_sound = self.to.as_deref().is_none_or(Self::is_address);
        Refusal::invalid_unless(
            is_sound,
            "write a mail address like name@example.org, or several with commas",
        )
    }
}

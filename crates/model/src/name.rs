use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::limits;

/// Of a license, resource, feature, class or reservation, or of a node that one of them mentions.
/// Lowercase, so that `MATLAB` and `matlab` are one license.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("a name is up to {} letters, digits and _-.+@", limits::NAME_BYTES)]
pub struct NameError;

impl Name {
    /// The parser only makes valid names, but a client's bytes may hold anything.
    pub fn is_valid(&self) -> bool {
        self.parse::<Self>().is_ok_and(|parsed| parsed == *self)
    }

    pub fn is(&self, other: &str) -> bool {
        self.0.eq_ignore_ascii_case(other)
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let text = text.trim();
        // What is left out separates the items of an option like `--license a:1,b:2`.
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.+@".contains(c);
        let is_valid = (1..=limits::NAME_BYTES).contains(&text.len()) && text.chars().all(allowed);
        is_valid.then(|| Self(text.to_ascii_lowercase().into())).ok_or(NameError)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether `entry`, which is a user's name or a group's after an `@`, takes this user in.
pub(crate) fn takes_in(entry: &str, user: &str, groups: &[String]) -> bool {
    match entry.strip_prefix('@') {
        Some(group) => groups.iter().any(|name| name.eq_ignore_ascii_case(group)),
        None => entry.eq_ignore_ascii_case(user),
    }
}

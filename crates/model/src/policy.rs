use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::units::parse_duration;
use crate::{LicenseName, limits};

/// The cluster's settings. Stored and sent as the text that the administrator wrote, so comments
/// survive and a new setting changes no format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Policy {
    source: String,
    /// User names, and group names after an `@`.
    pub admins: Vec<String>,
    /// How long jobs run on while their node is out of touch.
    pub node_lease: Duration,
    /// The time between SIGTERM and SIGKILL.
    pub kill_grace: Duration,
    pub licenses: BTreeMap<LicenseName, License>,
    pub voters: Voters,
}

/// Node names, in any letter case. They need not be members yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table like `[voters]`, with `prefer` or `bar`"
)]
pub struct Voters {
    pub prefer: Vec<String>,
    pub bar: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a total, like `total = 4`")]
pub struct License {
    #[serde(deserialize_with = "seats")]
    pub total: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    #[error("line {line}: {message}\n    {text}")]
    At { line: usize, text: String, message: String },
    #[error("a policy may be {} KiB long; shorten it", limits::POLICY_BYTES >> 10)]
    TooLarge,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    admins: Vec<String>,
    node_lease: Option<Spanned<Span>>,
    kill_grace: Option<Span>,
    #[serde(default)]
    licenses: BTreeMap<Spanned<String>, License>,
    #[serde(default)]
    voters: Voters,
}

fn seats<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    u32::deserialize(deserializer)
        .map_err(|_| D::Error::custom("write a whole number without quotes, like `total = 4`"))
}

struct Span(Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_| D::Error::custom("write a duration in quotes, like \"5m\""))?;
        parse_duration(&text).map(Self).map_err(D::Error::custom)
    }
}

/// A complaint about the text at a byte offset.
type Fault = (usize, String);

impl Default for Policy {
    fn default() -> Self {
        Self {
            source: String::new(),
            admins: Vec::new(),
            node_lease: Duration::from_secs(300),
            kill_grace: Duration::from_secs(30),
            licenses: BTreeMap::new(),
            voters: Voters::default(),
        }
    }
}

impl Policy {
    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn seats(&self, license: &LicenseName) -> u32 {
        self.licenses.get(license).map_or(0, |license| license.total)
    }

    pub fn makes_admin(&self, user: &str, groups: &[String]) -> bool {
        self.admins.iter().any(|admin| match admin.strip_prefix('@') {
            Some(group) => groups.iter().any(|name| name == group),
            None => admin == user,
        })
    }

    fn parse(source: &str) -> Result<Self, Fault> {
        let fault = |error: toml::de::Error| {
            (error.span().map_or(0, |span| span.start), error.message().to_owned())
        };
        let mut table = DeTable::parse(source).map_err(fault)?;
        lowercase_keys(table.get_mut())?;
        let document = Document::deserialize(toml::de::Deserializer::from(table)).map_err(fault)?;

        let Document { admins, voters, .. } = document;
        let mut policy = Self { source: source.into(), admins, voters, ..Self::default() };
        if let Some(lease) = document.node_lease {
            policy.node_lease = lease.get_ref().0;
            if policy.node_lease.is_zero() {
                return Err((lease.span().start, "a lease is at least one second".into()));
            }
        }
        policy.kill_grace = document.kill_grace.map_or(policy.kill_grace, |grace| grace.0);
        for (name, license) in document.licenses {
            let rule = "a license's name is up to 64 letters, digits and _-.+@";
            let name = LicenseName::new(name.get_ref()).ok_or((name.span().start, rule.into()))?;
            policy.licenses.insert(name, license);
        }
        Ok(policy)
    }
}

/// The TOML parser bounds how deep tables nest, and so how deep this recurses.
fn lowercase_keys(table: &mut DeTable<'_>) -> Result<(), Fault> {
    for (mut key, mut value) in std::mem::take(table) {
        if let DeValue::Table(inner) = value.get_mut() {
            lowercase_keys(inner)?;
        }
        *key.get_mut() = Cow::Owned(key.get_ref().to_ascii_lowercase());
        let at = key.span().start;
        if table.insert(key, value).is_some() {
            return Err((at, "this key appears twice, in different letter case".into()));
        }
    }
    Ok(())
}

impl TryFrom<String> for Policy {
    type Error = PolicyError;

    fn try_from(text: String) -> Result<Self, PolicyError> {
        if text.len() > limits::POLICY_BYTES {
            return Err(PolicyError::TooLarge);
        }
        let source = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self::parse(&source).map_err(|(offset, message)| {
            let line = source.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            let text = source.lines().nth(line).unwrap_or_default().chars().take(120).collect();
            PolicyError::At { line: line + 1, text, message }
        })
    }
}

impl From<Policy> for String {
    fn from(policy: Policy) -> Self {
        policy.source
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Policy, PolicyError> {
        text.to_owned().try_into()
    }

    #[test]
    fn line_ends_and_letter_case_do_not_matter() {
        for text in [
            "node_lease = \"3s\"\n[licenses.matlab]\ntotal = 4\n",
            "\u{feff}Node_Lease = \"3S\"\r\n[Licenses.MATLAB]\r\nTOTAL = 4",
        ] {
            let policy = parse(text).unwrap();
            assert_eq!(policy.node_lease, Duration::from_secs(3));
            assert_eq!(policy.seats(&LicenseName::new("Matlab").unwrap()), 4);
        }
        assert_eq!(parse(""), Ok(Policy::default()));
    }

    #[test]
    fn an_error_names_its_line_and_the_remedy() {
        for (text, expected) in [
            ("\n[licences.matlab]", "line 2: unknown field `licences`, expected one of"),
            ("[licenses.a]\ntotal = -1", "line 2: write a whole number"),
            ("[licenses]\nmatlab = 4", "like `total = 4`"),
            ("node_lease = 300", "line 1: write a duration in quotes"),
            ("\n\nkill_grace = \"soon\"", "line 3: not a duration"),
            ("node_lease = \"0s\"", "at least one second"),
            ("[licenses.\"a b\"]\ntotal = 1", "line 1: a license's name"),
            ("[licenses.A]\ntotal = 1\n[licenses.a]\ntotal = 2", "twice"),
            (&format!("{}a = 1", "a.".repeat(100_000)), "line 1"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn admins_are_users_or_groups() {
        let policy = parse("admins = ['ana', '@staff']").unwrap();
        assert!(policy.makes_admin("ana", &[]));
        assert!(policy.makes_admin("bo", &["staff".into()]));
        assert!(!policy.makes_admin("staff", &["ana".into()]));
    }
}

//! A policy as text: where each setting stands, and what to say of one that is wrong.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Policy;
use super::document::Document;
use crate::{limits, listing, typographic_slip};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    #[error("line {line}{}: {message}\n    {text}", key.as_ref().map(|key| format!(", key {key}")).unwrap_or_default())]
    At { line: usize, key: Option<String>, text: String, message: String },
    #[error("a policy may be {} KiB long; shorten it", limits::POLICY_BYTES >> 10)]
    TooLarge,
    #[error("it has no setting {0}; see `rota policy show`")]
    NotSet(String),
    #[error(transparent)]
    Uneditable(#[from] toml_edit::TomlError),
}

/// A complaint about the text at a byte offset.
pub(super) struct Fault(usize, String);

/// A key, by its whole path.
struct Entry {
    path: String,
    key: Range<usize>,
    value: Range<usize>,
    is_leaf: bool,
}

/// No setting lies deeper, and none has a longer key.
pub(super) const DEEPEST: usize = 5;
/// For the ends of serde's messages that mean little to an administrator.
const REMEDIES: [(&str, &str); 4] = [
    ("map, expected a sequence", "a class begins with [[class]], in double brackets"),
    ("expected a sequence", "write a list, like [\"one\", \"two\"]"),
    ("expected a map", "write a table here; a limit is like `user.cpus = 4`"),
    ("expected i32", "write a whole number without quotes, like 1"),
];
const SHOWN_CHARACTERS: usize = 120;

impl Fault {
    pub fn at<T>(place: &Spanned<T>, message: impl ToString) -> Self {
        Self(place.span().start, message.to_string())
    }

    pub fn unknown<'a>(word: &Spanned<String>, known: impl Iterator<Item = &'a str>) -> Self {
        Self::at(word, respelling(word.get_ref(), &known.collect::<Vec<_>>()))
    }
}

impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        // serde puts the key, and then those that it knows, in backticks.
        let quoted = error.message().strip_prefix("unknown field `").and_then(|rest| {
            let (word, known) = rest.rsplit_once("`, expected ")?;
            if Document::TOP_LEVEL_KEYS.contains(&word) {
                return Some(format!("put {word:?} at the top of the file, before any [table]"));
            }
            Some(respelling(word, &known.split('`').skip(1).step_by(2).collect::<Vec<_>>()))
        });
        let remedy = REMEDIES.iter().find(|(ending, _)| error.message().ends_with(ending));
        let message =
            quoted.unwrap_or_else(|| remedy.map_or(error.message(), |(_, remedy)| remedy).into());
        Self(error.span().map_or(0, |span| span.start), message)
    }
}

fn respelling(word: &str, known: &[&str]) -> String {
    let word = shortened(word);
    let likeness = |other: &str| strsim::jaro_winkler(&word, other);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(only) if known.len() == 1 => format!("{word:?} is unknown; the nearest is {only:?}"),
        Some(nearest) => {
            format!("{word:?} is unknown; the nearest is {nearest:?} (known: {})", listing(known))
        }
        None => format!("{word:?} is unknown; the policy defines nothing that could stand here"),
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(SHOWN_CHARACTERS).collect()
}

fn table(source: &str) -> Result<Spanned<DeTable<'_>>, Fault> {
    let mut table = DeTable::parse(source)?;
    lowercase_keys(table.get_mut())?;
    Ok(table)
}

/// The TOML parser bounds how deep tables nest, and so how deep this recurses.
fn lowercase_keys(table: &mut DeTable<'_>) -> Result<(), Fault> {
    for (mut key, mut value) in std::mem::take(table) {
        let values = match value.get_mut() {
            DeValue::Array(items) => items.iter_mut().map(Spanned::get_mut).collect(),
            one => vec![one],
        };
        for value in values {
            if let DeValue::Table(inner) = value {
                lowercase_keys(inner)?;
            }
        }
        *key.get_mut() = Cow::Owned(key.get_ref().to_ascii_lowercase());
        let twice = Fault::at(&key, "this key appears twice, in different letter case");
        table.insert(key, value).map_or(Ok(()), |_| Err(twice))?;
    }
    Ok(())
}

fn entries(source: &str) -> Vec<Entry> {
    fn walk(table: &DeTable<'_>, prefix: &str, depth: usize, found: &mut Vec<Entry>) {
        for (key, value) in table.iter().filter(|_| depth < DEEPEST) {
            let path = format!("{prefix}{}", shortened(key.get_ref()));
            let items = value.get_ref().as_array().into_iter().flatten();
            // A class goes by its name, not by its place in the list.
            let listed = items.filter_map(|item| item.get_ref().as_table()).map(|inner| {
                let name = inner.get("name").and_then(|name| name.get_ref().as_str());
                (format!("{path}.{}.", shortened(name.unwrap_or("?")).to_ascii_lowercase()), inner)
            });
            let own = value.get_ref().as_table().map(|inner| (format!("{path}."), inner));
            let inner: Vec<_> = listed.chain(own).collect();
            inner.iter().for_each(|(prefix, inner)| walk(inner, prefix, depth + 1, found));
            let is_leaf = inner.is_empty();
            found.push(Entry { path, key: key.span(), value: value.span(), is_leaf });
        }
    }
    let mut found = Vec::new();
    table(source).iter().for_each(|table| walk(table.get_ref(), "", 0, &mut found));
    found
}

pub(super) fn settings_of(source: &str) -> BTreeMap<String, String> {
    let given = entries(source).into_iter().filter(|entry| entry.is_leaf);
    given.map(|entry| (entry.path, with_double_quotes(&source[entry.value]))).collect()
}

/// So that a change of quotes is no change of a setting.
fn with_double_quotes(value: &str) -> String {
    if value.contains('"') { value.into() } else { value.replace('\'', "\"") }
}

impl Policy {
    /// Each value that the text gives, by the path of its key.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let mut settings = settings_of(&self.source);
        for class in &self.classes {
            settings.remove(&format!("class.{}.name", class.name));
        }
        if !self.classes.is_empty() {
            settings
                .insert("classes".into(), listing(self.classes.iter().map(|class| &class.name)));
        }
        settings
    }
}

impl TryFrom<String> for Policy {
    type Error = PolicyError;

    fn try_from(text: String) -> Result<Self, PolicyError> {
        if text.len() > limits::POLICY_BYTES {
            return Err(PolicyError::TooLarge);
        }
        let source = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let read = || Document::deserialize(toml::de::Deserializer::from(table(&source)?))?.read();
        match read() {
            Ok(policy) => Ok(Self { source, ..policy }),
            Err(Fault(offset, message)) => {
                let line = source.bytes().take(offset).filter(|&byte| byte == b'\n').count();
                let text = shortened(source.lines().nth(line).unwrap_or_default());
                let rest =
                    source.get(offset..).and_then(|rest| rest.lines().next()).unwrap_or_default();
                let message = match typographic_slip(rest.split('#').next().unwrap_or_default()) {
                    Some(slip) => format!("{message}; {slip}"),
                    None => message,
                };
                // Inner entries come first.
                let mut entries = entries(&source).into_iter();
                let entry = entries.find(|e| e.key.contains(&offset) || e.value.contains(&offset));
                Err(PolicyError::At { line: line + 1, key: entry.map(|e| e.path), text, message })
            }
        }
    }
}

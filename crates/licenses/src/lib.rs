//! Reads the status that a license server prints. No I/O and no clock.

mod flexlm;
mod rlm;
#[cfg(test)]
mod tests;

use rota_model::{Feature, Features, limits};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

/// `lmstat -a`, `rlmstat -a`, or JSON in the form of `Features`. Without a single feature that can
/// be read it is an error, and never "nothing in use".
pub fn read(output: &[u8]) -> Result<Features, Unreadable> {
    let text = String::from_utf8_lossy(output);
    let text = text.trim_start_matches('\u{feff}').trim();
    let features = match text.starts_with('{') {
        true => {
            from_json(text).map_err(|error| Unreadable(format!("its JSON is wrong: {error}")))?
        }
        false => {
            Some(flexlm::read(text)).filter(|it| !it.is_empty()).unwrap_or_else(|| rlm::read(text))
        }
    };
    if features.values().any(Option::is_some) { Ok(features) } else { Err(complaint(text)) }
}

fn from_json(text: &str) -> serde_json::Result<Features> {
    let entries: serde_json::Map<_, _> = serde_json::from_str(text)?;
    let feature = |entry: serde_json::Value| {
        (entry != "error").then(|| serde_json::from_value(entry)).transpose()
    };
    entries.into_iter().map(|(name, entry)| Ok((name, feature(entry)?))).collect()
}

/// The server's own words, if it has any.
fn complaint(text: &str) -> Unreadable {
    let is_complaint = |line: &&str| {
        let line = line.to_lowercase();
        ["error", "cannot", "is down", "not running", "not found"]
            .iter()
            .any(|word| line.contains(word))
    };
    let line = text.lines().find(is_complaint).unwrap_or("it names no feature").trim();
    Unreadable(line[..line.floor_char_boundary(limits::REASON_BYTES)].into())
}

/// Pools and servers that have the same feature add up.
fn add_pool(features: &mut Features, name: &str, issued: Option<u32>, in_use: u32) {
    let nothing = || Feature { issued: Some(0), ..Feature::default() };
    let feature = features.entry(name.into()).or_default().get_or_insert_with(nothing);
    feature.issued = feature.issued.zip(issued).map(|(a, b)| a.saturating_add(b));
    feature.in_use = feature.in_use.saturating_add(in_use);
}

/// The number that `text` begins with, after any blanks.
fn leading_number(text: &str) -> Option<u32> {
    text.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

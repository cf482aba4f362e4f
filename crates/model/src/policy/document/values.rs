//! The kinds of value that a setting may have.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::Word;
use crate::policy::source::Fault;
use crate::units::{parse_duration, parse_size};
use crate::{Credits, CreditsError, Event, Name};

#[derive(Default)]
pub(super) struct Program(pub Vec<String>);

impl<'de> Deserialize<'de> for Program {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = Vec::deserialize(deserializer).map(Self);
        words.map_err(|_| {
            D::Error::custom("write a program and its arguments, like [\"sh\", \"-c\", \"...\"]")
        })
    }
}

pub(super) struct Money(pub Credits);

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amount = f64::deserialize(deserializer).map_err(|_| CreditsError);
        amount.and_then(Credits::new).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a whole number, or for memory a size like \"64G\"")]
pub(super) enum Amount {
    Count(u32),
    Size(String),
}

#[derive(Default)]
pub(super) struct Count(pub u32);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let count = u32::deserialize(deserializer).map(Self);
        count.map_err(|_| D::Error::custom("write a whole number without quotes, like 4"))
    }
}

/// In thousandths.
pub(super) struct Weight(pub u32);

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let weight = f64::deserialize(deserializer).ok().filter(|w| (0.001..=1e6).contains(w));
        let weight = weight.map(|weight| Self((weight * 1000.0).round() as u32));
        weight.ok_or_else(|| D::Error::custom("write a weight from 0.001 to 1000000, like 2"))
    }
}

pub(super) struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_| D::Error::custom("write a duration in quotes, like \"5m\""))?;
        parse_duration(&text).map(Self).map_err(D::Error::custom)
    }
}

pub(super) fn positive(span: &Option<Spanned<Span>>) -> Result<Option<Duration>, Fault> {
    match span {
        Some(span) if span.get_ref().0.is_zero() => {
            Err(Fault::at(span, "write at least one second"))
        }
        _ => Ok(span.as_ref().map(|span| span.get_ref().0)),
    }
}

pub(super) fn parse<T: FromStr<Err: Display>>(word: &Word) -> Result<T, Fault> {
    word.get_ref().parse().map_err(|error| Fault::at(word, error))
}

pub(super) fn name(word: &Word) -> Result<Name, Fault> {
    parse(word)
}

pub(super) fn size(word: &Word) -> Result<u64, Fault> {
    parse_size(word.get_ref()).map_err(|error| Fault::at(word, error))
}

pub(super) fn absolute(word: &Word) -> Result<PathBuf, Fault> {
    let path = Some(PathBuf::from(word.get_ref())).filter(|path| path.is_absolute());
    path.ok_or_else(|| Fault::at(word, "write a path that begins with /"))
}

pub(super) fn event(word: &Word) -> Result<Event, Fault> {
    choose(word, &Event::ALL, |event| event.name())
}

/// The one of `known` that `word` spells.
pub(super) fn choose<T: Clone>(word: &Word, known: &[T], key: fn(&T) -> &str) -> Result<T, Fault> {
    let found = known.iter().find(|item| key(item).eq_ignore_ascii_case(word.get_ref()));
    found.cloned().ok_or_else(|| Fault::unknown(word, known.iter().map(key)))
}

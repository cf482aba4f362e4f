//! GPUs: what a box has, and what a job asks of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::units::format_size;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub uuid: String,
    pub model: String,
    pub memory_bytes: u64,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
}

/// Some of a box's cards, by their position in its list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cards(u64);

/// Which cards will do for a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CardKind {
    pub model: Option<Name>,
    pub least_bytes: Option<u64>,
    /// The job takes only this much of one card's memory, and others may have the rest.
    pub share_bytes: Option<u64>,
}

impl Cards {
    pub const MOST: usize = u64::BITS as usize;

    pub fn contains(self, position: usize) -> bool {
        position < Self::MOST && self.0 >> position & 1 == 1
    }

    pub fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..Self::MOST - self.0.leading_zeros() as usize).filter(move |at| self.contains(*at))
    }
}

impl FromIterator<usize> for Cards {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        Self(positions.into_iter().filter(|at| *at < Self::MOST).fold(0, |bits, at| bits | 1 << at))
    }
}

impl CardKind {
    pub fn among(&self, cards: &[Card]) -> Cards {
        cards.iter().enumerate().filter(|(_, card)| self.takes(card)).map(|(at, _)| at).collect()
    }

    fn takes(&self, card: &Card) -> bool {
        // A card that is sold with 24 GB may have a few MiB less.
        let nominal = card.memory_bytes.saturating_add(card.memory_bytes / 50);
        self.model.as_ref().is_none_or(|model| is_model(model, &card.model))
            && self.least_bytes.is_none_or(|least| least <= nominal)
            && self.share_bytes.is_none_or(|share| share <= card.memory_bytes)
    }
}

/// `rtx3090` and `3090` name the "NVIDIA GeForce RTX 3090", and `a10` does not name an A100.
fn is_model(wanted: &str, full: &str) -> bool {
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric());
        words.map(str::to_ascii_lowercase).collect()
    };
    let (wanted, words) = (words(wanted).concat(), words(full));
    (1..=words.len()).flat_map(|count| words.windows(count)).any(|run| run.concat() == wanted)
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with {}", self.model, format_size(self.memory_bytes))
    }
}

/// What follows a number of GPUs.
impl fmt::Display for CardKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.model.iter().try_for_each(|model| write!(f, " of model {model}"))?;
        self.least_bytes.iter().try_for_each(|least| write!(f, " with {}", format_size(*least)))?;
        self.share_bytes
            .iter()
            .try_for_each(|share| write!(f, " (a share of {})", format_size(*share)))
    }
}

#[test]
fn a_model_is_named_by_whole_words() {
    for (wanted, full, is_it) in [
        ("a100", "NVIDIA A100-SXM4-80GB", true),
        ("a10", "NVIDIA A100-SXM4-80GB", false),
        ("rtx_3090", "NVIDIA GeForce RTX 3090", true),
        ("rtx3090", "NVIDIA GeForce RTX 3090", true),
        ("3080", "NVIDIA GeForce RTX 3090", false),
    ] {
        assert_eq!(is_model(wanted, full), is_it, "{wanted}");
    }
}

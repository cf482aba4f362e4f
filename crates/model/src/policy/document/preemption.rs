//! A class's `on_preempt`.

use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::{Fault, Span, choose};
use crate::parse_signal;
use crate::policy::{Eviction, Preemption};

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "write \"suspend\", \"requeue\", { checkpoint = \"USR1\", grace = \"2m\" }, or a list of such"
)]
pub(super) enum Ways {
    One(Way),
    Several(Vec<Way>),
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub(super) enum Way {
    Word(String),
    Checkpoint { checkpoint: String, grace: Option<Span> },
}

pub(super) fn read(
    ways: &Spanned<Ways>,
    kill_grace: Duration,
    into: &mut Preemption,
) -> Result<(), Fault> {
    into.may_suspend = false;
    let list = match ways.get_ref() {
        Ways::One(way) => std::slice::from_ref(way),
        Ways::Several(list) => list,
    };
    for way in list {
        match way {
            Way::Word(text) => match choose(
                &Spanned::new(ways.span(), text.clone()),
                &["suspend", "requeue"],
                |it| it,
            )? {
                "suspend" => into.may_suspend = true,
                _ => into.eviction = Some(Eviction { checkpoint: None, grace: kill_grace }),
            },
            Way::Checkpoint { checkpoint, grace } => {
                let signal = parse_signal(checkpoint).map_err(|error| Fault::at(ways, error))?;
                let grace = grace.as_ref().map_or(kill_grace, |span| span.0);
                into.eviction = Some(Eviction { checkpoint: Some(signal), grace });
            }
        }
    }
    Ok(())
}

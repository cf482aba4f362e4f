//! The tables of licenses and resources.

use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::{Count, Fault, Program, Span, Word, choose, name, positive};
use crate::policy::{Counting, Gauge, License, Load, LostRace, Probe, Supply};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with a total, like `total = 4`")]
pub(super) struct LicenseTable {
    total: Option<Count>,
    count: Option<Word>,
    probe: Option<ProbeTable>,
    keep_free: Option<Spanned<Count>>,
    on: Vec<Word>,
    one_user_per_box: bool,
    implied_by: Vec<String>,
    lost_race: Option<RaceTable>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table like `{ command = [\"lmutil\", \"lmstat\", \"-a\"] }`"
)]
struct ProbeTable {
    command: Program,
    feature: Option<String>,
    every: Option<Spanned<Span>>,
    timeout: Option<Spanned<Span>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `exit_codes` or `output`")]
struct RaceTable {
    exit_codes: Vec<u8>,
    output: Vec<String>,
    retries: Option<Count>,
    pause: Option<Spanned<Span>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table like `per_node = 100` or `total = 4`")]
pub(super) struct ResourceTable {
    per_node: Option<Count>,
    total: Option<Count>,
    probe: Option<GaugeText>,
    decay: Option<Spanned<Span>>,
    default: Option<Count>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a probe like \"disk-busy\", or a command like [\"my-probe\"]")]
enum GaugeText {
    Name(String),
    Command(Vec<String>),
    Table { command: Vec<String> },
}

const COUNTINGS: [(&str, Counting); 3] =
    [("job", Counting::Job), ("user", Counting::User), ("user+host", Counting::UserAndHost)];
const GAUGES: [(&str, Gauge); 4] = [
    ("cpu-busy", Gauge::CpuBusy),
    ("disk-busy", Gauge::DiskBusy),
    ("memory-pressure", Gauge::MemoryPressure),
    ("io-pressure", Gauge::IoPressure),
];

impl LicenseTable {
    /// `word` is its name.
    pub fn read(self, word: &Word) -> Result<License, Fault> {
        if self.probe.is_none() {
            self.total.as_ref().ok_or_else(|| {
                Fault::at(word, "give a license a `total`, like `total = 4`, or a `probe`")
            })?;
            self.keep_free.iter().try_for_each(|it| {
                Err(Fault::at(it, "this needs a `probe`; without one, lower `total`"))
            })?;
        }
        let count =
            self.count.map(|count| choose(&count, &COUNTINGS, |(key, _)| key)).transpose()?;
        Ok(License {
            total: self.total.map(|total| total.0),
            count: count.map(|(_, count)| count).unwrap_or_default(),
            probe: self.probe.map(|probe| probe.read(word)).transpose()?,
            keep_free: self.keep_free.map_or(0, |count| count.get_ref().0),
            on: self.on.iter().map(name).collect::<Result<_, _>>()?,
            one_user_per_box: self.one_user_per_box,
            implied_by: self.implied_by,
            lost_race: self.lost_race.map(|race| race.read(word)).transpose()?,
        })
    }
}

impl ProbeTable {
    fn read(self, word: &Word) -> Result<Probe, Fault> {
        self.command.0.first().ok_or_else(|| Fault::at(word, "its probe's command is empty"))?;
        Ok(Probe {
            command: self.command.0,
            feature: self.feature.unwrap_or_else(|| word.get_ref().clone()),
            every: positive(&self.every)?.unwrap_or(Duration::from_secs(15)),
            timeout: positive(&self.timeout)?.unwrap_or(Duration::from_secs(10)),
        })
    }
}

impl RaceTable {
    fn read(self, word: &Word) -> Result<LostRace, Fault> {
        if (self.exit_codes.is_empty() && self.output.is_empty())
            || self.output.iter().any(String::is_empty)
        {
            return Err(Fault::at(
                word,
                "give its `lost_race` some `exit_codes`, or some text as `output`",
            ));
        }
        Ok(LostRace {
            exit_codes: self.exit_codes,
            output: self.output.iter().map(|text| text.to_lowercase()).collect(),
            retries: self.retries.map_or(5, |count| count.0),
            pause: positive(&self.pause)?.unwrap_or(Duration::from_secs(15)),
        })
    }
}

impl ResourceTable {
    /// `word` is its name.
    pub fn read(self, word: &Word) -> Result<(Supply, Option<Load>), Fault> {
        let supply = match (&self.per_node, &self.total) {
            (Some(each), None) => Supply::PerNode(each.0),
            (None, Some(total)) if self.probe.is_none() => Supply::Total(total.0),
            _ if self.probe.is_some() => {
                return Err(Fault::at(
                    word,
                    "give a resource with a probe `per_node`, and no `total`",
                ));
            }
            _ => return Err(Fault::at(word, "give a resource either `per_node` or `total`")),
        };
        let gauge = match self.probe {
            None if self.decay.is_none() && self.default.is_none() => return Ok((supply, None)),
            None => return Err(Fault::at(word, "`decay` and `default` need a `probe`")),
            Some(GaugeText::Name(text)) => {
                choose(&Spanned::new(word.span(), text), &GAUGES, |(key, _)| key)?.1
            }
            Some(GaugeText::Command(command) | GaugeText::Table { command }) => {
                command.first().ok_or_else(|| Fault::at(word, "its probe's command is empty"))?;
                Gauge::Command(command)
            }
        };
        let decay = positive(&self.decay)?.unwrap_or(Duration::from_mins(5));
        Ok((supply, Some(Load { gauge, decay, default: self.default.map(|count| count.0) })))
    }
}

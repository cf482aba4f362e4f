//! All that a report says of a period.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use rota_model::units::format_duration;
use rota_model::{
    Figure, Figures, JobState, Measure, Report, Subject, Timestamp, WAIT_BOUNDS, counted,
};
use serde::Serialize;

use crate::{Line, findings, ratio, seconds};

pub const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const HOUR_MILLIS: u64 = 3_600_000;
/// A series has the first of these steps, in hours, that leaves it short.
const STEPS: [u64; 4] = [1, 6, 24, 72];
const MOST_POINTS: u64 = 200;

/// By weekday from Monday, and by hour.
pub type Week = [[Option<f64>; 24]; 7];

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub since: String,
    pub until: String,
    pub findings: Vec<String>,
    /// How many ended in each way.
    pub jobs: BTreeMap<JobState, u64>,
    pub mean_wait_seconds: f64,
    pub total: Line,
    pub waits: Vec<WaitKind>,
    pub reasons: Vec<Lack>,
    pub resources: Vec<Use>,
    pub submissions_by_hour: Week,
    pub idle_cpu_share_by_hour: Week,
    pub users: Vec<Line>,
    pub groups: Vec<Line>,
    pub classes: Vec<Line>,
    pub nodes: Vec<Line>,
    pub sizes: Vec<Line>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WaitKind {
    /// None for the last kind.
    pub under_seconds: Option<u64>,
    pub jobs: u64,
    pub share: f64,
}

/// One reason to wait.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Lack {
    pub waited_for: String,
    /// Summed over tasks.
    pub seconds: f64,
    /// Of all waiting.
    pub share: f64,
    /// The same, for the times when some box had the CPUs for them.
    pub share_with_idle_cpus: f64,
}

/// How much of one resource was given to jobs.
#[derive(Clone, Debug, Serialize)]
pub struct Use {
    pub name: String,
    pub share: f64,
    pub step_seconds: u64,
    pub series: Vec<Point>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Point {
    pub unix_seconds: u64,
    pub share: f64,
}

impl WaitKind {
    pub fn label(&self) -> String {
        match self.under_seconds.map(Duration::from_secs) {
            Some(bound) if bound == WAIT_BOUNDS[0] => "at once".into(),
            Some(bound) => format!("< {}", format_duration(bound)),
            None => "longer".into(),
        }
    }
}

impl Lack {
    pub(crate) fn ranking(figures: &Figures) -> Vec<Self> {
        let (all, mut lacks) =
            (figures.sum(|it| matches!(it, Figure::Lacked(..))), BTreeMap::new());
        for (figure, millis) in figures.iter() {
            let Figure::Lacked(topic, has_idle_cpus) = figure else { continue };
            let lack = lacks
                .entry(topic)
                .or_insert_with(|| Self { waited_for: topic.to_string(), ..Self::default() });
            let share = ratio(millis, all).unwrap_or(0.0);
            lack.seconds += seconds(millis);
            lack.share += share;
            lack.share_with_idle_cpus += if *has_idle_cpus { share } else { 0.0 };
        }
        let mut lacks: Vec<_> = lacks.into_values().collect();
        lacks.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        lacks
    }
}

impl Summary {
    /// In any one hour of the week, and at least 1.
    pub fn most_submissions(&self) -> f64 {
        self.submissions_by_hour.iter().flatten().flatten().copied().fold(1.0, f64::max)
    }

    pub fn new(report: &Report, zone: &TimeZone) -> Self {
        let all = report.subjects.get(&Subject::All).cloned().unwrap_or_default();
        let total = Line::new("all".into(), &all);
        let lines = |name: fn(&Subject) -> Option<String>| {
            let subjects = report.subjects.iter();
            subjects
                .filter_map(|(subject, figures)| Some(Line::new(name(subject)?, figures)))
                .collect()
        };
        let wait_kind = |kind: usize| {
            let (jobs, under) = (all.get(&Figure::Started(kind as u8)), WAIT_BOUNDS.get(kind));
            WaitKind {
                under_seconds: under.map(Duration::as_secs),
                jobs,
                share: ratio(jobs, total.started).unwrap_or(0.0),
            }
        };
        let (week, ends) =
            (by_hour(report, zone), JobState::ALL.into_iter().filter(|state| state.is_final()));
        let each_hour =
            |cell: fn(&Figures) -> Option<f64>| week.each_ref().map(|day| day.each_ref().map(cell));
        let mut summary = Self {
            since: instant(report.period.start).to_string(),
            until: instant(report.period.end).to_string(),
            findings: Vec::new(),
            jobs: ends.map(|state| (state, all.get(&Figure::Ended(state)))).collect(),
            mean_wait_seconds: total.mean_wait_seconds,
            waits: (0..=WAIT_BOUNDS.len()).map(wait_kind).collect(),
            reasons: Lack::ranking(&all),
            resources: all
                .iter()
                .filter_map(|(figure, _)| Use::new(figure, &all, report))
                .collect(),
            submissions_by_hour: each_hour(|it| {
                it.iter().next().map(|_| it.get(&Figure::Submitted) as f64)
            }),
            idle_cpu_share_by_hour: each_hour(|it| Some(1.0 - share_held(it, &Measure::Cpus)?)),
            users: lines(
                |it| if let Subject::User(name) = it { Some(name.to_string()) } else { None },
            ),
            groups: lines(
                |it| if let Subject::Group(name) = it { Some(name.clone()) } else { None },
            ),
            classes: lines(|it| {
                if let Subject::Class(name) = it {
                    Some(name.as_deref().unwrap_or("none").into())
                } else {
                    None
                }
            }),
            nodes: lines(|it| if let Subject::Node(name) = it { Some(name.clone()) } else { None }),
            sizes: lines(
                |it| if let Subject::Size(cpus) = it { Some(size_name(*cpus)) } else { None },
            ),
            total,
        };
        summary.findings = findings::all(&summary);
        summary
    }
}

impl Use {
    /// None unless the figure is a capacity.
    fn new(figure: &Figure, all: &Figures, report: &Report) -> Option<Self> {
        let Figure::Capacity(measure) = figure else { return None };
        let hours = report.hours.len() as u64;
        let step = STEPS
            .into_iter()
            .find(|step| hours <= step * MOST_POINTS)
            .unwrap_or(hours / MOST_POINTS)
            * HOUR_MILLIS;
        let series =
            report.hours.chunk_by(|(a, _), (b, _)| a.0 / step == b.0 / step).filter_map(|hours| {
                let mut sum = Figures::default();
                hours.iter().for_each(|(_, figures)| sum.join(figures));
                Some(Point {
                    unix_seconds: hours[0].0.0 / step * step / 1000,
                    share: share_held(&sum, measure)?,
                })
            });
        let name = match measure {
            Measure::Cpus => "CPUs".into(),
            Measure::Gpus => "GPUs".into(),
            Measure::Named(license) => format!("{license} seats"),
            other => other.key().into(),
        };
        Some(Self {
            name,
            share: share_held(all, measure)?,
            step_seconds: step / 1000,
            series: series.collect(),
        })
    }
}

/// A job may outlast the capacity that it was given.
fn share_held(figures: &Figures, measure: &Measure) -> Option<f64> {
    let [held, capacity] =
        [Figure::Held, Figure::Capacity].map(|figure| figures.get(&figure(measure.clone())));
    ratio(held.min(capacity), capacity)
}

fn by_hour(report: &Report, zone: &TimeZone) -> [[Figures; 24]; 7] {
    let mut week: [[Figures; 24]; 7] = Default::default();
    for (at, figures) in &report.hours {
        let time = zone.to_datetime(instant(*at));
        week[time.weekday().to_monday_zero_offset() as usize][time.hour() as usize].join(figures);
    }
    week
}

fn instant(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.0.cast_signed()).unwrap_or(jiff::Timestamp::MAX)
}

fn size_name(most: u32) -> String {
    if most > 2 { format!("{}-{most} CPUs", most / 2 + 1) } else { counted(most, "CPU") }
}

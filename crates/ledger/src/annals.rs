//! The cluster's statistics. They are part of the ledger, so every node has the same, and they
//! outlive the records of the jobs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use rota_model::{Figure, Figures, Measure, Name, NodeId, Report, Resources, Subject, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Ledger, Meter, Shape};

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
/// From each age on, pages are joined into ones of that span.
const COARSENING: [(Duration, Duration); 2] =
    [(Duration::from_hours(24 * 7), DAY), (HOURS_KEPT, Duration::from_hours(24 * 30))];
const HOURS_KEPT: Duration = Duration::from_hours(24 * 400);

/// One change touches one cell. Cells are added up by subject only when their hour is over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cell {
    user: Arc<str>,
    class: Option<Name>,
    size: u32,
    node: Option<NodeId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Annals {
    /// The start of the open hour. None before the first batch.
    opened_at: Option<Timestamp>,
    cells: OrdMap<Cell, Arc<Figures>>,
    /// Of that hour: capacity, and the seats in use. They have been added up until `measured_at`.
    levels: Arc<Figures>,
    measured_at: Timestamp,
    /// By their start.
    pages: OrdMap<Timestamp, Arc<Period>>,
    hours: OrdMap<Timestamp, Arc<Figures>>,
    /// By the ledger's age, about daily: how many jobs had finished. Setting a clock deletes nothing.
    marks: OrdMap<Duration, u64>,
    forgotten: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Period {
    span: Duration,
    subjects: BTreeMap<Subject, Figures>,
}

impl Cell {
    pub fn of(shape: &Shape, node: Option<NodeId>) -> Self {
        let size = shape.demand.least_cpus().checked_next_power_of_two().unwrap_or(u32::MAX);
        Self { user: shape.user.clone(), class: shape.class.clone(), size, node }
    }
}

fn floor(time: Timestamp, span: Duration) -> Timestamp {
    Timestamp(time.0 - time.0 % span.as_millis() as u64)
}

pub(crate) fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Each kind of the resources, times the span.
pub(crate) fn over(
    resources: Resources,
    span: Duration,
    figure: fn(Measure) -> Figure,
) -> impl Iterator<Item = (Figure, u64)> {
    let amounts = Resources { memory_bytes: resources.memory_bytes >> 20, ..resources }.amounts();
    amounts
        .into_iter()
        .map(move |(measure, amount)| (figure(measure), amount.saturating_mul(millis(span))))
}

fn join(into: &mut BTreeMap<Subject, Figures>, page: &Period) {
    page.subjects
        .iter()
        .for_each(|(subject, figures)| into.entry(subject.clone()).or_default().join(figures));
}

impl Ledger {
    /// A copy that keeps no statistics, for playing the future.
    pub fn without_annals(mut self) -> Self {
        self.skips_annals = true;
        self
    }

    /// The serial up to which finished jobs are older than the policy keeps them.
    pub fn forgotten_jobs(&self) -> u64 {
        self.state.annals.forgotten
    }

    pub(crate) fn count(&mut self, cell: Cell, entries: impl IntoIterator<Item = (Figure, u64)>) {
        if !self.skips_annals {
            let figures = Arc::make_mut(self.state.annals.cells.entry(cell).or_default());
            entries.into_iter().for_each(|(figure, amount)| figures.add(figure, amount));
        }
    }

    /// The part of the time since `from` that lies in the open hour.
    pub(crate) fn open_span(&self, from: Timestamp, until: Timestamp) -> Duration {
        until.since(from.max(self.state.annals.opened_at.unwrap_or(from)))
    }

    /// Before the ledger's time becomes `time`.
    pub(crate) fn turn_pages(&mut self, time: Timestamp) {
        if self.skips_annals || self.charter().is_none() {
            return;
        }
        let annals = &mut self.state.annals;
        // At first, or when the clocks have been set by years.
        if annals
            .opened_at
            .is_none_or(|opened| time.since(opened).max(opened.since(time)) > HOURS_KEPT)
        {
            (annals.opened_at, annals.measured_at) = (Some(floor(time, HOUR)), time);
        }
        while let Some(opened) = self.state.annals.opened_at.filter(|opened| *opened + HOUR <= time)
        {
            self.close_hour(opened, opened + HOUR);
            self.age_pages(opened + HOUR);
        }
        self.measure(time);
    }

    fn measure(&mut self, time: Timestamp) {
        let span = time.since(self.state.annals.measured_at);
        let seats = self.policy().licenses.keys().flat_map(|name| {
            let (meter, measure) = (Meter::Cluster(name.clone()), Measure::Named(name.clone()));
            let total = Some(self.capacity(&meter)).filter(|total| *total < u32::MAX.into());
            [
                (Figure::Held(measure.clone()), self.granted(&meter)),
                (Figure::Capacity(measure), total.unwrap_or(0)),
            ]
        });
        let seats = seats.map(|(figure, amount)| (figure, amount.saturating_mul(millis(span))));
        let levels = over(self.total_capacity(), span, Figure::Capacity).chain(seats).collect();
        let annals = &mut self.state.annals;
        Arc::make_mut(&mut annals.levels).join(&levels);
        annals.measured_at = annals.measured_at.max(time);
    }

    fn close_hour(&mut self, opened: Timestamp, until: Timestamp) {
        self.measure(until);
        let running = self.state.grants.clone();
        running
            .values()
            .filter(|it| it.is_running())
            .for_each(|grant| self.count_use(grant, until));
        let (mut page, mut all) = (Period { span: HOUR, ..Period::default() }, Figures::default());
        for (Cell { user, class, size, node }, figures) in
            std::mem::take(&mut self.state.annals.cells)
        {
            let node = node.map(|node| Subject::Node(self.node_name(node)));
            let subjects = [Subject::User(user), Subject::Class(class), Subject::Size(size)]
                .into_iter()
                .chain(node);
            subjects.for_each(|subject| page.subjects.entry(subject).or_default().join(&figures));
            all.join(&figures);
        }
        let annals = &mut self.state.annals;
        // Tasks can share a seat, so the ledger's own count stands in place of theirs.
        let all =
            all.iter().filter(|(figure, _)| !matches!(figure, Figure::Held(Measure::Named(_))));
        let all: Figures = all
            .chain(std::mem::take(&mut annals.levels).iter())
            .map(|(figure, amount)| (figure.clone(), amount))
            .collect();
        let hourly = all.iter().filter(|(figure, _)| {
            matches!(figure, Figure::Submitted | Figure::Held(_) | Figure::Capacity(_))
        });
        Arc::make_mut(annals.hours.entry(opened).or_default())
            .join(&hourly.map(|(figure, amount)| (figure.clone(), amount)).collect());
        page.subjects.insert(Subject::All, all);
        annals.file(opened, &page);
        annals.opened_at = Some(opened + HOUR);
    }

    fn age_pages(&mut self, now: Timestamp) {
        let (age, kept, finished) = (self.age(), self.policy().keep_history, self.finished_jobs());
        let annals = &mut self.state.annals;
        if annals.marks.get_max().is_none_or(|(last, _)| age >= *last + DAY.min(kept)) {
            annals.marks.insert(age, finished);
        }
        while let Some(&(at, serial)) =
            annals.marks.get_min().filter(|(at, _)| age.saturating_sub(*at) >= kept)
        {
            annals.marks.remove(&at);
            annals.forgotten = serial;
        }
        while let Some(at) =
            annals.hours.get_min().map(|(at, _)| *at).filter(|at| now.since(*at) > HOURS_KEPT)
        {
            annals.hours.remove(&at);
        }
        for (age, span) in COARSENING.into_iter().filter(|_| floor(now, DAY) == now) {
            let before = floor(now - age, span);
            let fine = annals.pages.range(..before).filter(|(_, page)| page.span < span);
            for (at, page) in fine.map(|(at, page)| (*at, page.clone())).collect::<Vec<_>>() {
                annals.pages.remove(&at);
                annals.file(floor(at, span), &Period { span, subjects: page.subjects.clone() });
            }
        }
    }

    /// As of `now`.
    pub fn report_on(&self, period: Range<Timestamp>, now: Timestamp) -> Report {
        let mut ledger = self.at(now);
        ledger.state.annals.opened_at.inspect(|opened| ledger.close_hour(*opened, now));
        let Annals { pages, hours, .. } = &ledger.state.annals;
        let mut report = Report {
            period: floor(period.start, HOUR)
                ..floor(period.end + (HOUR - Duration::from_millis(1)), HOUR),
            ..Report::default()
        };
        for (at, page) in
            pages.range(..period.end).filter(|(at, page)| period.start < **at + page.span)
        {
            report.period = report.period.start.min(*at)..report.period.end.max(*at + page.span);
            join(&mut report.subjects, page);
        }
        report.hours = hours
            .range(report.period.clone())
            .map(|(at, figures)| (*at, Figures::clone(figures)))
            .collect();
        for (user, account) in self.accounts() {
            report.groups.insert(user.into(), account.groups.to_vec());
            let Some(figures) = report.subjects.get(&Subject::User(user.into())).cloned() else {
                continue;
            };
            account.groups.iter().for_each(|group| {
                report.subjects.entry(Subject::Group(group.clone())).or_default().join(&figures)
            });
        }
        report
    }
}

impl Annals {
    fn file(&mut self, at: Timestamp, page: &Period) {
        let filed = Arc::make_mut(self.pages.entry(at).or_default());
        filed.span = filed.span.max(page.span);
        join(&mut filed.subjects, page);
    }
}

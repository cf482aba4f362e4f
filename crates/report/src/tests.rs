use std::time::Duration;

use jiff::tz::{Offset, TimeZone};
use rota_model::{Figure, Figures, JobState, Measure, Report, Subject, Timestamp};
use rota_replay::TraceJob;

use crate::{Comparison, Summary, percent, span};

const HOUR: u64 = 3_600_000;

#[test]
fn findings_follow_from_the_figures() {
    let seats = || Measure::Named("matlab".parse().unwrap());
    let figures = Figures::from_iter([
        (Figure::Started(0), 3),
        (Figure::Started(4), 1),
        (Figure::Wait, HOUR / 2),
        (Figure::Ended(JobState::Completed), 4),
        (Figure::Ended(JobState::Expired), 1),
        (Figure::EndedWaiting(JobState::Expired), 1),
        (Figure::Lacked("matlab seats".into(), true), 70),
        (Figure::Lacked("matlab seats".into(), false), 25),
        (Figure::Lacked("CPUs".into(), false), 5),
        (Figure::Held(Measure::Cpus), 2 * HOUR),
        (Figure::Capacity(Measure::Cpus), 8 * HOUR),
        (Figure::Held(seats()), 9 * HOUR),
        (Figure::Capacity(seats()), 10 * HOUR),
        (Figure::Granted(Measure::Cpus), 2 * HOUR),
        (Figure::Used(Measure::Cpus), HOUR / 2),
    ]);
    let subjects =
        [Subject::All, Subject::User("ana".into())].map(|subject| (subject, figures.clone()));
    let summary =
        Summary::new(&Report { subjects: subjects.into(), ..Report::default() }, &TimeZone::UTC);
    assert_eq!(
        summary.findings,
        [
            "Of 4 jobs, 75% started at once. The mean wait was 7m30s.",
            "95% of all waiting was for matlab seats, and 70% was for that while CPUs sat idle.",
            "On average, jobs held 25% of the CPUs, and 90% of the matlab seats.",
            "20% of the jobs never ran: they expired or were cancelled while waiting.",
            "The jobs of ana used 25% of the CPU time that they held.",
        ]
    );
    assert!(Summary::new(&Report::default(), &TimeZone::UTC).findings.is_empty());
}

#[test]
fn hours_fall_on_the_local_weekday() {
    // The epoch was on a Thursday, and so this week begins on one at midnight.
    let hour = |at: u64| {
        let held = if at < 24 { 4 } else { 1 };
        (
            Timestamp((at + 5) * HOUR),
            Figures::from_iter([
                (Figure::Held(Measure::Cpus), held),
                (Figure::Capacity(Measure::Cpus), 4),
            ]),
        )
    };
    let report = Report { hours: (0..7 * 24).map(hour).collect(), ..Report::default() };
    let summary = Summary::new(&report, &TimeZone::fixed(Offset::constant(-5)));
    assert_eq!(summary.idle_cpu_share_by_hour[3], [Some(0.0); 24]);
    assert_eq!(summary.findings, ["75% of the CPUs sat idle on Sundays, and 0% on Thursdays."]);
}

#[test]
fn a_comparison_names_who_gains_and_counts_who_cannot_start() {
    let jobs =
        ["ana", "bo", "bo", "cy"].map(|user| TraceJob { user: user.into(), ..TraceJob::default() });
    let [before, after] =
        [[Some(0), Some(60), Some(30), Some(9)], [Some(15), Some(0), Some(0), None]]
            .map(|it| it.map(|it| it.map(Duration::from_mins)));
    let Comparison { verdict, users, only_before, .. } = Comparison::new(&jobs, &before, &after);
    assert_eq!(
        verdict,
        "The mean wait falls by 83%, from 30m to 5m. Users who gain: 1. Users who lose: 1."
    );
    assert_eq!((&*users[0].name, users[0].gain(), only_before), ("bo", 2700.0, 1));
}

#[test]
fn rounding_hides_neither_a_little_nor_a_rest() {
    assert_eq!([0.0, 0.001, 0.5, 0.999, 1.0].map(percent), ["0%", "<1%", "50%", ">99%", "100%"]);
    assert_eq!(
        [0.0, 1.26, 61.4, 3661.0, 90_100.0].map(span),
        ["0s", "1.3s", "1m1s", "1h1m", "1d1h"]
    );
}

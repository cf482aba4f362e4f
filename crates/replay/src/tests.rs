use std::time::Duration;

use rota_ledger::Ledger;
use rota_model::{Demand, Figure, Host, JobState, Measure, Policy, Resources, Subject, Timestamp};

use crate::{Replay, Trace, TraceJob};

fn host(name: &str) -> Host {
    Host::imagined(name, Resources { cpus: 4, memory_bytes: 8 << 30, gpus: 0 })
}

/// Over a month on two boxes. Every other job needs one of two seats, which are what is short.
fn license_bound() -> Trace {
    let mut rng = fastrand::Rng::with_seed(1);
    let job = |number: i64| {
        let licenses =
            (number % 2 == 0).then(|| ("matlab".parse().unwrap(), 1)).into_iter().collect();
        TraceJob {
            number,
            user: ["ana", "bo", "cy"][rng.usize(..3)].into(),
            submit: Timestamp(0) + Duration::from_mins(number as u64 * 60 + rng.u64(..60)),
            run_time: Duration::from_mins(rng.u64(10..440)),
            limit: Some(Duration::from_hours(8)),
            demand: Demand { licenses, ..Demand::default() },
            ..TraceJob::default()
        }
    };
    Trace {
        boxes: vec![host("a"), host("b")],
        jobs: (0..720).map(job).collect(),
        ..Trace::default()
    }
}

fn seats(total: u32) -> Policy {
    format!("licenses.matlab.total = {total}").try_into().unwrap()
}

fn waits(trace: &Trace, policy: Policy) -> Vec<Duration> {
    trace
        .jobs
        .iter()
        .zip(Replay::run(trace, policy).runs)
        .map(|(job, run)| run.wait(job).unwrap())
        .collect()
}

#[test]
fn a_seat_helps_a_lab_that_lacks_seats_and_a_box_does_not() {
    let mut trace = license_bound();
    let [before, with_seat] =
        [2, 3].map(|total| waits(&trace, seats(total)).iter().sum::<Duration>());
    trace.boxes.push(host("c"));
    let with_box: Duration = waits(&trace, seats(2)).iter().sum();
    assert!(
        with_seat < before / 4 && with_box > before * 9 / 10,
        "{before:?} {with_seat:?} {with_box:?}"
    );
}

#[test]
fn an_exported_history_has_the_same_waits_under_its_own_policy() {
    let mut trace = Trace { boxes: vec![host("a")], is_in_seconds: true, ..license_bound() };
    trace.jobs.iter_mut().for_each(|job| job.demand.licenses.clear());
    let original = waits(&trace, Policy::default());
    trace.jobs.iter_mut().zip(&original).for_each(|(job, wait)| job.waited = *wait);
    let mut log = Vec::new();
    trace.write(&mut log).unwrap();
    let again = Trace::read(&log[..]).unwrap();
    assert!(original.iter().any(|wait| !wait.is_zero()));
    assert_eq!(
        waits(&again, Policy::default()),
        Vec::from_iter(again.jobs.iter().map(|job| job.waited))
    );
}

#[test]
fn a_requeued_job_loses_its_work_unless_it_checkpoints() {
    let job = |number, hours| TraceJob {
        number,
        user: "ana".into(),
        submit: Timestamp(0) + Duration::from_hours(number as u64),
        run_time: Duration::from_hours(hours),
        limit: Some(Duration::from_hours(hours)),
        demand: Demand { cpus: Some(4), ..Demand::default() },
        ..TraceJob::default()
    };
    let trace =
        Trace { boxes: vec![host("a")], jobs: vec![job(0, 9), job(3, 1)], ..Trace::default() };
    for (way, hours) in [("'requeue'", 4), ("{ checkpoint = 'USR1' }", 1)] {
        let policy = format!(
            "class = [{{ name = 's', when.max_time = '1h', preempts = ['l'] }}, {{ name = 'l', on_preempt = {way} }}]"
        );
        assert_eq!(
            waits(&trace, policy.try_into().unwrap()),
            [Duration::from_hours(hours), Duration::ZERO]
        );
    }
}

#[test]
fn the_ledgers_figures_add_up_to_the_schedule_through_hours_and_days() {
    let trace = license_bound();
    let Replay { ledger, runs, .. } = Replay::run_on(Ledger::default(), &trace, seats(2));
    let day = |days: u64| Timestamp(0) + Duration::from_hours(24 * days);
    let millis = |span: Duration| span.as_millis() as u64;
    // Years later the figures are coarser, and still whole.
    let later = (1..4).fold(ledger.clone(), |ledger, years| ledger.at(day(300 * years)));
    for ledger in [&ledger, &later] {
        let report = ledger.report_on(day(0)..day(9999), ledger.now());
        let ana = trace.jobs.iter().zip(&runs).filter(|(job, _)| &*job.user == "ana");
        let figures = &report.subjects[&Subject::User("ana".into())];
        assert_eq!(figures.get(&Figure::Ended(JobState::Completed)), ana.clone().count() as u64);
        assert_eq!(
            figures.get(&Figure::Wait),
            ana.clone().map(|(job, run)| millis(run.wait(job).unwrap())).sum::<u64>()
        );
        assert_eq!(
            figures.get(&Figure::Held(Measure::Cpus)),
            ana.map(|(job, _)| millis(job.run_time)).sum::<u64>()
        );
    }
    let week = day(3)..day(10);
    let inside = |run: &crate::Run| {
        millis(run.stretches[0].end.min(week.end).since(run.stretches[0].start.max(week.start)))
    };
    let report = ledger.report_on(week.clone(), ledger.now());
    let all = &report.subjects[&Subject::All];
    assert_eq!((report.period, report.hours.len()), (week.clone(), 7 * 24));
    assert_eq!(all.get(&Figure::Held(Measure::Cpus)), runs.iter().map(inside).sum::<u64>());
    assert_eq!(
        all.get(&Figure::Held(Measure::Named("matlab".parse().unwrap()))),
        runs.iter().step_by(2).map(inside).sum::<u64>()
    );
    assert_eq!(all.get(&Figure::Capacity(Measure::Cpus)), 8 * millis(Duration::from_hours(24 * 7)));
}

#[test]
fn jobs_are_forgotten_by_the_ledgers_age_and_not_by_its_clock() {
    let (trace, policy) =
        (license_bound(), "keep_history = '10d'\nlicenses.matlab.total = 9".to_owned());
    let ledger = Replay::run_on(Ledger::default(), &trace, policy.try_into().unwrap()).ledger;
    assert!((18 * 24..21 * 24).contains(&ledger.forgotten_jobs()), "{}", ledger.forgotten_jobs());
    assert!(ledger.at(ledger.now() + Duration::from_hours(24 * 300)).forgotten_jobs() < 22 * 24);
}

#[test]
fn a_job_that_a_class_cuts_short_has_waited_all_the_same() {
    let hours = Duration::from_hours;
    let demand = Demand { cpus: Some(4), ..Demand::default() };
    let job = TraceJob { user: "ana".into(), run_time: hours(10), demand, ..TraceJob::default() };
    let trace = Trace { boxes: vec![host("a")], jobs: vec![job; 2], ..Trace::default() };
    let policy = "[[class]]\nname = 'all'\nmax_time = '1h'".to_owned().try_into().unwrap();
    assert_eq!(waits(&trace, policy), [hours(0), hours(1)]);
}

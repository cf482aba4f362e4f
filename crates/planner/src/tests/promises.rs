use super::check;

const SOON: &str = "promise_after = '10m'\nlicenses.matlab.total = 2";

#[test]
#[rustfmt::skip]
fn a_promise_comes_with_age_and_only_moves_earlier() {
    check("2", SOON, &[
        ("0s",  "submit a time=1h",               "a on n1"),
        ("0s",  "submit b time=2h",               "b on n1"),
        ("0s",  "submit bo/wide cpus=2 time=1h",  ""),
        ("10m", "",                               "wide by 2h6s"),
        ("11m", "finish b",                       "wide by 1h6s"),
        ("12m", "submit cy/c time=49m",           ""),
        ("12m", "why c",                          "behind job 3"),
        ("12m", "edit c time=40m",                "c on n1"),
        ("13m", "edit a time=2h",                 "job 1 cannot run that long: what it holds is booked for job 3"),
        ("13m", "edit c time=45m",                ""),
        ("50m", "finish c",                       ""),
        ("1h",  "finish a",                       "wide on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_promise_covers_seats_and_limits_too() {
    check("8", &format!("{SOON}\nlimit.user.cpus = 2"), &[
        ("0s",  "submit a matlab=1 time=1h",       "a on n1"),
        ("0s",  "submit bo/b matlab=2 cpus=2 time=1h", ""),
        ("10m", "",                                "b by 1h6s"),
        ("11m", "submit cy/c matlab=1 time=2h",    ""),
        ("11m", "submit bo/d time=2h",             ""),
        ("11m", "submit cy/e time=2h",             "e on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_box_that_is_away_voids_a_promise_only_once_it_is_due() {
    check("2 2", SOON, &[
        ("0s",  "submit a cpus=2 time=1h",         "a on n1"),
        ("0s",  "submit b cpus=2 time=2h",         "b on n2"),
        ("0s",  "submit bo/c cpus=2 time=1h",      ""),
        ("10m", "silence n1",                      "c by 1h6s"),
        ("1h",  "void c",                          "kept"),
        ("61m", "void c",                          "c void, c by 2h6s, n1 was lost, or no longer fit for the job"),
        ("62m", "hear n1",                         ""),
        ("63m", "finish a",                        "c on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_promise_moves_off_a_lost_box_if_another_is_free_in_time() {
    check("16 16", SOON, &[
        ("0s",  "submit a array=1-2 cpus=16 time=1h", "a on n1, a on n2"),
        ("0s",  "submit bo/c time=1h",                ""),
        ("10m", "silence n1",                         "c by 1h6s, c by 1h6s"),
    ]);
}

#[test]
#[rustfmt::skip]
fn each_void_promise_names_its_cause() {
    for (event, decided, cause) in [
        ("drain n1",                      "",                  "an administrator took n1 out of service"),
        ("reserve fix 1h 3h n1",          "c by 3h2s",         "an administrator made the reservation fix"),
        ("policy limit.job.cpus = 1",     "",                  "an administrator changed the policy"),
        ("policy limit.job.cpus = 2",     "",                  "c void, job 1 held its resources past its time limit"),
        ("hold c",                        "",                  "the job was held or edited"),
    ] {
        check("2", SOON, &[
            ("0s",  "submit a cpus=2 time=1h",    "a on n1"),
            ("0s",  "submit bo/c cpus=2 time=1h", ""),
            ("10m", "",                           "c by 1h6s"),
            ("11m", event,                        decided),
            ("2h",  "void c",                     cause),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn boxes_are_set_aside_for_a_starving_job_even_against_a_higher_priority() {
    check("2", &format!("{SOON}\nclass = [{{ name = 'first', when.max_cpus = 1, priority = 1 }}]"), &[
        ("0s",  "submit a array=1-9",      "a on n1, a on n1"),
        ("0s",  "submit bo/wide cpus=2",   ""),
        ("1m",  "finish a",                "a on n1"),
        ("11m", "finish a",                "wide in line"),
        ("11m", "why a",                   "behind job 10"),
        ("12m", "finish a",                "wide on n1, a in line"),
    ]);
}

#[test]
#[rustfmt::skip]
fn jobs_without_a_limit_that_are_in_line_for_one_box_do_not_block_each_other() {
    check("1", SOON, &[
        ("0s",  "submit a",    "a on n1"),
        ("1s",  "submit bo/b", ""),
        ("2s",  "submit cy/c", ""),
        ("11m", "",            "b in line, c in line"),
        ("12m", "finish a",    "b on n1, c in line"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_reservation_keeps_boxes_and_seats_for_its_users() {
    check("2", SOON.trim_start_matches("promise_after = '10m'"), &[
        ("0s",  "reserve course 1h 2h n1 @students", ""),
        ("0s",  "submit a time=2h",                  ""),
        ("0s",  "why a",                             "reservation course"),
        ("0s",  "submit b time=50m",                 "b on n1"),
        ("1m",  "edit b time=70m",                   "job 2 cannot run that long: it would run into the reservation course"),
        ("50m", "finish b",                          ""),
        ("1h",  "submit sam/s time=30m runs=30m",    "s on n1"),
        ("119m", "",                                 ""),
        ("2h",  "",                                  "a on n1"),
    ]);
    check("8", SOON, &[
        ("0s", "reserve course 0s 2h matlab=1 sam", ""),
        ("0s", "submit sam/s matlab=1",             "s on n1"),
        ("0s", "submit a matlab=1 time=1h",         "a on n1"),
        ("0s", "finish s",                          ""),
        ("0s", "submit b matlab=1 time=1h",         ""),
        ("0s", "why b",                             "reservation course"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_running_job_can_only_be_given_more_time_and_only_within_its_class() {
    let policy = "class = [{ name = 'short', when.max_time = '1h' }, { name = 'long', max_time = '1d', limit.total.jobs = 1 }]";
    check("4", policy, &[
        ("0s", "submit a time=30m", "a on n1"),
        ("0s", "submit b time=30m", "b on n1"),
        ("1m", "edit a cpus=2",     "the job is running, so only its time limit and its labels can change"),
        ("1m", "edit a time=10m",   "a running job's time limit can only grow"),
        ("1m", "edit a time=2d",    "the class long allows a time limit of 1d; ask for less"),
        ("1m", "edit a time=2h",    ""),
        ("1m", "edit b time=2h",    "job 2 cannot run that long: it would exceed the limit total.jobs = 1 of the class long"),
        ("1h", "edit b time=1h",    "job 2 cannot run that long: its time is up already"),
    ]);
}

#[test]
#[rustfmt::skip]
fn two_in_line_that_no_longer_fit_side_by_side_take_turns() {
    check("8/8G/1", "promise_after = '0s'", &[
        ("0s", "withhold n1 0",      ""),
        ("0s", "submit old cpus=8",  "old on n1"),
        ("1s", "submit bo/a cpus=4", "a in line"),
        ("2s", "submit cy/b cpus=4", "b in line"),
        // A CPU is now kept for the card.
        ("1m", "withhold n1 none",   ""),
        ("1h", "finish old",         "a in line, b on n1, a in line"),
    ]);
}

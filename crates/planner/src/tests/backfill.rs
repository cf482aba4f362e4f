use super::check;

const MATLAB: &str = "licenses.matlab.total = 2";

#[test]
#[rustfmt::skip]
fn backfill_never_delays_the_first_waiting_job() {
    check("4", "", &[
        ("0s",  "submit long cpus=3 time=1h",     "long on n1"),
        ("1s",  "submit bo/wide cpus=4 time=1h",  ""),
        ("2s",  "submit cy/slow time=2h",         ""),
        ("2s",  "why slow",                       "behind job 2"),
        ("3s",  "submit cy/endless",              ""),
        ("4s",  "submit cy/quick time=50m",       "quick on n1"),
        ("5s",  "why wide",                       "needs CPUs"),
        ("45m", "finish quick",                   ""),
        ("50m", "finish long",                    "wide on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn without_time_limits_a_box_is_still_gathered_for_a_wide_job() {
    check("2 2", "", &[
        ("0s", "submit a",              "a on n1"),
        ("0s", "submit b",              "b on n1"),
        ("1s", "submit c",              "c on n2"),
        ("2s", "submit bo/wide cpus=2", ""),
        ("3s", "submit d",              "d on n2"),
        ("4s", "submit e",              ""),
        ("5s", "outlook wide",          "ana has 4; at 1d; a is endless"),
        ("9h", "finish a",              ""),
        ("9h", "finish b",              "wide on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_smallest_box_that_fits_is_taken_and_work_without_a_card_leaves_room_for_one() {
    check("4/8G/2 2/64G 2/4G", "", &[
        ("0s", "submit a cpus=2",      "a on n3"),
        ("0s", "submit b cpus=2",      "b on n2"),
        ("0s", "submit c array=1-4",   "c on n1, c on n1"),
        ("0s", "why c",                "room kept for GPU jobs"),
        ("0s", "submit d gpus=1 cpus=1", "d on n1/0"),
        ("0s", "submit e gpus=1",      ""),
        ("0s", "why e",                "needs CPUs"),
        ("0s", "submit f gpus=3",      "no box has 3 GPUs; the GPUs are: on n1, 1 of Test with 16G and 1 of Test with 8G"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_wait_for_seats_holds_up_only_those_who_need_them() {
    check("2 2", MATLAB, &[
        ("0s", "submit a matlab=1",       "a on n1"),
        ("1s", "submit bo/both matlab=2", ""),
        ("2s", "submit b matlab=1",       ""),
        ("2s", "why b",                   "behind job 2"),
        ("3s", "submit c array=1-3",      "c on n1, c on n2, c on n2"),
        ("3s", "why both",                "needs matlab"),
        ("4s", "finish a",                "both on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_wide_job_gets_all_its_boxes_at_once() {
    check("2 2 2", "", &[
        ("0s", "submit a cpus=2 time=1h",               "a on n1"),
        ("1s", "submit bo/wide nodes=3 cpus=2 time=1h", ""),
        ("2s", "submit cy/b time=2h",                   ""),
        ("3s", "finish a",                              "wide on n1+n2+n3"),
        ("4s", "submit c nodes=4",                      "the cluster has 3 boxes for a job that needs 1 CPU on each of 4 boxes; ask for less, or allow more boxes"),
        ("5s", "finish wide",                           "b on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn features_exclusions_exclusive_use_and_resources_choose_the_box() {
    let policy = "resources.io.per_node = 10\nresources.db.total = 1\nnodes.N3 = { features = ['avx'], resources.io = 20 }";
    check("4 4 4", policy, &[
        ("0s", "submit a feature=avx",    "a on n3"),
        ("0s", "submit b exclude=n3,n1",  "b on n2"),
        ("0s", "submit c exclusive=true io=6", "c on n1"),
        ("0s", "submit d io=15 db=1",     "d on n3"),
        ("0s", "submit e io=6",           "e on n2"),
        ("0s", "submit f io=6",           ""),
        ("0s", "why f",                   "needs io"),
        ("0s", "submit g db=1",           ""),
        ("0s", "why g",                   "needs db"),
        ("0s", "submit h on=n1",          ""),
        ("0s", "why h",                   "needs CPUs"),
    ]);
}

#[test]
#[rustfmt::skip]
fn limits_bind_a_job_a_user_a_group_and_a_box() {
    check("4 4", "limit = { job.cpus = 3, user.jobs = 2, node.jobs = 3, '@students'.cpus = 3, user.submitted = 4 }", &[
        ("0s", "submit a cpus=4",          "the job alone would exceed the limit job.cpus = 3; ask for less"),
        ("0s", "submit a array=1-3",       "a on n1, a on n1"),
        ("0s", "why a",                    "limit user.jobs"),
        ("0s", "submit b array=1-2",       "this would exceed the limit user.submitted = 4, which counts unfinished tasks; wait for some, or cancel some"),
        ("0s", "submit sam/s array=1-2",   "s on n1, s on n2"),
        ("0s", "submit sue/t array=1-2",   "t on n2"),
        ("0s", "why t",                    "limit @students.cpus"),
        ("0s", "submit bo/u on=n1",        ""),
        ("0s", "why u",                    "limit node.jobs"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_class_gives_priority_and_time_limits() {
    let policy = "class = [{ name = 'rush', when.named = true, priority = 1, max_time = '1h' }, { name = 'rest', default_time = '2h' }]";
    check("1", policy, &[
        ("0s", "submit a",                    "a on n1"),
        ("0s", "submit b time=1m",            ""),
        ("0s", "submit c class=rush time=2h", "the class rush allows a time limit of 1h; ask for less"),
        ("0s", "submit c class=rush",         ""),
        ("0s", "outlook c",                   "ana has 1; at 2h"),
        ("1m", "finish a",                    "c on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn jobs_that_have_been_short_go_first_whatever_their_limit() {
    check("2", "", &[
        ("0s",  "submit bo/b time=8h runs=1m",   "b on n1"),
        ("0s",  "submit cy/c time=4h runs=3h",   "c on n1"),
        ("4h",  "submit a cpus=2 time=1h",       "a on n1"),
        ("4h",  "submit cy/c2 cpus=2 time=4h",   ""),
        ("4h",  "submit bo/b2 cpus=2 time=8h",   ""),
        ("5h",  "finish a",                      "b2 on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn past_use_counts_until_it_fades() {
    for (idle_until, first) in [("2d", "c2 on n1"), ("300d", "b2 on n1")] {
        check("2 1", "", &[
            ("0s",       "submit bo/b cpus=2 time=1d runs=1d",  "b on n1"),
            ("0s",       "submit cy/c mem=1M time=1d runs=1d",  "c on n2"),
            (idle_until, "silence n2",                          ""),
            (idle_until, "submit a cpus=2",                     "a on n1"),
            (idle_until, "submit bo/b2 cpus=2 time=1d begin=1s", ""),
            (idle_until, "submit cy/c2 cpus=2 time=1d begin=2s", ""),
            (&format!("{idle_until}1h"), "finish a",            first),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn a_silent_box_gets_nothing_and_holds_up_nobody() {
    check("1 4", "", &[
        ("0s", "silence n2",         ""),
        ("0s", "submit wide cpus=4", ""),
        ("0s", "submit a",           "a on n1"),
        ("0s", "why wide",           "no box up that fits"),
        ("0s", "hear n2",            "wide on n2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn short_tasks_go_in_ranges_once_their_pace_is_known() {
    check("1 1", "", &[
        ("0s", "submit a array=1-200", "a on n1, a on n2"),
        ("0s", "finish a 10ms",        "a x70 on n1"),
        ("0s", "finish a 1ms",         "a x64 on n2"),
        ("0s", "finish a 900ms",       "a on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_throttle_holds_and_tasks_that_run_once_get_no_range() {
    check("4 4", "", &[
        ("0s", "submit a array=1-99%2 once", "a on n1, a on n1"),
        ("0s", "why a",                      "throttle of 2"),
        ("0s", "finish a 1ms",               "a on n1"),
    ]);
}

#[test]
fn a_job_is_leased_only_if_it_could_run_elsewhere() {
    let mut world = super::World::new("1 4", "");
    for words in ["", "cpus=2", "cpus=2 once"] {
        world.happen(&format!("submit a {words}"));
    }
    let leased: Vec<_> =
        world.lab.ledger.grants().map(|(_, grant)| grant.lease.is_some()).collect();
    assert_eq!(leased, [true, false, true]);
}

#[test]
#[rustfmt::skip]
fn cards_go_by_size_and_shares_go_together() {
    check("8/64G/3", "", &[
        ("0s", "submit a gpu_mem=12G cpus=1", "a on n1/1"),
        ("1s", "submit b gpu_share=4G",       "b on n1/0"),
        ("2s", "submit c gpu_share=4G",       "c on n1/0"),
        ("3s", "withhold n1 2",               ""),
        ("4s", "submit d gpu_share=4G",       ""),
        ("4s", "why d",                       "needs GPUs"),
        ("5s", "finish b",                    "d on n1/0"),
        ("6s", "submit e gpus=1",             ""),
        ("7s", "withhold n1 none",            "e on n1/2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_box_that_fails_what_succeeds_elsewhere_gets_one_trial_at_a_time_from_that_user() {
    check("2 2", "", &[
        ("0s",  "submit good array=1-2 on=n2", "good on n2, good on n2"),
        ("1s",  "finish good",                 ""),
        ("1s",  "submit busy on=n2",           "busy on n2"),
        ("2s",  "submit a array=1-99",         "a on n1, a on n1"),
        ("3s",  "fail a",                      "a on n1"),
        ("3s",  "fail a",                      "a on n1"),
        ("3s",  "fail a",                      ""),
        ("3s",  "fail a",                      ""),
        ("4s",  "submit bo/b runs=5s",         "b on n1"),
        ("63s", "",                            "a on n1"),
        ("64s", "fail a",                      ""),
        ("3m",  "",                            ""),
        ("184s", "",                           "a on n1"),
        ("186s", "finish a",                   "a on n1, a on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn jobs_that_fail_everywhere_cast_no_doubt_on_a_box() {
    check("1 1", "", &[
        ("0s", "submit a array=1-99 once", "a on n1, a on n2"),
        ("1s", "fail a", "a on n1"), ("1s", "fail a", "a on n2"),
        ("1s", "fail a", "a on n1"), ("1s", "fail a", "a on n2"),
        ("1s", "fail a", "a on n1"), ("1s", "fail a", "a on n2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_cannot_name_its_way_out_of_a_classs_limits() {
    let policy = "class = [{ name = 'short', when.max_time = '1h' }, { name = 'big', when.min_cpus = 2, max_time = '1d' }, { name = 'rest' }]";
    check("8", policy, &[
        ("0s", "submit a class=rest time=1m",        "a on n1"),
        ("0s", "submit b class=rest cpus=2",         "the job falls into the class big, which comes first and has limits of its own; leave out the class"),
        ("0s", "submit c exclusive=true time=2d",    "the class big allows a time limit of 1d; ask for less"),
    ]);
}

//! Jobs that give way: by the policy, in turns, or by hand.

use super::{check, example};

#[test]
#[rustfmt::skip]
fn cpus_are_borrowed_and_a_seat_takes_a_checkpoint() {
    check("4", &example("checkpoint"), &[
        ("0s",  "submit old array=1-3 matlab=1 time=1d", "old on n1, old on n1, old on n1"),
        ("1h",  "submit new matlab=1 time=1d",           "new on n1"),
        ("2h",  "submit sam/calc time=20m runs=5m",      "calc on n1 suspends old"),
        ("3h",  "",                                      "old resumes"),
        ("3h",  "submit sam/hw matlab=1 time=20m",       "hw evicts new"),
        ("3h",  "why hw",                                "job 4 gives way"),
        ("181m", "finish new",                           "hw on n1"),
        ("4h",  "finish hw",                             "new on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn no_job_is_suspended_for_its_seat_its_card_or_its_memory() {
    let policy = example("checkpoint").replace("on_preempt", "# on_preempt");
    check("4/4G/1", &policy, &[
        ("0s", "submit long cpus=4 mem=3G gpus=1 matlab=4", "long on n1/0"),
        ("1m", "submit sam/seat matlab=1 time=20m",         ""),
        ("1m", "submit sam/card gpus=1 time=20m",           ""),
        ("1m", "submit sam/big mem=2G time=20m",            ""),
        ("1m", "submit sam/small mem=1G time=20m",          "small on n1 suspends long"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_victim_is_the_cheapest_that_frees_what_is_short() {
    let policy = example("checkpoint").replace("on_preempt =", "on_preempt = 'requeue' #");
    check("8", &policy, &[
        ("0s", "submit seats matlab=3",           "seats on n1"),
        ("1h", "submit seat matlab=1",            "seat on n1"),
        ("2h", "submit youngest",                 "youngest on n1"),
        ("3h", "submit sam/hw matlab=1 time=20m", "hw evicts seat"),
        ("3h", "",                                "hw on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_gives_way_only_so_often() {
    let policy = example("checkpoint").replace("max_preemptions = 10", "max_preemptions = 2");
    check("1", &policy, &[
        ("0s", "submit long matlab=4",                   "long on n1"),
        ("1h", "submit sam/a time=20m runs=1m",          "a on n1 suspends long"),
        ("2h", "submit sam/b matlab=1 time=20m runs=1m", "long resumes, b evicts long"),
        ("3h", "submit sam/c time=20m",                  "b on n1, long on n1"),
        ("3h", "why c",                                  "needs CPUs"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_lends_a_quarter_of_its_limit_and_its_limit_stands_still() {
    check("1", &example("lend"), &[
        ("0s",  "submit long time=4h runs=4h",              "long on n1"),
        ("5m",  "submit bo/b array=1-9 time=25m runs=25m",  ""),
        ("10m", "",                                         "b on n1 suspends long"),
        ("35m", "",                                         "long resumes, b on n1 suspends long"),
        ("1h",  "",                                         "long resumes"),
        ("289m", "",                                        ""),
        ("290m", "",                                        "b on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn no_loan_moves_a_promise() {
    check("1", &format!("promise_after = '0s'\n{}", example("lend")), &[
        ("0s", "submit long time=4h runs=4h", "long on n1"),
        ("0s", "submit cy/next time=4h",      "next by 4h6s"),
        ("1h", "submit bo/b time=10m",        "b by 8h10s"),
        ("4h", "",                            "next on n1, b by 8h6s"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_lenders_later_end_counts_the_memory_that_it_keeps_with_what_it_lends() {
    check("2/1000M", &format!("promise_after = '0s'\n{}", example("lend")), &[
        ("0s", "submit long time=4h runs=4h",        "long on n1"),
        ("0s", "submit cy/next mem=550M time=4h",    "next by 4h6s"),
        ("1h", "submit bo/b cpus=2 time=10m runs=9m", "b by 8h10s"),
        ("4h", "",                                   "next on n1, b by 8h6s"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_burst_suspends_all_boxes_together() {
    check("2 2 2", &example("burst"), &[
        ("0s", "submit wide nodes=2 cpus=2",                         "wide on n1+n2"),
        ("0s", "submit a array=1-3",                                 "a on n3, a on n3"),
        ("1h", "submit bo/burst class=burst nodes=3 cpus=2 runs=10s", "burst on n3+n1+n2 suspends wide+a+a"),
        ("1h10s", "",                                                "wide resumes, a resumes, a resumes"),
    ]);
}

#[test]
#[rustfmt::skip]
fn jobs_take_turns_and_all_boxes_of_one_switch_together() {
    check("2 2", &example("time-slices"), &[
        ("0s",  "submit wide nodes=2 cpus=2 runs=25m", "wide on n1+n2"),
        ("1m",  "submit bo/b cpus=2 runs=15m",         ""),
        ("10m", "",                                    "b on n1 suspends wide"),
        ("20m", "",                                    "wide suspends b"),
        ("30m", "",                                    "b suspends wide"),
        ("35m", "",                                    "wide resumes"),
        ("40m", "state wide",                          "{Completed: 1}"),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_so_many_take_turns_and_only_if_they_fit_in_memory() {
    check("1/4G", &example("time-slices"), &[
        ("0s",  "submit a mem=1G",   "a on n1"),
        ("1s",  "submit big mem=4G", ""),
        ("2s",  "submit b mem=1G",   ""),
        ("3s",  "submit c mem=1G",   ""),
        ("4s",  "submit d mem=1G",   ""),
        ("20m", "",                  "b on n1 suspends a, c on n1 suspends b"),
        ("50m", "",                  "a suspends c, b suspends a, c suspends b"),
    ]);
}

#[test]
#[rustfmt::skip]
fn people_suspend_resume_and_requeue_with_no_policy() {
    check("1", "", &[
        ("0s", "submit a",             "a on n1"),
        ("0s", "submit bo/b mem=500M", ""),
        ("1m", "suspend a bo",         "job 1 belongs to ana; only that user or an administrator may do this"),
        ("1m", "suspend a ana",        "b on n1"),
        ("2m", "resume a",             ""),
        ("3m", "finish b",             "a resumes"),
        ("4m", "requeue a",            ""),
        ("4m", "",                     "a on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn jobs_that_each_hold_a_little_memory_do_not_wait_for_each_other() {
    check("2", "", &[
        ("0s", "submit a cpus=2", "a on n1"),
        ("0s", "submit b cpus=2", ""),
        ("1m", "suspend a",       "b on n1"),
        ("2m", "suspend b",       ""),
        ("3m", "resume a",        "a resumes"),
        ("3m", "resume b",        ""),
        ("4m", "finish a",        "b resumes"),
    ]);
    check("2", &example("lend"), &[
        ("0s", "submit long cpus=2 time=9h", "long on n1"),
        ("1h", "submit bo/b time=1m",        "b on n1 suspends long"),
        ("1h", "suspend b bo",               "long resumes"),
    ]);
}

#[test]
#[rustfmt::skip]
fn jobs_do_not_requeue_each_other_nor_undo_an_administrators_suspension() {
    check("1", "[[class]]\nname = 'all'\npreempts = ['all']\non_preempt = 'requeue'", &[
        ("0s", "submit a time=5m", "a on n1"),
        ("1m", "submit b time=5m", ""),
    ]);
    check("4", &example("checkpoint"), &[
        ("0s", "submit long matlab=4",        "long on n1"),
        ("1m", "suspend long",                ""),
        ("2m", "submit hw matlab=1 time=20m", ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_that_has_given_way_does_not_expire() {
    check("4", &example("checkpoint"), &[
        ("0s", "submit long matlab=4 time=2h deadline=3h",  "long on n1"),
        ("90m", "submit hw matlab=1 time=20m runs=5m",      "hw evicts long"),
        ("2h", "",                                          "hw on n1, long on n1"),
    ]);
}

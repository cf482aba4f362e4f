//! Jobs that say what they are worth.

use super::{check, example};

#[test]
#[rustfmt::skip]
fn the_order_earns_the_most_and_not_the_most_at_once() {
    check("1", &example("value"), &[
        ("0s", "submit busy time=1h runs=1h",                          "busy on n1"),
        ("1s", "submit plain time=1h runs=1h",                         ""),
        ("2s", "submit bo/rich value=500 time=1h runs=1h",             ""),
        ("3s", "submit cy/due value=50 deadline=150m time=1h runs=1h", ""),
        ("4s", "submit di/late value=9 deadline=150m time=1h runs=1h", ""),
        ("4h", "state late",                "due on n1, late expires, rich on n1, plain on n1, {Expired: 1}"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_cost_of_waiting_counts_for_the_time_that_a_job_takes() {
    check("1", &example("value"), &[
        ("0s", "submit busy time=1h runs=1h",                  "busy on n1"),
        ("1s", "submit bo/long wait_cost=20 time=9h runs=9h",  ""),
        ("2s", "submit cy/short wait_cost=5 time=1h runs=1h",  ""),
        ("2h", "",                                             "short on n1, long on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_expires_when_its_wait_has_eaten_its_value_under_any_order() {
    check("1", "", &[
        ("0s", "submit busy",                   "busy on n1"),
        ("0s", "submit a value=10 wait_cost=5", ""),
        ("2h", "",                              ""),
        ("2h1s", "",                            "a expires"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_budget_is_staked_given_back_and_earned_again() {
    check("1", &example("value"), &[
        ("0s",  "submit a value=600", "a on n1"),
        ("0s",  "submit b value=600", "the job would stake 600 of your budget, which has 400 left; give a lower --value or --wait-cost, or wait for it to fill"),
        ("0s",  "submit c value=400", ""),
        ("0s",  "cancel c",           ""),
        ("0s",  "submit d value=400", ""),
        ("5d",  "submit e value=600", ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_an_administrator_puts_a_job_first() {
    check("1", "", &[
        ("0s", "submit a array=1-9 time=1m", "a on n1"),
        ("1s", "submit thesis time=3d",      ""),
        ("2s", "jump thesis ana",            "only an administrator may do this: use sudo, or ask a user in the policy's `admins`"),
        ("2s", "jump thesis root",           ""),
        ("1m", "finish a",                   "thesis on n1"),
    ]);
}

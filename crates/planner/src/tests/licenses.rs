//! Seats that a license server counts too.

use super::{check, example};

const PROBED: &str = "[licenses.matlab]\nprobe.command = ['lmstat']\n";

#[test]
#[rustfmt::skip]
fn a_seat_is_counted_once_whether_or_not_the_server_has_seen_it() {
    check("8", PROBED, &[
        ("0s", "submit a array=1-9 matlab=1",          ""),
        ("0s", "why a",                                "no matlab seats for now"),
        ("1s", "server matlab 3 bo@desk",              "a on n1, a on n1"),
        ("2s", "server matlab 3 bo@desk",              ""),
        ("3s", "server matlab 3 bo@desk ana@n1",       ""),
        ("4s", "server matlab 3 ana@n1 ana@n1",        "a on n1"),
        ("5s", "why a",                                "needs matlab"),
        // One that has ended needs no probe to be free.
        ("6s", "finish a",                             "a on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_seat_that_its_user_had_before_the_job_is_not_the_jobs() {
    check("8", PROBED, &[
        ("0s", "server matlab 2 ana@n1",        ""),
        ("0s", "submit a array=1-9 matlab=1",   "a on n1"),
        ("1s", "server matlab 2 ana@n1",        ""),
        ("2s", "server matlab 2 ana@n1 ana@n1", ""),
        ("3s", "outlook a",                     "ana has 1; outside rota has 1; at 1d"),
    ]);
}

#[test]
#[rustfmt::skip]
fn desktops_keep_their_seats_and_a_dead_server_holds_only_licensed_jobs() {
    check("2 2 2", &example("matlab"), &[
        ("0s", "server matlab 4 cy@desk",          ""),
        ("0s", "submit a array=1-2 matlab=1",      "a on n1, a on n1"),
        ("1s", "submit bo/b matlab=1",             "b on n2"),
        ("2s", "submit di/d matlab=1",             ""),
        ("2s", "why d",                            "needs matlab"),
        // Her second one on that box takes no seat.
        ("3s", "submit bo/again matlab=1",         "again on n2"),
        ("4s", "server matlab down",               ""),
        ("5s", "finish a",                         ""),
        ("5s", "finish a",                         ""),
        ("5s", "why d",                            "no matlab seats for now"),
        ("6s", "submit plain",                     "plain on n1"),
        ("7s", "server matlab 4 cy@desk bo@n2",    "d on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_goes_where_its_user_has_a_seat_already() {
    check("2 4 8", &example("matlab"), &[
        ("0s", "server matlab 9 ana@n3", ""),
        ("0s", "submit a matlab=1",      "a on n3"),
        ("0s", "submit bo/b matlab=1",   "b on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_lost_race_costs_nothing_and_is_not_run_again_at_once() {
    check("2", &example("matlab"), &[
        ("0s",  "server matlab 4",   ""),
        ("0s",  "submit a matlab=1", "a on n1"),
        ("1s",  "denied a",          ""),
        ("2s",  "why a",             "no matlab seats for now"),
        ("16s", "",                  "a on n1"),
        ("17s", "denied a",          ""),
        ("32s", "",                  "a on n1"),
        ("33s", "denied a",          ""),
        ("48s", "",                  "a on n1"),
        ("49s", "denied a",          ""),
        ("64s", "",                  "a on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn stata_counts_its_users() {
    check("8", &example("stata"), &[
        ("0s", "submit a array=1-2 stata=1", "a on n1, a on n1"),
        ("0s", "submit bo/b stata=1",        "b on n1"),
        ("0s", "submit cy/c stata=1",        ""),
        ("1m", "finish a",                   ""),
        ("2m", "finish a",                   "c on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_license_can_belong_to_boxes_and_admit_one_user_on_each() {
    check("4 4 4", "[licenses.cad]\ntotal = 9\non = ['n2', 'n3']\none_user_per_box = true", &[
        ("0s", "submit a array=1-2 cad=1", "a on n2, a on n2"),
        ("0s", "submit bo/b cad=1",        "b on n3"),
        ("0s", "submit cy/c cad=1",        ""),
        ("0s", "why c",                    "no cad seats for now"),
        ("1m", "finish b",                 "c on n3"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_seat_can_be_shared_though_none_is_left_for_desktops() {
    check("2", &example("matlab"), &[
        ("0s", "server matlab 2",                ""),
        ("0s", "submit a matlab=1",              "a on n1"),
        ("1s", "server matlab 2 ana@n1 bo@desk", ""),
        ("2s", "submit cy/c matlab=1",           ""),
        ("2s", "submit b matlab=1",              "b on n1"),
    ]);
}

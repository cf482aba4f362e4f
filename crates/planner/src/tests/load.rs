//! Resources that are measured.

use super::{check, example};

#[test]
#[rustfmt::skip]
fn jobs_whose_load_begins_late_do_not_crowd_one_box() {
    check("8 8", &example("disk-load"), &[
        ("0s",  "submit a array=1-4 io=60", ""),
        ("0s",  "why a",                    "load on io"),
        ("0s",  "load n1 0",                "a on n1"),
        ("0s",  "load n2 0",                "a on n2"),
        ("1m",  "submit plain",             "plain on n1"),
        ("2m",  "load n1 70",               ""),
        ("2m",  "load n2 70",               ""),
        ("1h",  "why a",                    "load on io"),
        // The claim has faded, so only what is measured counts.
        ("1h",  "load n2 30",               "a on n2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_claim_that_no_load_follows_fades() {
    check("8", &example("disk-load"), &[
        ("0s",   "load n1 0",                ""),
        ("0s",   "submit a array=1-2 io=80", "a on n1"),
        ("7m",   "",                         ""),
        ("7m40s", "",                        "a on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_default_claim_keeps_all_jobs_off_a_busy_box() {
    check("2 8", "[resources.io]\nper_node = 50\nprobe = 'cpu-busy'\ndefault = 0", &[
        ("0s", "load n1 90", ""),
        ("0s", "load n2 10", ""),
        ("0s", "submit a",   "a on n2"),
    ]);
}

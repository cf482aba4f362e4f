//! The problems that the policies in `deploy` solve.

use super::{World, check, example, time};

#[test]
#[rustfmt::skip]
fn long_jobs_leave_a_seat_for_coursework() {
    check("8", &example("seats-for-coursework"), &[
        ("0s", "submit long array=1-9 matlab=1 time=1d", "long on n1, long on n1, long on n1"),
        ("1h", "why long",                               "limit total.matlab"),
        ("1h", "submit sam/hw matlab=1 time=20m",        "hw on n1"),
    ]);
}

/// Returns how many slots the newcomer has after each start, until it has nothing left in the queue.
fn newcomer(boxes: &str, first: &str, second: &str, arrives: &str) -> Vec<usize> {
    let mut world = World::new(boxes, &example("fair-share"));
    // One by one, so that slots free up one by one.
    for second in 0..8 {
        world.advance(time(&format!("{second}s")));
        world.happen(&format!("submit ana/a {first}"));
    }
    (8..500).for_each(|_| _ = world.submit("ana/a", first).unwrap());
    world.settle();
    world.advance(time(arrives));
    (0..20).for_each(|_| _ = world.submit("bo/b", second).unwrap());
    world.settle();
    let mut slots = Vec::new();
    while world.lab.ledger.jobs().any(|job| job.owner() == "bo" && job.grants.is_empty()) {
        let before = world.lab.ledger.last_grant_id();
        world.advance(world.next_event().unwrap());
        let grants = world.lab.ledger.grants().filter(|(_, grant)| &*grant.shape.user == "bo");
        slots.extend((world.lab.ledger.last_grant_id() > before).then_some(grants.count()));
    }
    slots
}

#[test]
fn a_newcomer_gets_the_next_slot_and_then_half_of_them() {
    for (first, second, arrives) in [
        ("runs=1m", "runs=10m", "5m30s"),
        ("time=2m runs=1m", "time=1d runs=10m", "5m30s"),
        ("runs=5h", "runs=10m", "30m"),
        ("time=6h runs=5h", "time=11m runs=10m", "30m"),
        ("runs=2h", "runs=3h", "3d30m"),
        ("time=3h runs=2h", "time=4h runs=3h", "3d30m"),
        ("time=3h runs=2h", "runs=1m", "3d30m"),
    ] {
        let slots = newcomer("4 4", first, second, arrives);
        // The newcomer's jobs may be so short that they follow each other in one slot.
        let settled = slots.iter().position(|slots| *slots == 4).unwrap_or(slots.len());
        assert!(slots[0] == 1 && slots[..settled].is_sorted(), "{first}: {slots:?}");
        assert!(slots[settled..].iter().all(|slots| *slots == 4), "{first}: {slots:?}");
        assert!(
            settled == 3 || second.ends_with("runs=1m") || first.ends_with("runs=5h"),
            "{first}: {slots:?}"
        );
    }
}

#[test]
fn the_only_card_goes_to_each_in_turn() {
    for (first, arrives) in
        [("runs=1m", "5m30s"), ("runs=2h", "3d30m"), ("time=3h runs=2h", "3d30m")]
    {
        let slots =
            newcomer("8/8G/1", &format!("gpus=1 {first}"), "gpus=1 time=4h runs=3h", arrives);
        assert_eq!(slots, [[1, 0].repeat(19), vec![1]].concat(), "{first}");
    }
}

#[test]
fn a_flood_does_not_shut_a_newcomer_out_of_a_corner_of_the_cluster() {
    let slots = newcomer("4 32", "on=n1 time=2m runs=1m", "on=n1 time=1d runs=10m", "5m30s");
    assert!(slots[0] == 1 && slots[1..].iter().all(|slots| *slots == 2), "{slots:?}");
}

#[test]
fn weights_divide_the_slots() {
    let mut world = World::new("6", "share.weights.'@students' = 2");
    world.submit("ana/a", "array=1-20").unwrap();
    world.happen("submit sam/s array=1-20");
    assert_eq!(world.seen.iter().filter(|start| start.starts_with('s')).count(), 4);
}

#[test]
#[rustfmt::skip]
fn interactive_jobs_start_at_once_and_a_wide_jobs_promise_stays() {
    check("4 4 4", &example("interactive-and-wide"), &[
        ("0s",  "submit a array=1-5 cpus=2 time=3h",      "a on n1, a on n2, a on n2, a on n3, a on n3"),
        ("0s",  "submit cy/c time=1m",                    ""),
        ("0s",  "why c",                                  "room kept for interactive"),
        ("0s",  "cancel c",                               ""),
        ("1m",  "submit bo/wide nodes=2 cpus=4 time=1h",  "wide by 3h6s"),
        ("1h",  "finish a",                               ""),
        ("1h",  "finish a",                               ""),
        ("170m", "submit sam/i attached time=1h",         "i on n1"),
        ("170m", "submit sue/j attached",                 "j on n1"),
        ("170m", "submit sid/k attached",                 ""),
        ("170m", "why k",                                 "limit total.jobs"),
        ("170m", "submit cy/d cpus=2 time=1d",            "d on n1"),
        ("3h",  "finish a",                               ""),
        ("3h",  "finish a",                               ""),
        ("3h",  "finish a",                               "wide on n2+n3"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_too_wide_to_leave_the_room_takes_it_at_its_promised_time() {
    check("4 4", &example("interactive-and-wide"), &[
        ("0s",   "submit a cpus=4 time=3h",                "a on n2"),
        ("1m",   "submit bo/wide nodes=2 cpus=4 time=1h",  "wide by 3h6s"),
        ("1h",   "submit sam/i attached runs=1h",          "i on n1"),
        ("150m", "submit sue/j attached",                  ""),
        ("150m", "submit sid/k attached time=20m runs=5m", "k on n1"),
        ("3h",   "finish a",                               "wide on n1+n2"),
        ("4h",   "finish wide",                            "j on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_big_memory_job_leaves_its_cpus_to_jobs_that_fit_beside_it() {
    check("8/64G 4/8G", &example("memory"), &[
        ("0s", "submit small array=1-3 mem=2G", "small on n2, small on n2, small on n2"),
        ("0s", "submit bo/big mem=58G",         "big on n1"),
        ("0s", "submit more array=1-9 mem=2G",  "more on n2, more on n1, more on n1, more on n1"),
        ("0s", "why more",                      "needs memory"),
        ("0s", "submit cy/plain",               ""),
        ("0s", "why plain",                     "needs memory"),
    ]);
}

#[test]
fn whoever_has_the_only_card_still_gets_cpus() {
    let mut world = World::new("9/9G/1", "");
    world.happen("submit bo/card gpus=1 cpus=1");
    world.submit("ana/a", "array=1-500").unwrap();
    world.happen("submit bo/b array=1-20");
    assert!(
        world.seen.iter().filter(|start| start.starts_with('b')).count() >= 3,
        "{:?}",
        world.seen
    );
}

#[test]
#[rustfmt::skip]
fn a_job_that_waits_for_another_box_does_not_leave_a_newcomer_to_the_flood() {
    check("2 4", "", &[
        ("0s", "submit cy/busy cpus=4 time=3d",   "busy on n2"),
        ("1s", "submit a array=1-500 time=1h",    "a on n1, a on n1"),
        ("2s", "submit di/big cpus=4 time=1h",    ""),
        ("3s", "submit bo/pair cpus=2 time=9h",   ""),
        ("1m", "finish a",                        ""),
        ("2m", "finish a",                        "pair on n1"),
    ]);
}

#[test]
fn a_user_at_a_limit_books_no_more_than_a_share() {
    let mut world = World::new("8", "limit.user.jobs = 1");
    (0..100).for_each(|_| _ = world.submit("ana/a", "cpus=4 time=3d").unwrap());
    world.settle();
    world.advance(time("49h"));
    assert_eq!(world.lab.ledger.bookings().count(), 1);
}

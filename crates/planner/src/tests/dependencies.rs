use super::{World, check};

#[test]
#[rustfmt::skip]
fn each_kind_of_dependency_waits_for_its_own_milestone() {
    check("8", "", &[
        ("0s", "submit a begin=1m",                "" ),
        ("0s", "submit ok after=ok:1",             ""),
        ("0s", "submit stays after=ok:1 stay",     ""),
        ("0s", "submit failed after=failed:1",     ""),
        ("0s", "submit any after=any:1",           ""),
        ("0s", "submit started after=started:1",   ""),
        ("0s", "submit either after=ok:1?ok:6",    ""),
        ("0s", "submit next after=ok:2",           ""),
        ("0s", "why a",                            "before its start time"),
        ("0s", "why ok",                           "after job 1"),
        ("1m", "",                                 "a on n1, started on n1"),
        ("2m", "fail a",                           "failed on n1, any on n1"),
        ("2m", "state ok",                         "{Cancelled: 1}"),
        ("2m", "state next",                       "{Cancelled: 1}"),
        ("2m", "why stays",                        "dependency on job 1 failed"),
        ("3m", "finish started",                   "either on n1"),
        ("4m", "edit stays after=any:7",           "a job can depend only on earlier jobs"),
        ("4m", "edit stays after=none",            "stays on n1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn arrays_follow_each_other_task_by_task() {
    check("8", "", &[
        ("0s", "submit a array=1-3",               "a on n1, a on n1, a on n1"),
        ("0s", "submit b array=2-4 after=each:1",  ""),
        ("0s", "submit c after=ok:1_2",            ""),
        ("1m", "finish a",                         ""),
        ("2m", "finish a",                         "b on n1, c on n1"),
        ("2m", "state b",                          "{Pending: 2, Running: 1}"),
        ("3m", "fail a",                           ""),
        ("3m", "state b",                          "{Running: 1, Cancelled: 2}"),
    ]);
}

#[test]
#[rustfmt::skip]
fn singletons_of_one_user_and_name_run_one_at_a_time() {
    check("8", "", &[
        ("0s", "submit a name=x",                     "a on n1"),
        ("0s", "submit b name=x after=singleton",     ""),
        ("0s", "submit c name=x after=singleton",     ""),
        ("0s", "submit d name=y after=singleton",     "d on n1"),
        ("0s", "submit bo/e name=x after=singleton",  "e on n1"),
        ("1m", "cancel b",                            ""),
        ("1m", "why c",                               "after job 1"),
        ("2m", "fail a",                              "c on n1"),
    ]);
}

#[test]
fn one_failure_ends_a_chain_of_any_length() {
    let mut world = World::new("1", "");
    world.happen("submit first");
    (1..20_000).for_each(|last| _ = world.submit("next", &format!("after={last}")).unwrap());
    world.happen("fail first");
    assert_eq!(world.lab.ledger.jobs().count(), 0);
}

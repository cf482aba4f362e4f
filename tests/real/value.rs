//! Jobs that say what they are worth.

use crate::lab::{GATE, Lab};
use crate::run::Run;

#[test]
fn jobs_start_by_their_worth_or_expire_and_a_jump_is_public() {
    let lab = Lab::of(3);
    lab.example("value", &[]);
    let submit = |name: &str, options: &str| {
        lab.submit(
            2,
            &format!("--on n1 --cpus 2 {options}"),
            &format!("echo {name} >> order; {GATE}"),
        )
    };
    submit("first", "");
    lab.await_lines("order", 1);
    let plain = submit("plain", "");
    let jobs = [
        submit("cheap", "--value 10"),
        submit("dear", "--value 500"),
        submit("thesis", "--time 3d"),
    ];
    let late = submit("late", "--value 400 --time 1m --deadline +62s");
    lab.rota(1, "submit --value 200 -- true").fails(2, "of your budget, which has 90");
    lab.rota(3, &format!("jump {} --reason 'due at noon'", jobs[2])).ok();

    lab.kill_leader(3);
    assert_eq!(lab.ended(1, &late)["state"], "expired");
    assert!(lab.rota(1, "share --json").json()[0]["budget"].as_f64() >= Some(490.0));
    lab.await_why(&jobs[2], "due at noon");
    lab.open_gate();
    lab.rota(1, &format!("wait {plain} {}", jobs.join(" "))).ok();
    assert_eq!(lab.await_lines("order", 5), ["first", "thesis", "dear", "cheap", "plain"]);
    assert_eq!(lab.job(1, &jobs[2])["jump"]["reason"], "due at noon");
}

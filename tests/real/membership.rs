//! Boxes come, go, move and get reinstalled.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::hardware::NEEDS;
use crate::lab::{GATE, Lab, number, wrap};
use crate::run::{Run, is_alive, must_skip, until};

#[test]
fn boxes_that_stop_one_by_one_leave_the_last_a_quorum() {
    let lab = Lab::of(5);
    assert!(lab.rota(1, "status").ok().contains("Any 2 more boxes may fail"));
    for node in 1..=4 {
        lab.end(node, Signal::SIGTERM);
        lab.rota(5, "run -- true").ok();
    }
    assert!(lab.rota(5, "status").ok().contains("The queue depends on n5."));
    (1..=4).for_each(|node| lab.start(node, ""));
    lab.await_health(5);
}

#[test]
fn boxes_that_stop_together_leave_the_last_a_quorum() {
    let lab = Lab::of(3);
    (1..=2).for_each(|node| lab.signal(node, Signal::SIGTERM));
    (1..=2).for_each(|node| lab.await_exit(node, ""));
    lab.rota(3, "run -- true").ok();
}

#[test]
fn a_restart_of_one_of_three_leaves_no_single_box_to_depend_on() {
    let lab = Lab::of(3);
    lab.end(1, Signal::SIGTERM);
    let leader = lab.leader(2);
    lab.kill(leader);
    lab.start(1, "");
    lab.rota(1, "submit --hold -- true").ok();
}

#[test]
fn after_all_stop_at_once_any_majority_is_a_quorum() {
    let lab = Lab::of(5);
    (1..=5).for_each(|node| lab.signal(node, Signal::SIGTERM));
    (1..=5).for_each(|node| lab.await_exit(node, ""));
    (2..=4).for_each(|node| lab.start(node, ""));
    lab.rota(3, "submit --hold -- true").ok();
}

#[test]
fn a_voter_that_stays_away_is_replaced() {
    let lab = Lab::of(3);
    lab.join(4, 1);
    lab.kill(3);
    assert!(lab.rota(1, "status").ok().contains("voter"));
    lab.await_voters(1, &[1, 2, 4]);
    lab.kill(1);
    lab.rota(2, "run -- true").ok();
    lab.start(3, "");
    until("the old voter to be back", || lab.node(3, 3)["state"] == "up");
}

#[test]
fn administrators_prefer_and_bar_voters() {
    let lab = Lab::of(2);
    assert_eq!(lab.status(2)["depends_on"], json!(["n1"]));
    lab.policy("[voters]\nprefer = ['n2']");
    lab.await_voters(1, &[2]);
    (3..=4).for_each(|node| lab.join(node, 1));
    lab.policy("[voters]\nbar = ['n2']");
    lab.await_voters(1, &[1, 3, 4]);
    until("another to lead", || lab.leader(1) != 2);
}

#[test]
fn a_drained_node_finishes_its_jobs_and_gets_no_more() {
    let lab = Lab::of(1);
    let running = lab.submit(1, "", &format!("echo >> started; {GATE}"));
    lab.await_lines("started", 1);
    lab.rota(1, "node drain N1 --reason 'new fan'").ok();
    let waiting = lab.submit(1, "", "true");
    lab.open_gate();
    assert_eq!(lab.ended(1, &running)["state"], "completed");
    assert_eq!(
        (&lab.node(1, 1)["state"], &lab.job(1, &waiting)["state"]),
        (&json!("drained"), &json!("pending"))
    );
    assert!(lab.rota(1, "status").ok().contains("n1: drained: new fan"));
    lab.rota(1, "node resume n1").ok();
    assert_eq!(lab.ended(1, &waiting)["state"], "completed");
    lab.rota(1, "node remove n1").fails(2, "the last node");
    lab.rota(1, "node drain n9").fails(2, "no node named n9");
}

#[test]
fn a_removed_node_gives_up_its_jobs_and_is_told_how_to_return() {
    let lab = Lab::of(3);
    let job = lab.submit(1, "", &format!("echo $$ >> pids; {GATE}"));
    let pid = lab.await_lines("pids", 1)[0].parse().unwrap();
    assert_eq!((number(&lab.job(1, &job)["node"]), lab.leader(1)), (1, 1));
    lab.rota(2, "node remove n1").ok();
    assert_eq!(lab.node(2, 1)["state"], "retiring");
    assert!(is_alive(pid));
    lab.rota(2, "node remove n1 --now").ok();
    lab.await_exit(1, "start it with --join");
    lab.await_lines("pids", 2);
    assert!(!is_alive(pid));
    lab.up(1, "").fails(2, "was removed");
    lab.join(1, 2);
    lab.await_health(3);

    lab.kill(1);
    lab.rota(2, "node remove n1").ok();
    until("the node to be gone", || lab.node(2, 1).is_null());
    lab.start(1, "");
    lab.await_exit(1, "was removed");
}

#[test]
fn a_reinstalled_box_takes_its_old_place() {
    let lab = Lab::of(3);
    lab.rota(1, "node drain n3 --reason kept").ok();
    lab.kill(3);
    lab.wipe(3);
    lab.join(3, 1);
    until("the box to vote", || lab.node(1, 3)["voter"] == true);
    assert_eq!(lab.node(1, 3)["reason"], "drained: kept");

    let join = format!("--name n3 --join {}", lab.rota(1, "invite").ok());
    lab.up(4, &join).fails(1, "choose another with --name");
    lab.kill(3);
    lab.up(4, &join).fails(1, "add --replace");
    lab.start(4, &format!("{join} --replace"));
    lab.start(3, "");
    lab.await_exit(3, "another took its place");
    lab.rota(1, "node resume n3").ok();
    lab.await_health(3);
}

#[test]
fn a_wiped_box_that_starts_alone_is_told_how_to_rejoin() {
    let lab = Lab::of(3);
    lab.kill(3);
    lab.wipe(3);
    lab.start(3, "");
    until("the advice", || lab.rota(3, "status").ok().contains("a node of another cluster calls"));
    until("the old node to be down", || lab.node(1, 3)["state"] == "down");
}

#[test]
fn a_copy_of_a_folder_never_speaks_as_the_original() {
    let lab = Lab::of(3);
    Command::new("cp").arg("-a").args([lab.dir(3), lab.dir(4)]).outcome();
    lab.up(4, "").fails(2, "is a copy");
    lab.join(4, 1);
    lab.await_health(4);
}

#[test]
fn a_node_keeps_its_identity_under_a_new_name_address_and_size() {
    let lab = Lab::of(3);
    lab.kill(3);
    lab.start(3, "--name n2");
    lab.await_exit(3, "already has a node named n2");
    lab.start_with(3, &mut lab.rota(3, "up"));
    lab.await_health(3);

    lab.kill(3);
    lab.start(3, &format!("--name n7 --cpus 7 --listen {}", lab.address(7)));
    lab.await_voters(1, &[1, 2, 7]);
    assert_eq!(lab.rota(1, "run --cpus 7 -- printenv ROTA_NODE").ok(), "n7");
}

#[test]
fn the_cluster_forms_again_when_every_address_has_changed() {
    let lab = Lab::of(3);
    (1..=3).for_each(|node| lab.kill(node));
    (1..=3).for_each(|node| lab.start(node, &format!("--listen {}", lab.address(node + 10))));
    lab.await_health(3);
}

#[test]
fn one_given_address_does_where_broadcasts_do_not_pass() {
    if must_skip("the test of new addresses", NEEDS) {
        return;
    }
    let lab = Lab::of_boxes(3);
    let hardware = lab.hardware.as_ref().unwrap();
    let addresses =
        || (1..=3).map(|node| lab.node(1, node)["addresses"].clone()).collect::<Vec<_>>();
    // A second interface, with the same address on every box, as Docker makes.
    (1..=3).for_each(|node| {
        hardware.renumber(node, 1);
        hardware.shell(
            node,
            "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0",
        );
    });
    let expected = [1, 2, 3].map(|node| json!([format!("10.0.1.{node}:7682"), "172.17.0.1:7682"]));
    until("the running nodes to find each other", || addresses() == expected);

    for node in 1..=3 {
        lab.kill(node);
        hardware.renumber(node, 2);
        hardware.shell(node, "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c udp dport 7683 drop'");
    }
    (1..=3).for_each(|node| lab.start(node, "--peer 10.0.2.2"));
    lab.await_health(3);
}

#[test]
fn a_clock_that_is_years_off_is_named_and_does_no_harm() {
    if must_skip("the test of clocks", &["faketime"]) {
        return;
    }
    let lab = Lab::of(3);
    lab.kill(1);
    // `faketime` itself would stay between the test and the daemon.
    let library = Command::new("faketime").args(["now", "printenv", "LD_PRELOAD"]).ok();
    let mut skewed = Command::new("env");
    skewed.args([
        &format!("LD_PRELOAD={library}"),
        "FAKETIME=+3650d",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
        "FAKETIME_DISABLE_SHM=1",
    ]);
    lab.start_with(1, &mut wrap(skewed, &lab.up(1, "")));
    lab.await_health(3);
    let invitation = lab.rota(1, "invite").ok();
    // The skewed box must lead, so the others take turns at dying until it does.
    until("the skewed box to lead", || {
        let leader = lab.leader(1);
        if leader != 1 {
            lab.kill(leader);
            lab.leader(1);
            lab.start(leader, "");
            lab.await_health(3);
        }
        lab.leader(1) == 1
    });
    let (status, offset) =
        (lab.rota(1, "status").ok(), lab.node(2, 1)["clock_offset_seconds"].as_i64());
    assert!(status.contains("n1: its clock is 36") && status.contains(" ahead"), "{status}");
    assert!((offset.unwrap() - 3650 * 86_400).abs() < 5, "{status}");
    println!("{status}");
    let job = lab.submit(3, "--wait --time 1m", "true");
    let submitted: jiff::Timestamp =
        lab.job(3, &job)["submitted_at"].as_str().unwrap().parse().unwrap();
    assert!((jiff::Timestamp::now().as_second() - submitted.as_second()).abs() < 60);
    lab.start(4, &format!("--join {invitation}"));
}

//! Each mistake gets one message with the remedy, and changes nothing.

use serde_json::json;

use crate::lab::Lab;
use crate::run::{Run, until};

#[test]
fn a_bad_request_changes_nothing() {
    let lab = Lab::of(1);
    let policy = "[licenses.matlab]\ntotal = 2";
    lab.policy(policy);
    lab.write("bad.toml", "[licenses.matlab]\ntotl = 3");
    for (command, message) in [
        ("submit --cpus 3 -- true", "the largest, n1, has 2 CPUs"),
        ("submit --mem 1T -- true", "ask for less"),
        ("submit --license comsol -- true", "no license comsol (it has matlab)"),
        ("submit --license matlab:3 -- true", "the policy has 2"),
        ("submit --mem lots -- true", "4G"),
        ("submit --time soon -- true", "not a duration"),
        ("submit --array 9-1 -- true", "9-1"),
        ("submit missing.sh", "put `--` before a command"),
        ("policy apply bad.toml", "line 2, key licenses.matlab.totl"),
        ("cancel 99", "there is no job 99"),
        ("wait 99", "there is no job 99"),
    ] {
        lab.rota(1, command).fails(2, message);
    }
    assert_eq!(lab.rota(1, "jobs --all --json").json(), json!([]));
    assert_eq!(lab.rota(1, "policy show").ok(), policy);
}

#[test]
fn a_node_needs_a_free_folder_and_port_and_a_command_needs_a_node() {
    let lab = Lab::of(1);
    lab.up(1, &format!("--listen {}", lab.address(2))).fails(1, "already running");
    lab.up(2, &format!("--listen {}", lab.address(1))).fails(1, "another port with --listen");
    assert!(!lab.dir(2).exists());
    lab.write("thesis.tex", "");
    lab.up(2, "--dir .").fails(1, "holds thesis.tex");
    lab.rota(2, "jobs").fails(3, "start one with `rota up`");
    lab.kill(1);
    lab.rota(1, "submit -- true").fails(3, "start one with `rota up`");
}

#[test]
fn a_node_without_a_valid_invitation_is_refused() {
    let lab = Lab::of(1);
    let invitation = lab.rota(1, "invite").ok();
    let join = |invitation: &str| lab.up(2, &format!("--join {invitation}"));
    join(&invitation[..invitation.len() - 1]).fails(2, "not a whole invitation");

    let mut forged: rota_node::Invitation = invitation.parse().unwrap();
    forged.secret = vec![0; 16].into();
    join(&forged.to_string()).fails(1, "wrong or has expired");

    let (brief, issued) = (lab.rota(1, "invite --expires 1s").ok(), std::time::Instant::now());
    until("the invitation to expire", || issued.elapsed().as_secs() >= 1);
    join(&brief).fails(1, "wrong or has expired");

    lab.start(3, "");
    let mut foreign: rota_node::Invitation = lab.rota(3, "invite").ok().parse().unwrap();
    foreign.addresses = forged.addresses;
    join(&foreign.to_string()).fails(1, "another cluster");
    lab.up(2, &format!("--name n1 --join {invitation}")).fails(1, "already has a node named n1");
    assert_eq!(lab.status(1)["nodes"].as_array().unwrap().len(), 1);
    assert!(!lab.dir(2).exists());

    for _ in 0..2 {
        lab.start(2, &format!("--join {invitation}"));
        assert_eq!(lab.status(2)["nodes"].as_array().unwrap().len(), 2);
        lab.kill(2);
    }
    assert!(!lab.log(1).contains(&invitation) && !lab.log(2).contains(&invitation));
}

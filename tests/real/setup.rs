//! Setting a lab up: invitations, the service, and `rota doctor`.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::Uid;

use crate::hardware::NEEDS;
use crate::lab::{Lab, wrap};
use crate::run::{Run, must_skip, until};
use crate::users::{OWNER, by};

/// It runs the unit's own command.
const SYSTEMCTL: &str = r#"case $2 in
enable) eval "$(sed -n 's/^ExecStart=//p' systemd/user/"$4") >> log 2>&1 &"; echo $! > pid ;;
stop | disable) kill "$(cat pid)"; flock "$ROTA_DIR" true ;;
esac
"#;

#[test]
fn an_invitation_is_listed_until_it_is_revoked() {
    let lab = Lab::of(1);
    let ids = || {
        let list = lab.rota(1, "invite --list").ok();
        Vec::from_iter(list.lines().skip(1).map(|row| row[..8].to_owned()))
    };
    let earlier = ids();
    let revoked = lab.rota(1, "invite").ok();
    let id = ids().into_iter().find(|id| !earlier.contains(id)).unwrap();
    let kept = lab.rota(1, "invite").ok();
    lab.rota(1, &format!("invite --revoke {id}")).ok();
    lab.rota(1, &format!("invite --revoke {id}")).fails(2, "no open invitation");
    lab.up(2, &format!("--join {revoked}")).fails(1, "invitation");
    lab.write("mail", format!("{}\r\n{}\r\n", &kept[..40], &kept[40..]));
    lab.start_with(2, lab.up(2, "--join -").stdin(fs::File::open(lab.path("mail")).unwrap()));
    lab.rota(2, "invite --revoke all").ok();
    assert!(ids().is_empty());
    lab.up(3, &format!("--join {kept}")).fails(1, "invitation");
    lab.await_health(2);
}

/// `scripts/systemd-guest` has the real systemd.
#[test]
fn a_service_joins_once_and_stores_no_invitation() {
    let lab = Lab::empty();
    lab.share_binary();
    lab.install("systemctl", SYSTEMCTL);
    lab.install("loginctl", "");
    let rota = |node: u8, arguments: &str| {
        let mut command = lab.rota(node, arguments);
        command.env("PATH", format!("{}:/usr/bin:/bin", lab.path("").display()));
        command
            .env("XDG_CONFIG_HOME", lab.path(""))
            .env("ROTA_DIR", lab.path(&format!("node {node}")));
        if Uid::effective().is_root() { by(OWNER, command) } else { command }
    };
    lab.start_with(1, &mut rota(1, &format!("up --name n1 --listen {}", lab.address(1))));
    let install = |options: &str| {
        rota(2, &format!("service install --name n2 --listen {} {options}", lab.address(2)))
    };
    let units =
        || Vec::from_iter(fs::read_dir(lab.path("systemd/user")).into_iter().flatten().flatten());

    let invitation = rota(1, "invite").ok();
    rota(1, "invite --revoke all").ok();
    install(&format!("--join {invitation}")).fails(1, "invitation");
    assert!(units().is_empty());

    let invitation = rota(1, "invite").ok();
    assert!(
        install(&format!("--cpus 3 --join {invitation}"))
            .ok()
            .contains("n2 is up, in a cluster of 2")
    );
    assert!(!fs::read_to_string(units()[0].path()).unwrap().contains("rota1"));
    install("--cpus 5 --mem 1G").ok();
    assert!(
        rota(1, "status")
            .ok()
            .lines()
            .any(|row| row.starts_with("n2") && row.contains("0/5") && row.contains("/1G"))
    );

    install("--dir elsewhere").fails(2, "has another --dir");

    rota(2, "service remove").ok();
    assert!(units().is_empty() && lab.path("node 2/identity").exists());
    rota(2, "service remove").fails(2, "there is no");
}

#[test]
fn the_doctor_finds_a_port_that_is_blocked_one_way() {
    if must_skip("the test of a firewall", NEEDS) {
        return;
    }
    let lab = Lab::of_boxes(3);
    let report = |node| lab.rota(node, "doctor").outcome().stdout;
    assert!(report(1).contains("free in") && !report(1).contains("port"), "{}", report(1));
    // As a desktop's firewall does, it lets pass what belongs to the node's own calls.
    let chain = "add table ip wall; add chain ip wall input { type filter hook input priority 0; }";
    let rule = "add rule ip wall input udp dport 7682 udp sport != 7682 drop";
    lab.hardware.as_ref().unwrap().shell(2, &format!("nft '{chain}; {rule}'"));
    assert!(report(1).contains("UDP port 7682 of n2 is blocked for n1"), "{}", report(1));
    assert!(report(2).contains("UDP port 7682 of n2 is blocked for n1"), "{}", report(2));
    lab.kill(3);
    until("the doctor to miss a box", || report(1).contains("n3 does not answer"));
    assert_eq!(lab.rota(1, "doctor").outcome().code, 1);
}

#[test]
fn settings_that_are_made_at_once_all_hold() {
    let lab = Lab::of(3);
    lab.policy("# Ours.\nlicenses.matlab.total = 4\n");
    let set = |at: u8| lab.rota(at % 3 + 1, &format!("policy set licenses.tool{at}.total=1")).ok();
    std::thread::scope(|scope| (0..9).for_each(|at| _ = scope.spawn(move || set(at))));
    lab.rota(2, "policy unset licenses.tool0").ok();
    lab.rota(2, "policy set licenses.matlab.totl=5").fails(2, "the nearest is \"total\"");
    let policy = lab.rota(1, "policy show").ok();
    assert!(policy.starts_with("# Ours.\nlicenses.matlab.total = 4"), "{policy}");
    assert_eq!(policy.matches("[licenses.tool").count(), 8, "{policy}");
}

#[test]
fn a_box_that_founded_a_cluster_by_mistake_can_abandon_it() {
    let lab = Lab::of(1);
    lab.start(2, "");
    lab.submit(2, "--wait", "true");
    lab.up(3, &format!("--listen {}", lab.address(2))).fails(1, "uses that port");
    lab.end(2, Signal::SIGTERM);
    let join = format!("--join {}", lab.rota(1, "invite").ok());
    lab.up(2, &join).fails(1, "add --abandon");
    lab.start(2, &format!("{join} --abandon"));
    lab.await_health(2);
    assert_eq!(lab.submit(2, "--wait --on n2", "true"), "1");

    lab.start(3, "");
    lab.kill(2);
    let join = format!("--abandon --join {}", lab.rota(3, "invite").ok());
    lab.up(2, &join).fails(1, "rota node remove");
}

#[test]
fn at_a_terminal_a_file_replaces_the_policy_only_after_a_yes() {
    if must_skip("the test of a question", &["script"]) {
        return;
    }
    let lab = Lab::of(1);
    lab.policy("licenses.matlab.total = 4");
    lab.write("more.toml", "licenses.stata.total = 2");
    let after = |answer: &str, verb: &str| {
        let text = format!(
            "echo {answer} | script -qc 'rota policy {verb} more.toml' /dev/null; rota policy show > shown"
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &lab.with_rota(&text), "sh"]);
        wrap(shell, &lab.rota(1, "")).ok();
        ["matlab", "stata"].map(|name| lab.read("shown").contains(name))
    };
    assert_eq!(after("", "apply"), [true, false]);
    assert_eq!(after("", "add"), [true, true]);
    assert_eq!(after("y", "apply"), [false, true]);
}

#[test]
fn no_box_is_blamed_for_a_job_that_could_run_nowhere_else() {
    let lab = Lab::of(2);
    lab.submit(1, "--wait --on n1", "true");
    lab.ended(1, &lab.submit(1, "--array 1-30 --on n2", "false"));
    assert_eq!(lab.node(1, 2)["state"], "up");
}

use rota_ledger::Command;
use rota_ledger::testing::{BOOT, Lab, exited, host};
use rota_model::JobId;
use rota_model::api::Verb;

use super::*;

const NODE: NodeId = NodeId(1);
const GRANT: GrantId = GrantId(1);
const JOB: JobId = JobId(1);

fn at(seconds: u64) -> Uptime {
    Uptime::from_secs(seconds)
}

/// One job is granted to the node, with a lease of 10 seconds.
fn lab() -> Lab {
    let mut lab = Lab::new(&[2]);
    lab.set_policy("node_lease = '10s'");
    lab.submit("");
    lab.grant(JOB, 1);
    lab
}

fn confirmed(lab: &Lab, boot: BootId, markers: &[GrantId]) -> Agent {
    let mut agent = Agent::new(NODE, boot, markers.to_vec());
    agent.confirm(&lab.ledger, at(0));
    agent
}

#[test]
fn a_grant_is_launched_once_reported_once_and_then_forgotten() {
    let mut lab = lab();
    let mut agent = Agent::new(NODE, BOOT, []);
    assert_eq!(agent.reconcile(&lab.ledger, at(0)), []);
    agent.confirm(&lab.ledger, at(0));
    let launch = Action::Launch { grant: GRANT, lease_until: Some(at(10)) };
    assert_eq!(agent.reconcile(&lab.ledger, at(0)), [launch]);
    assert_eq!(agent.reconcile(&lab.ledger, at(0)), []);

    let done = exited(TaskSet::one(0), 0, at(1));
    agent.observe(GRANT, done.clone());
    assert_eq!(agent.reconcile(&lab.ledger, at(1)), [Action::Report(GRANT, done.clone())]);
    agent.bury(GRANT, done.clone(), true);
    assert_eq!(agent.reconcile(&lab.ledger, at(1)), []);
    lab.report(GRANT, done).unwrap();
    assert_eq!(agent.reconcile(&lab.ledger, at(1)), [Action::Forget(GRANT)]);
    assert_eq!(agent.reconcile(&lab.ledger, at(1)), []);
}

#[test]
fn a_restarted_daemon_adopts_its_keepers_and_repeats_a_cancel() {
    let mut lab = lab();
    lab.control("ana", Verb::Cancel, JOB).unwrap();
    let actions = confirmed(&lab, BOOT, &[GRANT]).reconcile(&lab.ledger, at(0));
    // It may have been resumed while no daemon could tell it.
    let thaw = Action::Suspend(GRANT, false);
    assert_eq!(
        actions,
        [Action::Renew(GRANT, at(10)), Action::Cancel(GRANT, TaskSet::one(0)), thaw]
    );
    let actions = confirmed(&lab, BOOT, &[]).reconcile(&lab.ledger, at(0));
    assert_eq!(actions, [Action::Report(GRANT, Progress::untouched())]);
}

#[test]
fn an_empty_record_proves_that_nothing_ran_only_within_one_boot() {
    let lab = lab();
    let unknown = Progress { ended: true, ..Progress::default() };
    for (boot, expected) in [(BOOT, Progress::untouched()), (BootId(2), unknown.clone())] {
        let mut agent = confirmed(&lab, boot, &[GRANT]);
        agent.bury(GRANT, Progress::default(), true);
        assert_eq!(agent.reconcile(&lab.ledger, at(0)), [Action::Report(GRANT, expected)]);
    }
    let actions = confirmed(&lab, BootId(2), &[]).reconcile(&lab.ledger, at(0));
    assert_eq!(actions, [Action::Report(GRANT, unknown)]);
}

#[test]
fn nothing_starts_on_a_lease_that_has_run_out() {
    let lab = lab();
    assert_eq!(confirmed(&lab, BOOT, &[]).reconcile(&lab.ledger, at(10)), []);
}

#[test]
fn a_suspect_renews_nothing_and_kills_what_it_has_lost() {
    let mut lab = lab();
    let mut agent = confirmed(&lab, BOOT, &[]);
    agent.reconcile(&lab.ledger, at(0));
    lab.must(Command::Suspect(NODE));
    agent.confirm(&lab.ledger, at(5));
    assert_eq!(agent.reconcile(&lab.ledger, at(5)), []);

    lab.must(Command::ExpireLease { grant: GRANT, suspicion: 1 });
    lab.must(Command::Announce { node: NODE, host: host(NODE, 2) });
    agent.confirm(&lab.ledger, at(30));
    assert_eq!(agent.reconcile(&lab.ledger, at(30)), [Action::Kill(GRANT)]);
    agent.bury(GRANT, Progress::default(), true);
    assert_eq!(agent.reconcile(&lab.ledger, at(30)), [Action::Forget(GRANT)]);
}

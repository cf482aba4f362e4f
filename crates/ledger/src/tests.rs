use std::time::Duration;

use proptest::prelude::*;
use rota_model::api::{Outcome, Verb};
use rota_model::{
    Blob, BootId, Digest, GrantId, Host, JobId, JobState, Life, NodeId, Progress, Refusal, Release,
    Service, Target, TaskSet, Trust, limits,
};

use crate::testing::{Lab, exited, host, job, newcomer};
use crate::{Action, Charter, Command, Content, Ledger, NewJob, Newcomer, Placement};

const SECOND: Duration = Duration::from_secs(1);

fn interrupted() -> Progress {
    Progress { ended: true, ..Progress::default() }
}

#[test]
fn a_retry_gets_the_first_reply_and_makes_no_second_job() {
    let mut lab = Lab::new(&[2]);
    let submit = lab.request("ana", Action::Submit(job("")));
    let first = lab.must(submit.clone());
    lab.control("ana", Verb::Cancel, JobId(1)).unwrap();
    // Not even a clock that jumps by years makes the ledger forget.
    lab.now = lab.now + SECOND * 100_000_000;
    assert_eq!(lab.must(submit.clone()), first);
    assert_eq!(lab.ledger.jobs().count(), 0);

    lab.age += SECOND * 601;
    assert_eq!(lab.must(submit), Outcome::Submitted(JobId(2)));
}

#[test]
fn an_array_reserves_an_id_for_each_task() {
    let mut lab = Lab::new(&[2]);
    let array = lab.submit("array=10-30:10");
    assert_eq!(lab.submit(""), JobId(4));
    lab.control("ana", Verb::Cancel, JobId(2)).unwrap();
    lab.control("ana", Verb::Hold, Target { id: array, index: Some(30) }).unwrap();
    let tally = [(JobState::Pending, 1), (JobState::Held, 1), (JobState::Cancelled, 1)];
    assert_eq!(lab.job(array).tally(), tally.into());
    let missing = Target { id: array, index: Some(11) };
    assert_eq!(lab.control("ana", Verb::Cancel, missing), Err(Refusal::NoSuchJob(missing)));
}

#[test]
fn what_no_box_or_license_could_meet_is_refused() {
    let mut lab = Lab::new(&[2, 8]);
    lab.set_policy("licenses.matlab.total = 2");
    for (words, expected) in [
        ("cpus=9", "the largest, n2, has 8 CPUs, 8G of memory"),
        ("mem=9G", "no box can give a job 1 CPU, 9G of memory"),
        ("stata=1", "no license stata (it has matlab)"),
        ("matlab=3", "matlab:3, and the policy has 2"),
        ("cpus=0", "at least one CPU"),
    ] {
        let refusal = lab.ask("ana", Action::Submit(job(words))).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
    assert!(!lab.ledger.has_issued(JobId(1)));
}

#[test]
fn a_plan_that_overdraws_anything_is_refused() {
    let mut lab = Lab::new(&[2, 2]);
    lab.set_policy("licenses.matlab.total = 1");
    let first = lab.submit("matlab=1 mem=1536M");
    lab.grant(first, 1);
    for (words, node) in [("matlab=1", 2), ("cpus=2 mem=1M", 1), ("mem=1G", 1), ("held", 2)] {
        let id = lab.submit(words);
        assert_eq!(lab.try_grant(id, TaskSet::one(0), node), None, "{words}");
    }
    assert_eq!(lab.try_grant(first, TaskSet::one(0), 2), None);

    let (job, tasks) = (lab.submit(""), TaskSet::one(0));
    let earlier_boot = Placement {
        job,
        tasks,
        node: NodeId(2),
        boot: BootId(0),
        cards: Default::default(),
        others: Vec::new(),
        leased: true,
    };
    assert_eq!(lab.run(Command::Grant(earlier_boot)), Err(Refusal::Outdated));
    let once = lab.submit("array=1-9 once");
    assert_eq!(lab.try_grant(once, (0..2).into(), 2), None);
}

#[test]
fn only_the_owner_or_an_administrator_changes_a_job() {
    let mut lab = Lab::new(&[2]);
    let id = lab.submit("");
    for verb in [Verb::Cancel, Verb::Hold, Verb::Release] {
        assert!(matches!(lab.control("bo", verb, id), Err(Refusal::NotYours { .. })));
    }
    assert_eq!(lab.ask("ana", Action::SetPolicy(Default::default())), Err(Refusal::AdminOnly));
    let with_a_typo = Action::Control(Verb::Cancel, vec![id.into(), JobId(99).into()]);
    assert!(lab.ask("ana", with_a_typo).is_err());
    assert_eq!(lab.job(id).state(), JobState::Pending);
    lab.control("root", Verb::Cancel, id).unwrap();
    assert_eq!(lab.job(id).state(), JobState::Cancelled);
}

#[test]
fn a_cancelled_job_keeps_its_seat_until_its_processes_are_gone() {
    let mut lab = Lab::new(&[2]);
    lab.set_policy("licenses.matlab.total = 1");
    let id = lab.submit("matlab=1");
    let grant = lab.grant(id, 1);
    lab.control("ana", Verb::Cancel, id).unwrap();
    assert_eq!(lab.seats_used("matlab"), 1);
    lab.report(grant, interrupted()).unwrap();
    assert_eq!(lab.seats_used("matlab"), 0);
    assert_eq!(lab.job(id).state(), JobState::Cancelled);
}

#[test]
fn a_range_hands_back_what_it_did_not_start() {
    let mut lab = Lab::new(&[2]);
    let id = lab.submit("array=0-9");
    let grant = lab.try_grant(id, (0..10).into(), 1).unwrap();
    let stuck_on_the_fourth =
        Progress { started: (0..4).into(), ended: false, ..exited((0..3).into(), 0, SECOND) };
    for _twice in 0..2 {
        lab.report(grant, stuck_on_the_fourth.clone()).unwrap();
        let tally = [(JobState::Pending, 6), (JobState::Running, 1), (JobState::Completed, 3)];
        assert_eq!(lab.job(id).tally(), tally.into());
        assert_eq!(lab.job(id).queued, (4..10).into());
    }
    lab.report(grant, exited((0..4).into(), 0, SECOND)).unwrap();
    assert_eq!((lab.job(id).past.pace, lab.job(id).most_past_attempts()), (Some(SECOND), 1));
}

#[test]
fn a_task_is_lost_on_its_third_loss_but_a_shutdown_costs_nothing() {
    let mut lab = Lab::new(&[2]);
    let (id, once) = (lab.submit(""), lab.submit("once"));
    for evicted in [true, false, true, false, false] {
        assert_eq!(lab.job(id).state(), JobState::Pending);
        let grant = lab.grant(id, 1);
        lab.report(grant, Progress { evicted, ..interrupted() }).unwrap();
    }
    assert_eq!((lab.job(id).state(), lab.job(id).most_past_attempts()), (JobState::Lost, 5));

    let grant = lab.grant(once, 1);
    lab.report(grant, Progress::untouched()).unwrap();
    let grant = lab.grant(once, 1);
    lab.report(grant, Progress { evicted: true, ..interrupted() }).unwrap();
    assert_eq!((lab.job(once).state(), lab.job(once).most_past_attempts()), (JobState::Lost, 1));
}

#[test]
fn a_superseded_attempt_has_no_say() {
    let mut lab = Lab::new(&[2, 2]);
    let (id, node) = (lab.submit(""), NodeId(1));
    let grant = lab.grant(id, 1);
    lab.must(Command::Suspect(node));
    lab.must(Command::Announce { node, host: host(node, 2) });
    lab.must(Command::Suspect(node));
    // The node may have renewed between the two suspicions.
    assert_eq!(lab.run(Command::ExpireLease { grant, suspicion: 1 }), Err(Refusal::Outdated));
    lab.must(Command::ExpireLease { grant, suspicion: 2 });

    let second = lab.grant(id, 2);
    let progress = exited(TaskSet::one(0), 9, SECOND);
    assert!(
        lab.run(Command::Report {
            node,
            life: Default::default(),
            grant,
            progress: progress.clone()
        })
        .is_err()
    );
    assert!(
        lab.run(Command::Report { node, life: Default::default(), grant: second, progress })
            .is_err()
    );
    assert_eq!(lab.job(id).state(), JobState::Running);
}

#[test]
fn a_lease_grows_with_age_and_never_shrinks() {
    let mut lab = Lab::new(&[2]);
    let id = lab.submit("");
    let grant = lab.grant(id, 1);
    lab.set_policy("node_lease = '3s'");
    lab.must(Command::ExtendLeases);
    assert_eq!(lab.ledger.grant(grant).unwrap().lease, Some(SECOND * 300));
    lab.age += SECOND * 4000;
    lab.must(Command::ExtendLeases);
    assert_eq!(lab.ledger.grant(grant).unwrap().lease, Some(SECOND * 1000));
}

#[test]
fn an_environment_is_stored_once_and_dropped_with_its_last_job() {
    let mut lab = Lab::new(&[2]);
    let first = lab.submit("");
    let mut second = lab.request("ana", Action::Submit(job("")));
    let mut third = lab.request("ana", Action::Submit(job("")));
    let whole_third = third.clone();
    lab.ledger.strip_known_contents(&mut second);
    lab.ledger.strip_known_contents(&mut third);
    lab.must(second);
    let digest = lab.job(first).environment;
    lab.control("ana", Verb::Cancel, first).unwrap();
    assert!(lab.ledger.content(&digest).is_some());
    lab.control("ana", Verb::Cancel, JobId(2)).unwrap();
    assert!(lab.ledger.content(&digest).is_none());
    assert_eq!(lab.run(third), Err(Refusal::Outdated));
    assert_eq!(lab.must(whole_third), Outcome::Submitted(JobId(3)));
}

#[test]
fn admission_needs_a_live_invitation_the_same_trust_and_a_free_name() {
    let mut lab = Lab::new(&[2]);
    let secret = Digest([7; 32]);
    lab.ask("root", Action::Invite { secret, valid_for: SECOND }).unwrap();
    let admit = |secret, trust, key, name| Command::Admit {
        secret,
        trust,
        newcomer: Newcomer { key: Digest([key; 32]), ..newcomer(NodeId(name), 2) },
        in_place_of: None,
    };
    let user = Trust::User("ana".into());
    assert_eq!(lab.run(admit(Digest([8; 32]), Trust::Root, 2, 2)), Err(Refusal::BadInvitation));
    assert_eq!(lab.run(admit(secret, user, 2, 2)), Err(Refusal::WrongTrust(Trust::Root)));
    assert_eq!(lab.run(admit(secret, Trust::Root, 2, 1)), Err(Refusal::NameTaken("n1".into())));
    assert_eq!(lab.must(admit(secret, Trust::Root, 2, 2)), Outcome::Admitted(NodeId(2)));
    assert_eq!(lab.must(admit(secret, Trust::Root, 2, 2)), Outcome::Admitted(NodeId(2)));
    assert_eq!(lab.run(admit(secret, Trust::Root, 3, 2)), Err(Refusal::NameTaken("n2".into())));
    assert_eq!(lab.ledger.members().count(), 2);
    lab.now = lab.now + SECOND;
    assert_eq!(lab.run(admit(secret, Trust::Root, 4, 4)), Err(Refusal::BadInvitation));
}

#[test]
fn a_dead_daemons_late_report_does_not_free_what_its_successor_runs() {
    let mut lab = Lab::new(&[1]);
    let job = lab.submit("once");
    let (node, grant) = (NodeId(1), lab.grant(job, 1));
    let late =
        Command::Report { node, life: Life::default(), grant, progress: Progress::untouched() };
    let restarted = Host { life: Life { number: 1, nonce: 1 }, ..host(node, 1) };
    lab.must(Command::Announce { node, host: restarted });
    assert_eq!(lab.run(late), Err(Refusal::Outdated));
    assert_eq!(lab.run(Command::Announce { node, host: host(node, 1) }), Err(Refusal::Outdated));
    assert_eq!(lab.job(job).state(), JobState::Running);
}

#[test]
fn once_all_nodes_are_upgraded_an_older_version_is_refused_by_name() {
    let mut lab = Lab::new(&[1, 1]);
    let base = lab.ledger.level() - 1;
    let announce = |node, minor| {
        let release = Release { name: format!("0.{minor}"), level: base + minor };
        Command::Announce { node: NodeId(node), host: Host { release, ..host(NodeId(node), 1) } }
    };
    for (node, level) in [(1, 2), (1, 1), (1, 2), (2, 2)] {
        lab.must(announce(node, level));
    }
    let refusal = Refusal::TooOld { node: "0.1".into(), cluster: "0.2".into() };
    assert_eq!(lab.run(announce(1, 1)), Err(refusal));
}

#[test]
fn the_level_can_rise_once_the_last_old_node_is_removed() {
    let mut lab = Lab::new(&[1, 1]);
    let release = Release { name: "later".into(), level: lab.ledger.level() + 1 };
    let announce =
        Command::Announce { node: NodeId(1), host: Host { release, ..host(NodeId(1), 1) } };
    lab.must(announce.clone());
    let (node, service) = (lab.ledger.node_name(NodeId(2)), Service::Retiring { now: true });
    lab.ask("root", Action::SetService { node, service }).unwrap();
    assert!(!lab.ledger.has_outgrown_level());
    lab.must(Command::RemoveNode(NodeId(2)));
    assert!(lab.ledger.has_outgrown_level());
    lab.must(announce);
    assert!(!lab.ledger.has_outgrown_level());
}

#[test]
fn one_users_full_queue_shuts_out_only_that_user() {
    let mut lab = Lab::new(&[1]);
    let bytes = Some(Blob::from(vec![b'#'; limits::SCRIPT_BYTES]));
    let mut submit = |user, number| {
        let script = Some(Content { digest: Digest([number; 32]), bytes: bytes.clone() });
        lab.ask(user, Action::Submit(NewJob { script, ..job("") }))
    };
    (1..=128).for_each(|number| drop(submit("ana", number).unwrap()));
    assert!(matches!(submit("ana", 129), Err(Refusal::QueueFull(_))));
    submit("bo", 129).unwrap();
    lab.control("ana", Verb::Cancel, JobId(1)).unwrap();
    lab.submit("");
}

#[test]
fn one_users_many_shapes_neither_lengthen_a_pass_nor_hide_anothers_job() {
    let mut lab = Lab::new(&[2]);
    (1..1500).for_each(|megabytes| _ = lab.submit(&format!("mem={megabytes}M")));
    lab.ask("bo", Action::Submit(job(""))).unwrap();
    let users: Vec<_> = lab.ledger.queues().map(|(shape, _)| &*shape.user).collect();
    assert_eq!(users, [vec!["ana"; limits::SHAPES_PER_USER], vec!["bo"]].concat());
}

#[test]
fn a_shutdown_costs_no_attempt_even_if_its_end_is_never_reported() {
    let mut lab = Lab::new(&[1]);
    let (job, node) = (lab.submit(""), NodeId(1));
    for _ in 0..5 {
        let grant = lab.grant(job, 1);
        lab.report(grant, Progress { evicted: true, ..Progress::default() }).unwrap();
        take(&mut lab, Step::Lose(grant));
        take(&mut lab, Step::Announce(node));
    }
    assert_eq!(lab.job(job).state(), JobState::Pending);
}

#[test]
fn a_job_fails_of_a_refusal_only_when_every_box_has_refused() {
    let mut lab = Lab::new(&[1, 1]);
    let job = lab.submit("once");
    let refuse = |lab: &mut Lab, node| {
        let grant = lab.grant(job, node);
        lab.report(grant, Progress { refusal: Some("no".into()), ..Progress::untouched() })
            .unwrap();
        (lab.job(job).state(), lab.job(job).past.error.clone())
    };
    assert_eq!(refuse(&mut lab, 1), (JobState::Pending, None));
    lab.must(Command::Pardon);
    assert_eq!(refuse(&mut lab, 2), (JobState::Pending, None));
    assert_eq!(refuse(&mut lab, 1), (JobState::Failed, Some("no".into())));
}

fn tasks() -> impl Strategy<Value = TaskSet> {
    (0..6u32, 0..4u32).prop_map(|(first, count)| (first..first + count).into())
}

#[derive(Clone, Debug)]
enum Step {
    Submit(&'static str),
    Control(Verb, Target),
    Grant(JobId, TaskSet, u64),
    Report(GrantId, Progress),
    Lose(GrantId),
    Announce(NodeId),
    Pardon,
    Recover(u8),
}

fn step() -> impl Strategy<Value = Step> {
    use prop::sample::select;
    let id = || (1..14u64).prop_map(JobId);
    let grant = || (1..12u64).prop_map(GrantId);
    let jobs = ["", "once", "held", "matlab=1", "cpus=2 matlab=2", "array=0-5", "array=0-5%2"];
    let verb = select(vec![Verb::Cancel, Verb::Hold, Verb::Release]);
    let progress = (tasks(), tasks(), any::<[bool; 5]>()).prop_map(|(done, started, flags)| {
        let [closed, ended, evicted, failed, refused] = flags;
        let refusal = refused.then(String::new);
        Progress { started, closed, ended, evicted, refusal, ..exited(done, failed.into(), SECOND) }
    });
    let granted = prop_oneof![Just(TaskSet::one(0)), tasks()];
    prop_oneof![
        2 => select(jobs.to_vec()).prop_map(Step::Submit),
        2 => (verb, id(), prop::option::of(0..7u32))
            .prop_map(|(verb, id, index)| Step::Control(verb, Target { id, index })),
        12 => (id(), granted, 1..3u64).prop_map(|(job, tasks, node)| Step::Grant(job, tasks, node)),
        6 => (grant(), progress).prop_map(|(grant, progress)| Step::Report(grant, progress)),
        1 => grant().prop_map(Step::Lose),
        1 => prop_oneof![9 => Just(Step::Pardon), 1 => any::<u8>().prop_map(Step::Recover)],
        2 => (1..3u64).prop_map(|node| Step::Announce(NodeId(node))),
    ]
}

fn take(lab: &mut Lab, step: Step) {
    match step {
        Step::Submit(words) => drop(lab.submit(words)),
        Step::Control(verb, target) => drop(lab.control("ana", verb, target)),
        Step::Grant(job, tasks, node) => drop(lab.try_grant(job, tasks, node)),
        Step::Report(grant, progress) => drop(lab.report(grant, progress)),
        Step::Announce(node) => drop(lab.run(Command::Announce { node, host: host(node, 2) })),
        Step::Pardon => drop(lab.must(Command::Pardon)),
        Step::Recover(key) => {
            let charter = Charter {
                authority_key: vec![key].into(),
                ..lab.ledger.charter().unwrap().clone()
            };
            let _ = lab.run(Command::Found {
                charter,
                node: NodeId(1),
                newcomer: newcomer(NodeId(1), 2),
            });
        }
        Step::Lose(grant) => {
            let Some(node) = lab.ledger.grant(grant).map(|grant| grant.node) else { return };
            lab.must(Command::Suspect(node));
            let suspicion = lab.ledger.member(node).unwrap().suspicion.unwrap();
            lab.must(Command::ExpireLease { grant, suspicion });
        }
    }
}

proptest! {
    #[test]
    fn no_commands_however_wrong_break_the_books(steps in prop::collection::vec(step(), 0..120)) {
        let mut lab = Lab::new(&[2, 2]);
        lab.set_policy("licenses.matlab.total = 2");
        for step in steps {
            take(&mut lab, step);
            let (ledger, is_recovered) = (&lab.ledger, lab.ledger.member(NodeId(2)).is_none());
            prop_assert!(lab.seats_used("matlab") <= 2);
            for (id, member) in ledger.members() {
                prop_assert!(member.host.capacity.covers(ledger.used_on(id)));
            }
            for job in ledger.jobs().chain(lab.history.iter().map(|finished| &finished.job)) {
                let granted = ledger.grants_of(job).map(|grant| &grant.tasks);
                let places = granted.chain(job.past.endings.values()).chain([&job.queued]);
                let mut everywhere: Vec<u32> = places.flat_map(TaskSet::iter).collect();
                everywhere.sort_unstable();
                prop_assert!(everywhere.into_iter().eq(job.all_tasks().iter()), "{job:?}");
                prop_assert_eq!(job.tally().values().sum::<u32>(), job.spec.task_count());
                // A recovery leaves it to people whether a job runs again.
 prop_assert!(job.spec.requeue || job.most_past_attempts() <= 1 || is_recovered);
            }
        }
        // The index that was kept up step by step is the one that a snapshot rebuilds.
        let restored: Ledger = rota_format::decode(&rota_format::encode(&lab.ledger)).unwrap();
        prop_assert_eq!(restored, lab.ledger);
    }
}

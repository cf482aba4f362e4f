//! Random clusters, policies and jobs, judged from the grants alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use rota_ledger::testing::name;
use rota_ledger::{Grant, Ledger, Yield};
use rota_model::{GrantId, JobId, JobState, Measure, Memory, NodeId, Resources, Scope, Timestamp};

use super::{HELD_BYTES, World, time};

const RULES: [&str; 8] = [
    "limit.user.cpus = 6",
    "limit.user.jobs = 2",
    "limit.node.jobs = 3",
    "limit.'@students'.memory = '6G'",
    "limit.total.matlab = 2",
    "share.weights.ana = 1",
    "[[class]]\nname = 'shell'\nwhen.attached = true\npriority = 2\nlimit.total.jobs = 2\nheadroom = true",
    "[[class]]\nname = 'short'\nwhen.max_time = '2h'\npriority = 1\nlimit.total.cpus = 5",
];
/// Of a class that short jobs preempt.
const PREEMPTIONS: [&str; 5] = [
    "",
    "on_preempt = 'suspend'",
    "on_preempt = ['suspend', { checkpoint = 'USR1', grace = '2m' }]\nmax_preemptions = 3",
    "on_preempt = 'requeue'\nprotected_for = '1h'",
    "slice = '1h'",
];
const EXTRAS: [&str; 14] = [
    "",
    "",
    "",
    "matlab=1",
    "matlab=3",
    "io=6",
    "gpus=1",
    "gpu_share=5G",
    "gpu_mem=16G",
    "mem=3G",
    "nodes=2",
    "attached",
    "array=1-6%4",
    "exclusive=true",
];

fn boxes() -> impl Strategy<Value = String> {
    let one = (1..9u32, 1..9u32, select(vec![0, 0, 1, 2]))
        .prop_map(|(cpus, gib, gpus)| format!("{cpus}/{gib}G/{gpus}"));
    prop::collection::vec(one, 1..5).prop_map(|boxes| boxes.join(" "))
}

fn policy() -> impl Strategy<Value = String> {
    let rules = prop::sample::subsequence(RULES.to_vec(), 0..=RULES.len());
    (rules, select(PREEMPTIONS.to_vec())).prop_map(|(rules, way)| {
        let plain = format!("licenses.matlab.total = 3\nresources.io.per_node = 10\n{}", rules.join("\n"));
        match way {
            "" => plain,
            _ => format!("{plain}\n[[class]]\nname = 'taker'\nwhen.max_time = '12h'\npreempts = ['giver']\n[[class]]\nname = 'giver'\n{way}"),
        }
    })
}

/// The minutes since the last job, the job, and its limit in hours.
fn job() -> impl Strategy<Value = (u64, String, u64)> {
    let user = select(vec!["ana", "bo", "sam", "sue"]);
    let hours = select(vec![1u64, 2, 12, 40]);
    (0..90u64, user, 1..5u32, select(EXTRAS.to_vec()), hours, 1..=100u64).prop_map(
        |(gap, user, cpus, extra, hours, percent)| {
            (
                gap,
                format!(
                    "submit {user}/job cpus={cpus} {extra} LIMIT runs={}s",
                    hours * 36 * percent
                ),
                hours,
            )
        },
    )
}

fn uses(grant: &Grant, measure: &Measure, on: Option<NodeId>) -> u64 {
    let parts: Vec<_> =
        grant.parts.iter().filter(|part| on.is_none_or(|on| on == part.node)).collect();
    let demand = &grant.shape.demand;
    match measure {
        _ if parts.is_empty() => 0,
        Measure::Jobs => 1,
        Measure::Cpus if grant.suspension.is_some() => 0,
        Measure::Memory if grant.suspension.is_some() && demand.memory == Memory::Share => {
            parts.iter().map(|part| part.charge.memory_bytes.min(HELD_BYTES)).sum()
        }
        Measure::Named(name) => {
            let per_node =
                demand.resources.get(name).map_or(0, |amount| amount * parts.len() as u32);
            demand.licenses.get(name).copied().unwrap_or(per_node).into()
        }
        _ => parts.iter().map(|part| part.charge).sum::<Resources>().of(measure),
    }
}

fn check_amounts(ledger: &Ledger) -> Result<(), TestCaseError> {
    let grants: Vec<_> = ledger.grants().map(|(_, grant)| grant).collect();
    let sum =
        |measure: &Measure, on| grants.iter().map(|grant| uses(grant, measure, on)).sum::<u64>();
    prop_assert!(sum(&Measure::Named(name("matlab")), None) <= 3);
    for (node, member) in ledger.members() {
        let io = (Measure::Named(name("io")), 10);
        for (measure, capacity) in member.host.capacity.amounts().into_iter().chain([io]) {
            prop_assert!(sum(&measure, Some(node)) <= capacity, "{measure:?} of n{node}");
        }
    }
    let mut on_cards = BTreeMap::<_, u64>::new();
    for (grant, part) in
        grants.iter().flat_map(|grant| grant.parts.iter().map(move |part| (grant, part)))
    {
        prop_assert_eq!(part.cards.count(), grant.shape.demand.gpus);
        for at in part.cards.iter() {
            let size = ledger.member(part.node).unwrap().host.cards[at].memory_bytes;
            let used = on_cards.entry((part.node, at)).or_default();
            *used += grant.shape.demand.card.share_bytes.unwrap_or(size);
            prop_assert!(*used <= size && grant.shape.demand.card.least_bytes <= Some(size));
        }
    }
    for limit in &ledger.policy().limits {
        let mut sums = BTreeMap::<_, u64>::new();
        for grant in
            grants.iter().filter(|grant| limit.class.is_none() || limit.class == grant.shape.class)
        {
            let scopes = match limit.scope {
                Scope::Node => grant.parts.iter().map(|part| ("", Some(part.node))).collect(),
                Scope::User => vec![(&*grant.shape.user, None)],
                Scope::Group(_) if !grant.shape.user.starts_with('s') => Vec::new(),
                _ => vec![("", None)],
            };
            scopes.into_iter().for_each(|key| {
                *sums.entry(key).or_default() += uses(grant, &limit.measure, key.1)
            });
        }
        prop_assert!(sums.values().all(|sum| *sum <= limit.most), "{limit}");
    }
    Ok(())
}

/// Each job's, with its newest grant at that time.
type Promises = BTreeMap<JobId, (Timestamp, Option<(GrantId, NodeId)>)>;

fn check_promises(
    ledger: &Ledger,
    now: Timestamp,
    promises: &mut Promises,
) -> Result<(), TestCaseError> {
    for (id, (promise, last_grant)) in std::mem::take(promises) {
        prop_assert!(now <= promise, "job {id} is overdue");
        if let Some(job) = ledger.job(id).filter(|job| job.past.last_grant == last_grant) {
            prop_assert!(
                job.booking
                    .as_ref()
                    .is_some_and(|it| it.promise().is_some_and(|new| new <= promise)),
                "job {id} slipped"
            );
        }
    }
    promises.extend(
        ledger
            .bookings()
            .filter_map(|(job, booking)| Some((job.id, (booking.promise()?, job.past.last_grant)))),
    );
    Ok(())
}

fn check_the_old(ledger: &Ledger, now: Timestamp) -> Result<(), TestCaseError> {
    let waiting = || ledger.jobs().filter(|job| job.is_startable());
    let equal_share = 1.0 / waiting().map(|job| job.owner()).collect::<BTreeSet<_>>().len() as f64;
    for job in waiting().filter(|job| {
        job.booking.as_ref().and_then(|it| it.promise()).is_none()
            && now >= job.submitted_at + Duration::from_hours(48)
    }) {
        let running = ledger.grants().map(|(_, grant)| (&grant.shape, grant.width));
        let held =
            running.chain(ledger.bookings().map(|(job, booking)| (&job.shape, booking.width)));
        let held: f64 = held
            .filter(|(shape, _)| shape.user == job.shape.user)
            .map(|(_, width)| width.dominant.fraction())
            .sum();
        // For a second, a user who has just had their turn counts as still having it.
        let has_just_run = ledger.account(job.owner()).unwrap().vacated.0 == now;
        prop_assert!(held + 1e-6 >= equal_share || has_just_run, "job {} has no promise", job.id);
    }
    Ok(())
}

fn check_loans(ledger: &Ledger, now: Timestamp) -> Result<(), TestCaseError> {
    for (id, grant) in ledger.grants().filter(|(_, grant)| grant.is_suspended()) {
        let (suspension, rule) =
            (grant.suspension.as_ref().unwrap(), grant.preemption(ledger.policy()).unwrap());
        prop_assert!(
            suspension.due.is_some_and(|due| now <= due),
            "grant {id} is not back in time"
        );
        if suspension.cause != Yield::Turn {
            prop_assert!(
                grant.lent_for + now.since(suspension.since)
                    <= rule.allowance(grant.shape.time_limit)
            );
            prop_assert!(grant.preemptions <= rule.most_times);
        }
    }
    Ok(())
}

/// Jobs whose limit would be `endless_hours` have none.
fn judge(
    boxes: &str,
    policy: &str,
    jobs: &[(u64, String, u64)],
    endless_hours: u64,
) -> Result<(), TestCaseError> {
    let (mut world, mut promises) = (World::new(boxes, policy), BTreeMap::new());
    let arrivals = jobs.iter().scan(time("0s"), |at, (gap, event, hours)| {
        *at = *at + Duration::from_mins(*gap);
        let limit = if *hours == endless_hours { String::new() } else { format!("time={hours}h") };
        Some((*at, event.replace("LIMIT", &limit)))
    });
    let mut arrivals = arrivals.peekable();
    while let Some(now) =
        arrivals.peek().map(|(at, _)| *at).into_iter().chain(world.next_event()).min()
    {
        world.advance(now);
        arrivals.next_if(|(at, _)| *at == now).inspect(|(_, event)| world.happen(event));
        check_amounts(&world.lab.ledger)?;
        check_promises(&world.lab.ledger, now, &mut promises)?;
        check_loans(&world.lab.ledger, now)?;
        if endless_hours == 0 {
            check_the_old(&world.lab.ledger, now)?;
        }
    }
    for id in world.names.keys() {
        let job = world.lab.job(*id);
        prop_assert_eq!(
            (job.state(), &job.past.voided),
            (JobState::Completed, &None),
            "job {}",
            id
        );
    }
    Ok(())
}

proptest! {
    #[test]
    fn the_planner_keeps_its_word(
        boxes in boxes(),
        policy in policy(),
        jobs in prop::collection::vec(job(), 1..70),
        endless_hours in select(vec![0, 0, 0, 12]),
    ) {
        judge(&boxes, &policy, &jobs, endless_hours)?;
    }
}

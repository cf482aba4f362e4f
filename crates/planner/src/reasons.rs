//! Why each job waits, from the same pass that would start it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_ledger::{
    Cell, Claim, Command, Grant, HORIZON, Job, Ledger, Member, Meter, Part, SetAside, Shape, Taker,
};
use rota_model::{
    Cards, Demand, Figure, JobId, Measure, NodeId, Order, Outlook, Reason, TaskSet, Timestamp,
};

use crate::candidate::Candidate;
use crate::forecast::forecast;
use crate::headroom::Headroom;
use crate::pass::{Cluster, Pass};
use crate::pool::{Boxes, Pool};

const HOLDERS_NAMED: usize = 3;

pub struct Reasons {
    /// As the pass left it.
    ledger: Ledger,
    cluster: Cluster,
    starting: BTreeSet<JobId>,
    /// For the first job of each shape. Those behind it wait for the same.
    by_shape: BTreeMap<Arc<Shape>, Obstacle>,
    booked: BTreeMap<JobId, Obstacle>,
    /// Under an order by value, of the shapes that are worth something.
    ranks: BTreeMap<Arc<Shape>, u32>,
}

/// A reason, and the meters whose holders are to blame.
type Obstacle = (Reason, Vec<Meter>);

impl Reasons {
    pub fn new(ledger: &Ledger, cluster: &Cluster, now: Timestamp) -> Self {
        let mut ledger = ledger.clone().without_annals().at(now);
        let mut pass = Pass::new(&mut ledger, cluster);
        pass.run();
        let (mut by_shape, mut booked) = (BTreeMap::new(), BTreeMap::new());
        let pool = pass.pool();
        let keys = pass.keys(&pool);
        let heads = pass.heads(&pool, &keys);
        for (candidate, keys) in pass.candidates.iter().zip(&keys) {
            let obstacle = obstacle(&pool, candidate, pass.ahead_of(candidate, keys, &heads));
            match candidate.booking {
                Some(_) => booked.insert(candidate.job, obstacle),
                None => by_shape.insert(candidate.shape.clone(), obstacle),
            };
        }
        drop(pool);
        let ranked =
            pass.ranked().into_iter().filter(|_| pass.ledger.policy().order == Order::Value);
        let ranks = ranked.map(|at| pass.candidates[at].shape.clone()).zip(0..).collect();
        let starting = pass.plan.commands.iter().filter_map(|command| match command {
            Command::Grant(placement) | Command::Switch { taker: Taker::Job(placement), .. } => {
                Some(placement.job)
            }
            _ => None,
        });
        let starting = starting.collect();
        drop(pass);
        Self { starting, ledger, cluster: cluster.clone(), by_shape, booked, ranks }
    }

    /// Of one task, or of the next. None if no task of the job is in the queue.
    pub fn of(&self, job: &Job, task: Option<u32>) -> Option<Reason> {
        (!job.queued.is_empty()).then(|| self.obstacle(job, task).0)
    }

    fn obstacle(&self, job: &Job, task: Option<u32>) -> Obstacle {
        let job = self.ledger.job(job.id).map_or(job, |job| job);
        let tasks = task.map_or_else(|| job.unheld(), |task| job.unheld().and(&TaskSet::one(task)));
        let throttle = job.spec.array.as_ref().and_then(|array| array.throttle);
        let gate = job.gate.as_ref().filter(|_| !tasks.is_empty());
        let reason = match (gate.and_then(|gate| gate.reason(&tasks)), throttle) {
            (Some(reason), _) => reason,
            _ if self.starting.contains(&job.id) => Reason::Starting,
            _ if tasks.is_empty() => Reason::Held,
            _ if job.is_early => Reason::Early,
            (_, Some(most)) if job.is_throttled() => Reason::Throttled { most },
            _ => return self.obstacle_in_line(job),
        };
        (reason, Vec::new())
    }

    fn obstacle_in_line(&self, job: &Job) -> Obstacle {
        let known = self.booked.get(&job.id).or_else(|| self.by_shape.get(&job.shape));
        known.cloned().unwrap_or_else(|| self.obstacle_out_of_view(job))
    }

    /// What each kind of job that could start is waiting for, and how many tasks it has.
    pub fn lacks(&self) -> Vec<(Cell, Figure, u64)> {
        let (ledger, boxes) = (&self.ledger, Boxes::new(&self.ledger, &self.cluster));
        let has_idle_cpus = |demand: &Demand| {
            boxes.free(ledger).filter(|free| free.cpus >= demand.cpus.unwrap_or(1)).count()
                >= demand.nodes as usize
        };
        let lack = |job: &Job, tasks: u64| {
            let topic = self.obstacle_in_line(job).0.topic();
            (
                Cell::of(&job.shape, None),
                Figure::Lacked(topic.into(), has_idle_cpus(&job.shape.demand)),
                tasks,
            )
        };
        let queues = ledger.queues().filter_map(|(_, queue)| {
            let jobs = || queue.iter().filter_map(|(_, id)| ledger.job(*id));
            Some(lack(jobs().next()?, jobs().map(|job| u64::from(job.ready().len())).sum()))
        });
        queues
            .chain(ledger.bookings().map(|(job, _)| lack(job, job.ready().len().into())))
            .collect()
    }

    fn obstacle_out_of_view(&self, job: &Job) -> Obstacle {
        let boxes = Boxes::new(&self.ledger, &self.cluster);
        let candidate = Candidate::new(&self.ledger, &boxes, &job.shape);
        obstacle(&Pool::new(&self.ledger, &boxes), &candidate, std::iter::empty())
    }

    /// This plays the queue forward, which takes far longer than a pass.
    pub fn outlook(&self, job: &Job, task: Option<u32>) -> Outlook {
        let (ledger, (reason, meters)) = (&self.ledger, self.obstacle(job, task));
        if job.queued.is_empty() || reason == Reason::Starting {
            return Outlook::default();
        }
        Outlook {
            holders: self.holders(&meters),
            estimate: forecast(ledger.clone(), &self.cluster, job.id, task),
            endless: self.endless_before(job),
            has_no_victim: !meters.is_empty()
                && job
                    .shape
                    .class_in(ledger.policy())
                    .is_some_and(|it| !it.preemption.preempts.is_empty()),
            outbid_by: (ledger.policy().order == Order::Value)
                .then(|| self.ranks.get(&job.shape).copied().unwrap_or(self.ranks.len() as u32))
                .filter(|ahead| *ahead > 0),
        }
    }

    fn holders(&self, meters: &[Meter]) -> Vec<(String, String)> {
        let Some(measure) = meters.first().map(|meter| measure(&self.ledger, meter)) else {
            return Vec::new();
        };
        let mut amounts = BTreeMap::<&str, u64>::new();
        for (grant, amount) in meters.iter().flat_map(|meter| self.ledger.holders(meter)) {
            let is_card = matches!(meters[0], Meter::Card(..));
            *amounts.entry(&grant.shape.user).or_default() += if is_card { 1 } else { amount };
        }
        let outside =
            meters[0].counts().and_then(|name| self.ledger.census(name)).map_or(0, |it| it.outside);
        amounts.extend((outside > 0).then_some(("outside rota", outside.into())));
        let mut amounts = Vec::from_iter(amounts);
        amounts.sort_by_key(|(_, amount)| Reverse(*amount));
        let rest = amounts.split_off(HOLDERS_NAMED.min(amounts.len()));
        amounts.extend((!rest.is_empty()).then(|| ("others", rest.iter().map(|(_, n)| n).sum())));
        amounts.into_iter().map(|(user, amount)| (user.into(), measure.figure(amount))).collect()
    }

    /// The task without a time limit whose end the job's earliest start hangs on.
    fn endless_before(&self, job: &Job) -> Option<JobId> {
        let (ledger, boxes) = (&self.ledger, Boxes::new(&self.ledger, &self.cluster));
        let mut candidate = Candidate::new(ledger, &boxes, &job.shape);
        candidate.booking = ledger.job(job.id)?.booking.clone();
        let fit = Pool::new(ledger, &boxes).earliest(&candidate, &[]);
        let fit = fit.filter(|fit| fit.start >= HORIZON && job.is_startable())?;
        let meters = job.shape.claims(&fit.parts, ledger.policy()).map(|(meter, _)| meter);
        let holders = meters
            .flat_map(|meter| ledger.holders(&meter).map(|(grant, _)| (grant.until, grant.job)));
        let ends = holders.chain(ledger.bookings().map(|(job, booking)| (booking.until, job.id)));
        ends.filter(|(until, other)| *until == fit.start && *other != job.id)
            .map(|(_, job)| job)
            .next()
    }
}

fn measure(ledger: &Ledger, meter: &Meter) -> Measure {
    match meter {
        Meter::Box(_, measure) => measure.clone(),
        Meter::Card(..) => Measure::Gpus,
        Meter::Cluster(name) | Meter::Seat(name, ..) | Meter::Tenancy(name, ..) => {
            Measure::Named(name.clone())
        }
        Meter::Limit { rule, .. } => ledger.policy().limits[*rule].measure.clone(),
    }
}

/// The first thing that stops the candidate, from the most lasting to the most passing.
fn obstacle<'k>(
    pool: &Pool<'_>,
    candidate: &Candidate,
    ahead: impl Iterator<Item = (JobId, &'k SetAside)>,
) -> Obstacle {
    let (ledger, shape) = (pool.ledger, &candidate.shape);
    let is_for_it = |(_, grant): &(_, &Grant)| {
        grant.requeueing.as_ref().is_some_and(|it| it.to == Some(candidate.job))
    };
    if let Some((_, grant)) =
        candidate.booking.as_ref().and_then(|_| ledger.grants().find(is_for_it))
    {
        return (Reason::MakingRoom(grant.job), Vec::new());
    }
    let closed =
        shape.demand.licenses.keys().find_map(|name| Some((name, ledger.seat_trouble(name)?)));
    let unprobed =
        || shape.demand.licenses.keys().find(|name| pool.boxes.cluster.unprobed.contains(name));
    if let Some((name, trouble)) =
        closed.or_else(|| Some((unprobed()?, "its probe has not answered lately".into())))
    {
        return (Reason::NoSeats(name.clone(), trouble), Vec::new());
    }
    if !candidate.is_possible(ledger) {
        let would_suit = |(node, cards): (&NodeId, &Cards)| {
            ledger.member(*node).is_some_and(|Member { host, .. }| {
                let suitable = shape.demand.card.among(&host.cards);
                shape.offer(host, ledger.policy()).is_ok()
                    && suitable.iter().any(|at| cards.contains(at))
            })
        };
        let reason = match ledger.check_feasible(shape) {
            Err(refusal) => Reason::Impossible(refusal.into()),
            Ok(())
                if shape.demand.gpus > 0 && pool.boxes.cluster.withheld.iter().any(would_suit) =>
            {
                Reason::CardsWithheld
            }
            Ok(()) if shape.shunned.is_empty() => Reason::NoBoxUp,
            Ok(()) => Reason::Shunned,
        };
        return (reason, Vec::new());
    }
    if let Some(claim) = pool.shortage(candidate) {
        return shortage(ledger, candidate, vec![claim], 0);
    }
    let cards = pool.card_shortage(candidate).map(|meters| (Reason::CardsTaken, meters));
    cards
        .or_else(|| box_shortage(ledger, candidate))
        .or_else(|| overload(pool, candidate))
        .unwrap_or_else(|| (in_the_way(pool, candidate, ahead), Vec::new()))
}

/// If too few of the boxes that have room are calm enough.
fn overload(pool: &Pool<'_>, candidate: &Candidate) -> Option<Obstacle> {
    let (ledger, shape) = (pool.ledger, &candidate.shape);
    let has_room = |(_, part): &&(usize, Part)| {
        shape.claims_on(*part, ledger.policy()).all(|(it, n)| ledger.free(&it) >= n)
    };
    let loads: Vec<_> = candidate
        .offers
        .iter()
        .filter(has_room)
        .map(|(_, it)| pool.overload(shape, it.node))
        .collect();
    let calm = loads.iter().filter(|load| load.is_none()).count();
    let level = |reason: &Reason| match reason {
        Reason::Load { measured: Some(measured), expected, .. } => measured + expected,
        _ => u64::MAX,
    };
    Some((
        loads.into_iter().flatten().min_by_key(level).filter(|_| calm < candidate.nodes())?,
        Vec::new(),
    ))
}

/// Narrows the boxes down one kind of thing at a time, and names the kind that leaves too few.
fn box_shortage(ledger: &Ledger, candidate: &Candidate) -> Option<Obstacle> {
    let claims = |(_, part): &(usize, Part)| {
        let mut claims: Vec<_> = candidate.shape.claims_on(*part, ledger.policy()).collect();
        // Or a job would be said to lack CPUs, while boxes on which it has no seat stand idle.
        claims.sort_by_key(|(meter, _)| matches!(meter, Meter::Seat(..) | Meter::Tenancy(..)));
        claims.into_iter()
    };
    let mut boxes: Vec<_> = candidate.offers.iter().map(claims).collect();
    loop {
        let (mut lacking, mut any) = (Vec::new(), false);
        boxes.retain_mut(|claims| {
            let Some(claim) = claims.next() else { return true };
            any = true;
            let fits = ledger.free(&claim.0) >= claim.1;
            lacking.extend((!fits).then_some(claim));
            fits
        });
        if boxes.len() < candidate.nodes() {
            return Some(shortage(ledger, candidate, lacking, boxes.len()));
        }
        any.then_some(())?;
    }
}

/// `lacking` is not empty, and is of one kind.
fn shortage(
    ledger: &Ledger,
    candidate: &Candidate,
    mut lacking: Vec<Claim>,
    boxes: usize,
) -> Obstacle {
    lacking.sort_by_key(|(meter, _)| Reverse(ledger.free(meter)));
    let reason = lacking.first().map_or(Reason::NoBoxUp, |&(ref meter, asked)| {
        let (free, total) = (ledger.free(meter), ledger.capacity(meter));
        match meter.clone() {
            Meter::Cluster(name) | Meter::Seat(name, ..) => {
                Reason::Seats { name, asked, free, total }
            }
            Meter::Tenancy(name, ..) => Reason::NoSeats(
                name,
                "it admits one user on a box, and others have the boxes".into(),
            ),
            Meter::Card(..) => Reason::CardsTaken,
            Meter::Limit { rule, .. } => Reason::Limit(ledger.policy().limits[rule].clone()),
            Meter::Box(_, measure) => Reason::Short {
                measure,
                asked,
                free,
                nodes: candidate.shape.demand.nodes,
                boxes: boxes as u32,
            },
        }
    });
    (reason, lacking.into_iter().map(|(meter, _)| meter).collect())
}

/// For a candidate that finds all that it needs free now.
fn in_the_way<'k>(
    pool: &Pool<'_>,
    candidate: &Candidate,
    ahead: impl Iterator<Item = (JobId, &'k SetAside)>,
) -> Reason {
    let (ledger, now) = (pool.ledger, pool.ledger.now());
    let kept = Headroom::against(&pool.kept, candidate, ledger);
    let mut causes: Vec<_> = kept.into_iter().map(|kept| (kept.reason(), &kept.keep)).collect();
    ahead.for_each(|(job, keep)| causes.push((Reason::Behind(job), keep)));
    let keeps: Vec<_> = causes.iter().map(|(_, keep)| *keep).collect();
    match (0..=keeps.len())
        .find(|count| pool.fit_beside(candidate, now, &keeps[..*count]).is_none())
    {
        None => Reason::Starting,
        Some(0) => {
            let parts: Vec<_> = candidate.offers.iter().map(|(_, part)| *part).collect();
            let meters = candidate.shape.claims(&parts, ledger.policy()).map(|(meter, _)| meter);
            let booked = meters
                .flat_map(|meter| ledger.booked_on(&meter))
                .filter(|job| *job != candidate.job);
            match booked
                .filter_map(|job| Some((ledger.job(job)?.booking.as_ref()?.start, job)))
                .min()
            {
                Some((start, job)) if start < HORIZON => Reason::Promised(job),
                Some((_, job)) => Reason::Behind(job),
                None => Reason::Starting,
            }
        }
        Some(count) => causes.swap_remove(count - 1).0,
    }
}

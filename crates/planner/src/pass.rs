use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rota_ledger::{Booking, Command, HORIZON, Job, LEEWAY, Ledger, Placement, Shape};
use rota_model::{Cards, Io, JobId, Name, NodeId, Sample, Timestamp};

use crate::candidate::Candidate;
use crate::pool::{Boxes, Fit, Pool};
use crate::range;

/// Bounds a log entry. Whatever is left over is for the next pass.
const MOST_COMMANDS: usize = 1024;
/// Bounds the time of a pass, in which the leader sends no heartbeats: each decision may look at
/// every candidate.
const MOST_LOOKS: usize = 50_000;
/// While jobs wait, a claim that fades is looked at so often.
const FADE_STEPS: u32 = 50;

/// What the leader knows that the ledger does not.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// The nodes that it is hearing from, and that say they are fit for work.
    pub ready: BTreeSet<NodeId>,
    pub voters: usize,
    /// The GPUs that are in use outside rota, or broken.
    pub withheld: BTreeMap<NodeId, Cards>,
    pub samples: BTreeMap<NodeId, Sample>,
    /// The licenses whose server this leader has not heard from lately, whatever the ledger has.
    pub unprobed: BTreeSet<Name>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub commands: Vec<Command>,
    /// When to plan again if nothing changes before then.
    pub wake_at: Option<Timestamp>,
}

/// Decides what starts now and what is booked. Each decision is carried out on `draft` at once, so
/// the ledger's own books are the only ones.
pub fn plan(draft: &mut Ledger, cluster: &Cluster) -> Plan {
    let mut pass = Pass::without_candidates(draft, cluster);
    pass.tidy();
    if pass.may_have_work() {
        pass.gather();
        pass.run();
    }
    pass.finish()
}

pub(crate) struct Pass<'a> {
    pub ledger: &'a mut Ledger,
    pub boxes: Boxes<'a>,
    /// A user competes apart with jobs that need something special, so that whoever has the only
    /// GPU still gets CPUs.
    pub competitors: Vec<(Arc<str>, bool)>,
    pub candidates: Vec<Candidate>,
    pub plan: Plan,
    looks: usize,
}

impl<'a> Pass<'a> {
    pub fn new(ledger: &'a mut Ledger, cluster: &'a Cluster) -> Self {
        let mut pass = Self::without_candidates(ledger, cluster);
        pass.tidy();
        pass.gather();
        pass
    }

    fn without_candidates(ledger: &'a mut Ledger, cluster: &'a Cluster) -> Self {
        let (boxes, plan) = (Boxes::new(ledger, cluster), Plan::default());
        let (competitors, candidates) = Default::default();
        Self { ledger, boxes, competitors, candidates, plan, looks: 0 }
    }

    /// What is due whatever waits.
    fn tidy(&mut self) {
        let now = self.ledger.now();
        let expired: Vec<_> =
            self.ledger.expiries().take_while(|(at, _)| *at < now).take(MOST_COMMANDS).collect();
        expired.into_iter().for_each(|(_, job)| _ = self.decide(Command::ExpireJob(job)));
        self.void_overdue();
        self.resume();
    }

    fn may_have_work(&self) -> bool {
        self.ledger.policy().preempts()
            || self.boxes.free(self.ledger).any(|free| free.cpus > 0)
            || self.ledger.bookings().next().is_some()
            || self.starving_times().any(|time| time <= self.ledger.now())
    }

    /// When the first job of each shape will have waited long enough for a promise.
    fn starving_times(&self) -> impl Iterator<Item = Timestamp> {
        self.ledger.queues().filter_map(|(shape, queue)| {
            Some(queue.get_min()?.0 + shape.promise_after(self.ledger.policy()))
        })
    }

    fn gather(&mut self) {
        let booked: Vec<_> = self.ledger.bookings().map(|(job, _)| job.id).collect();
        booked.into_iter().for_each(|job| self.add_booked(job));
        let shapes: Vec<_> = self.ledger.queues().map(|(shape, _)| shape.clone()).collect();
        for shape in shapes {
            let candidate = self.candidate(&shape);
            if candidate.is_possible(self.ledger) {
                self.add_first_of(candidate);
            }
        }
    }

    fn candidate(&mut self, shape: &Arc<Shape>) -> Candidate {
        let mut candidate = Candidate::new(self.ledger, &self.boxes, shape);
        let competitor = (shape.user.clone(), candidate.is_special);
        candidate.competitor =
            self.competitors.iter().rposition(|other| *other == competitor).unwrap_or_else(|| {
                self.competitors.push(competitor);
                self.competitors.len() - 1
            });
        candidate
    }

    fn add_booked(&mut self, id: JobId) {
        let Some(job) = self.ledger.job(id).cloned() else { return };
        let mut candidate = self.candidate(&job.shape);
        (candidate.job, candidate.since, candidate.booking) =
            (id, job.waiting_since, job.booking.clone());
        self.candidates.push(candidate);
    }

    /// Turns a candidate into the first job of its shape, if there is one.
    fn add_first_of(&mut self, mut candidate: Candidate) {
        let Some(queue) = self.ledger.queue(&candidate.shape) else { return };
        let Some(&(since, id)) = queue.get_min() else { return };
        let tasks = self.ledger.job(id).map_or(1, |job| job.queued.len());
        candidate.backlog = tasks.saturating_add(queue.len() as u32 - 1);
        (candidate.job, candidate.since, candidate.booking) = (id, since, None);
        if let Some(time) = candidate.avoid_doubtful_boxes(self.ledger) {
            self.wake_at(time);
        }
        candidate.starves_at = since + candidate.shape.promise_after(self.ledger.policy());
        self.candidates.push(candidate);
    }

    pub fn run(&mut self) {
        self.keep_promises();
        self.make_promises();
        self.backfill();
        if self.preempt() {
            self.backfill();
        }
        if !self.candidates.is_empty() {
            self.fill_in();
            let fading =
                self.ledger.policy().loads.values().map(|load| load.decay / FADE_STEPS).min();
            fading.into_iter().for_each(|step| self.wake_at(self.ledger.now() + step));
        }
    }

    pub fn pool(&self) -> Pool<'_> {
        Pool::new(self.ledger, &self.boxes)
    }

    /// Whether there is time and room for one more decision.
    pub fn may_go_on(&mut self) -> bool {
        let may = self.plan.commands.is_empty()
            || (self.plan.commands.len() < MOST_COMMANDS && self.looks < MOST_LOOKS);
        self.looks += self.candidates.len();
        if !may {
            self.wake_at(self.ledger.now());
        }
        may
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake_at =
            self.plan.wake_at.into_iter().chain((time < HORIZON).then_some(time)).min();
    }

    fn finish(mut self) -> Plan {
        let (ledger, now) = (&*self.ledger, self.ledger.now());
        let overdue = |booking: &Booking| booking.start + LEEWAY + Duration::from_millis(1);
        let bookings = ledger.bookings().flat_map(|(_, booking)| [booking.start, overdue(booking)]);
        let windows =
            ledger.reservations().filter_map(|(_, it)| Some(it.windows_from(now).first()?.end));
        let times = self.starving_times().chain(bookings).chain(windows).chain(ledger.next_alarm());
        let expiry = ledger.expiries().next().map(|(at, _)| at + Duration::from_millis(1));
        let pauses =
            ledger.policy().licenses.keys().filter_map(|name| ledger.seats_paused_until(name));
        let times = times.chain(expiry).chain(pauses);
        if let Some(time) = times.filter(|time| now < *time && *time < HORIZON).min() {
            self.wake_at(time);
        }
        self.plan
    }

    /// Returns whether the ledger agreed.
    pub fn decide(&mut self, command: Command) -> bool {
        let is_done = self.ledger.execute(&command).is_ok();
        self.plan.commands.extend(is_done.then_some(command));
        is_done
    }

    /// Starts or books the candidate's next task, and puts whatever comes after in its place.
    pub fn start_or_book(&mut self, at: usize, fit: &Fit) -> bool {
        let (job, start) = (self.candidates[at].job, fit.start);
        let command = match start <= self.ledger.now() {
            true => self.placement(&self.candidates[at], fit).map(Command::Grant),
            false => Some(Command::Book { job, start, sites: fit.sites() }),
        };
        if !command.is_some_and(|command| self.decide(command)) {
            return false;
        }
        self.advance(at, start > self.ledger.now());
        true
    }

    /// After the candidate's next task has been started or booked.
    pub fn advance(&mut self, at: usize, is_booked: bool) {
        let (job, shape) = (self.candidates[at].job, self.candidates[at].shape.clone());
        let old = self.candidates.swap_remove(at);
        // A booked array goes back into its queue when a task starts, and may be the first there.
        self.candidates.retain(|other| {
            other.booking.is_some() || old.booking.is_none() || other.shape != shape
        });
        self.add_first_of(old);
        if is_booked {
            self.add_booked(job);
        }
    }

    pub fn placement(&self, candidate: &Candidate, fit: &Fit) -> Option<Placement> {
        let job = self.ledger.job(candidate.job)?;
        let mut others = fit.sites();
        let (node, cards) = others.remove(0);
        Some(Placement {
            job: job.id,
            tasks: range::next(job, self.slots(candidate), range::is_safe(job, node, candidate)),
            node,
            boot: self.ledger.member(node)?.host.boot,
            cards,
            others,
            leased: self.is_leased(job),
        })
    }

    /// How many tasks like this the boxes would run at once if they ran nothing else.
    fn slots(&self, candidate: &Candidate) -> u32 {
        let per_box = candidate.offers.iter().filter_map(|(at, part)| {
            let capacity = self.boxes.usable[*at].1;
            let amounts = part.charge.amounts().into_iter();
            amounts.filter_map(|(measure, amount)| capacity.of(&measure).checked_div(amount)).min()
        });
        (per_box.sum::<u64>() / candidate.nodes() as u64).try_into().unwrap_or(u32::MAX)
    }

    /// Freezing a job pays only if the cluster can go on without its node and put its resources, or
    /// the job, to use elsewhere. A wide job must not hold its other boxes for one that is gone.
    fn is_leased(&self, job: &Job) -> bool {
        job.shape.demand.nodes > 1
            || self.boxes.cluster.voters >= 3
                && job.spec.io != Io::Attached
                && (!job.spec.requeue || self.ledger.boxes_for(job).nth(1).is_some())
    }
}

//! What really happened, kept apart from the ledger and held against it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use rota_ledger::testing::name;
use rota_ledger::{Applied, Job, Ledger, Part};
use rota_model::{
    Cause, GrantId, JobId, JobSpec, JobState, Memory, NodeId, Resources, Timestamp, Voided,
};

use crate::keeper::{Keeper, exit_of};

pub const SEATS: u32 = 2;

/// How often each notable thing came about.
pub type Tally = BTreeMap<&'static str, u64>;

#[derive(Debug)]
pub struct Violation(pub String);

macro_rules! ensure {
    ($holds:expr, $($violation:tt)*) => {
        if !$holds {
            return Err($crate::Violation(format!($($violation)*)));
        }
    };
}
pub(crate) use ensure;

#[derive(Default)]
pub struct Audit {
    /// No fault is one that may disturb a job.
    pub is_gentle: bool,
    /// There are no faults at all.
    pub is_fair: bool,
    pub acknowledged: Vec<(JobId, String)>,
    specs: BTreeMap<JobId, Arc<JobSpec>>,
    finished: BTreeMap<JobId, Arc<Job>>,
    /// Each start of each task, and whether it came to an exit.
    runs: BTreeMap<(JobId, u32), Vec<(GrantId, bool)>>,
    pub tally: Tally,
}

fn seats(spec: &JobSpec) -> u32 {
    spec.demand.licenses.values().sum()
}

impl Audit {
    pub fn count(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    /// In ticks. An array's tasks are mostly short enough for ranges.
    pub fn length_of(&self, job: JobId, rng: &mut Rng) -> u32 {
        let is_short = self.specs[&job].array.is_some() && rng.u8(..20) > 0;
        if is_short { 0 } else { [rng.u32(..10), rng.u32(..100)][rng.usize(..2)] }
    }

    pub fn started(&mut self, job: JobId, task: u32, grant: GrantId) {
        let runs = self.runs.entry((job, task)).or_default();
        runs.push((grant, false));
        let is_rerun = runs.len() > 1;
        self.count(if is_rerun { "rerun" } else { "run" });
    }

    pub fn exited(&mut self, job: JobId, task: u32, grant: GrantId) {
        let runs = self.runs.entry((job, task)).or_default();
        runs.iter_mut()
            .filter(|(run, _)| *run == grant)
            .for_each(|(_, has_exited)| *has_exited = true);
    }

    /// `ledger` is the state after `applied`.
    pub fn committed(
        &mut self,
        before: &Ledger,
        ledger: &Ledger,
        applied: Applied,
    ) -> Result<(), Violation> {
        for job in ledger.jobs().chain(applied.finished.iter().map(|finished| &finished.job)) {
            self.specs.entry(job.id).or_insert_with(|| job.spec.clone());
        }
        for job in applied.finished.into_iter().map(|finished| finished.job) {
            ensure!(
                self.finished.insert(job.id, job.clone()).is_none(),
                "G2: job {} ended twice",
                job.id
            );
        }
        let (mut granted, mut charged) = (0, BTreeMap::<NodeId, Resources>::new());
        for (_, grant) in ledger.grants() {
            granted += seats(&self.specs[&grant.job]);
            let is_soft = grant.shape.demand.memory == Memory::Share;
            for (at, Part { node, charge, .. }) in grant.parts.iter().enumerate() {
                let kept = grant.suspension.as_ref().map(|it| {
                    let held =
                        it.held_bytes.get(at).copied().filter(|_| is_soft).unwrap_or(u64::MAX);
                    Resources { cpus: 0, memory_bytes: charge.memory_bytes.min(held), ..*charge }
                });
                let sum = charged.entry(*node).or_default();
                *sum = sum.plus(kept.unwrap_or(*charge));
            }
        }
        let is_blind =
            |ledger: &Ledger| ledger.census(&name("matlab")).is_some_and(|it| it.trouble.is_some());
        let has_seat = ledger
            .grants_after(before.last_grant_id())
            .any(|(_, it)| seats(&self.specs[&it.job]) > 0);
        let was_blind_throughout = is_blind(before)
            && before
                .census(&name("matlab"))
                .zip(ledger.census(&name("matlab")))
                .is_some_and(|(a, b)| Arc::ptr_eq(a, b));
        ensure!(
            !has_seat || !was_blind_throughout,
            "G3: a seat was granted while its probe failed"
        );
        ensure!(granted <= SEATS, "G3: {granted} seats are granted");
        for (node, charge) in charged {
            let fits =
                ledger.member(node).is_some_and(|member| member.host.capacity.covers(charge));
            ensure!(fits, "G3: node {node} has been granted {charge}");
        }
        let mut promises =
            before.bookings().filter_map(|(job, booking)| Some((job, booking.promise()?)));
        promises.try_for_each(|(job, promise)| self.check_promise(job, promise, before, ledger))
    }

    /// `job` had the promise in the ledger `before`.
    fn check_promise(
        &mut self,
        job: &Job,
        promise: Timestamp,
        before: &Ledger,
        ledger: &Ledger,
    ) -> Result<(), Violation> {
        let (id, now) = (job.id, ledger.now());
        let Some(after) = ledger.job(id) else { return Ok(()) };
        // After a clock is set back, one time can be promised and void twice.
        let is_new = |voided: &&Voided| {
            after.past.voided != job.past.voided
                || (voided.promise == promise && after.booking != job.booking)
        };
        if let Some(voided) = after.past.voided.as_deref().filter(is_new) {
            let is_human = matches!(voided.cause, Cause::Withdrawn | Cause::Drain(_));
            ensure!(is_human || !self.is_fair, "G5: nothing was lost, yet job {id} has {voided:?}");
            self.count("void");
        } else if ledger.grants_after(before.last_grant_id()).any(|(_, grant)| grant.job == id) {
            ensure!(now <= promise, "G5: job {id} started {:?} late", now.since(promise));
            self.count("promise kept");
        } else if let Some(booking) = &after.booking {
            ensure!(
                booking.promise().is_some_and(|new| new <= promise),
                "G5: the promise to job {id} has moved later"
            );
            ensure!(now <= promise, "G5: job {id} is overdue, and its record does not say why");
        } else {
            // Tasks that a grant has given back since were promised nothing.
            let still_waits = job.queued.iter().any(|task| after.queued.contains(task));
            ensure!(!still_waits, "G5: job {id} has lost its promise for no reason");
        }
        Ok(())
    }

    /// Nothing runs without a grant, and no two grants share a task, so nothing runs twice at once.
    pub fn check_running<'a>(
        &self,
        truth: &Ledger,
        running: impl Iterator<Item = (&'a Keeper, u32)>,
    ) -> Result<(), Violation> {
        let mut seen = BTreeSet::new();
        for (&Keeper { id: grant, job, is_outpost, .. }, task) in running {
            let is_granted = truth.grant(grant).is_some_and(|grant| grant.tasks.contains(task));
            ensure!(is_granted, "G2: task {task} of job {job} runs on after grant {grant} is over");
            ensure!(
                is_outpost || seen.insert((job, task)),
                "G2: task {task} of job {job} runs twice at once"
            );
        }
        Ok(())
    }

    /// When every job has ended.
    pub fn check_ends(&self) -> Result<(), Violation> {
        for (id, name) in &self.acknowledged {
            let is_kept = self.finished.get(id).is_some_and(|job| job.spec.name == *name);
            ensure!(is_kept, "G1: job {id} was acknowledged, and is lost");
        }
        let mut names = BTreeSet::new();
        for job in self.finished.values() {
            ensure!(names.insert(&job.spec.name), "G1: request {} made two jobs", job.spec.name);
            job.all_tasks().iter().try_for_each(|task| self.check_task(job, task))?;
        }
        ensure!(!self.is_gentle || !self.tally.contains_key("freeze"), "G4: a job was frozen");
        Ok(())
    }

    fn check_task(&self, job: &Job, task: u32) -> Result<(), Violation> {
        let runs = self.runs.get(&(job.id, task)).map_or(&[][..], Vec::as_slice);
        let endings: Vec<_> =
            job.past.endings.iter().filter(|(_, tasks)| tasks.contains(task)).collect();
        let story =
            || format!("task {task} of job {} ran as {runs:?}, and ended as {endings:?}", job.id);
        let [(ending, _)] = endings[..] else { return Err(Violation(format!("G2: {}", story()))) };
        let real_exit =
            runs.last().filter(|(_, has_exited)| *has_exited).map(|(grant, _)| exit_of(*grant));
        ensure!(
            ending.result.exit.is_none()
                || ending.result.exit == real_exit
                || is_refused(job, ending.result.exit),
            "G2: {}",
            story()
        );
        ensure!(job.spec.requeue || runs.len() <= 1, "G2, at most once: {}", story());
        let is_undisturbed = runs.len() <= 1 && ending.result.state != JobState::Lost;
        ensure!(!self.is_gentle || is_undisturbed, "G4: {}", story());
        Ok(())
    }
}

/// Every box has refused the job, which then fails without having run.
fn is_refused(job: &Job, exit: Option<rota_model::Exit>) -> bool {
    job.past.refusal.is_some() && exit == Some(rota_model::Exit::CANNOT_START)
}

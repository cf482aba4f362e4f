//! What can be derived from the state. It is rebuilt, not stored.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use rota_model::{GrantId, JobId, NodeId, Policy, Timestamp};

use crate::gate::{Watch, Watched};
use crate::ledger::State;
use crate::{Booking, Grant, Job, Meter, Shape};

/// Jobs by how long they have waited.
pub type Queue = OrdSet<(Timestamp, JobId)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Index {
    /// The startable jobs that are not booked, by user.
    pub queues: OrdMap<Arc<str>, OrdMap<Arc<Shape>, Queue>>,
    /// The tasks of the jobs that have no grant: those that are not held, and those that are.
    pub idle: OrdMap<Arc<Shape>, [u64; 2]>,
    /// By their start.
    pub bookings: OrdSet<(Timestamp, JobId)>,
    /// The jobs that may not begin yet, by when they may.
    pub alarms: OrdSet<(Timestamp, JobId)>,
    /// A job, what about it is awaited, and by whom.
    pub dependents: OrdSet<(JobId, Watch, JobId)>,
    /// By a hash of user and name.
    pub namesakes: OrdSet<(u64, JobId)>,
    /// By each node that runs a keeper of theirs.
    pub grants: OrdSet<(NodeId, GrantId)>,
    /// The suspended ones that are to resume, by when.
    pub returns: OrdSet<(Timestamp, GrantId)>,
    /// The waiting jobs that will expire, by when.
    pub expiries: OrdSet<(Timestamp, JobId)>,
    pub gauges: OrdMap<Meter, MeterBook>,
}

/// What is on one meter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct MeterBook {
    pub used: u64,
    /// By when they end.
    pub running: OrdMap<(Timestamp, GrantId), u64>,
    /// With their start and their end.
    pub booked: OrdMap<(Timestamp, Timestamp, JobId), u64>,
    /// The same, for the return of suspended grants.
    pub owed: OrdMap<(Timestamp, Timestamp, GrantId), u64>,
}

/// All that the index knows of a job. The default is that of no job.
#[derive(Default)]
pub(crate) struct Filing {
    place: Option<(Arc<Shape>, Timestamp)>,
    booking: Option<(Arc<Shape>, Arc<Booking>)>,
    unfinished: Option<(Arc<Shape>, u32)>,
    idle: Option<(Arc<Shape>, [u32; 2])>,
    alarm: Option<Timestamp>,
    expiry: Option<Timestamp>,
    watches: Watched,
    name: Option<u64>,
}

pub(crate) fn name_hash(job: &Job) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((&job.owner(), &job.spec.name))
}

impl Filing {
    pub fn of(job: &Job, policy: &Policy) -> Self {
        let shape = || job.shape.clone();
        let is_counted = job.shape.queue_meters(policy).next().is_some();
        Self {
            place: (job.booking.is_none() && job.is_startable())
                .then(|| (shape(), job.waiting_since)),
            booking: job.booking.clone().map(|booking| (shape(), booking)),
            unfinished: is_counted.then(|| (shape(), job.unfinished())),
            idle: job.grants.is_empty().then(|| {
                let held = job.queued.and(&job.hold).len();
                (shape(), [job.queued.len() - held, held])
            }),
            alarm: job.is_early.then_some(job.waiting_since),
            expiry: job.expiry(),
            watches: job.gate.as_ref().map(|gate| gate.open.clone()).unwrap_or_default(),
            name: Some(name_hash(job)),
        }
    }
}

/// What is to be taken out, and then what is to be put in.
fn changes<'a, T: PartialEq>(
    old: &'a Option<T>,
    new: &'a Option<T>,
) -> impl Iterator<Item = (&'a T, bool)> {
    let both = old.iter().map(|old| (old, false)).chain(new.iter().map(|new| (new, true)));
    both.take(if old == new { 0 } else { 2 })
}

fn set<T: Ord + Clone>(set: &mut OrdSet<T>, item: T, is_in: bool) {
    let _ = if is_in { set.insert(item) } else { set.remove(&item) };
}

/// An entry that is left as the default goes, as if it had never been there.
fn change<K: Ord + Clone, V: Clone + Default>(
    map: &mut OrdMap<K, V>,
    key: &K,
    is_empty_after: impl FnOnce(&mut V) -> bool,
) {
    if is_empty_after(map.entry(key.clone()).or_default()) {
        map.remove(key);
    }
}

fn count(sum: &mut u64, amount: u64, is_in: bool) {
    *sum = if is_in { sum.wrapping_add(amount) } else { sum.wrapping_sub(amount) };
}

impl Index {
    pub fn of(state: &State) -> Self {
        let (mut index, policy) = (Self::default(), &state.policy);
        for job in state.jobs.values() {
            index.refile(job.id, &Filing::default(), &Filing::of(job, policy), policy);
        }
        state.grants.iter().for_each(|(id, grant)| index.set_grant(*id, grant, true, policy));
        index
    }

    pub fn refile(&mut self, id: JobId, old: &Filing, new: &Filing, policy: &Policy) {
        for ((shape, since), is_in) in changes(&old.place, &new.place) {
            change(&mut self.queues, &shape.user, |queues| {
                change(queues, shape, |queue| {
                    set(queue, (*since, id), is_in);
                    queue.is_empty()
                });
                queues.is_empty()
            });
        }
        for ((shape, booking), is_in) in changes(&old.booking, &new.booking) {
            set(&mut self.bookings, (booking.start, id), is_in);
            let key = (booking.start, booking.until, id);
            for (meter, amount) in shape.claims(&booking.parts, policy) {
                self.adjust(&meter, |gauge| {
                    _ = if is_in {
                        gauge.booked.insert(key, amount)
                    } else {
                        gauge.booked.remove(&key)
                    }
                });
            }
        }
        for ((shape, tasks), is_in) in changes(&old.unfinished, &new.unfinished) {
            for (meter, _) in shape.queue_meters(policy) {
                self.adjust(&meter, |gauge| count(&mut gauge.used, (*tasks).into(), is_in));
            }
        }
        for ((shape, tasks), is_in) in changes(&old.idle, &new.idle) {
            change(&mut self.idle, shape, |sums| {
                sums.iter_mut()
                    .zip(tasks)
                    .for_each(|(sum, tasks)| count(sum, (*tasks).into(), is_in));
                *sums == [0; 2]
            });
        }
        changes(&old.alarm, &new.alarm)
            .for_each(|(at, is_in)| set(&mut self.alarms, (*at, id), is_in));
        changes(&old.expiry, &new.expiry)
            .for_each(|(at, is_in)| set(&mut self.expiries, (*at, id), is_in));
        changes(&old.name, &new.name)
            .for_each(|(name, is_in)| set(&mut self.namesakes, (*name, id), is_in));
        for difference in old.watches.diff(&new.watches) {
            match difference {
                DiffItem::Add(&(job, what), _) => set(&mut self.dependents, (job, what, id), true),
                DiffItem::Remove(&(job, what), _) => {
                    set(&mut self.dependents, (job, what, id), false)
                }
                DiffItem::Update { .. } => {}
            }
        }
    }

    pub fn set_grant(&mut self, id: GrantId, grant: &Grant, is_in: bool, policy: &Policy) {
        grant.keepers().for_each(|(node, _)| set(&mut self.grants, (node, id), is_in));
        let key = (grant.until, id);
        if let Some(due) = grant.suspension.as_ref().and_then(|suspension| suspension.due) {
            set(&mut self.returns, (due, id), is_in);
            let key = (due, grant.until, id);
            for (meter, amount) in grant.owed(policy) {
                self.adjust(&meter, |gauge| {
                    _ = if is_in { gauge.owed.insert(key, amount) } else { gauge.owed.remove(&key) }
                });
            }
        }
        for ((meter, _), amount) in grant.holdings(policy).filter(|(_, has)| *has > 0) {
            self.adjust(&meter, |gauge| {
                count(&mut gauge.used, amount, is_in);
                _ = if is_in {
                    gauge.running.insert(key, amount)
                } else {
                    gauge.running.remove(&key)
                }
            });
        }
    }

    fn adjust(&mut self, meter: &Meter, adjust: impl FnOnce(&mut MeterBook)) {
        change(&mut self.gauges, meter, |gauge| {
            adjust(gauge);
            gauge.used == 0
                && gauge.running.is_empty()
                && gauge.booked.is_empty()
                && gauge.owed.is_empty()
        });
    }
}

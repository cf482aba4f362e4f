use std::collections::BTreeMap;

use rota_ledger::{Job, Ledger};
use rota_model::{BootId, JobId, LicenseName, NodeId, Reason, Resources};

use crate::Cluster;

/// What is left to give out, as one pass goes through the queue.
pub(crate) struct Pool<'a> {
    ledger: &'a Ledger,
    boxes: Vec<Room>,
    seats: BTreeMap<LicenseName, Seats>,
}

#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub node: NodeId,
    pub boot: BootId,
    capacity: Resources,
    free: Resources,
    /// Kept for jobs that came earlier and do not fit yet, and the first of those.
    kept: Option<(Resources, JobId)>,
}

#[derive(Clone, Copy)]
struct Seats {
    free: u32,
    kept: Option<(u32, JobId)>,
}

impl Room {
    fn spare(&self) -> Resources {
        self.free.minus(self.kept.map(|(kept, _)| kept).unwrap_or_default())
    }
}

impl Seats {
    fn spare(&self) -> u32 {
        self.free.saturating_sub(self.kept.map_or(0, |(kept, _)| kept))
    }
}

impl<'a> Pool<'a> {
    pub fn new(ledger: &'a Ledger, cluster: &Cluster) -> Self {
        let usable = |(id, member): &(NodeId, &rota_ledger::Member)| {
            member.takes_work() && cluster.ready.contains(id)
        };
        let boxes = ledger.members().filter(usable).map(|(node, member)| Room {
            node,
            boot: member.host.boot,
            capacity: member.host.capacity,
            free: ledger.free_on(node),
            kept: None,
        });
        let seats = (ledger.policy().licenses.keys())
            .map(|name| (name.clone(), Seats { free: ledger.seats_free(name), kept: None }));
        Self { ledger, boxes: boxes.collect(), seats: seats.collect() }
    }

    pub fn has_spare_cpu(&self) -> bool {
        self.boxes.iter().any(|room| room.spare().cpus > 0)
    }

    /// How many tasks like this the boxes would run at once if they ran nothing else.
    pub fn slots(&self, job: &Job) -> u32 {
        let per_box = self.candidates(job).map(|(_, room, charge)| {
            let by_memory = room.capacity.memory_bytes.checked_div(charge.memory_bytes);
            let by_cpus = u64::from(room.capacity.cpus / charge.cpus.max(1));
            by_memory.map_or(by_cpus, |by_memory| by_memory.min(by_cpus))
        });
        per_box.sum::<u64>().try_into().unwrap_or(u32::MAX)
    }

    /// Takes what one task needs from the box that it fits most tightly, which leaves whole boxes
    /// free for wide jobs.
    pub fn take(&mut self, job: &Job) -> Result<Room, Reason> {
        let (at, charge) = self.find(job)?;
        self.boxes[at].free = self.boxes[at].free.minus(charge);
        for (name, asked) in &job.spec.demand.licenses {
            self.seats.entry(name.clone()).and_modify(|seats| seats.free -= asked);
        }
        Ok(self.boxes[at])
    }

    pub fn find(&self, job: &Job) -> Result<(usize, Resources), Reason> {
        if self.candidates(job).next().is_none() {
            return Err(if job.shunned.is_empty() { Reason::NoBoxUp } else { Reason::Shunned });
        }
        for (name, &asked) in &job.spec.demand.licenses {
            match self.seats.get(name).copied().unwrap_or(Seats { free: 0, kept: None }) {
                seats if seats.spare() >= asked => {}
                Seats { free, kept: Some((_, job)) } if free >= asked => {
                    return Err(Reason::Behind(job));
                }
                Seats { free, .. } => {
                    let total = self.ledger.policy().seats(name);
                    return Err(Reason::Seats { license: name.clone(), asked, free, total });
                }
            }
        }
        let fitting = self.candidates(job).filter(|(_, room, need)| room.spare().covers(*need));
        if let Some((at, _, charge)) = fitting.min_by_key(|(_, room, _)| room.spare()) {
            return Ok((at, charge));
        }
        let kept = self.candidates(job).filter(|(_, room, charge)| room.free.covers(*charge));
        let first = kept.filter_map(|(_, room, _)| room.kept).map(|(_, job)| job).min();
        Err(first.map_or(Reason::NoRoom, Reason::Behind))
    }

    /// Keeps later jobs from taking what `job` is waiting for, so that it cannot starve.
    pub fn keep_for(&mut self, job: &Job) {
        let demand = &job.spec.demand;
        let possible = |(name, asked): (_, &u32)| self.ledger.policy().seats(name) >= *asked;
        // The box that is closest to having room stays the closest as it drains.
        let closest = self.candidates(job).max_by_key(|(_, room, charge)| {
            (room.spare().cpus.min(charge.cpus), room.spare().memory_bytes)
        });
        let Some((at, _, charge)) = closest.filter(|_| demand.licenses.iter().all(possible)) else {
            return;
        };
        let mut has_seats = true;
        for (name, &asked) in &demand.licenses {
            if let Some(seats) = self.seats.get_mut(name) {
                has_seats &= seats.spare() >= asked;
                let (kept, _) = seats.kept.get_or_insert((0, job.id));
                *kept = kept.saturating_add(asked);
            }
        }
        // CPUs do not idle for a job that is still waiting for a seat.
        if has_seats {
            let (kept, _) = self.boxes[at].kept.get_or_insert((Resources::default(), job.id));
            *kept = kept.plus(charge);
        }
    }

    /// The boxes that are large enough, and what a task would be charged on each.
    fn candidates(&self, job: &Job) -> impl Iterator<Item = (usize, &Room, Resources)> {
        let rooms =
            self.boxes.iter().enumerate().filter(|(_, room)| !job.shunned.contains(&room.node));
        rooms.filter_map(|(at, room)| Some((at, room, job.spec.demand.charge_on(room.capacity)?)))
    }
}

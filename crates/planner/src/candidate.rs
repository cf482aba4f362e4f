use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use rota_ledger::{Booking, Ledger, Part, Shape};
use rota_model::{JobId, Resources, Timestamp};

use crate::order::RunTime;
use crate::pool::Boxes;

/// A job that a pass may start: a booked one, or the first of its shape.
pub(crate) struct Candidate {
    pub job: JobId,
    pub since: Timestamp,
    /// When it will have waited long enough for a booking.
    pub starves_at: Timestamp,
    pub shape: Arc<Shape>,
    pub booking: Option<Arc<Booking>>,
    /// A position in the pass's users.
    pub user: usize,
    /// The usable boxes that could run it, each with its position among them.
    pub offers: Vec<(usize, Part)>,
    /// Its largest fraction of anything that users compete for.
    pub width: f64,
    /// The fraction of the cluster that those boxes make up.
    pub reach: f64,
    /// How many tasks like it are in line.
    pub backlog: u32,
    /// It waits for the end of a reservation, so nothing is gained by keeping boxes for it now.
    pub is_shelved: Cell<bool>,
    estimate: OnceCell<RunTime>,
}

impl Candidate {
    /// Of no job so far.
    pub fn new(ledger: &Ledger, boxes: &Boxes, shape: &Arc<Shape>) -> Self {
        let usable = boxes.usable.iter().enumerate();
        let usable = usable.filter(|(_, (node, _))| !shape.shunned.contains(node));
        let offers = usable.filter_map(|(at, &(node, _))| {
            let charge = shape.offer(&ledger.member(node)?.host, ledger.policy()).ok()?;
            Some((at, Part { node, charge }))
        });
        let offers: Vec<_> = offers.filter(|_| ledger.check_time(shape).is_ok()).collect();
        let charges = offers.iter().take(shape.demand.nodes as usize).map(|(_, part)| part.charge);
        let cpus = offers.iter().map(|(at, _)| f64::from(boxes.usable[*at].1.cpus));
        Self {
            job: JobId(0),
            since: ledger.now(),
            starves_at: ledger.now(),
            shape: shape.clone(),
            booking: None,
            user: 0,
            width: ledger.width(shape, charges.sum(), boxes.pool).fraction(),
            reach: cpus.sum::<f64>() / f64::from(boxes.pool.cpus.max(1)),
            offers,
            backlog: 1,
            is_shelved: Cell::new(false),
            estimate: OnceCell::new(),
        }
    }

    pub fn nodes(&self) -> usize {
        self.shape.demand.nodes as usize
    }

    /// Whether the usable boxes could run it if they were idle.
    pub fn is_possible(&self, ledger: &Ledger) -> bool {
        let mut shared = self.shape.shared_claims(self.charge(), ledger.policy());
        self.offers.len() >= self.nodes()
            && shared.all(|(meter, amount)| ledger.capacity(&meter) >= amount)
    }

    /// On the smallest boxes that could run it.
    pub fn charge(&self) -> Resources {
        self.offers.iter().take(self.nodes()).map(|(_, part)| part.charge).sum()
    }

    pub fn estimate(&self, ledger: &Ledger) -> RunTime {
        *self.estimate.get_or_init(|| RunTime::of(ledger, &self.shape))
    }

    pub fn priority(&self, ledger: &Ledger) -> i32 {
        ledger.policy().class(self.shape.class.as_ref()).map_or(0, |class| class.priority)
    }
}

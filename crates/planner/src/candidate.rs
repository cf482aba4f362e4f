use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use rota_ledger::{Booking, Ledger, Part, Shape};
use rota_model::{Cards, JobId, NodeId, Resources, Timestamp};

use crate::order::RunTime;
use crate::pool::Boxes;

/// A job that a pass may start: a booked one, or the first of its shape.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub job: JobId,
    pub since: Timestamp,
    /// When it will have waited long enough for a booking.
    pub starves_at: Timestamp,
    pub shape: Arc<Shape>,
    pub booking: Option<Arc<Booking>>,
    /// A position in the pass's competitors.
    pub competitor: usize,
    /// The usable boxes that could run it, each with its position among them.
    pub offers: Vec<(usize, Part)>,
    /// The usable cards that suit it on each of those, if it needs any.
    pub cards: BTreeMap<NodeId, Cards>,
    /// Its largest fraction of anything that users compete for.
    pub width: f64,
    /// It needs more than CPUs and memory: a GPU, a seat, a resource or a place in a capped class.
    pub is_special: bool,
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
    pub fn new(ledger: &Ledger, boxes: &Boxes<'_>, shape: &Arc<Shape>) -> Self {
        let is_blind =
            shape.demand.licenses.keys().any(|name| boxes.cluster.unprobed.contains(name));
        let (mut cards, may_start) =
            (BTreeMap::new(), !is_blind && ledger.check_time(shape).is_ok());
        let usable = boxes.usable.iter().enumerate();
        let usable = usable.filter(|(_, (node, _))| !shape.shunned.contains(node));
        let offers = usable.filter_map(|(at, &(node, _))| {
            let host = &ledger.member(node)?.host;
            let charge = shape.offer(host, ledger.policy()).ok()?;
            if shape.demand.gpus > 0 {
                let usable = shape.demand.card.among(&host.cards).without(boxes.withheld(node));
                cards.insert(
                    node,
                    Some(usable).filter(|usable| usable.count() >= shape.demand.gpus)?,
                );
            }
            Some((at, Part::new(node, charge)))
        });
        let offers: Vec<_> = offers.filter(|_| may_start).collect();
        let charges = offers.iter().take(shape.demand.nodes as usize).map(|(_, part)| part.charge);
        let width = ledger.width(shape, charges.sum(), boxes.pool);
        let cpus = offers.iter().map(|(at, _)| f64::from(boxes.usable[*at].1.cpus));
        Self {
            job: JobId(0),
            since: ledger.now(),
            starves_at: ledger.now(),
            shape: shape.clone(),
            booking: None,
            competitor: 0,
            width: width.dominant.fraction(),
            is_special: width.dominant > width.plain,
            reach: cpus.sum::<f64>() / f64::from(boxes.pool.cpus.max(1)),
            offers,
            cards,
            backlog: 1,
            is_shelved: Cell::new(false),
            estimate: OnceCell::new(),
        }
    }

    /// The same job, on only these boxes, with its offers there changed.
    pub fn confined_to(&self, parts: &[Part], change: impl Fn(Part) -> Part) -> Self {
        let offers =
            self.offers.iter().filter(|(_, it)| parts.iter().any(|part| part.node == it.node));
        Self { offers: offers.map(|(at, part)| (*at, change(*part))).collect(), ..self.clone() }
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

    pub fn can_use(&self, part: &Part) -> bool {
        self.offers.iter().any(|(_, offer)| (offer.node, offer.charge) == (part.node, part.charge))
            && self.cards.get(&part.node).is_none_or(|usable| usable.covers(part.cards))
    }

    /// On the smallest boxes that could run it.
    pub fn charge(&self) -> Resources {
        self.offers.iter().take(self.nodes()).map(|(_, part)| part.charge).sum()
    }

    pub fn estimate(&self, ledger: &Ledger) -> RunTime {
        *self.estimate.get_or_init(|| RunTime::of(ledger, &self.shape))
    }

    pub fn priority(&self, ledger: &Ledger) -> i32 {
        let class = self.shape.class_in(ledger.policy());
        if self.shape.jumps { i32::MAX } else { class.map_or(0, |class| class.priority) }
    }
}

//! Resources that are measured. A job's claim on one fades, as its real load takes its place.

use rota_ledger::{Ledger, Meter, Shape};
use rota_model::{Load, Measure, Name, NodeId, Reason};

use crate::pool::Pool;

/// A box with no claims on it, and no more than this part of its load, is as idle as it gets.
const IDLE_PART: u64 = 10;

fn claim(shape: &Shape, name: &Name, load: &Load) -> Option<u64> {
    shape.demand.resources.get(name).copied().or(load.default).map(u64::from)
}

/// What the tasks on a box may still add to its load.
fn expected(ledger: &Ledger, node: NodeId, name: &Name, load: &Load) -> u64 {
    let running = ledger.grants_on(node).filter(|(_, grant)| grant.is_running());
    let claims = running.filter_map(|(_, grant)| {
        let left = load.decay.saturating_sub(ledger.now().since(grant.resumed_at));
        Some((claim(&grant.shape, name, load)? as f64 * left.div_duration_f64(load.decay)).ceil()
            as u64)
    });
    claims.sum()
}

impl Pool<'_> {
    /// Why a box is too busy for a task of this shape, if it is.
    pub(crate) fn overload(&self, shape: &Shape, node: NodeId) -> Option<Reason> {
        self.ledger.policy().loads.iter().find_map(|(name, load)| {
            let asked = claim(shape, name, load)?;
            let most = self.ledger.capacity(&Meter::Box(node, Measure::Named(name.clone())));
            let measured = self
                .boxes
                .cluster
                .samples
                .get(&node)
                .and_then(|it| it.loads.get(name))
                .copied()
                .map(u64::from);
            let expected = expected(self.ledger, node, name, load);
            let has_room = |measured| {
                measured + expected + asked <= most
                    || (expected == 0 && measured <= most / IDLE_PART)
            };
            (!measured.is_some_and(has_room)).then(|| Reason::Load {
                name: name.clone(),
                asked,
                measured,
                expected,
                most,
            })
        })
    }
}

//! Samples why jobs wait, for the statistics.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use rota_ledger::{Cell, Command, Ledger};
use rota_model::Figures;
use rota_planner::Reasons;
use tokio::time::{Instant, sleep, timeout};

use super::Office;
use crate::blocking;
use crate::node::Node;

const PERIOD: Duration = Duration::from_secs(1);
/// Sampling takes at most one part in so many of a CPU.
const THRIFT: u32 = 100;
/// A leader's death loses so much of them.
const WRITE_PERIOD: Duration = Duration::from_secs(20);
/// Most waits are shorter still, and are not worth an entry in the log.
const FIRST_LOOK: Duration = Duration::from_millis(200);

fn has_waiting_jobs(ledger: &Ledger) -> bool {
    ledger.queues().next().is_some() || ledger.bookings().next().is_some()
}

pub(super) async fn run(node: &Node, office: &Office) -> Infallible {
    loop {
        node.until(|ledger| has_waiting_jobs(ledger).then_some(())).await;
        let (began, mut waits) = (Instant::now(), BTreeMap::<Cell, Figures>::new());
        let mut counted_until = began;
        sleep(FIRST_LOOK).await;
        while began.elapsed() < WRITE_PERIOD && has_waiting_jobs(&node.ledger()) {
            let (ledger, now, looked_at) = (node.ledger(), office.now(node), Instant::now());
            let cluster = node.cluster(office.unprobed(&ledger));
            let lacks = blocking(move || Reasons::new(&ledger, &cluster, now).lacks()).await;
            let emptied = node.until(|ledger| (!has_waiting_jobs(ledger)).then_some(()));
            let _ = timeout(PERIOD.max(looked_at.elapsed() * THRIFT), emptied).await;
            let millis =
                std::mem::replace(&mut counted_until, Instant::now()).elapsed().as_millis() as u64;
            for (cell, figure, tasks) in lacks {
                waits.entry(cell).or_default().add(figure, tasks.saturating_mul(millis));
            }
        }
        if !waits.is_empty() {
            let _ = node.propose_here(Command::Waited(waits)).await;
        }
    }
}

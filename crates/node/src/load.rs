//! Measures what the policy goes by: the loads of this box, and the memory that its jobs hold.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use procfs::{Current, CurrentSI, IoPressure, KernelStats, MemoryPressure};
use rota_keeper::Call;
use rota_ledger::Ledger;
use rota_model::{Gauge, GrantId, Memory, Name};
use tokio::time::{Instant, sleep, timeout};

use crate::node::{Node, update};
use crate::{NodeError, hook};

const PERIOD: Duration = Duration::from_secs(1);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// A new reading counts for this part, so that one busy second closes no box.
const SMOOTHING: f64 = 1.0 / 3.0;
const NEW_GRANT_PERIOD: Duration = Duration::from_millis(100);
/// Without a cgroup, each look reads about every process of the box.
const PERIOD_WITHOUT_CGROUP: Duration = Duration::from_secs(5);

pub(crate) async fn watch(node: Arc<Node>) -> Result<Infallible, NodeError> {
    loop {
        let policy = node.ledger().shared_policy().clone();
        update(&node.health, |health| {
            health.sample.loads.retain(|name, _| policy.loads.contains_key(name))
        });
        let loads =
            join_all(policy.loads.iter().map(|(name, load)| follow(&node, name, &load.gauge)));
        tokio::select! {
            () = node.policy_other_than(&policy) => {}
            _ = loads, if !policy.loads.is_empty() => {}
            never = weigh_jobs(&node), if policy.preempts() => match never {},
        }
    }
}

async fn follow(node: &Node, name: &Name, gauge: &Gauge) -> Infallible {
    let (mut busy, mut level) = (Busy::default(), None::<f64>);
    loop {
        let began = Instant::now();
        let smooth = |new: f64| level.map_or(new, |old| old + (new - old) * SMOOTHING);
        level = match gauge {
            Gauge::CpuBusy => busy.since_last(cpu_millis()).map(smooth),
            Gauge::DiskBusy => busy.since_last(disk_millis()).map(smooth),
            Gauge::MemoryPressure => MemoryPressure::current().ok().map(|it| it.some.avg10.into()),
            Gauge::IoPressure => IoPressure::current().ok().map(|it| it.some.avg10.into()),
            Gauge::Command(words) => {
                let said = hook::ask(words, &node.host.name, COMMAND_TIMEOUT)
                    .await
                    .ok()
                    .filter(|(status, _)| status.success());
                said.and_then(|(_, text)| {
                    String::from_utf8_lossy(&text).trim().trim_end_matches('%').parse().ok()
                })
                .filter(|it: &f64| it.is_finite())
            }
        };
        update(&node.health, |health| {
            let loads = &mut health.sample.loads;
            loads.remove(name);
            loads.extend(level.map(|level| (name.clone(), level.round() as u32)));
        });
        // A slow probe must not become the load.
        sleep(PERIOD.max(began.elapsed() * 10).min(COMMAND_TIMEOUT)).await;
    }
}

/// Counters of busy time, as last read.
#[derive(Default)]
struct Busy(Option<(Instant, BTreeMap<String, u64>)>);

impl Busy {
    /// In percent, of the busiest.
    fn since_last(&mut self, millis: Option<BTreeMap<String, u64>>) -> Option<f64> {
        let (at, before) = self.0.replace((Instant::now(), millis.clone()?))?;
        let spent = millis?
            .into_iter()
            .filter_map(|(name, now)| now.checked_sub(*before.get(&name)?))
            .max();
        Some((spent.unwrap_or(0) as f64 / 10.0 / at.elapsed().as_secs_f64()).min(100.0))
    }
}

/// For each CPU, on average.
fn cpu_millis() -> Option<BTreeMap<String, u64>> {
    let KernelStats { total, cpu_time, .. } = KernelStats::current().ok()?;
    let busy = total.user_ms() + total.nice_ms() + total.system_ms();
    Some([(String::new(), busy / cpu_time.len().max(1) as u64)].into())
}

/// Of the real disks. Partitions, loop devices and arrays only repeat what those do.
fn disk_millis() -> Option<BTreeMap<String, u64>> {
    let is_real =
        |name: &str| fs::exists(Path::new("/sys/block").join(name).join("device")).unwrap_or(false);
    let disks = procfs::diskstats().ok()?.into_iter().filter(|disk| is_real(&disk.name));
    Some(disks.map(|disk| (disk.name, disk.time_in_progress)).collect())
}

async fn weigh_jobs(node: &Node) -> Infallible {
    let period = if node.site.tree.is_some() { PERIOD } else { PERIOD_WITHOUT_CGROUP };
    let soft = |ledger: &Ledger| -> Vec<GrantId> {
        let grants = ledger
            .grants_on(node.id)
            .filter(|(_, it)| it.shape.demand.memory == Memory::Share && !it.is_spent);
        grants.map(|(id, _)| id).collect()
    };
    let mut due_at = Instant::now();
    loop {
        let (grants, mut held) =
            (soft(&node.ledger()), node.health.borrow().sample.held_bytes.clone());
        let is_due = due_at <= Instant::now();
        if is_due {
            due_at = Instant::now() + period;
        }
        held.retain(|id, _| grants.contains(id));
        for id in grants.iter().filter(|id| is_due || !held.contains_key(id)).collect::<Vec<_>>() {
            let ask = async { node.work.call(*id, Call::Resident).await?.rx.recv::<u64>().await };
            if let Ok(Ok(bytes)) = timeout(PERIOD, ask).await {
                held.insert(*id, bytes.next_multiple_of(1 << 20));
            }
        }
        update(&node.health, |health| health.sample.held_bytes = held);
        if grants.is_empty() {
            node.until(|ledger| soft(ledger).first().copied()).await;
        }
        sleep(NEW_GRANT_PERIOD).await;
    }
}

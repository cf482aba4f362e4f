use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rota_ledger::{Job, Ledger, Placement};
use rota_model::{Io, JobId, NodeId, Reason};

use crate::pool::Pool;
use crate::range;

/// Bounds a log entry. Whatever is left over starts in the next pass.
const MOST_PLACEMENTS: usize = 1024;

/// What the leader knows that the ledger does not.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// The nodes that it is hearing from, and that say they are fit for work.
    pub ready: BTreeSet<NodeId>,
    pub voters: usize,
}

/// What should start now, in order of arrival. A job passes an earlier one only with resources
/// that the earlier one is not waiting for.
pub fn plan(ledger: &Ledger, cluster: &Cluster) -> Vec<Placement> {
    let mut pool = Pool::new(ledger, cluster);
    if !pool.has_spare_cpu() {
        return Vec::new();
    }
    walk(ledger, cluster, &mut pool, |_, _| {})
}

/// Visits the startable jobs, oldest first. The first job of a shape that does not fit ends that
/// shape's turn, so the cost follows the number of shapes and of starts, not the queue's length.
pub(crate) fn walk(
    ledger: &Ledger,
    cluster: &Cluster,
    pool: &mut Pool<'_>,
    mut blocked: impl FnMut(&Job, Reason),
) -> Vec<Placement> {
    let mut queues: Vec<_> = ledger.queues().map(|(_, jobs)| jobs.iter().copied()).collect();
    let heads = queues.iter_mut().enumerate();
    let mut heads: BinaryHeap<Reverse<(JobId, usize)>> =
        heads.filter_map(|(at, queue)| Some(Reverse((queue.next()?, at)))).collect();
    let mut placements = Vec::new();
    while placements.len() < MOST_PLACEMENTS
        && let Some(Reverse((id, at))) = heads.pop()
        && let Some(job) = ledger.job(id)
    {
        match place(ledger, cluster, pool, job, &mut placements) {
            Ok(()) => heads.extend(queues[at].next().map(|next| Reverse((next, at)))),
            Err(reason) => {
                pool.keep_for(job);
                blocked(job, reason);
            }
        }
    }
    placements
}

/// Places as many of a job's tasks as it allows, or as fit.
fn place(
    ledger: &Ledger,
    cluster: &Cluster,
    pool: &mut Pool<'_>,
    job: &Job,
    placements: &mut Vec<Placement>,
) -> Result<(), Reason> {
    let throttle = job.spec.array.as_ref().and_then(|array| array.throttle).unwrap_or(u32::MAX);
    let mut ready = job.ready();
    for _ in job.grants.len()..throttle as usize {
        if ready.is_empty() || placements.len() >= MOST_PLACEMENTS {
            break;
        }
        let room = pool.take(job)?;
        let tasks = range::next(job, &ready, pool.slots(job).min(throttle));
        ready.take(&tasks);
        let leased = is_leased(ledger, cluster, job, room.node);
        placements.push(Placement { job: job.id, tasks, node: room.node, boot: room.boot, leased });
    }
    Ok(())
}

/// Freezing a job pays only if the cluster can go on without its node and put its resources, or
/// the job, to use elsewhere.
fn is_leased(ledger: &Ledger, cluster: &Cluster, job: &Job, node: NodeId) -> bool {
    let fits_elsewhere = ledger.boxes_for(job).any(|other| other != node);
    cluster.voters >= 3 && job.spec.io != Io::Attached && (fits_elsewhere || !job.spec.requeue)
}

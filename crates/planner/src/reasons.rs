use std::collections::{BTreeMap, BTreeSet};

use rota_ledger::{Job, Ledger};
use rota_model::{JobId, Reason};

use crate::Cluster;
use crate::pass::walk;
use crate::pool::Pool;

/// Why each job waits, from the same pass that would place it.
pub struct Reasons<'a> {
    /// What the pass left.
    pool: Pool<'a>,
    starting: BTreeSet<JobId>,
    first_of_shape: BTreeMap<JobId, Reason>,
}

impl<'a> Reasons<'a> {
    pub fn new(ledger: &'a Ledger, cluster: &Cluster) -> Self {
        let mut pool = Pool::new(ledger, cluster);
        let mut first_of_shape = BTreeMap::new();
        let placements = walk(ledger, cluster, &mut pool, |job, reason| {
            first_of_shape.insert(job.id, reason);
        });
        let starting = placements.into_iter().map(|placement| placement.job).collect();
        Self { pool, starting, first_of_shape }
    }

    /// None if no task of the job is in the queue.
    pub fn of(&self, job: &Job) -> Option<Reason> {
        let throttle = job.spec.array.as_ref().and_then(|array| array.throttle);
        Some(match throttle {
            _ if job.queued.is_empty() => return None,
            _ if job.ready().is_empty() => Reason::Held,
            Some(most) if job.is_throttled() => Reason::Throttled { most },
            _ if self.starting.contains(&job.id) => Reason::Starting,
            _ => (self.first_of_shape.get(&job.id).cloned())
                .or_else(|| self.pool.find(job).err())
                .unwrap_or(Reason::Starting),
        })
    }
}

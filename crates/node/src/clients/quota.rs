//! What each user may have going on at one node, so that one's flood stalls nobody else.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use rota_model::api::Failure;
use rota_model::limits::{CONNECTIONS, CONNECTIONS_PER_USER};
use tokio::sync::{Semaphore, SemaphorePermit};

/// For the requests of one user that are being read or answered.
const BYTES_AT_ONCE: usize = 64 << 20;
/// What even the smallest counts for, which bounds their number too.
const LEAST_BYTES: usize = BYTES_AT_ONCE / 64;

/// By user number. Each connection holds one strong reference.
#[derive(Default)]
pub(super) struct Quotas(BTreeMap<u32, Weak<Semaphore>>);

pub(super) struct Quota(Arc<Semaphore>);

impl Quotas {
    /// Whoever runs the cluster gets in even when it is full, to put things right.
    pub fn connect(&mut self, uid: u32, runs_cluster: bool) -> Result<Quota, Failure> {
        self.0.retain(|_, quota| quota.strong_count() > 0);
        let full = |whose, limit| {
            Err(Failure::Unavailable(format!(
                "this node has {limit} connections {whose}, which is its limit; end some commands \
                 that wait, or use another box"
            )))
        };
        if !runs_cluster && self.0.values().map(Weak::strong_count).sum::<usize>() >= CONNECTIONS {
            return full("in all", CONNECTIONS);
        }
        let entry = self.0.entry(uid).or_default();
        if entry.strong_count() >= CONNECTIONS_PER_USER {
            return full("of yours", CONNECTIONS_PER_USER);
        }
        let quota = entry.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(BYTES_AT_ONCE)));
        *entry = Arc::downgrade(&quota);
        Ok(Quota(quota))
    }
}

impl Quota {
    /// Waits for room for a request of this size.
    pub async fn turn(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.0.acquire_many(bytes.clamp(LEAST_BYTES, BYTES_AT_ONCE) as u32).await.ok()
    }
}

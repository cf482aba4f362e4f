//! Jobs in a form that any cluster can take in.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::{Blob, Digest, NodeId};
use serde::{Deserialize, Serialize};

use crate::{Job, Ledger};

/// A page takes no more jobs once it is this large, so it fits in a log entry.
const PAGE_BYTES: u64 = 1 << 20;

/// Some jobs, none of them running, with all that they refer to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub jobs: Vec<Arc<Job>>,
    pub(crate) contents: BTreeMap<Digest, Blob>,
    pub(crate) nodes: BTreeMap<NodeId, String>,
}

impl Ledger {
    /// Takes the next few of `jobs`, which are this ledger's or from its history.
    pub fn page(&self, jobs: &mut impl Iterator<Item = Arc<Job>>) -> Option<Page> {
        let (mut page, mut bytes) = (Page::default(), 0);
        while bytes < PAGE_BYTES
            && let Some(mut job) = jobs.next()
        {
            if !job.is_finished() {
                let job = Arc::make_mut(&mut job);
                for id in job.grants.clone() {
                    self.grant(id).inspect(|grant| job.disown(id, grant));
                }
                job.hold_over();
                for (digest, content) in job.contents().filter_map(|d| Some((d, self.content(d)?)))
                {
                    if page.contents.insert(*digest, content.clone()).is_none() {
                        bytes += content.len() as u64;
                    }
                }
            }
            page.nodes.extend(job.nodes().map(|node| (node, self.node_name(node))));
            bytes += job.spec.weight_bytes();
            page.jobs.push(job);
        }
        (!page.jobs.is_empty()).then_some(page)
    }
}

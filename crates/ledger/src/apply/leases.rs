//! Leases, which grow with their grants and run out on a silent node.

use std::sync::Arc;

use rota_model::{GrantId, Progress, Refusal};

use super::ensure_current;
use crate::{Grant, Ledger};

impl Ledger {
    /// False while any of them is suspect: the wait for its lease has begun, and it cannot use a longer one.
    pub fn trusts_boxes_of(&self, grant: &Grant) -> bool {
        grant.keepers().all(|(node, _)| self.member(node).is_some_and(|it| it.suspicion.is_none()))
    }

    pub(super) fn extend_leases(&mut self) {
        for (id, grant) in self.state.grants.clone() {
            let lease = grant.lease_earned(self.policy().node_lease, self.age());
            if self.trusts_boxes_of(&grant) && lease.is_some() {
                self.state.grants.insert(id, Arc::new(Grant { lease, ..Grant::clone(&grant) }));
            }
        }
    }

    pub(super) fn expire(&mut self, id: GrantId, suspicion: u64) -> Result<(), Refusal> {
        let grant = self.grant(id).ok_or(Refusal::Outdated)?;
        let mut members = grant.keepers().filter_map(|(node, _)| Some((node, self.member(node)?)));
        let suspect = members.find(|(_, member)| member.suspicion == Some(suspicion));
        drop(members);
        let (node, member) = suspect.ok_or(Refusal::Outdated)?;
        ensure_current(member.patience_with(grant, self.policy()).is_some())?;
        self.report(node, id, &Progress::unknown())
    }
}

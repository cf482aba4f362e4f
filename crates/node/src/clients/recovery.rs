//! The forced recovery of a node that is running.

use rota_format::Sender;
use rota_model::Refusal;
use rota_model::api::{Failure, Reply};

use super::{Conversation, Halt};
use crate::enroll;

impl Conversation {
    pub(super) async fn recover(&self, tx: &mut Sender) -> Result<(), Halt> {
        self.check_runs_cluster()?;
        let has_quorum = self.node.read().await.leader.is_ok();
        Refusal::invalid_unless(
            !has_quorum,
            "the cluster has a quorum, so there is nothing to recover from; `rota node remove` drops a box that is gone",
        )?;
        self.node
            .amend(enroll::secede)
            .await
            .map_err(|error| Failure::Unavailable(error.to_string()))?;
        tracing::warn!("making a new cluster of this node, as `rota recover` asks");
        let told = tx.send(&Reply::End).await;
        self.node.start_over.notify_one();
        told?;
        // The client's next request must go to the new node.
        std::future::pending().await
    }
}

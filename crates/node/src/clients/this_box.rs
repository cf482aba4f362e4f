//! What the people at a box can do to it, with or without a quorum.

use std::time::Duration;

use rota_keeper::{Call, Directive};
use rota_model::api::{Failure, Reply};
use rota_model::{Refusal, Target, TaskSet};

use super::Conversation;
use crate::blocking;
use crate::host::wall_clock;
use crate::node::update;

impl Conversation {
    /// None ends the pause.
    pub(super) async fn pause(&self, span: Option<Duration>) -> Result<Reply, Failure> {
        let (node, ledger) = (&self.node, self.node.ledger());
        let caller = node.caller(&self.visitor, ledger.policy()).await;
        let owner =
            ledger.policy().node(&node.host.name).and_then(|settings| settings.owner.as_ref());
        if !caller.is_admin && owner != Some(&caller.user) {
            let name = &node.host.name;
            let text = format!(
                "only an administrator may do this, or the user whom the policy names as `nodes.{name}.owner`"
            );
            return Err(Refusal::Invalid(text).into());
        }
        let (home, until) = (node.home.clone(), span.map(|span| wall_clock() + span));
        let saved = blocking(move || home.save_pause(until)).await;
        saved.map_err(|error| Failure::Unavailable(error.to_string()))?;
        update(&node.health, |health| health.paused_until = until);
        tracing::info!(
            user = caller.user,
            "this box is {}",
            if until.is_some() { "paused" } else { "no longer paused" }
        );
        Ok(Reply::End)
    }

    /// Goes to the keepers and not to the ledger, which hears of it as the tasks' result.
    pub(super) async fn stop_here(&self, targets: &[Target]) -> Result<Reply, Failure> {
        let (node, ledger) = (&self.node, self.node.ledger());
        let caller = node.caller(&self.visitor, ledger.policy()).await;
        let mut stops = Vec::new();
        for &target in targets {
            let job = ledger.job(target.id).ok_or_else(|| not_here(target))?;
            job.check_access(&caller)?;
            let tasks = job.task_named(target)?.map_or_else(|| job.all_tasks(), TaskSet::one);
            let grants = ledger.grants_on(node.id).filter(|(_, grant)| grant.job == job.id);
            let grants = grants
                .map(|(id, grant)| (id, grant.tasks.and(&tasks)))
                .filter(|(_, tasks)| !tasks.is_empty());
            let before = stops.len();
            stops.extend(grants);
            if stops.len() == before {
                return Err(not_here(target).into());
            }
        }
        for (grant, tasks) in stops {
            // A keeper that is gone has nothing left to stop.
            if let Ok(mut keeper) = node.work.call(grant, Call::Control).await {
                let _ = keeper.tx.send(&Directive::Cancel(tasks)).await;
            }
        }
        Ok(Reply::End)
    }
}

fn not_here(target: Target) -> Refusal {
    Refusal::Invalid(format!(
        "job {target} is not running on this box; `rota jobs` says where it is"
    ))
}

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rota_ledger::{Action, Caller, Command, Content, NewJob};
use rota_model::api::{Failure, Outcome, Submission, Write};
use rota_model::{Blob, RequestId};
use rota_transport::{Invitation, random, sha256};

use super::Session;
use crate::host;

/// Enough to outlive the inviting box, and few enough to fit on a screen.
const INVITATION_ADDRESSES: usize = 5;

impl Session {
    pub(super) async fn write(&self, id: RequestId, write: Write) -> Result<Outcome, Failure> {
        // Hashed here: a client could give another user's hash, and run with their environment.
        let content = |bytes: Blob| Content { digest: sha256(&bytes), bytes: Some(bytes) };
        let action = match write {
            Write::Submit(submission) => {
                let Submission { spec, held, script, environment } = *submission;
                let (script, environment) = (script.map(content), content(environment));
                Action::Submit(NewJob { spec: Arc::new(spec), held, script, environment })
            }
            Write::Control(verb, targets) => Action::Control(verb, targets),
            Write::SetPolicy(policy) => Action::SetPolicy(policy),
            Write::SetService { node, service } => Action::SetService { node, service },
        };
        self.act(id, action).await
    }

    pub(super) async fn invite(&self, valid_for: Duration) -> Result<String, Failure> {
        let secret = Blob::from(&random::<16>()[..]);
        self.act(RequestId(random()), Action::Invite { secret: sha256(&secret), valid_for })
            .await?;
        let (node, ledger) = (&self.node, self.node.ledger());
        let others = ledger
            .members()
            .filter(|(id, member)| *id != node.id && member.is_in_touch() && !member.is_going());
        let others = others.filter_map(|(_, member)| member.host.addresses.first());
        let mut addresses: Vec<SocketAddr> = host::addresses(node.listen).unwrap_or_default();
        addresses.extend(others.take(INVITATION_ADDRESSES.saturating_sub(addresses.len())));
        let predecessors =
            ledger.charter().map(|charter| charter.predecessors.clone()).unwrap_or_default();
        let authority = sha256(&node.authority_certificate);
        Ok(Invitation { addresses, authority, secret, predecessors }.to_string())
    }

    pub(super) async fn act(&self, id: RequestId, action: Action) -> Result<Outcome, Failure> {
        action.check()?;
        let (node, visitor) = (&self.node, &self.visitor);
        let caller = if visitor.runs_cluster || matches!(action, Action::Submit(_)) {
            Caller { user: visitor.user.clone(), is_admin: visitor.runs_cluster }
        } else {
            // An old copy of the policy may name an administrator who no longer is one.
            node.caller(visitor, node.read().await.fresh()?.ledger.policy()).await
        };
        let outcome = node.propose(&Command::Request { id, caller, action }).await??;
        if let Outcome::Submitted(job) = outcome {
            tracing::debug!(%job, user = visitor.user, "submitted");
        }
        Ok(outcome)
    }
}

//! Making and listing invitations.

use std::net::SocketAddr;
use std::time::Duration;

use rota_ledger::Action;
use rota_model::api::Failure;
use rota_model::{Blob, InvitationView, Refusal, RequestId};
use rota_transport::{Invitation, random, sha256};

use super::Conversation;
use crate::host;

/// Enough to outlive the inviting box, and few enough to fit on a screen.
const INVITATION_ADDRESSES: usize = 5;

impl Conversation {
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

    pub(super) async fn invitations(&self) -> Result<Vec<InvitationView>, Failure> {
        let read = self.node.read().await.fresh()?;
        if !self.node.caller(&self.visitor, read.ledger.policy()).await.is_admin {
            return Err(Refusal::AdminOnly.into());
        }
        let mut open: Vec<_> = read.ledger.invitations(read.at).cloned().collect();
        open.sort_by_key(|it| it.made_at);
        Ok(open)
    }
}

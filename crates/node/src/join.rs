//! Both sides of a box's entry into a cluster.

use std::io;
use std::time::Duration;

use rota_format::Link;
use rota_ledger::Command;
use rota_model::api::{Failure, Outcome};
use rota_model::{Blob, Host, NodeId, Refusal, Roster, Trust};
use rota_transport::{
    Authority, Credentials, Invitation, NetError, NodeKey, key_digest, knock, sha256,
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::NodeError;
use crate::node::Node;

/// Long enough for the inviting box to finish starting.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Serialize, Deserialize)]
struct Application {
    secret: Blob,
    trust: Trust,
    public_key: Blob,
    host: Host,
}

#[derive(Serialize, Deserialize)]
struct Welcome {
    id: NodeId,
    certificate: Blob,
    authority_certificate: Blob,
    roster: Roster,
}

pub(crate) async fn apply(
    invitation: &Invitation,
    trust: &Trust,
    host: &Host,
) -> Result<(NodeId, Credentials, Roster), NodeError> {
    let key = NodeKey::generate()?;
    let application = Application {
        secret: invitation.secret.clone(),
        trust: trust.clone(),
        public_key: key.public.clone(),
        host: host.clone(),
    };
    let ask = async || -> Result<Result<Welcome, Failure>, NetError> {
        let mut link = knock(invitation).await?;
        link.tx.send(&application).await?;
        Ok(link.rx.recv().await?)
    };
    let deadline = Instant::now() + PATIENCE;
    let welcome = loop {
        match ask().await {
            Ok(answer) => break answer.map_err(NodeError::Join)?,
            Err(NetError::Silent | NetError::Io(_)) if Instant::now() < deadline => {
                sleep(Duration::from_millis(100)).await;
            }
            Err(cause) => {
                let addresses: Vec<_> =
                    invitation.addresses.iter().map(|a| a.to_string()).collect();
                return Err(NodeError::Unreachable { addresses: addresses.join(", "), cause });
            }
        }
    };
    let Welcome { id, certificate, authority_certificate, roster } = welcome;
    Ok((id, Credentials { key, certificate, authority_certificate }, roster))
}

pub(crate) async fn hear(node: &Node, mut link: Link) -> io::Result<()> {
    let application: Application = link.rx.recv().await?;
    let name = application.host.name.clone();
    let answer = admit(node, application).await;
    match &answer {
        Ok(welcome) => tracing::info!(node = %welcome.id, name, "admitted a node"),
        Err(failure) => tracing::warn!(name, "turned a node away: {failure}"),
    }
    link.tx.send(&answer).await
}

async fn admit(node: &Node, application: Application) -> Result<Welcome, Failure> {
    let Application { secret, trust, public_key, host } = application;
    let invitation = sha256(&secret);
    // The ledger checks this too, but a stranger must not be able to fill the log.
    let before = node.read().await.fresh()?;
    let charter =
        before.ledger.charter().filter(|_| before.ledger.is_invited(&invitation, before.at));
    let authority = Authority::from_key(&charter.ok_or(Refusal::BadInvitation)?.authority_key);
    let certificate = authority.and_then(|authority| authority.certify(&public_key));
    let certificate = certificate.map_err(|error| Failure::Unavailable(error.to_string()))?;

    let command = Command::Admit { invitation, trust, key: key_digest(&public_key), host };
    let Outcome::Admitted(id) = node.propose(&command).await?? else {
        return Err(Refusal::Outdated.into());
    };
    let roster = node.read().await.fresh()?.ledger.roster();
    Ok(Welcome {
        id,
        certificate,
        authority_certificate: node.authority_certificate.clone(),
        roster,
    })
}

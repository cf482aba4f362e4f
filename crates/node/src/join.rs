//! Both sides of a box's entry into a cluster.

use std::io;
use std::time::Duration;

use rota_format::Link;
use rota_ledger::{Command, Ledger, Newcomer};
use rota_model::api::{Failure, Outcome};
use rota_model::{Blob, Digest, Host, NodeId, Refusal, Roster, Trust};
use rota_transport::{
    Authority, Credentials, Invitation, NetError, NodeKey, key_digest, knock, sha256,
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::NodeError;
use crate::health::Pulse;
use crate::node::Node;
use crate::peers::Call;

/// Long enough for the inviting box to finish starting.
const PATIENCE: Duration = Duration::from_secs(4);
/// For a member to show that it is up, before another takes its place.
const ANSWER_TIME: Duration = Duration::from_millis(500);
const HEIR_PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) struct Application {
    secret: Blob,
    trust: Trust,
    public_key: Blob,
    pass: Digest,
    host: Host,
    replace: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome {
    id: NodeId,
    certificate: Blob,
    authority_certificate: Blob,
    predecessors: Vec<Digest>,
    roster: Roster,
}

pub(crate) struct Admission {
    pub id: NodeId,
    pub credentials: Credentials,
    pub predecessors: Vec<Digest>,
    pub roster: Roster,
}

pub(crate) async fn apply(
    invitation: &Invitation,
    trust: &Trust,
    host: &Host,
    pass: &Blob,
    replace: bool,
) -> Result<Admission, NodeError> {
    let key = NodeKey::generate()?;
    let application = Application {
        secret: invitation.secret.clone(),
        trust: trust.clone(),
        public_key: key.public.clone(),
        pass: sha256(pass),
        host: host.clone(),
        replace,
    };
    let ask = async || -> Result<Result<Welcome, Failure>, NetError> {
        let mut link = knock(&invitation.addresses, invitation.authority).await?;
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
    let Welcome { id, certificate, authority_certificate, predecessors, roster } = welcome;
    let credentials = Credentials { key, certificate, authority_certificate };
    Ok(Admission { id, credentials, predecessors, roster })
}

/// The invitation's secret is the node's own pass. Waits for a quorum for as long as it takes.
pub(crate) async fn apply_as_heir(
    invitation: &Invitation,
    trust: &Trust,
    host: &Host,
) -> Result<Admission, NodeError> {
    let mut told = String::new();
    loop {
        let trouble = match apply(invitation, trust, host, &invitation.secret, true).await {
            Err(NodeError::Join(Failure::Refused(Refusal::BadInvitation))) => {
                return Err(NodeError::Removed);
            }
            Err(NodeError::Join(Failure::Refused(Refusal::NameTaken(_)))) => {
                return Err(NodeError::Copied);
            }
            Err(NodeError::Unreachable { cause, .. }) => cause.to_string(),
            Err(NodeError::Join(Failure::NoQuorum(_))) => "they have no quorum".into(),
            Err(NodeError::Join(failure)) => failure.to_string(),
            done => return done,
        };
        if std::mem::replace(&mut told, trouble) != told {
            tracing::warn!(
                "waiting for the others ({told}). If they have moved, restart this node with \
                 --peer. If they have no quorum without it, run `rota recover` on one of them, \
                 then restart this node with --join and a new invitation"
            );
        }
        sleep(HEIR_PAUSE).await;
    }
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
    let Application { secret, trust, public_key, pass, host, replace } = application;
    let (secret, newcomer) =
        (sha256(&secret), Newcomer { key: key_digest(&public_key), pass, host });
    // The ledger checks this too, but a stranger must not be able to fill the log.
    let read = node.read().await.fresh()?;
    let pass_holder = read.ledger.named_members().find(|(_, member)| member.pass == secret);
    let is_welcome = pass_holder.is_some() || read.ledger.is_invited(&secret, read.at);
    let charter = read.ledger.charter().filter(|_| is_welcome).ok_or(Refusal::BadInvitation)?;
    let certificate = Authority::from_key(&charter.authority_key)
        .and_then(|authority| authority.certify(&public_key));
    let certificate = certificate.map_err(|error| Failure::Unavailable(error.to_string()))?;

    let in_place_of =
        predecessor(node, &read.ledger, pass_holder.map(|(id, _)| id), &newcomer, replace).await?;
    let Outcome::Admitted(id) =
        node.propose(&Command::Admit { secret, trust, newcomer, in_place_of }).await??
    else {
        return Err(Refusal::Outdated.into());
    };
    Ok(Welcome {
        id,
        certificate,
        authority_certificate: node.authority_certificate.clone(),
        predecessors: charter.predecessors.clone(),
        roster: node.read().await.fresh()?.ledger.roster(),
    })
}

/// The member whose place a newcomer takes. Two boxes may have the same host name, so that alone
/// is not enough.
async fn predecessor(
    node: &Node,
    ledger: &Ledger,
    pass_holder: Option<NodeId>,
    newcomer: &Newcomer,
    replace: bool,
) -> Result<Option<NodeId>, Refusal> {
    let name = &newcomer.host.name;
    let old =
        pass_holder.and_then(|id| Some((id, ledger.member(id)?))).or(ledger.member_named(name));
    let Some((id, old)) = old.filter(|(_, old)| old.key != newcomer.key) else { return Ok(None) };
    if id == node.id
        || matches!(timeout(ANSWER_TIME, node.ask::<Pulse>(id, &Call::Pulse)).await, Ok(Ok(_)))
    {
        return Err(Refusal::NameTaken(name.clone()));
    }
    if !replace && old.host.addresses != newcomer.host.addresses {
        return Err(Refusal::NameIdle(name.clone()));
    }
    Ok(Some(id))
}

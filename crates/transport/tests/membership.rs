//! Who gets to speak.
#![cfg(test)]

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use rota_model::{Contact, NodeId, Roster};
use rota_transport::{
    Authority, Caller, Credentials, Invitation, NetError, Network, NodeKey, bind, key_digest,
    knock, sha256,
};

struct Box {
    credentials: Credentials,
    socket: UdpSocket,
}

impl Box {
    fn certified_by(authority: &Authority, claiming: &Authority) -> Self {
        let key = NodeKey::generate().unwrap();
        let certificate = authority.certify(&key.public).unwrap();
        let authority_certificate = claiming.own_certificate().unwrap();
        let socket = bind("127.0.0.1:0".parse().unwrap()).unwrap();
        Self { credentials: Credentials { key, certificate, authority_certificate }, socket }
    }

    fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }

    /// Answers each call with who it takes the caller for.
    fn start(self, roster: &Roster) -> Arc<Network> {
        let (network, mut calls) =
            Network::start(self.socket, &self.credentials, roster.clone()).unwrap();
        tokio::spawn(async move {
            while let Some((caller, mut link)) = calls.recv().await {
                link.tx.send(&format!("{caller:?}")).await.unwrap();
            }
        });
        network
    }
}

fn roster(version: u64, boxes: &[&Box]) -> Roster {
    let contacts = boxes.iter().map(|one| Contact {
        name: String::new(),
        key: key_digest(&one.credentials.key.public),
        addresses: vec![one.address()],
    });
    Roster { version, nodes: (1..).map(NodeId).zip(contacts).collect() }
}

async fn ask(link: Result<rota_format::Link, NetError>) -> Result<String, NetError> {
    let mut link = link?;
    link.tx.send(&()).await?;
    Ok(link.rx.recv().await?)
}

#[tokio::test]
async fn only_a_key_in_the_roster_speaks_as_a_member() {
    let (ours, theirs) = (Authority::generate().unwrap(), Authority::generate().unwrap());
    let [first, second, former] = [(); 3].map(|()| Box::certified_by(&ours, &ours));
    let forger = Box::certified_by(&theirs, &ours);
    let members = roster(1, &[&first, &second, &forger]);
    let only_first = roster(2, &[&first]);
    let mut invitation = Invitation {
        addresses: vec![first.address()],
        authority: sha256(&first.credentials.authority_certificate),
        secret: Vec::new().into(),
    };
    let [first, second, former, forger] =
        [first, second, former, forger].map(|b| b.start(&members));

    let member = format!("{:?}", Caller::Member(NodeId(2)));
    assert_eq!(ask(second.open(NodeId(1), 0).await).await.unwrap(), member);
    assert!(ask(former.open(NodeId(1), 0).await).await.is_err());
    assert!(ask(forger.open(NodeId(1), 0).await).await.is_err());
    assert!(ask(first.open(NodeId(3), 0).await).await.is_err());

    assert_eq!(ask(knock(&invitation).await).await.unwrap(), "Applicant");
    invitation.authority = sha256(&theirs.own_certificate().unwrap());
    assert!(matches!(knock(&invitation).await, Err(NetError::OtherCluster)));

    first.offer_roster(only_first);
    assert!(ask(second.open(NodeId(1), 0).await).await.is_err());
}

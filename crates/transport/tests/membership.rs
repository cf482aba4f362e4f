//! Who gets to speak.
#![cfg(test)]

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use futures_util::FutureExt;
use rota_model::{Contact, Life, NodeId, Roster};
use rota_transport::{
    Authority, Caller, Credentials, Expulsion, NetError, Network, NodeKey, bind, key_digest, knock,
    sha256,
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
    fn start(self, id: u64, life: Life, roster: &Roster) -> Arc<Network> {
        let (network, mut calls) =
            Network::start(self.socket, (NodeId(id), life), &self.credentials, roster.clone())
                .unwrap();
        tokio::spawn(async move {
            while let Some((caller, mut link)) = calls.recv().await {
                let _ = link.tx.send(&format!("{caller:?}")).await;
            }
        });
        network
    }
}

fn life(number: u64) -> Life {
    Life { number, nonce: number }
}

fn roster(version: u64, boxes: &[&Box]) -> Roster {
    let contacts = boxes.iter().map(|one| Contact {
        name: String::new(),
        key: key_digest(&one.credentials.key.public),
        addresses: vec![one.address()],
        life: life(1),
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
    let (addresses, ours) = ([first.address()], first.credentials.authority());
    let [first, second, former, forger] = [(first, 1), (second, 2), (former, 4), (forger, 3)]
        .map(|(b, id)| b.start(id, life(1), &members));

    let member = format!("{:?}", Caller::Member(NodeId(2)));
    assert_eq!(ask(second.open(NodeId(1), 0).await).await.unwrap(), member);
    assert!(ask(former.open(NodeId(1), 0).await).await.is_err());
    assert!(ask(forger.open(NodeId(1), 0).await).await.is_err());
    assert!(ask(first.open(NodeId(3), 0).await).await.is_err());

    assert_eq!(ask(knock(&addresses, ours).await).await.unwrap(), "Applicant");
    let other = sha256(&theirs.own_certificate().unwrap());
    assert!(matches!(knock(&addresses, other).await, Err(NetError::OtherCluster)));

    first.offer_roster(only_first);
    assert!(ask(second.open(NodeId(1), 0).await).await.is_err());
    assert_eq!(expulsion(&second).await, Expulsion::Removed);
    assert_eq!(*former.expulsion().borrow(), None);
}

async fn expulsion(network: &Network) -> Expulsion {
    network.expulsion().wait_for(Option::is_some).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_copy_of_a_disk_speaks_neither_beside_nor_after_its_original() {
    let authority = Authority::generate().unwrap();
    let [peer, original] = [(); 2].map(|()| Box::certified_by(&authority, &authority));
    let members = roster(1, &[&peer, &original]);
    let credentials = original.credentials.clone();
    let copy = |life| {
        let socket = bind("127.0.0.1:0".parse().unwrap()).unwrap();
        Box { credentials: credentials.clone(), socket }.start(2, life, &members)
    };
    let _peer = peer.start(1, life(1), &members);

    let outdated = copy(Life { nonce: 7, ..life(1) });
    assert!(ask(outdated.open(NodeId(1), 0).await).await.is_err());
    assert_eq!(expulsion(&outdated).await, Expulsion::Copied);

    let original = original.start(2, life(1), &members);
    ask(original.open(NodeId(1), 0).await).await.unwrap();
    let twin = copy(life(2));
    assert!(ask(twin.open(NodeId(1), 0).await).await.is_err());
    assert_eq!(expulsion(&twin).await, Expulsion::Copied);
    assert_eq!(*original.expulsion().borrow(), None);

    original.close().await;
    ask(copy(life(2)).open(NodeId(1), 0).await).await.unwrap();
}

#[tokio::test]
async fn only_a_member_may_send_much_that_is_not_read() {
    let ours = Authority::generate().unwrap();
    let [first, second] = [(); 2].map(|()| Box::certified_by(&ours, &ours));
    let (members, address) = (roster(1, &[&first, &second]), first.address());
    let (_deaf, _calls) =
        Network::start(first.socket, (NodeId(1), life(1)), &first.credentials, members.clone())
            .unwrap();
    let bytes = vec![0u8; 100_000];
    let mut member = second.start(2, life(1), &members).open(NodeId(1), 0).await.unwrap();
    member.tx.send(&bytes).await.unwrap();
    let mut stranger = knock(&[address], first.credentials.authority()).await.unwrap();
    assert!(stranger.tx.send(&bytes).now_or_never().is_none());
}

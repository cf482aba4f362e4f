use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quinn::{Connection, ConnectionError, Endpoint, TransportErrorCode};
use rota_format::Link;
use rota_model::{Digest, NodeId, Roster};
use rustls::AlertDescription;
use rustls::pki_types::CertificateDer;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::identity::{NODE_NAME, certified_key};
use crate::{Credentials, Invitation, NetError, sha256, tls};

const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// A caller without a certificate gets one small request, and this long for it.
const APPLICANT_TIME: Duration = Duration::from_secs(30);
const APPLICANT_BYTES: usize = 16 << 10;
const MOST_CONNECTIONS: usize = 2048;
const NOT_A_MEMBER: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Member(NodeId),
    /// Has shown no certificate.
    Applicant,
}

/// The streams that others open.
pub type Calls = mpsc::Receiver<(Caller, Link)>;

/// One connection to each peer, whichever side dialed it, and a stream for each request.
pub struct Network {
    endpoint: Endpoint,
    roster: watch::Sender<Arc<Roster>>,
    peers: Mutex<BTreeMap<NodeId, Peer>>,
    calls: mpsc::Sender<(Caller, Link)>,
}

#[derive(Default)]
struct Peer {
    /// Kept after it closes, for the address that the peer last spoke from.
    connection: Option<Connection>,
    dialing: Arc<tokio::sync::Mutex<()>>,
}

pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = socket2::Socket::from(UdpSocket::bind(address)?);
    // The kernel grants what its own limit allows.
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    Ok(socket.into())
}

/// Calls a member of the cluster that an invitation is for, from outside it.
pub async fn knock(invitation: &Invitation) -> Result<Link, NetError> {
    let config = tls::client(invitation.authority, None)?;
    let attempts = invitation.addresses.iter().map(async |&address| {
        let local: SocketAddr = match address {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        let mut endpoint = Endpoint::client(local)?;
        endpoint.set_default_client_config(config.clone());
        dial(&endpoint, address).await
    });
    open_link(&first_to_answer(attempts.collect()).await?, 0).await
}

impl Network {
    pub fn start(
        socket: UdpSocket,
        credentials: &Credentials,
        roster: Roster,
    ) -> Result<(Arc<Self>, Calls), NetError> {
        let (config, server) = (tls::endpoint(credentials), tls::server(credentials)?);
        let mut endpoint =
            Endpoint::new(config, Some(server), socket, Arc::new(quinn::TokioRuntime))?;
        let authority = sha256(&credentials.authority_certificate);
        endpoint.set_default_client_config(tls::client(authority, Some(credentials))?);
        let (calls, incoming) = mpsc::channel(256);
        let roster = watch::Sender::new(Arc::new(roster));
        let network = Arc::new(Self { endpoint, roster, peers: Mutex::default(), calls });
        tokio::spawn(network.clone().accept());
        Ok((network, incoming))
    }

    pub fn roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.roster.subscribe()
    }

    /// Keeps the newer of this roster and the current one.
    pub fn offer_roster(&self, offered: Roster) {
        self.roster.send_if_modified(|current| {
            let is_newer = offered.version > current.version;
            if is_newer {
                *current = Arc::new(offered);
            }
            is_newer
        });
    }

    /// Whether the last connection to `node` is still thought to be alive.
    pub fn is_connected(&self, node: NodeId) -> bool {
        self.live_connection(node).is_some()
    }

    /// Streams with a higher priority are sent first.
    pub async fn open(self: &Arc<Self>, node: NodeId, priority: i32) -> Result<Link, NetError> {
        let connection = match self.live_connection(node) {
            Some(connection) => connection,
            None => {
                timeout(DIAL_TIMEOUT, self.connect(node)).await.map_err(|_| NetError::Silent)??
            }
        };
        open_link(&connection, priority).await
    }

    /// Tells the peers, so that they need not wait out a timeout.
    pub async fn close(&self) {
        self.endpoint.close(0u32.into(), b"");
        let _ = timeout(Duration::from_millis(200), self.endpoint.wait_idle()).await;
    }

    fn peers(&self) -> MutexGuard<'_, BTreeMap<NodeId, Peer>> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn last_connection(&self, node: NodeId) -> Option<Connection> {
        self.peers().get(&node)?.connection.clone()
    }

    fn live_connection(&self, node: NodeId) -> Option<Connection> {
        self.last_connection(node).filter(|connection| connection.close_reason().is_none())
    }

    async fn connect(self: &Arc<Self>, node: NodeId) -> Result<Connection, NetError> {
        let dialing = self.peers().entry(node).or_default().dialing.clone();
        let _one_at_a_time = dialing.lock().await;
        if let Some(connection) = self.live_connection(node) {
            return Ok(connection);
        }
        let contact = self.roster.borrow().nodes.get(&node).cloned().ok_or(NetError::Stranger)?;
        let mut addresses = contact.addresses;
        let last_seen = self.last_connection(node).map(|last| last.remote_address());
        addresses.extend(last_seen.filter(|address| !addresses.contains(address)));
        let attempts = addresses.into_iter().map(async |address| {
            let connection = dial(&self.endpoint, address).await?;
            // Another member may have this address now, or have it too, on a bridge of its own.
            let is_wanted = peer_key(&connection) == Some(contact.key);
            is_wanted.then_some(connection).ok_or(NetError::Silent)
        });
        let connection = first_to_answer(attempts.collect()).await?;
        self.adopt(node, connection.clone());
        Ok(connection)
    }

    async fn accept(self: Arc<Self>) {
        while let Some(incoming) = self.endpoint.accept().await {
            if self.endpoint.open_connections() >= MOST_CONNECTIONS {
                incoming.refuse();
                continue;
            }
            let network = self.clone();
            tokio::spawn(async move {
                let Ok(connection) = incoming.await else { return };
                let Some(key) = peer_key(&connection) else {
                    return network.hear_applicant(connection).await;
                };
                // A certificate is not enough: a former member still has the authority's key.
                let roster = network.roster.borrow().clone();
                match roster.nodes.iter().find(|(_, contact)| contact.key == key) {
                    Some((node, _)) => network.adopt(*node, connection),
                    None => connection.close(NOT_A_MEMBER.into(), b""),
                }
            });
        }
    }

    async fn hear_applicant(&self, connection: Connection) {
        connection.set_receive_window((APPLICANT_BYTES as u32).into());
        let hear = async {
            let (sink, source) = connection.accept_bi().await.ok()?;
            let mut link = Link::new(source, sink);
            link.rx.limit_to(APPLICANT_BYTES);
            self.calls.send((Caller::Applicant, link)).await.ok()?;
            Some(connection.closed().await)
        };
        tokio::select! {
            _ = hear => {}
            () = sleep(APPLICANT_TIME) => {}
        }
        connection.close(0u32.into(), b"");
    }

    /// The newest connection is the one to use: after a restart, the older one is dead.
    fn adopt(self: &Arc<Self>, node: NodeId, connection: Connection) {
        self.peers().entry(node).or_default().connection = Some(connection.clone());
        let (calls, mut roster) = (self.calls.clone(), self.roster());
        tokio::spawn(async move {
            let serve = async {
                while let Ok((sink, source)) = connection.accept_bi().await
                    && calls.send((Caller::Member(node), Link::new(source, sink))).await.is_ok()
                {
                }
            };
            tokio::select! {
                () = serve => {}
                _ = roster.wait_for(|roster| !roster.nodes.contains_key(&node)) => {
                    connection.close(NOT_A_MEMBER.into(), b"");
                }
            }
        });
    }
}

fn peer_key(connection: &Connection) -> Option<Digest> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    certified_key(chain.first()?)
}

async fn open_link(connection: &Connection, priority: i32) -> Result<Link, NetError> {
    let (sink, source) = connection.open_bi().await.map_err(io::Error::from)?;
    sink.set_priority(priority).map_err(io::Error::from)?;
    Ok(Link::new(source, sink))
}

async fn dial(endpoint: &Endpoint, address: SocketAddr) -> Result<Connection, NetError> {
    let connecting = endpoint.connect(address, NODE_NAME).map_err(io::Error::other)?;
    let alert = |alert: AlertDescription| TransportErrorCode::crypto(alert.into());
    match timeout(DIAL_TIMEOUT, connecting).await.map_err(|_| NetError::Silent)? {
        Ok(connection) => Ok(connection),
        Err(ConnectionError::TransportError(e)) if e.code == alert(AlertDescription::UnknownCA) => {
            Err(NetError::OtherCluster)
        }
        Err(ConnectionError::ConnectionClosed(close))
            if close.error_code == alert(AlertDescription::NoApplicationProtocol) =>
        {
            Err(NetError::OtherVersion)
        }
        Err(other) => Err(io::Error::from(other).into()),
    }
}

/// If all fail, any answer says more than silence does.
async fn first_to_answer(
    mut attempts: FuturesUnordered<impl Future<Output = Result<Connection, NetError>>>,
) -> Result<Connection, NetError> {
    let mut failure = NetError::Silent;
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(connection) => return Ok(connection),
            Err(NetError::Silent) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

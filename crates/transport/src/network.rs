use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, Endpoint};
use rota_format::{Link, decode, encode};
use rota_model::{Life, NodeId, Roster};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::dial::{
    DIAL_TIMEOUT, dial, first_to_answer, open_link, peer_key, pick_up, refusal_from,
};
use crate::{Credentials, NetError, tls};

/// A caller without a certificate gets one small request, and this long for it.
const APPLICANT_TIME: Duration = Duration::from_secs(30);
const APPLICANT_BYTES: usize = 16 << 10;
const MOST_CONNECTIONS: usize = 2048;
/// How long a node's earlier life has to show that it is not over.
const TWIN_TIMEOUT: Duration = Duration::from_millis(300);
const WARNING_PERIOD: Duration = Duration::from_secs(60);
/// The code that a connection is closed with when the reason is a `Rebuff`.
const REBUFF: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Member(NodeId),
    /// Has shown no certificate.
    Applicant,
}

/// Why a node must never speak under its id again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expulsion {
    Removed,
    Copied,
    /// It has applied entries that its leader has lost.
    Diverged,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Rebuff {
    NotListed { roster_version: u64 },
    Copied,
}

/// The streams that others open.
pub type Calls = mpsc::Receiver<(Caller, Link)>;

/// One connection to each peer, whichever side dialed it, and a stream for each request.
pub struct Network {
    id: NodeId,
    life: Life,
    endpoint: Endpoint,
    roster: watch::Sender<Arc<Roster>>,
    expulsion: watch::Sender<Option<Expulsion>>,
    peers: Mutex<BTreeMap<NodeId, Peer>>,
    calls: mpsc::Sender<(Caller, Link)>,
    warning: Mutex<Option<(Instant, String)>>,
}

#[derive(Default)]
struct Peer {
    /// Kept after it closes, for the address that the peer last spoke from.
    connection: Option<(Connection, Life)>,
    dialing: Arc<tokio::sync::Mutex<()>>,
}

impl Network {
    pub fn start(
        socket: UdpSocket,
        (id, life): (NodeId, Life),
        credentials: &Credentials,
        roster: Roster,
    ) -> Result<(Arc<Self>, Calls), NetError> {
        let (config, server) =
            (tls::endpoint(credentials), tls::server(credentials, tls::PROTOCOL)?);
        let mut endpoint =
            Endpoint::new(config, Some(server), socket, Arc::new(quinn::TokioRuntime))?;
        endpoint
            .set_default_client_config(tls::client(credentials.authority(), Some(credentials))?);
        let (calls, incoming) = mpsc::channel(256);
        let network = Arc::new(Self {
            id,
            life,
            endpoint,
            roster: watch::Sender::new(Arc::new(roster)),
            expulsion: watch::Sender::default(),
            peers: Mutex::default(),
            calls,
            warning: Mutex::default(),
        });
        tokio::spawn(network.clone().accept());
        Ok((network, incoming))
    }

    pub fn roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.roster.subscribe()
    }

    /// Keeps the newer of this roster and the current one.
    pub fn offer_roster(&self, offered: Roster) {
        if !offered.nodes.contains_key(&self.id) {
            return self.heed(&Rebuff::NotListed { roster_version: offered.version });
        }
        self.roster.send_if_modified(|current| {
            let is_newer = offered.version > current.version;
            if is_newer {
                *current = Arc::new(offered);
            }
            is_newer
        });
    }

    pub fn expulsion(&self) -> watch::Receiver<Option<Expulsion>> {
        self.expulsion.subscribe()
    }

    pub fn expel(&self, expulsion: Expulsion) {
        self.expulsion.send_replace(Some(expulsion));
    }

    /// Recent trouble with a caller or a peer, which somebody has to put right.
    pub fn warning(&self) -> Option<String> {
        let warning = self.warning.lock().clone();
        warning.filter(|(at, _)| at.elapsed() < WARNING_PERIOD).map(|(_, text)| text)
    }

    /// The peers whose last connections are still thought to be alive, and where they are.
    pub fn connected(&self) -> BTreeMap<NodeId, SocketAddr> {
        let nodes: Vec<NodeId> = self.peers.lock().keys().copied().collect();
        let address = |node| Some((node, self.live_connection(node)?.remote_address()));
        nodes.into_iter().filter_map(address).collect()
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

    /// Connects to whichever member is at `address`.
    pub async fn meet(self: &Arc<Self>, address: SocketAddr) -> Result<(), NetError> {
        self.greet(dial(&self.endpoint, address).await?).await.map(drop)
    }

    /// Returns only on proof that no process has the port that `node` last spoke from.
    pub async fn proof_of_death(&self, node: NodeId) {
        match self.last_connection(node) {
            Some((connection, _)) => refusal_from(connection.remote_address()).await,
            None => std::future::pending().await,
        }
    }

    /// Tells the peers, so that they need not wait out a timeout.
    pub async fn close(&self) {
        self.endpoint.close(0u32.into(), b"");
        let _ = timeout(Duration::from_millis(200), self.endpoint.wait_idle()).await;
    }

    fn last_connection(&self, node: NodeId) -> Option<(Connection, Life)> {
        self.peers.lock().get(&node)?.connection.clone()
    }

    fn live_connection(&self, node: NodeId) -> Option<Connection> {
        let (connection, _) = self.last_connection(node)?;
        connection.close_reason().is_none().then_some(connection)
    }

    async fn connect(self: &Arc<Self>, node: NodeId) -> Result<Connection, NetError> {
        let dialing = self.peers.lock().entry(node).or_default().dialing.clone();
        let _one_at_a_time = dialing.lock().await;
        if let Some(connection) = self.live_connection(node) {
            return Ok(connection);
        }
        let contact = self.roster.borrow().nodes.get(&node).cloned().ok_or(NetError::Stranger)?;
        let mut addresses = contact.addresses;
        let last_seen = self.last_connection(node).map(|(last, _)| last.remote_address());
        addresses.extend(last_seen.filter(|address| !addresses.contains(address)));
        let attempts = addresses.into_iter().map(async |address| {
            let connection = dial(&self.endpoint, address).await?;
            // Another member may have this address now, or have it too, on a bridge of its own.
            let is_wanted = peer_key(&connection) == Some(contact.key);
            is_wanted.then_some(connection).ok_or(NetError::Silent)
        });
        let connection = first_to_answer(attempts.collect()).await.inspect_err(|error| {
            if matches!(error, NetError::OtherVersion(_) | NetError::OtherCluster) {
                self.warn(format_args!("cannot talk to {}: {error}", contact.name));
            }
        });
        self.greet(connection?).await
    }

    async fn accept(self: Arc<Self>) {
        while let Some(incoming) = self.endpoint.accept().await {
            if self.endpoint.open_connections() >= MOST_CONNECTIONS {
                incoming.refuse();
                continue;
            }
            let (network, address) = (self.clone(), incoming.remote_address());
            tokio::spawn(async move {
                match pick_up(incoming).await {
                    Ok(connection) if peer_key(&connection).is_some() => {
                        drop(network.greet(connection).await)
                    }
                    Ok(connection) => network.hear_applicant(connection).await,
                    Err(NetError::OtherCluster) => network.warn(format_args!(
                        "a node of another cluster calls from {address}. If this box should be \
                         in that cluster, start it with --abandon, --join and an invitation from there"
                    )),
                    Err(_) => {}
                }
            });
        }
    }

    async fn hear_applicant(&self, connection: Connection) {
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

    /// Each side says which life it is in, and adopts the connection if it accepts the other's.
    async fn greet(self: &Arc<Self>, connection: Connection) -> Result<Connection, NetError> {
        let rebuff = |rebuff: Rebuff| {
            connection.close(REBUFF.into(), &encode(&rebuff));
            NetError::Stranger
        };
        // A certificate is not enough: a former member still has the authority's key.
        let (roster, key) = (self.roster.borrow().clone(), peer_key(&connection));
        let listed = roster.nodes.iter().find(|(_, contact)| Some(contact.key) == key);
        let (&node, contact) =
            listed.ok_or_else(|| rebuff(Rebuff::NotListed { roster_version: roster.version }))?;
        if node == self.id {
            return Err(NetError::Stranger);
        }
        let exchange = async {
            let (sink, source) = match connection.side().is_client() {
                true => connection.open_bi().await?,
                false => connection.accept_bi().await?,
            };
            let mut link = Link::new(source, sink);
            link.tx.send(&self.life).await?;
            link.rx.recv::<Life>().await
        };
        let life = timeout(DIAL_TIMEOUT, exchange).await.map_err(|_| NetError::Silent)?;
        let life = life.inspect_err(|_| self.heed_close(&connection))?;
        if !life.continues(contact.life) || self.has_twin(node, life).await {
            return Err(rebuff(Rebuff::Copied));
        }
        self.adopt(node, life, connection.clone());
        Ok(connection)
    }

    /// Whether another life of this node still answers.
    async fn has_twin(&self, node: NodeId, life: Life) -> bool {
        let Some((connection, _)) = self.last_connection(node).filter(|(_, last)| *last != life)
        else {
            return false;
        };
        let ping = async {
            let (mut sink, _source) = connection.open_bi().await.ok()?;
            sink.finish().ok()?;
            sink.stopped().await.ok()
        };
        matches!(timeout(TWIN_TIMEOUT, ping).await, Ok(Some(_)))
    }

    /// The newest connection is the one to use: after a restart, the older one is dead.
    fn adopt(self: &Arc<Self>, node: NodeId, life: Life, connection: Connection) {
        connection.set_receive_window(tls::MEMBER_WINDOW);
        self.peers.lock().entry(node).or_default().connection = Some((connection.clone(), life));
        let (network, mut roster) = (self.clone(), self.roster());
        tokio::spawn(async move {
            let serve = async {
                while let Ok((sink, source)) = connection.accept_bi().await {
                    if sink.id().index() == u64::from(tls::FIRST_STREAMS / 2) {
                        connection.set_max_concurrent_bi_streams(tls::MOST_STREAMS.into());
                    }
                    if network
                        .calls
                        .send((Caller::Member(node), Link::new(source, sink)))
                        .await
                        .is_err()
                    {
                        break;
                    }
                }
            };
            tokio::select! {
                () = serve => network.heed_close(&connection),
                Ok(roster) = roster.wait_for(|roster| !roster.nodes.contains_key(&node)) => {
                    let rebuff = Rebuff::NotListed { roster_version: roster.version };
                    connection.close(REBUFF.into(), &encode(&rebuff));
                }
            }
        });
    }

    fn heed_close(&self, connection: &Connection) {
        if let Some(ConnectionError::ApplicationClosed(close)) = connection.close_reason()
            && close.error_code == REBUFF.into()
            && let Ok(rebuff) = decode(&close.reason)
        {
            self.heed(&rebuff);
        }
    }

    /// A peer with an older roster has only not heard of this node yet.
    fn heed(&self, rebuff: &Rebuff) {
        let roster = self.roster.borrow().clone();
        let expulsion = match *rebuff {
            Rebuff::Copied => Expulsion::Copied,
            Rebuff::NotListed { roster_version }
                if roster_version > roster.version && roster.nodes.contains_key(&self.id) =>
            {
                Expulsion::Removed
            }
            Rebuff::NotListed { .. } => return,
        };
        self.expel(expulsion);
    }

    /// For trouble that comes up again at every call.
    fn warn(&self, text: std::fmt::Arguments<'_>) {
        if self.warning().is_none() {
            *self.warning.lock() = Some((Instant::now(), text.to_string()));
            tracing::warn!("{text}");
        }
    }
}

//! Making one connection to one address.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quinn::crypto::rustls::HandshakeData;
use quinn::{Connection, ConnectionError, Endpoint, Incoming, TransportErrorCode};
use rota_format::Link;
use rota_model::{Digest, Release};
use rustls::AlertDescription;
use rustls::pki_types::CertificateDer;
use tokio::time::timeout;

use crate::identity::{NODE_NAME, certified_key};
use crate::{NetError, tls};

pub(crate) const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// The code that a connection is closed with when the reason is the name of a version.
const OTHER_VERSION: u32 = 2;

pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = socket2::Socket::from(UdpSocket::bind(address)?);
    // The kernel grants what its own limit allows.
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    Ok(socket.into())
}

fn any_address_like(other: SocketAddr) -> SocketAddr {
    match other {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

/// Calls a member of the cluster that has this authority, as an outsider.
pub async fn knock(addresses: &[SocketAddr], authority: Digest) -> Result<Link, NetError> {
    let config = tls::client(authority, None)?;
    let attempts = addresses.iter().map(async |&address| {
        let mut endpoint = Endpoint::client(any_address_like(address))?;
        endpoint.set_default_client_config(config.clone());
        dial(&endpoint, address).await
    });
    open_link(&first_to_answer(attempts.collect()).await?, 0).await
}

/// Returns only if the box at `address` says that nothing listens there. quinn ignores such
/// answers, but a connected socket gets them.
pub(crate) async fn refusal_from(address: SocketAddr) {
    let probe = async {
        let socket = tokio::net::UdpSocket::bind(any_address_like(address)).await?;
        socket.connect(address).await?;
        socket.send(&[0]).await?;
        socket.recv(&mut [0]).await
    };
    if !probe.await.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        std::future::pending().await
    }
}

pub(crate) fn peer_key(connection: &Connection) -> Option<Digest> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    certified_key(chain.first()?)
}

fn shares_no_protocol(connection: &Connection) -> bool {
    let data = connection.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
    data.and_then(|data| data.protocol).is_some_and(|protocol| protocol == tls::NO_PROTOCOL)
}

pub(crate) async fn open_link(connection: &Connection, priority: i32) -> Result<Link, NetError> {
    let (sink, source) = connection.open_bi().await.map_err(io::Error::from)?;
    sink.set_priority(priority).map_err(io::Error::from)?;
    Ok(Link::new(source, sink))
}

pub(crate) async fn dial(endpoint: &Endpoint, address: SocketAddr) -> Result<Connection, NetError> {
    let connecting = endpoint.connect(address, NODE_NAME).map_err(io::Error::other)?;
    let connect = async {
        let connection = connecting.await?;
        if shares_no_protocol(&connection) {
            Err(connection.closed().await)
        } else {
            Ok(connection)
        }
    };
    timeout(DIAL_TIMEOUT, connect).await.map_err(|_| NetError::Silent)?.map_err(explain)
}

pub(crate) async fn pick_up(incoming: Incoming) -> Result<Connection, NetError> {
    let connection = incoming.await.map_err(explain)?;
    if shares_no_protocol(&connection) {
        connection.close(OTHER_VERSION.into(), Release::default().name.as_bytes());
        return Err(NetError::Stranger);
    }
    Ok(connection)
}

fn explain(error: ConnectionError) -> NetError {
    let unknown_authority = TransportErrorCode::crypto(AlertDescription::UnknownCA.into());
    match error {
        ConnectionError::TransportError(ours) if ours.code == unknown_authority => {
            NetError::OtherCluster
        }
        ConnectionError::ConnectionClosed(theirs) if theirs.error_code == unknown_authority => {
            NetError::OtherCluster
        }
        ConnectionError::ApplicationClosed(close) if close.error_code == OTHER_VERSION.into() => {
            NetError::OtherVersion(close.reason.escape_ascii().to_string())
        }
        other => io::Error::from(other).into(),
    }
}

/// If all fail, any answer says more than silence does.
pub(crate) async fn first_to_answer(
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Authority, Credentials, NodeKey};

    #[tokio::test]
    async fn versions_that_share_no_protocol_are_both_named() {
        let (authority, key) = (Authority::generate().unwrap(), NodeKey::generate().unwrap());
        let credentials = Credentials::of_founder(&authority, key).unwrap();
        let config = tls::server(&credentials, b"rota/9").unwrap();
        let server = Endpoint::server(config, "127.0.0.1:0".parse().unwrap()).unwrap();
        let addresses = [server.local_addr().unwrap()];
        let serve = async { pick_up(server.accept().await.unwrap()).await };
        let (knocked, _) = tokio::join!(knock(&addresses, credentials.authority()), serve);
        let message = knocked.err().unwrap().to_string();
        assert_eq!(message.matches(&format!("rota {}", Release::default().name)).count(), 2);
    }
}

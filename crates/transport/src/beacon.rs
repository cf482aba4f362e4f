//! How members find one another on a LAN when none of their known addresses works.
//!
//! A beacon is only a hint of where to call. TLS and the roster decide who is there.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use rota_format::{decode, encode};
use rota_model::{Digest, NodeId};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

pub const DISCOVERY_PORT: u16 = 7683;
const EVERYONE: (Ipv4Addr, u16) = (Ipv4Addr::BROADCAST, DISCOVERY_PORT);

#[derive(Serialize, Deserialize)]
pub(crate) struct Beacon {
    authority: Digest,
    node: NodeId,
    port: u16,
}

pub struct Beacons {
    socket: UdpSocket,
    authority: Digest,
}

impl Beacons {
    pub fn listen(authority: Digest) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        // Each node on a box gets its own copy.
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from(EVERYONE).into())?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, authority })
    }

    /// Linux sends it through the interface that has this address.
    pub async fn send(&self, node: NodeId, address: SocketAddr) -> io::Result<()> {
        let socket = UdpSocket::bind((address.ip(), 0)).await?;
        socket.set_broadcast(true)?;
        let beacon = Beacon { authority: self.authority, node, port: address.port() };
        socket.send_to(&encode(&beacon), EVERYONE).await.map(drop)
    }

    /// The next node of this cluster that says where it is.
    pub async fn hear(&self) -> io::Result<(NodeId, SocketAddr)> {
        let mut bytes = [0; 64];
        loop {
            let (length, sender) = self.socket.recv_from(&mut bytes).await?;
            if let Ok(Beacon { authority, node, port }) = decode(&bytes[..length])
                && authority == self.authority
            {
                return Ok((node, (sender.ip(), port).into()));
            }
        }
    }
}

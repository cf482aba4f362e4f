//! How nodes reach one another: QUIC with mutual TLS, on one UDP port.

mod beacon;
mod dial;
#[cfg(test)]
mod formats;
mod identity;
mod invitation;
mod network;
mod tls;

pub use beacon::{Beacons, DISCOVERY_PORT};
pub use dial::{bind, knock};
pub use identity::{Authority, Credentials, KeyError, NodeKey, key_digest, sha256};
pub use invitation::{Invitation, InvitationError};
pub use network::{Caller, Calls, Expulsion, Network};

#[derive(Debug, thiserror::Error)]
pub enum NetError {
    #[error("no answer")]
    Silent,
    #[error("it is not a member")]
    Stranger,
    #[error("the node there belongs to another cluster")]
    OtherCluster,
    #[error(
        "the node there runs rota {0}, which cannot work with this rota {ours}; upgrade the older \
         one, a version at a time",
        ours = rota_model::Release::default().name
    )]
    OtherVersion(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

/// From the kernel's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux always has random bytes to give");
    bytes
}

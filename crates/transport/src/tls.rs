//! The settings of TLS and QUIC.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use quinn::VarInt;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::HashedConnectionIdGenerator;
use rota_model::Digest;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::{Credentials, NetError, sha256};

/// The version of everything that nodes say to each other.
pub(crate) const PROTOCOL: &[u8] = b"rota/1";
/// Every version offers this last. A server that must take it closes with its version's name.
pub(crate) const NO_PROTOCOL: &[u8] = b"rota/none";

/// quinn sets memory aside for each stream that a peer may open, and most connections carry few. So
/// one gets the second limit only when it has used half of the first.
pub(crate) const FIRST_STREAMS: u32 = 64;
pub(crate) const MOST_STREAMS: u32 = 4096;

/// How much a peer may have sent that is not read yet. QUIC cannot take such credit back, so each
/// caller starts as a stranger.
const STRANGER_WINDOW: VarInt = VarInt::from_u32(32 << 10);
pub(crate) const MEMBER_WINDOW: VarInt = VarInt::from_u32(u32::MAX);
/// Where a network has jumbo frames. quinn hands the kernel ten at once, and that takes 64 KiB.
const LARGEST_DATAGRAM_BYTES: u16 = 6400;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
fn provider() -> Arc<CryptoProvider> {
    let kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
}

fn roots(authority: &CertificateDer<'_>) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.clone())?;
    Ok(Arc::new(roots))
}

/// The authority's certificate goes along, for a newcomer who knows only its hash.
fn chain(credentials: &Credentials) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let chain = [&credentials.certificate, &credentials.authority_certificate];
    let key = PrivateKeyDer::Pkcs8(credentials.key.secret.to_vec().into());
    (chain.map(|der| der.to_vec().into()).into(), key)
}

/// quinn's defaults suit the internet. These suit a LAN.
fn transport(window_bytes: VarInt) -> Arc<quinn::TransportConfig> {
    let (mut config, mut search) =
        (quinn::TransportConfig::default(), quinn::MtuDiscoveryConfig::default());
    search.upper_bound(LARGEST_DATAGRAM_BYTES);
    config
        .mtu_discovery_config(Some(search))
        .receive_window(window_bytes)
        .initial_rtt(Duration::from_millis(10))
        .keep_alive_interval(Some(Duration::from_secs(1)))
        .max_idle_timeout(Some(VarInt::from_u32(4000).into()))
        .max_concurrent_bidi_streams(FIRST_STREAMS.into())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None);
    Arc::new(config)
}

/// With the same keys after a restart, a node can tell its peers at once that their old
/// connections are dead.
pub(crate) fn endpoint(credentials: &Credentials) -> quinn::EndpointConfig {
    let derive = |purpose: &[u8]| sha256(&[purpose, &credentials.key.secret].concat()).0;
    let reset_key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &derive(b"reset"));
    let id_key =
        derive(b"connection ids").into_iter().fold(0, |key, byte| key << 8 | u64::from(byte));
    let mut config = quinn::EndpointConfig::new(Arc::new(reset_key));
    config.max_udp_payload_size(LARGEST_DATAGRAM_BYTES).expect("QUIC allows this size");
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
    config
}

/// A caller without a certificate gets in too, but may only ask to join.
pub(crate) fn server(
    credentials: &Credentials,
    protocol: &[u8],
) -> Result<quinn::ServerConfig, NetError> {
    let roots = roots(&CertificateDer::from(&credentials.authority_certificate[..]))?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider());
    let (chain, key) = chain(credentials);
    let mut tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(
            verifier.allow_unauthenticated().build().map_err(io::Error::other)?,
        )
        .with_single_cert(chain, key)?;
    tls.alpn_protocols = vec![protocol.into(), NO_PROTOCOL.into()];
    let crypto = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    config.transport_config(transport(STRANGER_WINDOW));
    Ok(config)
}

pub(crate) fn client(
    authority: Digest,
    credentials: Option<&Credentials>,
) -> Result<quinn::ClientConfig, NetError> {
    let builder = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinnedAuthority(authority)));
    let mut tls = match credentials.map(chain) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    };
    tls.alpn_protocols = vec![PROTOCOL.into(), NO_PROTOCOL.into()];
    // All nodes have one name, so a ticket would be offered to the wrong ones.
    tls.resumption = Resumption::disabled();
    let crypto = QuicClientConfig::try_from(tls).map_err(io::Error::other)?;
    let mut config = quinn::ClientConfig::new(Arc::new(crypto));
    config.transport_config(transport(MEMBER_WINDOW));
    Ok(config)
}

/// The usual checks, against the one authority whose certificate has this hash.
#[derive(Debug)]
struct PinnedAuthority(Digest);

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = chain.iter().find(|der| sha256(der) == self.0);
        let roots = roots(authority.ok_or(CertificateError::UnknownIssuer)?)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
        let verifier = verifier.map_err(|error| rustls::Error::General(error.to_string()))?;
        verifier.verify_server_cert(certificate, &[], name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}

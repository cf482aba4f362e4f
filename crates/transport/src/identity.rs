use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};
use rota_model::{Blob, Digest};
use rustls::pki_types::CertificateDer;
use rustls::server::ParsedCertificate;
use serde::{Deserialize, Serialize};

/// Every node's certificate has this name. A node is its key, which the roster vouches for.
pub(crate) const NODE_NAME: &str = "node.rota";
static ALGORITHM: &SignatureAlgorithm = &rcgen::PKCS_ED25519;

#[derive(Debug, thiserror::Error)]
#[error("cannot make a key or a certificate: {0}")]
pub struct KeyError(#[from] rcgen::Error);

pub fn sha256(bytes: &[u8]) -> Digest {
    let mut digest = [0; 32];
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    Digest(digest)
}

/// What the roster knows a node by.
pub fn key_digest(public_key: &[u8]) -> Digest {
    sha256(&PublicKey(public_key).subject_public_key_info())
}

pub(crate) fn certified_key(certificate: &CertificateDer<'_>) -> Option<Digest> {
    Some(sha256(&ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info()))
}

struct PublicKey<'a>(&'a [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        ALGORITHM
    }
}

/// Made on the node, and its secret half never leaves it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeKey {
    pub secret: Blob,
    pub public: Blob,
}

impl NodeKey {
    pub fn generate() -> Result<Self, KeyError> {
        let pair = KeyPair::generate_for(ALGORITHM)?;
        Ok(Self { secret: pair.serialize_der().into(), public: pair.der_bytes().into() })
    }
}

/// What a node needs in order to speak.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub key: NodeKey,
    pub certificate: Blob,
    pub authority_certificate: Blob,
}

impl Credentials {
    pub fn of_founder(authority: &Authority, key: NodeKey) -> Result<Self, KeyError> {
        let certificate = authority.certify(&key.public)?;
        Ok(Self { key, certificate, authority_certificate: authority.own_certificate()? })
    }

    /// What a cluster is known by.
    pub fn authority(&self) -> Digest {
        sha256(&self.authority_certificate)
    }
}

/// The cluster's certificate authority.
///
/// Certificates do not expire: a box with a wrong clock must still connect, and it is leaving the
/// roster that shuts a key out.
pub struct Authority(KeyPair);

impl Authority {
    pub fn generate() -> Result<Self, KeyError> {
        Ok(Self(KeyPair::generate_for(ALGORITHM)?))
    }

    pub fn from_key(key: &[u8]) -> Result<Self, KeyError> {
        Ok(Self(KeyPair::try_from(key)?))
    }

    pub fn key(&self) -> Blob {
        self.0.serialize_der().into()
    }

    pub fn own_certificate(&self) -> Result<Blob, KeyError> {
        Ok(authority_params().self_signed(&self.0)?.der().as_ref().into())
    }

    /// Only the key comes from the applicant, so it cannot ask for other names or powers.
    pub fn certify(&self, public_key: &[u8]) -> Result<Blob, KeyError> {
        let mut params = CertificateParams::new([NODE_NAME.to_owned()])?;
        params.distinguished_name = common_name("rota node");
        // Where a box wakes up when its clock's battery has died.
        params.not_before = rcgen::date_time_ymd(1970, 1, 1);
        let issuer = Issuer::new(authority_params(), &self.0);
        Ok(params.signed_by(&PublicKey(public_key), &issuer)?.der().as_ref().into())
    }
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = common_name("rota cluster");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn common_name(text: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, text);
    name
}

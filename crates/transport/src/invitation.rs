use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC;
use rota_model::{Blob, Digest};
use serde::{Deserialize, Serialize};

use crate::sha256;

const PREFIX: &str = "rota1";
const CHECKSUM_BYTES: usize = 4;

/// All that a box needs to join: whom to call, how to know them, and what to say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation {
    pub addresses: Vec<SocketAddr>,
    /// The hash of the authority's certificate.
    pub authority: Digest,
    pub secret: Blob,
    /// The authorities of the clusters that this one was recovered from, whose nodes may move over.
    pub predecessors: Vec<Digest>,
}

/// Never quotes the text, which may be most of a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "that is not a whole invitation, or is mistyped; copy all of the line that `rota invite` prints"
)]
pub struct InvitationError;

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = rota_format::encode(self);
        bytes.extend_from_slice(&sha256(&bytes).0[..CHECKSUM_BYTES]);
        write!(f, "{PREFIX}{}", BASE32_DNSSEC.encode(&bytes))
    }
}

impl FromStr for Invitation {
    type Err = InvitationError;

    /// Mail and chat programs wrap long lines, so white space is ignored.
    fn from_str(text: &str) -> Result<Self, InvitationError> {
        let text = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        let digits = text.strip_prefix(PREFIX).ok_or(InvitationError)?;
        let bytes = BASE32_DNSSEC.decode(digits.as_bytes()).map_err(|_| InvitationError)?;
        match bytes.split_last_chunk::<CHECKSUM_BYTES>() {
            Some((body, sum)) if sha256(body).0.starts_with(sum) => {
                rota_format::decode(body).map_err(|_| InvitationError)
            }
            _ => Err(InvitationError),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invitation_survives_wrapping_but_not_a_typo() {
        let invitation = Invitation {
            addresses: vec!["127.0.0.1:7682".parse().unwrap()],
            authority: sha256(b"authority"),
            secret: vec![7; 16].into(),
            predecessors: Vec::new(),
        };
        let text = invitation.to_string();
        let wrapped = format!(" {}\r\n{}\n", &text[..30], text[30..].to_uppercase());
        assert_eq!(wrapped.parse(), Ok(invitation));
        for at in 0..text.len() {
            let mut typo = text.clone();
            typo.replace_range(at..=at, if &text[at..=at] == "a" { "b" } else { "a" });
            assert_eq!(typo.parse::<Invitation>(), Err(InvitationError));
            assert_eq!(text[..at].parse::<Invitation>(), Err(InvitationError));
        }
    }
}

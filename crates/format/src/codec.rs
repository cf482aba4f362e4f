//! The only module that names bincode.

use std::io;

use bincode::config::{Config, standard};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// bincode allocates whatever length the bytes claim, up to its limit.
const MESSAGE_LIMIT: usize = 4 * crate::MAX_FRAME_BYTES;
const SNAPSHOT_LIMIT: usize = usize::MAX >> 1;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("undecodable bytes: {0}")]
    Malformed(#[from] bincode::error::DecodeError),
    #[error("{0} bytes are left over after a value")]
    Trailing(usize),
}

impl From<DecodeError> for io::Error {
    fn from(error: DecodeError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

pub(crate) fn encode_into<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, bytes, standard())
        .expect("writing to memory fails only for serde features that rota's types do not use");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode_with(bytes, standard().with_limit::<MESSAGE_LIMIT>())
}

/// For a snapshot, which may be of any size, and whose bytes come from a checksummed file.
pub fn decode_large<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode_with(bytes, standard().with_limit::<SNAPSHOT_LIMIT>())
}

fn decode_with<T: DeserializeOwned>(bytes: &[u8], config: impl Config) -> Result<T, DecodeError> {
    match bincode::serde::decode_from_slice(bytes, config)? {
        (value, read) if read == bytes.len() => Ok(value),
        (_, read) => Err(DecodeError::Trailing(bytes.len() - read)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claimed_terabyte_is_not_allocated() {
        assert!(decode::<String>(&encode(&(1u64 << 40))).is_err());
    }

    #[test]
    fn trailing_bytes_are_refused() {
        assert!(matches!(decode::<u8>(&[1, 2]), Err(DecodeError::Trailing(1))));
    }
}

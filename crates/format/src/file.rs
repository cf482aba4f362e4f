//! Stored files: a magic number and a version, then blocks that each carry their own checksums.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{DecodeError, decode_large, encode_into};

pub const HEADER_BYTES: usize = 12;
/// A length of eight bytes, a checksum of the body, and a checksum of those two.
const BLOCK_HEAD_BYTES: usize = 16;

/// One kind of file.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub magic: [u8; 8],
    pub version: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is damaged at byte {0}")]
    Damaged(usize),
    #[error("the file has format {found}, and this rota reads format {known}; upgrade rota")]
    Version { found: u32, known: u32 },
    #[error("the file is damaged: {0}")]
    Undecodable(#[from] DecodeError),
}

impl From<FileError> for io::Error {
    fn from(error: FileError) -> Self {
        Self::other(error)
    }
}

/// Names the file in an error.
pub trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, FileError>;
}

impl<T, E: Into<Fault>> AtPath<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, FileError> {
        self.map_err(|fault| FileError { path: path.into(), fault: fault.into() })
    }
}

impl Format {
    pub fn header(self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_le_bytes()].concat()
    }

    pub fn blocks(self, contents: &[u8]) -> Result<Blocks<'_>, Fault> {
        let version = contents.strip_prefix(&self.magic).and_then(<[u8]>::first_chunk);
        match u32::from_le_bytes(*version.ok_or(Fault::Damaged(0))?) {
            found if found == self.version => Ok(Blocks { contents, offset: HEADER_BYTES }),
            found => Err(Fault::Version { found, known: self.version }),
        }
    }

    /// The contents of a file that holds one value.
    pub fn seal<T: Serialize>(self, value: &T) -> Vec<u8> {
        let mut contents = self.header();
        push_block(&mut contents, value);
        contents
    }

    pub fn unseal<T: DeserializeOwned>(self, contents: &[u8]) -> Result<T, Fault> {
        Ok(decode_large(self.blocks(contents)?.next().ok_or(Fault::Damaged(HEADER_BYTES))?)?)
    }

    pub fn save<T: Serialize>(self, path: &Path, value: &T) -> Result<(), FileError> {
        replace(path, &self.seal(value))
    }

    /// None if there is no such file.
    pub fn load<T: DeserializeOwned>(self, path: &Path) -> Result<Option<T>, FileError> {
        read_if_present(path)?.map(|contents| self.unseal(&contents).at(path)).transpose()
    }
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, FileError> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).at(path),
    }
}

/// Durably replaces a private file. A crash leaves either the old contents or the new.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), FileError> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    write().at(path)
}

/// Makes a file's creation, renaming or removal durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

pub fn push_block<T: Serialize + ?Sized>(contents: &mut Vec<u8>, value: &T) {
    let start = contents.len();
    contents.extend([0; BLOCK_HEAD_BYTES]);
    encode_into(value, contents);
    let (head, body) = contents[start..].split_at_mut(BLOCK_HEAD_BYTES);
    head[..8].copy_from_slice(&(body.len() as u64).to_le_bytes());
    head[8..12].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    let head_sum = crc32fast::hash(&head[..12]);
    head[12..].copy_from_slice(&head_sum.to_le_bytes());
}

/// The bodies of a file's blocks, up to the first that is not whole.
#[derive(Debug)]
pub struct Blocks<'a> {
    contents: &'a [u8],
    offset: usize,
}

impl<'a> Blocks<'a> {
    /// For bytes that start at a block, not at the header.
    pub fn headerless(contents: &'a [u8]) -> Self {
        Self { contents, offset: 0 }
    }

    /// Where the blocks read so far end.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Whether a whole block lies beyond the point where reading stopped. A writer that flushes
    /// each block before the next can tear only its last, so this means damage.
    pub fn has_block_beyond(&self) -> bool {
        let rest = &self.contents[self.offset..];
        let used = rest.iter().rposition(|&byte| byte != 0).unwrap_or(0);
        let start = head(rest).map_or(1, |(length, _)| length.saturating_add(BLOCK_HEAD_BYTES));
        (start..used).any(|at| body(&rest[at..]).is_some())
    }
}

impl<'a> Iterator for Blocks<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let body = body(&self.contents[self.offset..])?;
        self.offset += BLOCK_HEAD_BYTES + body.len();
        Some(body)
    }
}

/// The length and checksum of the body.
fn head(bytes: &[u8]) -> Option<(usize, u32)> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (body_sum, rest) = rest.split_first_chunk()?;
    let intact = crc32fast::hash(&bytes[..12]) == u32::from_le_bytes(*rest.first_chunk()?);
    let length = u64::from_le_bytes(*length).try_into().ok().filter(|_| intact)?;
    Some((length, u32::from_le_bytes(*body_sum)))
}

fn body(bytes: &[u8]) -> Option<&[u8]> {
    let (length, sum) = head(bytes)?;
    bytes[BLOCK_HEAD_BYTES..].get(..length).filter(|body| crc32fast::hash(body) == sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { magic: *b"rotatest", version: 1 };

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let sealed = FORMAT.seal(&"a value");
        assert_eq!(FORMAT.unseal::<String>(&sealed).unwrap(), "a value");
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(FORMAT.unseal::<String>(&damaged).is_err(), "bit {bit}");
            assert!(FORMAT.unseal::<String>(&sealed[..bit / 8]).is_err());
        }
    }

    #[test]
    fn a_torn_end_is_told_from_damage() {
        let mut contents = FORMAT.seal(&"first");
        let second = contents.len();
        push_block(&mut contents, &"second");
        let end = contents.len();
        contents.extend([0; 100]);
        for at in HEADER_BYTES..end {
            let mut damaged = contents.clone();
            damaged[at] ^= 1;
            let mut blocks = FORMAT.blocks(&damaged).unwrap();
            assert_eq!(blocks.by_ref().count(), usize::from(at >= second));
            assert_eq!(blocks.has_block_beyond(), at < second, "byte {at}");
        }
    }

    #[test]
    fn a_file_from_a_later_version_says_so() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        assert!(FORMAT.load::<u8>(&path).unwrap().is_none());
        Format { version: 2, ..FORMAT }.save(&path, &7u8).unwrap();
        assert!(FORMAT.load::<u8>(&path).unwrap_err().to_string().contains("upgrade rota"));
    }
}

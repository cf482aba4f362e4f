//! Messages on a stream: a length of four bytes, then the encoded value.

use std::io::{self, Read};

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::codec::{decode, encode_into};

pub const MAX_FRAME_BYTES: usize = 32 << 20;
const LENGTH_BYTES: usize = 4;
const READ_AHEAD_BYTES: usize = 16 << 10;
const PIECE_BYTES: usize = 256 << 10;

pub fn frame<T: Serialize + ?Sized>(message: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend([0; LENGTH_BYTES]);
    encode_into(message, &mut bytes);
    // A length that does not fit is one that the receiver refuses.
    let length = u32::try_from(bytes.len() - LENGTH_BYTES).unwrap_or(u32::MAX);
    bytes[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// Bytes of any length as a run of messages, of which the last is empty.
pub fn bulk_frames(contents: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    contents.chunks(PIECE_BYTES).chain([&[][..]]).map(|piece| frame(&Bytes::copy_from_slice(piece)))
}

fn body_length(prefix: [u8; LENGTH_BYTES], limit: usize) -> io::Result<usize> {
    match u32::from_le_bytes(prefix) as usize {
        length if length <= limit => Ok(length),
        length => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("a message of {length} bytes is over the limit of {limit}"),
        )),
    }
}

/// Blocks until a whole message has arrived.
pub fn read_frame<T: DeserializeOwned>(source: &mut impl Read) -> io::Result<T> {
    let mut prefix = [0; LENGTH_BYTES];
    source.read_exact(&mut prefix)?;
    let mut body = vec![0; body_length(prefix, MAX_FRAME_BYTES)?];
    source.read_exact(&mut body)?;
    Ok(decode(&body)?)
}

/// Both directions of a Unix socket or a QUIC stream.
pub struct Link {
    pub rx: Receiver,
    pub tx: Sender,
}

pub struct Receiver {
    source: Box<dyn AsyncRead + Send + Sync + Unpin>,
    buffer: BytesMut,
    limit: usize,
}

pub struct Sender(Box<dyn AsyncWrite + Send + Sync + Unpin>);

impl Link {
    pub fn new(
        source: impl AsyncRead + Send + Sync + Unpin + 'static,
        sink: impl AsyncWrite + Send + Sync + Unpin + 'static,
    ) -> Self {
        let rx =
            Receiver { source: Box::new(source), buffer: BytesMut::new(), limit: MAX_FRAME_BYTES };
        Self { rx, tx: Sender(Box::new(sink)) }
    }

    /// Passes messages between two links, unread, until either ends.
    pub async fn splice(mut self, mut other: Self) {
        tokio::select! {
            _ = self.rx.forward(&mut other.tx) => {}
            _ = other.rx.forward(&mut self.tx) => {}
        }
    }
}

impl From<UnixStream> for Link {
    fn from(socket: UnixStream) -> Self {
        let (source, sink) = socket.into_split();
        Self::new(source, sink)
    }
}

impl Receiver {
    /// Lowers the size of the largest message, for a sender who is not trusted.
    pub fn limit_to(&mut self, bytes: usize) {
        self.limit = bytes;
    }

    /// The end of the stream is an error too. Safe to cancel.
    pub async fn recv<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let length = self.fill().await?;
        let message = decode(&self.buffer[LENGTH_BYTES..length]);
        self.buffer.advance(length);
        if length > PIECE_BYTES * 2 {
            // An idle connection must not keep the room that one large message took.
            self.buffer = self.buffer[..].into();
        }
        Ok(message?)
    }

    /// The length of the next message, before memory is spent on it. Safe to cancel.
    pub async fn next_length(&mut self) -> io::Result<usize> {
        loop {
            if let Some(&prefix) = self.buffer.first_chunk() {
                return body_length(prefix, self.limit);
            }
            self.read_more(0).await?;
        }
    }

    async fn read_more(&mut self, wanted: usize) -> io::Result<()> {
        // Memory grows with what has arrived, not with what the sender claims.
        self.buffer.reserve(wanted.clamp(4 << 10, PIECE_BYTES));
        // What is read beyond a message is moved to the front of the buffer later.
        let most = if wanted > 0 { wanted } else { READ_AHEAD_BYTES } as u64;
        match (&mut self.source).take(most).read_buf(&mut self.buffer).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Reads what `bulk_frames` made.
    pub async fn recv_bulk(&mut self) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        while let piece = self.recv::<Bytes>().await?
            && !piece.is_empty()
        {
            contents.extend_from_slice(&piece);
        }
        Ok(contents)
    }

    async fn forward(&mut self, to: &mut Sender) -> io::Result<()> {
        loop {
            let length = self.fill().await?;
            to.0.write_all(&self.buffer[..length]).await?;
            self.buffer.advance(length);
        }
    }

    /// Reads until the buffer starts with a whole frame, and returns that frame's length.
    async fn fill(&mut self) -> io::Result<usize> {
        let wanted = LENGTH_BYTES + self.next_length().await?;
        while self.buffer.len() < wanted {
            self.read_more(wanted - self.buffer.len()).await?;
        }
        Ok(wanted)
    }
}

impl Sender {
    pub async fn send_bulk(&mut self, contents: &[u8]) -> io::Result<()> {
        for frame in bulk_frames(contents).collect::<Vec<_>>() {
            self.0.write_all(&frame).await?;
        }
        Ok(())
    }

    /// Canceling this may leave half a message on the stream.
    pub fn send<T: Serialize + ?Sized>(
        &mut self,
        message: &T,
    ) -> impl Future<Output = io::Result<()>> + use<'_, T> {
        let bytes = frame(message);
        async move { self.0.write_all(&bytes).await }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_survive_any_split_and_a_huge_one_is_refused_at_once() {
        let (mut near, far) = tokio::io::duplex(3);
        let mut link = Link::new(far, tokio::io::sink());
        let bytes = [frame("first"), frame("second"), vec![0xff; 4]].concat();
        tokio::spawn(async move { near.write_all(&bytes).await });

        assert_eq!(link.rx.recv::<String>().await.unwrap(), "first");
        assert_eq!(link.rx.recv::<String>().await.unwrap(), "second");
        assert_eq!(link.rx.recv::<String>().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}

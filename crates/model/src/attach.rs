//! The streams of an attached job.
//!
//! Any daemon between the client and the keeper may restart. So each end numbers what it sends,
//! keeps it until the other end acknowledges it, and sends it again over each new connection.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::Blob;

/// The most that is read from a stream at once.
pub const CHUNK_BYTES: usize = 64 << 10;
const WINDOW_BYTES: usize = 1 << 20;
/// Counted for each chunk, so that tiny ones fill the window too.
const CHUNK_OVERHEAD_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub number: u64,
    pub stream: Stream,
    /// Empty at the end of the stream.
    pub bytes: Blob,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packet {
    Chunk(Chunk),
    /// Every chunk numbered below this was delivered.
    Ack(u64),
    /// The client is gone for good.
    Detach,
}

/// The sending half of one end.
#[derive(Debug, Default)]
pub struct Outbox {
    unacknowledged: VecDeque<Chunk>,
    next: u64,
    bytes: usize,
}

impl Outbox {
    /// While there is none the sender stops reading, which in turn blocks whoever writes.
    pub fn has_room(&self) -> bool {
        self.bytes < WINDOW_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.unacknowledged.is_empty()
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) -> Packet {
        let chunk = Chunk { number: self.next, stream, bytes: bytes.into() };
        self.next += 1;
        self.bytes += bytes.len() + CHUNK_OVERHEAD_BYTES;
        self.unacknowledged.push_back(chunk.clone());
        Packet::Chunk(chunk)
    }

    pub fn acknowledge(&mut self, below: u64) {
        while let Some(chunk) = self.unacknowledged.pop_front_if(|chunk| chunk.number < below) {
            self.bytes -= chunk.bytes.len() + CHUNK_OVERHEAD_BYTES;
        }
    }

    pub fn resend(&self) -> impl Iterator<Item = Packet> + '_ {
        self.unacknowledged.iter().cloned().map(Packet::Chunk)
    }
}

/// The receiving half of one end.
#[derive(Debug, Default)]
pub struct Inbox {
    expected: u64,
}

impl Inbox {
    /// False for a repeat, and for a chunk after a gap, which will be sent again in order.
    pub fn accept(&mut self, chunk: &Chunk) -> bool {
        let is_next = chunk.number == self.expected;
        self.expected += u64::from(is_next);
        is_next
    }

    pub fn ack(&self) -> Packet {
        Packet::Ack(self.expected)
    }
}

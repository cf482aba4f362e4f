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

/// One end: the client's, or the keeper's.
#[derive(Debug, Default)]
pub struct Channel {
    unacknowledged: Window,
    pushed: u64,
    /// Over the current connection.
    sent: u64,
    undelivered: Window,
    received: u64,
    delivered: u64,
    owes_ack: bool,
}

#[derive(Debug, Default)]
struct Window {
    chunks: VecDeque<Chunk>,
    bytes: usize,
}

impl Window {
    fn has_room(&self) -> bool {
        self.bytes < WINDOW_BYTES
    }

    fn push(&mut self, chunk: Chunk) {
        self.bytes += chunk.bytes.len() + CHUNK_OVERHEAD_BYTES;
        self.chunks.push_back(chunk);
    }

    fn drop_below(&mut self, number: u64) {
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.number < number) {
            self.bytes -= chunk.bytes.len() + CHUNK_OVERHEAD_BYTES;
        }
    }
}

impl Channel {
    /// While there is none the sender stops reading, which in turn blocks whoever writes.
    pub fn has_room(&self) -> bool {
        self.unacknowledged.has_room()
    }

    /// Whether the other end has delivered all that was pushed.
    pub fn is_flushed(&self) -> bool {
        self.unacknowledged.chunks.is_empty()
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        self.unacknowledged.push(Chunk { number: self.pushed, stream, bytes: bytes.into() });
        self.pushed += 1;
    }

    /// Whatever was sent over the last connection may have been lost.
    pub fn reconnect(&mut self) {
        self.sent = 0;
        self.owes_ack = true;
    }

    pub fn has_to_send(&self) -> bool {
        self.owes_ack || self.unacknowledged.chunks.back().is_some_and(|c| c.number >= self.sent)
    }

    pub fn next_to_send(&mut self) -> Option<Packet> {
        if std::mem::take(&mut self.owes_ack) {
            return Some(Packet::Ack(self.delivered));
        }
        let chunks = &self.unacknowledged.chunks;
        let chunk = chunks.get(chunks.partition_point(|chunk| chunk.number < self.sent))?;
        self.sent = chunk.number + 1;
        Some(Packet::Chunk(chunk.clone()))
    }

    /// Drops a repeat, a chunk after a gap, and one from a sender that ignores the window.
    pub fn receive(&mut self, packet: Packet) {
        match packet {
            Packet::Ack(below) => self.unacknowledged.drop_below(below),
            Packet::Chunk(chunk)
                if chunk.number == self.received && self.undelivered.has_room() =>
            {
                self.received += 1;
                self.undelivered.push(chunk);
            }
            Packet::Chunk(_) | Packet::Detach => {}
        }
    }

    /// The same chunk, until `mark_delivered`.
    pub fn next_to_deliver(&self) -> Option<Chunk> {
        self.undelivered.chunks.front().cloned()
    }

    pub fn mark_delivered(&mut self) {
        self.delivered += 1;
        self.undelivered.drop_below(self.delivered);
        self.owes_ack = true;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn bytes_arrive_once_and_in_order_through_any_reconnections(
            steps in prop::collection::vec(0..5u8, 0..400),
        ) {
            let (mut near, mut far) = (Channel::default(), Channel::default());
            let (mut pushed, mut arrived) = (Vec::new(), Vec::new());
            let settle = [1, 2, 3].repeat(400);
            for step in steps.into_iter().chain(settle) {
                match step {
                    0 if near.has_room() => {
                        pushed.push(pushed.len() as u8);
                        near.push(Stream::Stdout, &vec![pushed[pushed.len() - 1]; CHUNK_BYTES]);
                    }
                    1 => near.next_to_send().into_iter().for_each(|packet| far.receive(packet)),
                    2 => far.next_to_send().into_iter().for_each(|packet| near.receive(packet)),
                    3 => {
                        if let Some(chunk) = far.next_to_deliver() {
                            arrived.push(chunk.bytes[0]);
                            far.mark_delivered();
                        }
                    }
                    _ => {
                        let _lost = (near.next_to_send(), near.next_to_send(), far.next_to_send());
                        near.reconnect();
                        far.reconnect();
                    }
                }
            }
            prop_assert_eq!(arrived, pushed);
            prop_assert!(near.is_flushed() && !near.has_to_send());
        }
    }
}

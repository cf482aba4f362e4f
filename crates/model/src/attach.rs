//! The streams of a session.
//!
//! Any daemon between the client and the keeper may restart. So each end numbers what it sends,
//! keeps it until the other end acknowledges it, and sends it again over each new connection.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::session::{Rebuff, Welcome, Window};
use crate::{Blob, Exit};

/// The most that is read from a stream at once.
pub const CHUNK_BYTES: usize = 128 << 10;
const QUEUE_BYTES: usize = 2 << 20;
/// Counted for each chunk, so that tiny ones fill a queue too.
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
    pub item: Item,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    /// Empty at the end of the stream.
    Bytes(Stream, Blob),
    /// The keeper's last.
    Exit(Exit),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packet {
    Chunk(Chunk),
    /// Every chunk numbered below this was delivered.
    Ack(u64),
    /// The client is gone for good.
    Detach,
    /// These two overtake input that the job is not reading.
    Signal(u8),
    Resize(Window),
    /// The keeper's first on each connection.
    Answer(Result<Welcome, Rebuff>),
}

/// One end: the client's, or the keeper's.
#[derive(Debug, Default)]
pub struct Channel {
    unacknowledged: Queue,
    pushed: u64,
    /// Over the current connection.
    sent: u64,
    undelivered: Queue,
    received: u64,
    delivered: u64,
    owes_ack: bool,
    /// Sent once, and lost if the connection breaks just then.
    asides: VecDeque<Packet>,
}

#[derive(Debug, Default)]
struct Queue {
    chunks: VecDeque<Chunk>,
    bytes: usize,
}

impl Chunk {
    fn weight_bytes(&self) -> usize {
        CHUNK_OVERHEAD_BYTES + if let Item::Bytes(_, bytes) = &self.item { bytes.len() } else { 0 }
    }
}

impl Queue {
    fn has_room(&self) -> bool {
        self.bytes < QUEUE_BYTES
    }

    fn push(&mut self, chunk: Chunk) {
        self.bytes += chunk.weight_bytes();
        self.chunks.push_back(chunk);
    }

    fn drop_below(&mut self, number: u64) {
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.number < number) {
            self.bytes -= chunk.weight_bytes();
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

    pub fn push(&mut self, item: Item) {
        self.unacknowledged.push(Chunk { number: self.pushed, item });
        self.pushed += 1;
    }

    pub fn push_aside(&mut self, packet: Packet) {
        if !self.asides.contains(&packet) {
            self.asides.push_back(packet);
        }
    }

    /// Forgets the oldest of what has not been delivered. Only `start_over` can follow.
    pub fn make_room(&mut self) {
        while let Some(oldest) = self.unacknowledged.chunks.front().filter(|_| !self.has_room()) {
            self.unacknowledged.drop_below(oldest.number + 1);
        }
    }

    /// For a new other end, which gets what the last one did not.
    pub fn start_over(&mut self) {
        let waiting = std::mem::take(self).unacknowledged.chunks;
        waiting.into_iter().for_each(|chunk| self.push(chunk.item));
    }

    /// Whatever was sent over the last connection may have been lost.
    pub fn reconnect(&mut self) {
        self.sent = 0;
        self.owes_ack = true;
    }

    pub fn has_to_send(&self) -> bool {
        self.owes_ack
            || !self.asides.is_empty()
            || self.unacknowledged.chunks.back().is_some_and(|c| c.number >= self.sent)
    }

    pub fn next_to_send(&mut self) -> Option<Packet> {
        if std::mem::take(&mut self.owes_ack) {
            return Some(Packet::Ack(self.delivered));
        }
        if let Some(aside) = self.asides.pop_front() {
            return Some(aside);
        }
        let chunks = &self.unacknowledged.chunks;
        let chunk = chunks.get(chunks.partition_point(|chunk| chunk.number < self.sent))?;
        self.sent = chunk.number + 1;
        Some(Packet::Chunk(chunk.clone()))
    }

    /// Drops a repeat, a chunk after a gap, and one from a sender that ignores the limit.
    pub fn receive(&mut self, packet: Packet) {
        match packet {
            Packet::Ack(below) => self.unacknowledged.drop_below(below),
            Packet::Chunk(chunk)
                if chunk.number == self.received && self.undelivered.has_room() =>
            {
                self.received += 1;
                self.undelivered.push(chunk);
            }
            _ => {}
        }
    }

    /// The same chunk, until `mark_delivered`.
    pub fn next_to_deliver(&self) -> Option<Chunk> {
        self.undelivered.chunks.front().cloned()
    }

    /// Does nothing for a chunk from before `start_over`.
    pub fn mark_delivered(&mut self, chunk: &Chunk) {
        if self.undelivered.chunks.front().is_none_or(|next| next.number != chunk.number) {
            return;
        }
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
                            let bytes = vec![pushed[pushed.len() - 1]; CHUNK_BYTES];
    near.push(Item::Bytes(Stream::Stdout, bytes.into()));
                        }
                        1 => near.next_to_send().into_iter().for_each(|packet| far.receive(packet)),
                        2 => far.next_to_send().into_iter().for_each(|packet| near.receive(packet)),
                        3 => {
                            if let Some(chunk) = far.next_to_deliver() && let Item::Bytes(_, bytes) = &chunk.item {
                                arrived.push(bytes[0]);
                                far.mark_delivered(&chunk);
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

//! rota's bytes: one encoding, frames for streams, and checksummed blocks for files.

pub mod file;
#[cfg(any(test, feature = "testing"))]
pub mod golden;

mod codec;
mod frame;
mod socket;
mod ulimits;

pub use codec::{DecodeError, decode, decode_large, encode};
pub use frame::{Link, MAX_FRAME_BYTES, Receiver, Sender, bulk_frames, frame, read_frame};
pub use socket::SocketDir;
pub use ulimits::ULIMITS;

//! Users' folders and files. All of it blocks, and is for a process that has become the user.

mod look;
mod receive;
mod send;
#[cfg(test)]
mod tests;
mod walk;
mod wire;

pub use look::{boot_id, look_at, viewpoint};
pub use receive::{Landing, receive};
pub use send::{Missing, send};
pub use walk::{check_source, link_tree, survey};
pub use wire::{Answer, Offer, Trouble};

//! The typed API of a rota node, for every front end. Calls block, and ride out a restart of the
//! node by themselves.

mod attach;
mod client;
mod connection;
mod place;
mod surroundings;

use std::io;
use std::path::PathBuf;

pub use client::{Client, Listing};
pub use place::{node_dir, own_node_dir};
use rota_model::api::Failure;
pub use surroundings::Surroundings;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "no node is running in {}; start one with `rota up`, or set ROTA_DIR to a node's folder",
        .0.display()
    )]
    NoNode(PathBuf),
    #[error("cannot reach the node in {}: {cause}; check ROTA_DIR, and whose node it is", dir.display())]
    Unreachable { dir: PathBuf, cause: io::Error },
    #[error(
        "the node in {} has stopped; start it with `rota up`, or use another box. Jobs go on",
        .0.display()
    )]
    Lost(PathBuf),
    #[error(
        "the node stopped before it answered, so this may or may not take effect; check with \
         `rota jobs --all` or `rota policy show` on any box before you try again"
    )]
    Unknown,
    #[error("the job's box failed to start it, and may have taken some of its input; run it again")]
    Relaunched,
    #[error("the node's reply makes no sense; restart the node with this binary")]
    Confused,
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error(transparent)]
    Failed(#[from] Failure),
}

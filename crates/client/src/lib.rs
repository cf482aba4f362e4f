//! The typed API of a rota node, for every front end. Calls block, and ride out a restart of the
//! node by themselves.

mod attach;
mod client;
mod connection;
mod folder;
mod place;
mod retry;
mod surroundings;

use std::io;
use std::path::PathBuf;

pub use attach::{End, Event, Session};
pub use client::{Client, Listing};
pub use folder::settle_folder;
pub use place::{hides_system_node, machine_name, node_dir, own_node_dir};
use rota_model::api::Failure;
use rota_model::session::Rebuff;
pub use surroundings::{Surroundings, entries};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "no node is running in {}; {}, or set ROTA_DIR to a node's folder",
        .0.display(),
        place::remedy(.0)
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
    #[error("the job ended or lost its box before all of the output had come; see `rota why`")]
    Cut,
    #[error("{0}; --send takes files and folders inside the job's folder")]
    Input(#[from] rota_files::Trouble),
    #[error(transparent)]
    Rebuffed(#[from] Rebuff),
    #[error("the node's reply makes no sense; restart the node with this binary")]
    Confused,
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error(transparent)]
    Failed(#[from] Failure),
}

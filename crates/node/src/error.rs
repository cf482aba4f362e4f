use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use openraft::errors::Fatal;
use rota_format::file::FileError;
use rota_model::api::Failure;
use rota_model::{Refusal, Trust};
use rota_store::raft::Types;
use rota_store::{HistoryError, StoreError};
use rota_transport::{Expulsion, KeyError, NetError};

/// Why a node did not start, or stopped.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot make temporary folders in {}: {cause}; name another place with --scratch", path.display())]
    Scratch { path: PathBuf, cause: io::Error },
    #[error("cannot use the folder {}: {cause}; choose another with --dir", dir.display())]
    Folder { dir: PathBuf, cause: io::Error },
    #[error(
        "a node is already running in {}; stop it, or give this one its own --dir",
        .0.display()
    )]
    FolderInUse(PathBuf),
    #[error(
        "the folder {} belongs to another user; run as that user, or choose another with --dir",
        .0.display()
    )]
    FolderNotOurs(PathBuf),
    #[error(
        "{} has no identity that can be read; join again with `rota up --join` and a new \
         invitation, or, if this was the only node, move the folder away and `rota restore` a backup",
        .0.display()
    )]
    FolderIncomplete(PathBuf),
    #[error(
        "the folder {} is no node's, and holds {}; choose an empty one with --dir",
        dir.display(),
        name.display()
    )]
    FolderNotEmpty { dir: PathBuf, name: PathBuf },
    #[error(
        "this node was removed from its cluster, or another took its place; to join again, \
         start it with --join and a new invitation"
    )]
    Removed,
    #[error(
        "this folder is a copy of a node's, and a copy must not speak for that node; start it \
         with --join and a new invitation, and with another --name if the original is still in \
         use. If no other node is left, see `rota recover`"
    )]
    Copied,
    #[error(
        "the cluster's leader has lost changes that this node has. To keep them, run `rota \
         recover` here, and have the others join this node; to drop them, start this node with \
         --join and a new invitation"
    )]
    Diverged,
    #[error(
        "{0}, and this node knows no other to heal from; move its folder away, then join again, \
         or start a new cluster and `rota restore` a backup"
    )]
    Damaged(String),
    #[error("this node was made by {0}, and must be run by {0}")]
    OtherUser(Trust),
    #[error(
        "the node in {} already belongs to another cluster; to join this one, first have that \
         one run `rota node remove` for it",
        .0.display()
    )]
    OtherCluster(PathBuf),
    #[error(
        "the node in {} is another cluster, of this box alone; add --abandon to give up its \
         queue, history and policy, and join this one",
        .0.display()
    )]
    OwnCluster(PathBuf),
    #[error(
        "cannot listen on UDP {address}: {user} uses that port. If that is for a node which is not \
         wanted, `rota service remove` as {user} stops it; or choose another port with --listen"
    )]
    PortTaken { address: SocketAddr, user: String },
    #[error(
        "cannot listen on UDP {address}: {cause}; choose another address or port with --listen"
    )]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "cannot reach the cluster at {addresses}: {cause}; check that a node is up there and that \
         no firewall blocks UDP, or get a new invitation with `rota invite`"
    )]
    Unreachable { addresses: String, cause: NetError },
    #[error("cannot join: {0}")]
    Join(Failure),
    #[error("cannot detect this box's {what}: {cause}")]
    Detect { what: &'static str, cause: String },
    #[error("the log has failed, so this node stops: {0}")]
    Raft(#[from] Box<Fatal<Types>>),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Net(#[from] NetError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl NodeError {
    pub(crate) fn expelled(expulsion: Expulsion) -> Self {
        match expulsion {
            Expulsion::Removed => Self::Removed,
            Expulsion::Copied => Self::Copied,
            Expulsion::Diverged => Self::Diverged,
        }
    }
}

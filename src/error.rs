use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use rota_client::ClientError;
use rota_model::api::Failure;
use rota_model::{PolicyError, ScriptError};
use rota_node::NodeError;
use rota_replay::{SacctError, SwfError};

use crate::script::DirectiveError;

pub type Result<T = ExitCode, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    /// Slurm's option names something that the cluster lacks.
    #[error("{text}")]
    UnknownName { option: &'static str, text: String },
    #[error("cannot read {}: {cause}{hint}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error, hint: &'static str },
    #[error("cannot write {}: {cause}{}", path.display(), remedy(cause))]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("cannot submit {}: {cause}", path.display())]
    Script { path: PathBuf, cause: ScriptError },
    #[error("{}: {cause}", path.display())]
    Policy { path: PathBuf, cause: PolicyError },
    #[error("{}: {cause}", path.display())]
    Directive { path: PathBuf, cause: DirectiveError },
    #[error("cannot replay {}: {cause}", path.display())]
    Trace { path: PathBuf, cause: SwfError },
    #[error("cannot replay {}: {cause}", path.display())]
    Sacct { path: PathBuf, cause: SacctError },
    #[error("cannot listen on {address}: {cause}; choose another address or port")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot find the working directory: {0}; change to one that exists")]
    Workdir(io::Error),
    #[error("the demonstration failed: {0}")]
    Demo(String),
    #[error("{0}")]
    Service(String),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn remedy(cause: &io::Error) -> &'static str {
    let is_denied = cause.kind() == io::ErrorKind::PermissionDenied;
    if is_denied { "; use sudo, or name another place" } else { "" }
}

impl Error {
    /// Whoever read the output has seen enough, as `head` does.
    pub fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Io(error) | Self::Client(ClientError::Output(error))
            if error.kind() == io::ErrorKind::BrokenPipe)
    }

    /// As `docs/commands.md` lists them.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            _ if self.is_broken_pipe() => 141,
            Self::Node(NodeError::Removed | NodeError::Copied | NodeError::Diverged) => 2,
            Self::Demo(_)
            | Self::Service(_)
            | Self::Listen { .. }
            | Self::Io(_)
            | Self::Node(_)
            | Self::Client(ClientError::Output(_)) => 1,
            Self::Client(ClientError::Unknown | ClientError::Failed(Failure::Unknown(_))) => 4,
            Self::Client(ClientError::Failed(Failure::Refused(_)) | ClientError::Input(_)) => 2,
            Self::Client(_) => 3,
            _ => 2,
        })
    }
}

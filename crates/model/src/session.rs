//! The ways into a running job. Each leads to a session: streams between one client and something
//! inside the job.

use std::ffi::OsString;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Blob, Target};

/// One task, on one of its boxes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spot {
    pub target: Target,
    /// None is its first.
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Knock {
    /// Random. A client that has a session gets that one again, whatever door it names.
    pub client: u64,
    pub door: Door,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Door {
    /// The streams of the job's own command.
    Main {
        /// This client has had them before.
        is_return: bool,
    },
    /// Only the session that this client has had.
    Again,
    Step(Step),
    /// A terminal that has lost its client, or else this step.
    TerminalOr(Step),
    /// The same, or else the newest terminal, whose client loses it.
    AnyTerminal,
    Port(SocketAddr),
}

/// A further process inside a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub command: Vec<OsString>,
    /// If relative, to the job's folder on that box.
    pub workdir: OsString,
    /// As in an `Environment`. Those that describe the box are replaced.
    pub variables: Blob,
    /// Whether it has the variables of the job's submit too.
    pub inherits: bool,
    pub terminal: Option<Window>,
    /// For a rank of a step that signals can be aimed at.
    pub number: Option<u32>,
    /// Positions among the job's GPUs on that box. None is all.
    pub cards: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The session ends as the job does, and tells no exit of its own.
    pub is_main: bool,
    /// Another client has had it before.
    pub is_resumed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Rebuff {
    #[error("the session is over, or was picked up elsewhere")]
    Over,
    #[error("the job has no terminal to pick up; leave out --resume for a new shell")]
    NoTerminal,
    #[error("the job has {0} sessions on that box, which is the limit; close some")]
    Crowded(u32),
    #[error("{0}")]
    Failed(String),
}

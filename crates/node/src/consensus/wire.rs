//! Raft's messages in rota's own types, so that an upgrade of openraft changes no byte.

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, VoteRequest, VoteResponse,
};
use rota_model::NodeId;
use rota_store::raft::{Ballot, LogEntry, Position, Types};
use serde::{Deserialize, Serialize};

/// The replies to `Append` and `Vote` each come with a `Pulse`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum RaftCall {
    /// Any number of `Append`s follow, each answered by an `Appended`.
    Append { is_heartbeat: bool },
    /// Answered by a `Cast`. A trial changes nothing, and so unseats nobody.
    Vote { candidacy: Candidacy, is_trial: bool },
    /// `Blob`s follow, up to an empty one. Answered by a `Ballot`.
    Snapshot(Ballot),
    /// Answered by `()`.
    Transfer { from: Ballot, to: NodeId, last: Option<Position> },
    /// Answered by whether the node leads.
    Leads,
    /// The node has lost entries that it had acknowledged. Answered by `()`.
    Forgetful,
}

impl RaftCall {
    pub fn priority(&self) -> i32 {
        match self {
            Self::Append { is_heartbeat: true }
            | Self::Vote { .. }
            | Self::Transfer { .. }
            | Self::Leads
            | Self::Forgetful => 3,
            Self::Append { is_heartbeat: false } => 2,
            Self::Snapshot(_) => 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Append {
    ballot: Ballot,
    previous: Option<Position>,
    entries: Vec<LogEntry>,
    committed: Option<Position>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    Through(Option<Position>),
    Conflict { at: Position, hint: Option<Vec<Position>> },
    Outvoted(Ballot),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Candidacy {
    ballot: Ballot,
    last: Option<Position>,
    handed_by: Option<Ballot>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Cast {
    ballot: Ballot,
    granted: bool,
    last: Option<Position>,
}

fn convert<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

impl From<AppendEntriesRequest<Types>> for Append {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            ballot: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: convert(request.entries),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl From<Append> for AppendEntriesRequest<Types> {
    fn from(append: Append) -> Self {
        Self {
            vote: append.ballot.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: convert(append.entries),
            leader_commit: append.committed.map(Into::into),
        }
    }
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(through) => Self::Through(through.map(Into::into)),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict { at: log_id.into(), hint: hint.map(|hint| convert(hint.log_ids)) }
            }
            Err(AppendError::HigherVote(vote)) => Self::Outvoted(vote.into()),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Through(through) => Ok(through.map(Into::into)),
            Appended::Conflict { at, hint } => Err(AppendError::Conflict {
                log_id: at.into(),
                hint: hint.map(|positions| ConflictHint::new(convert(positions))),
            }),
            Appended::Outvoted(ballot) => Err(AppendError::HigherVote(ballot.into())),
        }
    }
}

impl From<VoteRequest<Types>> for Candidacy {
    fn from(
        VoteRequest { vote, last_log_id, leadership_transfer_from }: VoteRequest<Types>,
    ) -> Self {
        let handed_by = leadership_transfer_from.map(Into::into);
        Self { ballot: vote.into(), last: last_log_id.map(Into::into), handed_by }
    }
}

impl From<Candidacy> for VoteRequest<Types> {
    fn from(Candidacy { ballot, last, handed_by }: Candidacy) -> Self {
        let leadership_transfer_from = handed_by.map(Into::into);
        Self { vote: ballot.into(), last_log_id: last.map(Into::into), leadership_transfer_from }
    }
}

impl From<VoteResponse<Types>> for Cast {
    fn from(VoteResponse { vote, vote_granted, last_log_id }: VoteResponse<Types>) -> Self {
        Self { ballot: vote.into(), granted: vote_granted, last: last_log_id.map(Into::into) }
    }
}

impl From<Cast> for VoteResponse<Types> {
    fn from(Cast { ballot, granted, last }: Cast) -> Self {
        Self { vote: ballot.into(), vote_granted: granted, last_log_id: last.map(Into::into) }
    }
}

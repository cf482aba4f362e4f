//! The record of a step.

use serde::{Deserialize, Serialize};

use crate::{Exit, Refusal, Timestamp, limits};

/// A numbered command that a job has run on some of its boxes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    pub nodes: Vec<String>,
    pub ranks: u32,
    pub cpus: u32,
    /// The ledger fills this in.
    pub started_at: Timestamp,
    pub end: Option<(Timestamp, Exit)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepNews {
    Began(StepRecord),
    Ended { number: u32, exit: Exit },
}

impl StepNews {
    pub fn check(&self) -> Result<(), Refusal> {
        let Self::Began(step) = self else { return Ok(()) };
        Refusal::if_over("the step's name", step.name.len(), limits::JOB_NAME_BYTES)
    }
}

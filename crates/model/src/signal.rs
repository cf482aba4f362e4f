//! The signals that people name, with Linux's numbers on x86 and Arm.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const NAMES: [(&str, u8); 11] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("ABRT", 6),
    ("KILL", 9),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("TERM", 15),
    ("URG", 23),
    ("XCPU", 24),
];

#[derive(Debug, thiserror::Error)]
#[error(
    "write a signal like USR1; the others are HUP, INT, QUIT, ABRT, KILL, USR2, ALRM, TERM, URG and XCPU"
)]
pub struct SignalError;

/// Like `USR1`, `sigusr1` or `10`. Stopping and continuing are rota's own to do.
pub fn parse_signal(text: &str) -> Result<u8, SignalError> {
    let text = text.trim().to_ascii_uppercase();
    let word = text.strip_prefix("SIG").unwrap_or(&text);
    let found = NAMES.iter().find(|(name, number)| *name == word || word.parse() == Ok(*number));
    found.map(|(_, number)| *number).ok_or(SignalError)
}

/// Which of a job's processes a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Audience {
    /// The process group of its command.
    Group,
    /// Only the first process of that.
    Script,
    Steps,
    GroupAndSteps,
    Step(u32),
}

/// A signal that comes some time before the time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub signal: u8,
    pub before: Duration,
    pub audience: Audience,
}

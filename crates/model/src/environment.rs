use serde::{Deserialize, Serialize};

use crate::Blob;

/// Numerical libraries start a thread for each CPU of the box, unless these say otherwise.
pub const THREAD_VARIABLES: [&str; 7] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "JULIA_NUM_THREADS",
    "RAYON_NUM_THREADS",
];

/// What a job inherits from the process that submits it, and shares with many other jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// `NAME=value` entries, each ended by a NUL.
    pub variables: Blob,
    /// Soft and hard.
    pub ulimits: Vec<(u64, u64)>,
}

impl Environment {
    pub fn entries(&self) -> impl Iterator<Item = &[u8]> {
        self.variables.split(|&byte| byte == 0).filter(|entry| !entry.is_empty())
    }

    pub fn name_of(entry: &[u8]) -> &[u8] {
        entry.split(|&byte| byte == b'=').next().unwrap_or(entry)
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.entries().find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}

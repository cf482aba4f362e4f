//! The files that travel with a job, for boxes that share no folder.

use std::path::{Component, Path};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Io, OutputPattern, Refusal, limits};

/// Its paths are relative to the folder of the submit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Luggage {
    pub inputs: Vec<OutputPattern>,
    pub outputs: Vec<OutputPattern>,
    /// The time of the submit by its own box's clock, which stamps its files too.
    pub packed_at: Duration,
    /// The folders that the outputs would have gone to then, each by its path and inode. None if
    /// they are too many to list.
    pub folders: Option<Vec<u64>>,
}

/// How far the files of a job's running tasks have come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub done_bytes: u64,
    pub total_bytes: u64,
    /// Why the last try failed.
    pub trouble: Option<String>,
}

/// Whether a path stays below the folder that it starts from, as far as its text tells.
fn is_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl Luggage {
    /// The outputs and the logs.
    pub fn returning<'a>(&'a self, io: &'a Io) -> impl Iterator<Item = &'a OutputPattern> {
        let logs = [false, true].into_iter().filter_map(|stderr| io.file(stderr));
        logs.filter(|log| !log.discards()).chain(&self.outputs)
    }

    pub fn check(&self, io: &Io) -> Result<(), Refusal> {
        Refusal::invalid_unless(
            self.inputs.len() + self.outputs.len() <= limits::NAMES_PER_JOB,
            "the job names too many files; name their folder instead",
        )?;
        Refusal::if_over(
            "the list of folders",
            self.folders.as_ref().map_or(0, Vec::len),
            limits::SURVEYED_FOLDERS,
        )?;
        self.inputs.iter().chain(self.returning(io)).try_for_each(|pattern| {
            Refusal::if_over("a path", pattern.bytes().len(), limits::PATH_BYTES)?;
            // A job named `..` would lead out too.
            let has_name = pattern.bytes().split(|byte| *byte == b'/').any(|part| part == b"%x");
            Refusal::invalid_unless(
                is_inside(pattern.as_path()) && !has_name,
                &format!(
                    "{pattern} may lie outside the job's folder, so it cannot travel; submit from \
                     a folder above it, and give a path without `..`"
                ),
            )
        })
    }
}

impl Transfer {
    pub fn and(self, other: Self) -> Self {
        Self {
            done_bytes: self.done_bytes.saturating_add(other.done_bytes),
            total_bytes: self.total_bytes.saturating_add(other.total_bytes),
            trouble: self.trouble.or(other.trouble),
        }
    }
}

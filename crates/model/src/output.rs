use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{JobId, JobSpec};

/// A path with Slurm's `%` patterns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputPattern(Box<[u8]>);

/// What the patterns stand for.
#[derive(Clone, Copy, Debug)]
pub struct TaskNames<'a> {
    pub job: JobId,
    pub task: u32,
    pub index: u32,
    pub job_name: &'a str,
    pub user: &'a str,
    pub node: &'a str,
    /// A step's number, a rank, and the position of that rank's box.
    pub step: Option<[u32; 3]>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("the path is empty; name a file, or /dev/null to discard the output")]
    Empty,
    #[error(
        "unknown % pattern; use %j (id), %A (array id), %a (index), %x (name), %u (user), \
         %N (node), or %% for a percent sign"
    )]
    Unknown,
}

enum Piece<'a> {
    Text(&'a [u8]),
    Field { letter: u8, width: usize },
}

impl OutputPattern {
    pub fn new(path: OsString) -> Result<Self, PatternError> {
        let pattern = Self(path.into_vec().into());
        let known = |piece| match piece {
            Piece::Text(_) => true,
            Piece::Field { letter, .. } => b"jJAaxuNnts%".contains(&letter),
        };
        if pattern.0.is_empty() {
            return Err(PatternError::Empty);
        }
        if !pattern.pieces().all(known) {
            return Err(PatternError::Unknown);
        }
        Ok(pattern)
    }

    pub fn default_for(is_array: bool) -> Self {
        Self::named("rota", is_array)
    }

    pub fn named(stem: &str, is_array: bool) -> Self {
        Self(format!("{stem}-{}.out", if is_array { "%A_%a" } else { "%j" }).into_bytes().into())
    }

    /// A path that is already expanded, for display.
    pub fn shown(path: PathBuf) -> Self {
        Self(path.into_os_string().into_vec().into())
    }

    /// Whether each task of an array gets a file of its own.
    pub fn is_per_task(&self) -> bool {
        self.pieces().any(|piece| matches!(piece, Piece::Field { letter: b'j' | b'J' | b'a', .. }))
    }

    pub fn is_per_node(&self) -> bool {
        self.pieces().any(|piece| matches!(piece, Piece::Field { letter: b'N', .. }))
    }

    /// About how long it is once expanded, for a job of this name.
    pub(crate) fn expanded_bytes(&self, job_name: &str) -> usize {
        let bytes = |piece| match piece {
            Piece::Text(text) => text.len(),
            Piece::Field { letter: b'x', .. } => job_name.len(),
            Piece::Field { .. } => 16,
        };
        self.pieces().map(bytes).sum()
    }

    pub fn discards(&self) -> bool {
        *self.0 == *b"/dev/null"
    }

    pub fn expand(&self, names: &TaskNames<'_>) -> PathBuf {
        let mut path = Vec::new();
        for piece in self.pieces() {
            match piece {
                Piece::Text(text) => path.extend(text),
                Piece::Field { letter, width } => path.extend(names.field(letter, width).bytes()),
            }
        }
        OsString::from_vec(path).into()
    }

    /// With its patterns as they stand.
    pub fn as_path(&self) -> &Path {
        OsStr::from_bytes(&self.0).as_ref()
    }

    /// The same place as seen from `folder`, if it lies below.
    pub fn make_relative_to(&mut self, folder: &Path) {
        if let Ok(below) = self.as_path().strip_prefix(folder) {
            *self =
                Self::shown(if below.as_os_str().is_empty() { ".".into() } else { below.into() });
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        // Slurm pads to at most ten digits.
        const WIDEST: usize = 10;
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            if *rest.first()? != b'%' {
                let end = rest.iter().position(|&byte| byte == b'%').unwrap_or(rest.len());
                return rest.split_off(..end).map(Piece::Text);
            }
            rest = &rest[1..];
            let mut width = 0;
            loop {
                match rest.split_off_first().copied().unwrap_or(0) {
                    digit @ b'0'..=b'9' => {
                        width = WIDEST.min(width * 10 + usize::from(digit - b'0'));
                    }
                    letter => return Some(Piece::Field { letter, width }),
                }
            }
        })
    }
}

impl<'a> TaskNames<'a> {
    pub fn of(job: JobId, spec: &'a JobSpec, task: u32, user: &'a str, node: &'a str) -> Self {
        Self { job, task, index: spec.index_of(task), job_name: &spec.name, user, node, step: None }
    }

    fn field(&self, letter: u8, width: usize) -> String {
        let number = |value: u64| format!("{value:0width$}");
        match letter {
            b'J' if let Some([step, ..]) = self.step => {
                format!("{}.{step}", self.field(b'j', width))
            }
            b'j' | b'J' => number(self.job.0 + u64::from(self.task)),
            b'A' => number(self.job.0),
            b'a' => number(self.index.into()),
            b't' => number(self.step.map_or(0, |[_, rank, _]| rank.into())),
            b'n' => number(self.step.map_or(0, |[.., node]| node.into())),
            b's' => self.step.map_or("batch".into(), |[step, ..]| number(step.into())),
            // A name is one part of a path, not a way to another folder.
            b'x' => self.job_name.replace('/', "_"),
            b'u' => self.user.into(),
            b'N' => self.node.into(),
            _ => "%".into(),
        }
    }
}

impl fmt::Display for OutputPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self.0).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_expand_as_in_slurm() {
        let names = TaskNames {
            job: JobId(40),
            task: 2,
            index: 7,
            job_name: "a/b",
            user: "u",
            node: "n1",
            step: None,
        };
        for (pattern, path, per_task) in [
            ("plain.log", "plain.log", false),
            ("%x-%j.out", "a_b-42.out", true),
            ("out/%A_%3a", "out/40_007", true),
            ("%u@%N.100%%a", "u@n1.100%a", false),
            ("%99A", "0000000040", false),
        ] {
            let pattern = OutputPattern::new(pattern.into()).unwrap();
            assert_eq!((pattern.expand(&names), pattern.is_per_task()), (path.into(), per_task));
        }
        for bad in ["%q", "100%", "%5"] {
            assert_eq!(OutputPattern::new(bad.into()), Err(PatternError::Unknown));
        }
    }
}

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Target;

/// What must have happened before a job may start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependencies {
    pub list: Vec<Dependency>,
    /// One of them is enough.
    pub is_any: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dependency {
    After(Milestone, Target),
    /// Every earlier job of the same user and name has ended.
    Singleton,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    Success,
    /// Any end but success.
    Failure,
    End,
    /// For each task, the success of the one with the same index.
    Each,
    Start,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DependencyError {
    #[error(
        "{0:?} is no dependency; write a job's id, or ok:12:13, failed:12, any:12, each:12, \
         started:12 or singleton"
    )]
    Malformed(String),
    #[error("separate dependencies with commas if all must be met, or with ? if one is enough")]
    Mixed,
}

/// With rota's word and Slurm's.
const MILESTONES: [(Milestone, [&str; 2]); 5] = [
    (Milestone::Success, ["ok", "afterok"]),
    (Milestone::Failure, ["failed", "afternotok"]),
    (Milestone::End, ["any", "afterany"]),
    (Milestone::Each, ["each", "aftercorr"]),
    (Milestone::Start, ["started", "after"]),
];

impl Milestone {
    pub fn slurm_word(self) -> &'static str {
        MILESTONES[self as usize].1[1]
    }
}

fn parse_item(item: &str) -> Option<Vec<Dependency>> {
    if item == "singleton" {
        return Some(vec![Dependency::Singleton]);
    }
    let (word, targets) = item.split_once(':').unwrap_or_default();
    let (milestone, targets) = match MILESTONES.iter().find(|(_, words)| words.contains(&word)) {
        Some((milestone, _)) => (*milestone, targets),
        None => (Milestone::Success, item),
    };
    targets.split(':').map(|id| Some(Dependency::After(milestone, id.parse().ok()?))).collect()
}

impl FromStr for Dependencies {
    type Err = DependencyError;

    fn from_str(text: &str) -> Result<Self, DependencyError> {
        let text = text.trim().to_ascii_lowercase();
        let (mut list, is_any) = (Vec::new(), text.contains('?'));
        if is_any && text.contains(',') {
            return Err(DependencyError::Mixed);
        }
        for item in text.split([',', '?']).map(str::trim).filter(|_| text != "none") {
            list.extend(parse_item(item).ok_or_else(|| DependencyError::Malformed(item.into()))?);
        }
        Ok(Self { list, is_any })
    }
}

impl fmt::Display for Dependencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = self.list.iter().map(|dependency| match dependency {
            Dependency::Singleton => "singleton".into(),
            Dependency::After(milestone, target) => {
                format!("{}:{target}", MILESTONES[*milestone as usize].1[0])
            }
        });
        f.write_str(&items.collect::<Vec<_>>().join(if self.is_any { "?" } else { "," }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_read_as_ours_and_as_slurms() {
        for (text, canonical) in [
            ("12, 13_4", "ok:12,ok:13_4"),
            ("AfterOK:1:2,afternotok:3,Singleton", "ok:1,ok:2,failed:3,singleton"),
            ("afterany:1?aftercorr:2?after:3", "any:1?each:2?started:3"),
            ("none", ""),
        ] {
            assert_eq!(text.parse::<Dependencies>().unwrap().to_string(), canonical);
        }
        for text in ["", "ok:", "ok", "soon:1", "1,,2", "1,2?3", "after:1+10"] {
            assert!(text.parse::<Dependencies>().is_err(), "{text}");
        }
    }
}

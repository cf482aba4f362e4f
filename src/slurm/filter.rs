//! Which jobs a command is about, beyond what the node selects.

use super::job::Job;

/// An empty list admits all.
pub struct Filter<'a> {
    pub states: &'a [String],
    pub partitions: &'a [String],
    pub qos: &'a [String],
    pub accounts: &'a [String],
    pub nodes: &'a [String],
}

impl Filter<'_> {
    /// `sacct` names some states otherwise than `squeue` does.
    pub fn admits(&self, job: &Job, state: &str) -> bool {
        admits(self.states, state)
            && admits(self.partitions, job.partition())
            && admits(self.qos, job.qos())
            && (self.accounts.is_empty() || admits(self.accounts, &job.account()))
            && job.is_on_any(self.nodes)
    }
}

pub fn admits(list: &[String], value: &str) -> bool {
    list.is_empty() || list.iter().any(|item| item.eq_ignore_ascii_case(value))
}

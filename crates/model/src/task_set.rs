use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Some of a job's tasks, by position: the first task is 0, whatever its array index.
///
/// Kept as sorted runs that never touch, so a million tasks cost what one does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSet(Vec<Range<u32>>);

impl TaskSet {
    pub fn one(task: u32) -> Self {
        Self::from(task..task.saturating_add(1))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|run| run.end - run.start).sum()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|run| run.start)
    }

    pub fn contains(&self, task: u32) -> bool {
        self.runs_after(task).first().is_some_and(|run| run.start <= task)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().cloned().flatten()
    }

    /// No run is empty.
    pub fn runs(&self) -> impl Iterator<Item = &Range<u32>> {
        self.0.iter()
    }

    pub fn insert(&mut self, task: u32) {
        self.add_run(task..task.saturating_add(1));
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|run| self.add_run(run.clone()));
    }

    /// Removes the tasks that are also in `other`, and returns them.
    pub fn take(&mut self, other: &Self) -> Self {
        let taken = self.and(other);
        if !taken.is_empty() {
            *self = self.without(&taken);
        }
        taken
    }

    pub fn and(&self, other: &Self) -> Self {
        let overlaps = self.0.iter().flat_map(|run| {
            other.overlapping(run).map(|cut| run.start.max(cut.start)..run.end.min(cut.end))
        });
        Self(overlaps.collect())
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for run in &self.0 {
            let mut start = run.start;
            for cut in other.overlapping(run) {
                rest.add_run(start..cut.start);
                start = cut.end;
            }
            rest.add_run(start..run.end);
        }
        rest
    }

    fn runs_after(&self, task: u32) -> &[Range<u32>] {
        &self.0[self.0.partition_point(|run| run.end <= task)..]
    }

    fn overlapping(&self, span: &Range<u32>) -> impl Iterator<Item = &Range<u32>> {
        self.runs_after(span.start).iter().take_while(move |run| run.start < span.end)
    }

    fn add_run(&mut self, mut new: Range<u32>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|run| run.end < new.start);
        let after = self.0.partition_point(|run| run.start <= new.end);
        if first < after {
            new = new.start.min(self.0[first].start)..new.end.max(self.0[after - 1].end);
        }
        self.0.splice(first..after, [new]);
    }
}

impl From<Range<u32>> for TaskSet {
    fn from(run: Range<u32>) -> Self {
        Self(if run.is_empty() { Vec::new() } else { vec![run] })
    }
}

impl FromIterator<u32> for TaskSet {
    fn from_iter<I: IntoIterator<Item = u32>>(tasks: I) -> Self {
        let mut set = Self::default();
        tasks.into_iter().for_each(|task| set.insert(task));
        set
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::TaskSet;

    proptest! {
        #[test]
        fn behaves_like_a_plain_set(a in btree_set(0..40u32, 0..40), b in btree_set(0..40u32, 0..40)) {
            let set = |tasks: std::collections::BTreeSet<u32>| tasks.into_iter().rev().collect::<TaskSet>();
            let (mut left, right) = (set(a.clone()), set(b.clone()));
            prop_assert!(left.iter().eq(a.iter().copied()));
            prop_assert_eq!(left.len() as usize, a.len());
            prop_assert!((0..41).all(|task| left.contains(task) == a.contains(&task)));

            prop_assert_eq!(left.take(&right), set(&a & &b));
            prop_assert_eq!(&left, &set(&a - &b));
            left.add(&right);
            prop_assert_eq!(left, set(&a | &b));
        }
    }
}

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{TaskSet, limits};

/// An array's indexes, ascending and distinct, and how many of its tasks may run at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Array {
    strides: Vec<Stride>,
    pub throttle: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stride {
    first: u32,
    last: u32,
    step: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArrayError {
    #[error("{0:?} is not an index or a range; write 1-100, 1,5,9, 0-99:3 or 1-100%8")]
    Malformed(String),
    #[error("the range {0}-{1} runs backward; write {1}-{0}")]
    Backward(u32, u32),
    #[error("a step or a throttle must be at least 1")]
    Zero,
    #[error(
        "an array may have {} tasks in {} ranges; submit it in pieces",
        limits::ARRAY_TASKS,
        limits::ARRAY_PARTS
    )]
    TooLarge,
}

impl Stride {
    fn count(self) -> u32 {
        ((self.last - self.first) / self.step).saturating_add(1)
    }

    /// Of an index that is not past the last.
    fn position(self, index: u32) -> Option<u32> {
        let offset = index.checked_sub(self.first)?;
        (offset % self.step == 0).then_some(offset / self.step)
    }

    fn indexes(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }
}

impl Array {
    pub(crate) fn weight_bytes(&self) -> usize {
        size_of_val(&self.strides[..])
    }

    pub fn size(&self) -> u32 {
        self.strides.iter().fold(0, |sum, stride| sum.saturating_add(stride.count()))
    }

    /// The first index, the last, and the step if they are evenly spaced, or else 1.
    pub fn bounds(&self) -> [u32; 3] {
        match self.strides[..] {
            [] => [0, 0, 1],
            [Stride { first, last, step }] => [first, last, step],
            [first, .., last] => [first.first, last.last, 1],
        }
    }

    pub fn indexes(&self) -> impl Iterator<Item = u32> + '_ {
        self.strides.iter().flat_map(|stride| stride.indexes())
    }

    pub fn index_of(&self, mut task: u32) -> Option<u32> {
        for stride in &self.strides {
            if task < stride.count() {
                return Some(stride.first + task * stride.step);
            }
            task -= stride.count();
        }
        None
    }

    pub fn task_of(&self, index: u32) -> Option<u32> {
        let at = self.strides.iter().position(|stride| index <= stride.last)?;
        let passed: u32 = self.strides[..at].iter().map(|stride| stride.count()).sum();
        Some(passed + self.strides[at].position(index)?)
    }

    /// The indexes of `tasks`, as an array that a user could submit again.
    pub fn select(&self, tasks: &TaskSet) -> Self {
        let (mut strides, mut passed) = (self.strides.iter().peekable(), 0);
        let indexes = tasks.iter().map_while(|task| {
            while let Some(stride) = strides.next_if(|stride| task - passed >= stride.count()) {
                passed += stride.count();
            }
            strides.peek().map(|stride| stride.first + (task - passed) * stride.step)
        });
        Self { strides: compress(indexes), throttle: None }
    }

    /// The tasks of this array that have the same indexes as `tasks` of another.
    pub fn counterparts(&self, other: &Self, tasks: &TaskSet) -> TaskSet {
        if self.strides == other.strides {
            return tasks.clone();
        }
        let (mut strides, mut passed) = (self.strides.iter().peekable(), 0);
        let task_of = |index: u32| {
            while let Some(stride) = strides.next_if(|stride| index > stride.last) {
                passed += stride.count();
            }
            Some(passed + strides.peek()?.position(index)?)
        };
        other.select(tasks).indexes().filter_map(task_of).collect()
    }

    /// The parser only makes valid arrays, but a client's bytes may hold anything.
    pub(crate) fn is_valid(&self) -> bool {
        (1..=limits::ARRAY_PARTS).contains(&self.strides.len())
            && self.strides.iter().all(|stride| stride.step > 0 && stride.first <= stride.last)
            && self.is_ascending()
            && self.size() <= limits::ARRAY_TASKS
            && self.throttle != Some(0)
    }

    fn is_ascending(&self) -> bool {
        self.strides.is_sorted_by(|a, b| a.last < b.first)
    }
}

fn compress(ascending: impl Iterator<Item = u32>) -> Vec<Stride> {
    let mut strides: Vec<Stride> = Vec::new();
    for index in ascending {
        match strides.last_mut() {
            Some(stride) if stride.first == stride.last || index - stride.last == stride.step => {
                stride.step = index - stride.last;
                stride.last = index;
            }
            _ => strides.push(Stride { first: index, last: index, step: 1 }),
        }
    }
    strides
}

fn parse_stride(part: &str) -> Result<Stride, ArrayError> {
    let number = |text: &str| text.trim().parse().map_err(|_| ArrayError::Malformed(part.into()));
    let (range, step) = part.split_once(':').unwrap_or((part, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last, step): (u32, u32, u32) = (number(first)?, number(last)?, number(step)?);
    if step == 0 {
        return Err(ArrayError::Zero);
    }
    let span = last.checked_sub(first).ok_or(ArrayError::Backward(first, last))?;
    Ok(Stride { first, last: last - span % step, step })
}

impl FromStr for Array {
    type Err = ArrayError;

    fn from_str(text: &str) -> Result<Self, ArrayError> {
        let (list, throttle) = match text.split_once('%') {
            Some((list, most)) => match most.trim().parse() {
                Ok(0) => return Err(ArrayError::Zero),
                Ok(most) => (list, Some(most)),
                Err(_) => return Err(ArrayError::Malformed(text.into())),
            },
            None => (text, None),
        };
        let list = list.trim();
        let list = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(list);
        let strides = list.split(',').map(parse_stride).collect::<Result<_, _>>()?;
        let mut array = Self { strides, throttle };
        if array.strides.len() > 1 && array.size() <= limits::ARRAY_TASKS {
            let mut indexes: Vec<u32> = array.indexes().collect();
            indexes.sort_unstable();
            indexes.dedup();
            let strides = compress(indexes.into_iter());
            if strides.len() == 1 || !array.is_ascending() {
                array.strides = strides;
            }
        }
        if array.is_valid() { Ok(array) } else { Err(ArrayError::TooLarge) }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, stride @ Stride { first, last, step }) in self.strides.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            match (stride.count(), step) {
                (1, _) => write!(f, "{first}")?,
                (_, 1) => write!(f, "{first}-{last}")?,
                (2, _) => write!(f, "{first},{last}")?,
                _ => write!(f, "{first}-{last}:{step}")?,
            }
        }
        self.throttle.map_or(Ok(()), |most| write!(f, "%{most}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_steps_and_throttles() {
        for (text, indexes, canonical) in [
            ("3", vec![3], "3"),
            ("1-4", vec![1, 2, 3, 4], "1-4"),
            ("1-8:3%2", vec![1, 4, 7], "1-7:3%2"),
            ("2,4,6", vec![2, 4, 6], "2-6:2"),
            ("[0-2]%20", vec![0, 1, 2], "0-2%20"),
            ("9, 1-3,2-4", vec![1, 2, 3, 4, 9], "1-4,9"),
            ("4294967295", vec![u32::MAX], "4294967295"),
        ] {
            let array: Array = text.parse().unwrap();
            assert_eq!(array.indexes().collect::<Vec<_>>(), indexes, "{text}");
            assert_eq!(array.to_string(), canonical);
            for (task, index) in (0..).zip(indexes) {
                assert_eq!((array.index_of(task), array.task_of(index)), (Some(index), Some(task)));
            }
            assert_eq!((array.index_of(array.size()), array.task_of(5)), (None, None));
        }
    }

    #[test]
    fn malformed_arrays_are_refused() {
        let error = |text: &str| text.parse::<Array>().unwrap_err();
        assert_eq!(error("5-1"), ArrayError::Backward(5, 1));
        assert_eq!(error("1-5:0"), ArrayError::Zero);
        assert_eq!(error("1-5%0"), ArrayError::Zero);
        assert_eq!(error("0-4294967295"), ArrayError::TooLarge);
        for text in ["", "a", "1-", "-1", "1,,2", "1-2-3", "1%", "1..5"] {
            assert!(matches!(error(text), ArrayError::Malformed(_)), "{text}");
        }
    }

    #[test]
    fn a_selection_reads_as_indexes() {
        let array: Array = "10-100:10".parse().unwrap();
        assert_eq!(array.select(&[0, 1, 2, 9].into_iter().collect()).to_string(), "10-30:10,100");
    }
}

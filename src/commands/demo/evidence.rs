//! Judges the demonstration by what its jobs wrote, not by what rota says of them.

use std::collections::BTreeMap;
use std::path::Path;

/// Lines like `began solve-3 1 ash`: the event, the task, its seats and its node.
pub struct Evidence(String);

impl Evidence {
    pub fn read(path: &Path) -> Self {
        Self(std::fs::read_to_string(path).unwrap_or_default())
    }

    pub fn running(&self) -> usize {
        self.0.matches("began").count().saturating_sub(self.0.matches("ended").count())
    }

    /// Returns the findings, or what is wrong.
    pub fn check(&self, tasks: &[String], seats: u32) -> Result<Vec<String>, String> {
        let mut events = BTreeMap::<&str, Vec<&str>>::new();
        let mut per_node = BTreeMap::<&str, u32>::new();
        let (mut in_use, mut most) = (0u32, 0);
        for line in self.0.lines() {
            let odd = || format!("a job wrote {line:?}");
            let [event, task, held, node] = line.split(' ').collect::<Vec<_>>()[..] else {
                return Err(odd());
            };
            let held: u32 = held.parse().map_err(|_| odd())?;
            events.entry(task).or_default().push(event);
            in_use = if event == "began" { in_use + held } else { in_use.saturating_sub(held) };
            most = most.max(in_use);
            *per_node.entry(node).or_default() += u32::from(event == "began");
        }
        for task in tasks {
            let events = events.remove(task.as_str()).unwrap_or_default();
            if events != ["began", "ended"] {
                return Err(format!(
                    "{task} should have begun and ended once, and wrote {events:?}"
                ));
            }
        }
        if most > seats {
            return Err(format!("{most} seats were in use at once, and there are {seats}"));
        }
        let per_node: Vec<_> =
            per_node.iter().map(|(node, count)| format!("{count} on {node}")).collect();
        Ok(vec![
            format!("  all {} tasks ran exactly once: {}", tasks.len(), per_node.join(", ")),
            format!("  at most {most} of the {seats} seats were in use at once"),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(lines: &[&str]) -> Result<Vec<String>, String> {
        Evidence(lines.join("\n")).check(&["a".into(), "b".into()], 1)
    }

    #[test]
    fn each_planted_fault_is_caught() {
        let [a, a_end, b, b_end] = ["began a 1 n", "ended a 1 n", "began b 1 n", "ended b 1 n"];
        assert!(check(&[a, a_end, b, b_end]).is_ok());
        assert!(check(&[a, a_end]).unwrap_err().starts_with("b should"));
        assert!(check(&[a, a_end, b]).unwrap_err().starts_with("b should"));
        assert!(check(&[a, a_end, a, a_end, b, b_end]).unwrap_err().starts_with("a should"));
        assert!(check(&[a, b, a_end, b_end]).unwrap_err().starts_with("2 seats"));
    }
}

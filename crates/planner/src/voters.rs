use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use rota_ledger::Ledger;
use rota_model::{Condition, NodeId, Service};

/// A voter that is silent for less than this keeps its vote.
const AWAITED_FOR: Duration = Duration::from_secs(10);

/// What the leader knows of a node.
#[derive(Clone, Debug)]
pub enum Sighting {
    /// `awake_for` counts from the daemon's start, or from the box's last sleep.
    Here {
        condition: Condition,
        awake_for: Duration,
    },
    Silent(Duration),
}

impl Sighting {
    pub fn is_staying(&self) -> bool {
        matches!(self, Self::Here { condition, .. } if *condition != Condition::Leaving)
    }
}

/// Who should vote: one node, three, or five, as soon as that many are at hand. An even number
/// would stand no more failures than the odd one below it, and has more boxes to fail.
pub fn choose_voters(
    ledger: &Ledger,
    current: &BTreeSet<NodeId>,
    leader: NodeId,
    sight: impl Fn(NodeId) -> Sighting,
) -> BTreeSet<NodeId> {
    let policy = &ledger.policy().voters;
    let is_in = |names: &[String], name: &str| names.iter().any(|n| n.eq_ignore_ascii_case(name));
    let mut ranked = Vec::new();
    let (mut must_change, mut is_any_leaving) = (false, false);
    for (id, member) in ledger.named_members() {
        let is_voter = current.contains(&id);
        let is_barred = is_in(&policy.bar, &member.host.name);
        let is_retiring = matches!(member.service, Service::Retiring { .. });
        must_change |= is_voter && (is_barred || is_retiring);
        let (has_room, awake_for) = match sight(id) {
            Sighting::Here { condition: Condition::Leaving, .. } => {
                is_any_leaving |= is_voter;
                continue;
            }
            Sighting::Here { condition: Condition::Starting, .. } if !is_voter => continue,
            Sighting::Here { condition, awake_for } => {
                (condition != Condition::LowDisk, Some(awake_for))
            }
            Sighting::Silent(span) if is_voter && span < AWAITED_FOR => (true, None),
            Sighting::Silent(_) => continue,
        };
        let is_preferred = is_in(&policy.prefer, &member.host.name) && awake_for.is_some();
        let is_wanted = !is_barred && !is_retiring;
        ranked.push((
            is_wanted,
            has_room,
            is_preferred,
            is_voter,
            id == leader,
            awake_for,
            Reverse(id),
        ));
    }
    let staying =
        ranked.iter().filter(|(.., is_voter, _, awake_for, _)| *is_voter && awake_for.is_some());
    must_change |= is_any_leaving && staying.count() * 2 <= current.len();
    // When a voter goes, the rest may be too few to carry one that is silent.
    ranked.retain(|(.., awake_for, _)| awake_for.is_some() || !must_change);
    ranked.sort_unstable_by(|a, b| b.cmp(a));

    let at_hand = ranked.iter().filter(|(is_wanted, ..)| *is_wanted).count();
    let size = [5, 3].into_iter().find(|size| *size <= at_hand).unwrap_or(1);
    // Two of three go on with two copies of each write, and the third may be back at any moment.
    if ranked.is_empty() || (size == 1 && current.len() > 1 && !must_change) {
        return current.clone();
    }
    ranked.into_iter().take(size).map(|(.., Reverse(id))| id).collect()
}

#[cfg(test)]
mod tests {
    use rota_ledger::testing::Lab;

    use super::*;

    /// One letter for each node, in upper case for a voter: Here, Starting, Leaving, Disk low,
    /// Briefly silent or Gone. Node 1 leads, and later nodes have been awake for longer.
    fn check(nodes: &str, policy: &str) -> Vec<u64> {
        let mut lab = Lab::new(&vec![1; nodes.len()]);
        lab.set_policy(policy);
        let letters = || (1..).map(NodeId).zip(nodes.chars());
        let current = letters().filter(|(_, letter)| letter.is_uppercase()).map(|(id, _)| id);
        let sight = |id: NodeId| {
            let here =
                |condition| Sighting::Here { condition, awake_for: Duration::from_secs(id.0) };
            match nodes.as_bytes()[id.0 as usize - 1].to_ascii_uppercase() {
                b'H' => here(Condition::Fit),
                b'S' => here(Condition::Starting),
                b'L' => here(Condition::Leaving),
                b'D' => here(Condition::LowDisk),
                b'B' => Sighting::Silent(Duration::from_secs(1)),
                _ => Sighting::Silent(AWAITED_FOR),
            }
        };
        let chosen = choose_voters(&lab.ledger, &current.collect(), NodeId(1), sight);
        chosen.into_iter().map(|id| id.0).collect()
    }

    #[test]
    fn one_then_three_then_five() {
        assert_eq!(check("Hh", ""), [1]);
        assert_eq!(check("Hhs", ""), [1]);
        assert_eq!(check("Hhh", ""), [1, 2, 3]);
        assert_eq!(check("HHHh", ""), [1, 2, 3]);
        assert_eq!(check("HHHhhh", ""), [1, 2, 3, 5, 6]);
    }

    #[test]
    fn a_voter_that_stays_away_is_replaced() {
        assert_eq!(check("HHBh", ""), [1, 2, 3]);
        assert_eq!(check("HHGh", ""), [1, 2, 4]);
        assert_eq!(check("HHG", ""), [1, 2, 3]);
        assert_eq!(check("HHHGG", ""), [1, 2, 3]);
        assert_eq!(check("HHDh", ""), [1, 2, 4]);
    }

    #[test]
    fn a_box_that_leaves_takes_no_vote_with_it() {
        assert_eq!(check("HLH", ""), [1, 2, 3]);
        assert_eq!(check("HLL", ""), [1]);
        assert_eq!(check("HHHHL", ""), [1, 3, 4]);
        assert_eq!(check("LHB", ""), [2]);
        assert_eq!(check("Lh", ""), [2]);
        assert_eq!(check("HLHh", ""), [1, 3, 4]);
        assert_eq!(check("LLL", ""), [1, 2, 3]);
    }

    #[test]
    fn administrators_prefer_and_bar() {
        assert_eq!(check("Hh", "voters.prefer = ['N2']"), [2]);
        assert_eq!(check("Hb", "voters.prefer = ['n2']"), [1]);
        assert_eq!(check("HHHh", "voters.bar = ['n1']"), [2, 3, 4]);
        assert_eq!(check("Hg", "voters.bar = ['n1']"), [1]);
    }

    #[test]
    fn most_of_the_chosen_are_always_present() {
        let letters = b"HSLDBGhdb";
        for number in 0..letters.len().pow(4) {
            let rest = (0..4)
                .map(|at| char::from(letters[number / letters.len().pow(at) % letters.len()]));
            let nodes: String = ['D'].into_iter().chain(rest).collect();
            let voters = nodes.matches(char::is_uppercase).count();
            if voters % 2 == 1 && nodes.matches(['B', 'G']).count() * 2 < voters {
                let chosen = check(&nodes, "");
                let is_silent = |id: &&u64| b"BGb".contains(&nodes.as_bytes()[**id as usize - 1]);
                assert!(chosen.iter().filter(is_silent).count() * 2 < chosen.len(), "{nodes}");
            }
        }
    }
}

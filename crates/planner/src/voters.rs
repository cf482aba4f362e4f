use std::collections::BTreeSet;

use rota_model::NodeId;

/// Who should vote: one node, three, or five, as soon as that many are at hand. An even number
/// would stand no more failures than the odd one below it, and has more boxes to fail.
pub fn choose_voters(current: &BTreeSet<NodeId>, ready: &BTreeSet<NodeId>) -> BTreeSet<NodeId> {
    let candidates = ready.difference(current);
    let at_hand = current.len() + candidates.clone().count();
    let wanted = [5, 3].into_iter().find(|size| *size <= at_hand).unwrap_or(1);
    current
        .iter()
        .chain(candidates.take(wanted.max(current.len()) - current.len()))
        .copied()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_then_three_then_five() {
        let nodes = |count| (1..=count).map(NodeId).collect::<BTreeSet<_>>();
        let mut voters = nodes(1);
        for (boxes, expected) in (1..).zip([1, 1, 3, 3, 5, 5, 5]) {
            voters = choose_voters(&voters, &nodes(boxes));
            assert_eq!(voters, nodes(expected));
        }
    }
}

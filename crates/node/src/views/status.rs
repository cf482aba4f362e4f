use rota_ledger::{Doubt, Meter};
use rota_model::{CardView, Condition, NodeId, NodeView, Resources, Status, Tally};

use crate::quorum::Read;

fn cards(read: &Read, node: NodeId) -> Vec<CardView> {
    let cards = read.ledger.member(node).into_iter().flat_map(|member| &member.host.cards);
    let withheld = read.present.get(&node).map_or(&[][..], |presence| &presence.withheld);
    let views = cards.enumerate().map(|(at, card)| CardView {
        card: card.clone(),
        jobs: read.ledger.holders(&Meter::Card(node, at)).map(|(grant, _)| grant.job).collect(),
        withheld: withheld.iter().find(|(other, _)| *other == at).map(|(_, why)| why.clone()),
    });
    views.collect()
}

/// Those that have proof, by user.
fn doubts(read: &Read, node: NodeId) -> impl Iterator<Item = (&str, Doubt)> {
    let doubts = read
        .ledger
        .accounts()
        .filter_map(move |(user, it)| Some((user, it.streaks.doubt(node, read.at)?)));
    doubts.filter(|(_, doubt)| doubt.witness.is_some())
}

fn notes(read: &Read, node: NodeId) -> Vec<String> {
    let stuck = read
        .ledger
        .grants_on(node)
        .filter_map(|(_, grant)| Some(format!("in job {}, {}", grant.job, grant.stuck.as_ref()?)));
    let doubts = doubts(read, node).filter_map(|(user, Doubt { streak, witness, .. })| {
        let (count, (job, exit), witness) = (streak.count, streak.last, read.ledger.node_name(witness?));
        let exit = exit.map(|exit| format!(" with exit code {}", exit.status())).unwrap_or_default();
        Some(format!(
            "set aside for {user}, and tried again now and then: {count} of their tasks in a row failed \
             here at once, the last in job {job}{exit}, while others succeed on {witness}"
        ))
    });
    stuck.chain(doubts).collect()
}

pub(crate) fn status(read: &Read, here: &str, warning: Option<String>) -> Status {
    let (ledger, voters) = (&read.ledger, &read.electorate);
    let mut nodes: Vec<_> = (ledger.named_members())
        .map(|(id, member)| NodeView {
            name: member.host.name.clone(),
            service: member.service.clone(),
            presence: read.present.get(&id).cloned().map(|mut presence| {
                if !member.is_in_touch() {
                    presence.condition = Condition::Starting;
                }
                presence
            }),
            version: member.host.release.name.clone(),
            voter: voters.contains(&id),
            addresses: member.host.addresses.clone(),
            capacity: member.host.capacity,
            used: Resources {
                gpus: cards(read, id).iter().filter(|card| !card.jobs.is_empty()).count() as u32,
                ..ledger.used_on(id)
            },
            cards: cards(read, id),
            is_suspect: doubts(read, id).any(|(_, doubt)| read.at < doubt.until),
            lacks: member.host.lacks.clone(),
            notes: notes(read, id),
        })
        .collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let current = ledger.at(read.at);
    let licenses =
        ledger.policy().licenses.keys().map(|name| super::licenses::license(&current, name));
    let reservations = current.reservations().map(|(name, it)| (name.clone(), it.clone()));
    let mut tasks = Tally::new();
    for (state, count) in ledger.tallies().into_values().flatten() {
        let total = tasks.entry(state).or_default();
        *total = total.saturating_add(count);
    }
    let leader = read.leader.as_ref().ok().map(|leader| ledger.node_name(*leader));
    let present = voters.iter().filter(|id| read.present.contains_key(id)).count();
    let spare_voters = present.checked_sub(voters.len() / 2 + 1).filter(|_| leader.is_some());
    Status {
        leader,
        node: here.into(),
        nodes,
        licenses: licenses.collect(),
        reservations: reservations.collect(),
        tasks,
        spare_voters: spare_voters.map(|spare| spare as u32),
        changed_at: ledger.now(),
        warning,
    }
}

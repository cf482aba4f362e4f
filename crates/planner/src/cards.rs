//! Which of a box's GPUs a job gets.

use std::cmp::Reverse;

use rota_ledger::{Meter, NEVER, Part, SetAside};
use rota_model::{Cards, Timestamp};

use crate::candidate::Candidate;
use crate::pool::Pool;

impl Pool<'_> {
    /// A time from `start` on before which too few of the box's cards are free for the candidate,
    /// and the part with the cards that it would get if that time is `start`. The smallest cards
    /// that will do go first, and shares go together, which leaves whole cards whole.
    pub(crate) fn choose_cards(
        &self,
        candidate: &Candidate,
        part: Part,
        start: Timestamp,
        keeps: &[&SetAside],
    ) -> (Timestamp, Part) {
        let (ledger, shape) = (self.ledger, &candidate.shape);
        let (Some(usable), Some(member)) =
            (candidate.cards.get(&part.node), ledger.member(part.node))
        else {
            return (start, part);
        };
        let with = |cards: Cards| shape.with_cards(part, cards, &member.host);
        let rank = |at: usize| {
            let meter = Meter::Card(part.node, at);
            let (used, claim) =
                (ledger.used(&meter), (meter, with([at].into_iter().collect()).per_card.into()));
            let chance =
                self.timeline.first_fit(&claim, start, shape.length(ledger.policy()), keeps);
            (chance.unwrap_or(NEVER), Reverse(used), member.host.cards[at].memory_bytes, at)
        };
        let mut chosen: Vec<_> = usable.iter().map(rank).collect();
        chosen.sort_unstable();
        chosen.truncate(shape.demand.gpus as usize);
        (
            chosen.last().map_or(NEVER, |(chance, ..)| *chance),
            with(chosen.iter().map(|(.., at)| *at).collect()),
        )
    }

    /// The meters of the cards that are in the way, if too few boxes have enough free now.
    pub(crate) fn card_shortage(&self, candidate: &Candidate) -> Option<Vec<Meter>> {
        let (mut boxes, mut taken) = (0, Vec::new());
        for (_, part) in &candidate.offers {
            let (usable, host) =
                (candidate.cards.get(&part.node)?, &self.ledger.member(part.node)?.host);
            let is_taken = |at: &usize| {
                let needed =
                    candidate.shape.with_cards(*part, [*at].into_iter().collect(), host).per_card;
                self.ledger.free(&Meter::Card(part.node, *at)) < needed.into()
            };
            let here: Cards = usable.iter().filter(is_taken).collect();
            boxes += usize::from(usable.without(here).count() >= candidate.shape.demand.gpus);
            taken.extend(here.iter().map(|at| Meter::Card(part.node, at)));
        }
        (boxes < candidate.nodes()).then_some(taken)
    }
}

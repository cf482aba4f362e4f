//! Keeps a user's jobs off a box that has been failing them at once.

use rota_ledger::{Ledger, QUICK};
use rota_model::Timestamp;

use crate::candidate::Candidate;

impl Candidate {
    /// Drops the boxes under doubt, if enough others are left. Returns when one may be tried again.
    pub fn avoid_doubtful_boxes(&mut self, ledger: &Ledger) -> Option<Timestamp> {
        let (now, user) = (ledger.now(), &self.shape.user);
        let doubts = ledger.account(user)?.streaks.doubts(now).filter_map(|(node, doubt)| {
            let trials = ledger.grants_on(node).filter(|(_, grant)| grant.shape.user == *user);
            let until =
                trials.map(|(_, grant)| grant.granted_at + QUICK).fold(doubt.until, Ord::max);
            (now < until).then_some((node, until))
        });
        let doubts: Vec<_> = doubts.collect();
        let is_trusted = |node| doubts.iter().all(|(other, _)| *other != node);
        // Not only the offers, which lack a box that is slow to answer just now.
        let others = ledger.members().filter(|(node, member)| {
            is_trusted(*node)
                && member.takes_work()
                && !self.shape.shunned.contains(node)
                && self.shape.offer(&member.host, ledger.policy()).is_ok()
        });
        if !doubts.is_empty() && others.count() >= self.nodes() {
            self.offers.retain(|(_, part)| is_trusted(part.node));
        }
        doubts.iter().map(|(_, until)| *until).min()
    }
}

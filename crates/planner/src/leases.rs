use std::collections::BTreeMap;
use std::time::Duration;

use rota_ledger::{Command, Ledger};
use rota_model::NodeId;

/// Far above any pause of a healthy node. A false alarm costs two log entries.
const SILENCE: Duration = Duration::from_secs(2);
const PARDON_PERIOD: Duration = Duration::from_secs(60);

/// One leader's watch over the nodes' leases. Its times count from the start of that leadership,
/// on a monotonic clock, so a new leader gives every node its whole time again.
#[derive(Debug, Default)]
pub struct LeaseWatch {
    /// When this leader first saw each suspicion committed. A renewal that missed the suspicion
    /// began before then.
    seen: BTreeMap<u64, Duration>,
    pardoned_at: Duration,
}

/// Covers clocks that run at different rates, and the time that a keeper takes to freeze a job.
fn with_margin(lease: Duration) -> Duration {
    lease + lease / 100 + Duration::from_secs(1)
}

impl LeaseWatch {
    /// `ledger` must hold only what is committed. `heard` is when each node last answered.
    pub fn review(
        &mut self,
        ledger: &Ledger,
        heard: &BTreeMap<NodeId, Duration>,
        now: Duration,
        ledger_age: Duration,
    ) -> Vec<Command> {
        let mut commands = Vec::new();
        let mut seen = BTreeMap::new();
        let mut extend = false;
        for (node, member) in ledger.members() {
            let patience = |grant| member.patience_with(grant, ledger.policy());
            let mut grants =
                ledger.grants_on(node).filter(|(_, g)| patience(g).is_some()).peekable();
            let silent_for = now.saturating_sub(heard.get(&node).copied().unwrap_or_default());
            if let Some(suspicion) = member.suspicion {
                let since = self.seen.get(&suspicion).copied().unwrap_or(now);
                seen.insert(suspicion, since);
                let over = |lease| now >= since + with_margin(lease);
                let expired = grants.filter(|(_, grant)| patience(grant).is_some_and(over));
                commands
                    .extend(expired.map(|(grant, _)| Command::ExpireLease { grant, suspicion }));
            } else if silent_for >= SILENCE && grants.peek().is_some() {
                commands.push(Command::Suspect(node));
            } else {
                let lease = ledger.policy().node_lease;
                extend |= grants.any(|(_, g)| {
                    g.lease_earned(lease, ledger_age).is_some() && ledger.trusts_boxes_of(g)
                });
            }
        }
        self.seen = seen;
        if now >= self.pardoned_at + PARDON_PERIOD {
            self.pardoned_at = now;
            let is_due = ledger.queues().any(|(shape, _)| !shape.shunned.is_empty());
            commands.extend(is_due.then_some(Command::Pardon));
        }
        commands.extend(extend.then_some(Command::ExtendLeases));
        commands
    }
}

#[cfg(test)]
mod tests {
    use rota_ledger::testing::Lab;

    use super::*;

    #[test]
    fn each_leader_waits_out_the_whole_lease_itself() {
        let mut lab = Lab::new(&[1, 1]);
        lab.set_policy("node_lease = '100s'");
        let job = lab.submit("");
        let grant = lab.grant(job, 2);
        let review = |watch: &mut LeaseWatch, lab: &Lab, seconds| {
            watch.review(&lab.ledger, &BTreeMap::new(), Duration::from_secs(seconds), lab.age)
        };

        let mut first = LeaseWatch::default();
        assert_eq!(review(&mut first, &lab, 1), []);
        assert_eq!(review(&mut first, &lab, 2), [Command::Suspect(NodeId(2))]);
        lab.must(Command::Suspect(NodeId(2)));
        let expire = [Command::ExpireLease { grant, suspicion: 1 }];
        for (mut watch, start) in [(first, 3), (LeaseWatch::default(), 0)] {
            assert_eq!(review(&mut watch, &lab, start), []);
            assert_eq!(review(&mut watch, &lab, start + 101), []);
            assert_eq!(review(&mut watch, &lab, start + 102), expire);
        }
    }
}

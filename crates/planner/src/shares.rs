//! Where each user stands against the others who are waiting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rota_ledger::{Ledger, Meter};
use rota_model::{JobState, ShareView, Tally};

use crate::candidate::Candidate;
use crate::pass::{Cluster, Pass};

/// Covers the rounding of widths.
const ROUNDING: f64 = 1e-7;
const NEARLY_ALL: f64 = 0.9;
/// A user with this many tasks in line goes after all who hold less. An equal share is no guard when
/// long jobs of others have most of the cluster.
const FLOOD: u32 = 32;

/// Amounts are fractions of the cluster.
#[derive(Clone, Debug, Default)]
pub(crate) struct Standing {
    pub weight: f64,
    pub holding: f64,
    pub past: f64,
    /// An equal share, by weight, with those whose jobs could start.
    pub due: f64,
    /// Zero, or for a user who must let others go first, what they hold for their weight.
    pub excess: f64,
    booked: f64,
    /// The width of a task that has ended this very instant.
    vacated: f64,
    backlog: u32,
    /// The most of the cluster that any of the user's waiting jobs could run on.
    reach: f64,
}

impl Standing {
    /// Whether the user's running and booked tasks leave some of an equal share. Otherwise an old
    /// backlog would book everybody else out. So that its last jobs do not wait for weeks, the
    /// share grows, up to half, for a job that has waited over twice `promise_after`.
    pub fn may_book(&self, waited: Duration, promise_after: Duration) -> bool {
        let growth = waited.div_duration_f64(promise_after * 2).powi(2);
        let grown = if promise_after.is_zero() { 0.0 } else { (self.due * growth).min(0.5) };
        self.turn() + self.booked + ROUNDING < self.due.max(grown)
    }

    pub fn has_just_run(&self) -> bool {
        self.turn() > self.holding
    }

    /// What the user counts as holding. Those who compete for the only card or seat all hold nothing
    /// at the moment when it is free, so whoever has just had it counts as holding half.
    fn turn(&self) -> f64 {
        let counts = self.vacated > NEARLY_ALL || self.is_flooding();
        self.holding.max(if counts { self.vacated / 2.0 } else { 0.0 })
    }

    fn is_flooding(&self) -> bool {
        self.backlog >= FLOOD
    }
}

fn is_at_own_limit(ledger: &Ledger, candidate: &Candidate) -> bool {
    let mut claims = candidate.shape.shared_claims(candidate.charge(), ledger.policy());
    claims.any(|(meter, amount)| {
        matches!(meter, Meter::Limit { user: Some(_), .. }) && ledger.free(&meter) < amount
    })
}

impl Pass<'_> {
    /// One for each of the pass's competitors.
    pub(crate) fn standings(&self) -> Vec<Standing> {
        let (ledger, policy) = (&*self.ledger, self.ledger.policy());
        let standing = |(user, is_special): &(Arc<str>, bool)| {
            let account = ledger.account(user)?;
            let (vacated_at, width) = account.vacated;
            let (holding, vacated) = match is_special {
                true => (account.holding.fraction(), width.dominant),
                false => (account.plain_holding.fraction(), width.plain),
            };
            Some(Standing {
                weight: policy.weight(user, &account.groups),
                holding,
                past: account.past(ledger.now(), policy.half_life).fraction(),
                vacated: if vacated_at == ledger.now() { vacated.fraction() } else { 0.0 },
                ..Standing::default()
            })
        };
        let mut standings: Vec<_> = self
            .competitors
            .iter()
            .map(|competitor| standing(competitor).unwrap_or_default())
            .collect();
        for candidate in &self.candidates {
            let standing = &mut standings[candidate.competitor];
            standing.booked +=
                candidate.booking.as_ref().map_or(0.0, |booking| booking.width.dominant.fraction());
            if policy.limits.is_empty() || !is_at_own_limit(ledger, candidate) {
                standing.backlog = standing.backlog.saturating_add(candidate.backlog);
            }
            standing.reach = standing.reach.max(candidate.reach);
        }

        let mut weights = [0.0; 2];
        for (standing, (_, is_special)) in
            standings.iter().zip(&self.competitors).filter(|(it, _)| it.backlog > 0)
        {
            weights[usize::from(*is_special)] += standing.weight;
        }
        for (standing, (_, is_special)) in standings.iter_mut().zip(&self.competitors) {
            let own = if standing.backlog == 0 { standing.weight } else { 0.0 };
            let fraction = standing.weight / (weights[usize::from(*is_special)] + own);
            let is_over =
                standing.turn() + ROUNDING >= standing.reach * fraction || standing.is_flooding();
            standing.due = self.boxes.usable_fraction * fraction;
            standing.excess = if is_over { standing.turn() / standing.weight } else { 0.0 };
        }
        standings
    }
}

/// Every user who has jobs, or whose past use has not faded.
pub fn shares(ledger: &Ledger, cluster: &Cluster) -> Vec<ShareView> {
    let mut copy = ledger.clone();
    let pass = Pass::new(&mut copy, cluster);
    let competitors =
        pass.competitors.iter().zip(pass.standings()).filter(|(_, standing)| standing.backlog > 0);
    // A user may wait in two lines, for plain CPUs and for more. The lesser share is shown.
    let mut dues = BTreeMap::<&str, f64>::new();
    for ((user, _), Standing { due, .. }) in competitors {
        dues.entry(user).and_modify(|least| *least = least.min(due)).or_insert(due);
    }
    let counts = |tally: &Tally| {
        let count = |state| tally.get(&state).copied().unwrap_or(0);
        [count(JobState::Running) + count(JobState::Suspended), count(JobState::Pending)]
    };
    let tallies = ledger.tallies();
    let views = ledger.accounts().filter_map(|(user, account)| {
        let past = account.past(ledger.now(), ledger.policy().half_life).fraction();
        let [running, waiting] = tallies.get(user).map(counts).or((past > 0.0).then_some([0; 2]))?;
        Some(ShareView {
            user: user.into(),
            weight: ledger.policy().weight(user, &account.groups),
            running,
            waiting,
            holding: account.holding.fraction(),
            past,
            budget: ledger.budget(user, &account.groups),
            due: dues.get(user).copied(),
        })
    });
    views.collect()
}

//! Writes and linearizable reads from any node, through changes of leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rota_ledger::{Command, Ledger, Verdict};
use rota_model::api::{Failure, NoQuorum, Reading};
use rota_model::{Condition, Name, NodeId, Presence, Refusal, Timestamp};
use rota_planner::{Cluster, Reasons};
use tokio::time::{Instant, sleep, timeout};

use crate::host::wall_clock;
use crate::leader::{Barrier, Miss};
use crate::node::{Node, changed};
use crate::peers::Call;

/// Longer than a leader on a LAN usually takes.
const DOUBT_AFTER: Duration = Duration::from_millis(15);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// An election is over by then, if there is a quorum to hold one.
const ELECTION_TIME: Duration = Duration::from_millis(1500);
/// While most voters answer, the trouble is a slow disk or a long catch-up, and will pass.
const MOST_PATIENCE: Duration = Duration::from_secs(20);

/// The ledger as of some moment during a read, or else this node's copy, labeled stale.
pub(crate) struct Read {
    pub ledger: Ledger,
    pub at: Timestamp,
    /// The nodes that answer.
    pub present: BTreeMap<NodeId, Presence>,
    /// The voters, with those that a change under way adds or drops.
    pub electorate: BTreeSet<NodeId>,
    pub unprobed: BTreeSet<Name>,
    pub leader: Result<NodeId, NoQuorum>,
}

/// Who was left when the search for a leader was given up.
struct Survivors {
    present: BTreeMap<NodeId, Presence>,
    no_quorum: NoQuorum,
}

pub(crate) fn cluster(
    present: &BTreeMap<NodeId, Presence>,
    voters: usize,
    unprobed: BTreeSet<Name>,
) -> Cluster {
    let fit = present.iter().filter(|(_, presence)| presence.condition == Condition::Fit);
    let withheld = present.iter().filter(|(_, presence)| !presence.withheld.is_empty());
    let withheld =
        withheld.map(|(id, presence)| (*id, presence.withheld.iter().map(|(at, _)| *at).collect()));
    let samples = present.iter().map(|(id, presence)| (*id, presence.sample.clone())).collect();
    Cluster {
        samples,
        unprobed,
        ready: fit.map(|(id, _)| *id).collect(),
        voters,
        withheld: withheld.collect(),
    }
}

impl Read {
    pub fn fresh(self) -> Result<Self, Failure> {
        self.leader.clone().map(|_| self).map_err(Failure::NoQuorum)
    }

    pub fn cluster(&self) -> Cluster {
        cluster(&self.present, self.electorate.len(), self.unprobed.clone())
    }

    pub fn reasons(&self) -> Reasons {
        Reasons::new(&self.ledger, &self.cluster(), self.at)
    }

    pub fn label<T>(&self, value: T) -> Reading<T> {
        Reading { value, at: self.at, stale: self.leader.clone().err() }
    }
}

impl Node {
    /// The command may reach the log more than once.
    pub async fn propose(&self, command: &Command) -> Result<Verdict, Failure> {
        let maybe_logged = &AtomicBool::new(false);
        let attempt = |leader| async move {
            let answer = if leader == self.id {
                let was = maybe_logged.swap(true, Relaxed);
                (was, self.propose_here(command.clone()).await)
            } else {
                let call = Call::Propose(Box::new(command.clone()), self.pulse());
                let mut link = call.open(&self.network, leader).await.ok()?;
                (maybe_logged.swap(true, Relaxed), link.rx.recv().await.ok()?)
            };
            match answer {
                (was, Err(Miss::NotLogged)) => maybe_logged.store(was, Relaxed),
                (_, Err(Miss::Unknown)) => {}
                // The leader had left out a script that the ledger no longer has.
                (_, Ok(Err(Refusal::Outdated))) if matches!(command, Command::Request { .. }) => {}
                (_, Ok(verdict)) => return Some(verdict),
            }
            None
        };
        self.with_leader(attempt, Self::few_peers).await.map_err(
            |Survivors { no_quorum, .. }| {
                if maybe_logged.load(Relaxed) {
                    Failure::Unknown(no_quorum)
                } else {
                    Failure::NoQuorum(no_quorum)
                }
            },
        )
    }

    /// Waits for a quorum for as long as it takes.
    pub async fn insist(&self, command: &Command) -> Verdict {
        loop {
            if let Ok(verdict) = self.propose(command).await {
                return verdict;
            }
        }
    }

    /// Without a quorum it tells of all nodes that answer.
    pub async fn read(&self) -> Read {
        self.read_among(Self::peers).await
    }

    /// `whom` gives the nodes that are called while no leader answers.
    pub async fn read_among(&self, whom: fn(&Self) -> Vec<NodeId>) -> Read {
        let attempt = |leader| async move {
            let barrier: Barrier = if leader == self.id {
                self.barrier_here().await?
            } else {
                self.ask::<Option<_>>(leader, &Call::Barrier(self.pulse())).await.ok()??
            };
            let mut replica = self.replica.clone();
            let caught_up = replica.wait_for(|replica| replica.index >= Some(barrier.index)).await;
            let (ledger, Barrier { at, present, electorate, unprobed, .. }) =
                (caught_up.ok()?.ledger.clone(), barrier);
            Some(Read { ledger, at, present, electorate, unprobed, leader: Ok(leader) })
        };
        self.with_leader(attempt, whom).await.unwrap_or_else(|Survivors { present, no_quorum }| {
            Read {
                ledger: self.ledger(),
                at: wall_clock(),
                present,
                electorate: self.voters(),
                unprobed: BTreeSet::new(),
                leader: Err(no_quorum),
            }
        })
    }

    /// Tries whichever node leads until an attempt gives something. A change of leader cuts an
    /// attempt short, since a dead leader never says no.
    async fn with_leader<T, F>(
        &self,
        attempt: impl Fn(NodeId) -> F,
        whom: fn(&Self) -> Vec<NodeId>,
    ) -> Result<T, Survivors>
    where
        F: Future<Output = Option<T>>,
    {
        let mut leader = self.leader.subscribe();
        let retry = async {
            loop {
                let current = *leader.borrow_and_update();
                let try_once = async {
                    let Some((id, _)) = current else { return std::future::pending().await };
                    let mut attempt = std::pin::pin!(attempt(id));
                    let answer = match timeout(DOUBT_AFTER, &mut attempt).await {
                        Ok(answer) => answer,
                        Err(_) => {
                            self.doubt.notify_one();
                            attempt.await
                        }
                    };
                    if answer.is_none() {
                        sleep(RETRY_PAUSE).await;
                    }
                    answer
                };
                tokio::select! {
                    answer = try_once => if let Some(answer) = answer { return answer },
                    () = changed(&mut leader) => {}
                }
            }
        };
        tokio::select! {
            biased;
            answer = retry => Ok(answer),
            survivors = self.give_up(whom) => Err(survivors),
        }
    }

    async fn give_up(&self, whom: fn(&Self) -> Vec<NodeId>) -> Survivors {
        let deadline = Instant::now() + MOST_PATIENCE;
        loop {
            sleep(ELECTION_TIME).await;
            let present = self.call_roll(&whom(self)).await;
            let voters = self.voters();
            let missing: Vec<_> = voters.iter().filter(|id| !present.contains_key(id)).collect();
            // A node that has just joined does not know the voters yet.
            let is_hopeless = !voters.is_empty() && missing.len() * 2 >= voters.len();
            if is_hopeless || Instant::now() >= deadline {
                let ledger = self.ledger();
                let missing = missing.into_iter().map(|id| ledger.node_name(*id)).collect();
                return Survivors { present, no_quorum: NoQuorum { missing } };
            }
        }
    }
}

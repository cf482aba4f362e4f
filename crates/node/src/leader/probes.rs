//! Asks the license servers, from whichever box can, and tells the ledger what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rota_ledger::{Command, Ledger, Meter};
use rota_model::{Features, Name, Probe};
use rota_planner::census;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::Office;
use crate::blocking;
use crate::hook::{self, HookError};
use crate::node::Node;
use crate::peers::Call;

/// The server is not asked by every box whether it is really down.
const MOST_ANSWERS: usize = 3;
/// A change of the jobs' seats brings the next probe forward, to this part of its period.
const HASTE: u32 = 5;
const ANSWER_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ProbeFailure {
    /// This box cannot ask.
    Unable(String),
    Failed(String),
}

impl Office {
    /// The licenses whose server this leader has not heard from lately.
    pub(super) fn unprobed(&self, ledger: &Ledger) -> BTreeSet<Name> {
        let (fresh, probed) = (
            self.fresh_until.lock(),
            ledger.policy().licenses.iter().filter(|(_, it)| it.probe.is_some()),
        );
        let stale =
            probed.filter(|(name, _)| fresh.get(*name).is_none_or(|until| *until < Instant::now()));
        stale.map(|(name, _)| name.clone()).collect()
    }
}

pub(super) async fn run(node: &Node, office: &Office) -> Infallible {
    loop {
        let policy = node.ledger().shared_policy().clone();
        // One answer serves all the features of a server.
        let mut servers = BTreeMap::<_, Vec<_>>::new();
        for (name, probe) in
            policy.licenses.iter().filter_map(|(name, it)| Some((name, it.probe.as_ref()?)))
        {
            servers.entry(&probe.command).or_default().push((name, probe));
        }
        let ask = async {
            join_all(servers.values().map(|licenses| follow(node, office, licenses))).await;
            pending().await
        };
        tokio::select! {
            () = node.policy_other_than(&policy) => {}
            never = ask => return never,
        }
    }
}

/// `licenses` is not empty.
async fn follow(node: &Node, office: &Office, licenses: &[(&Name, &Probe)]) -> Infallible {
    let (first, probe) =
        licenses.iter().min_by_key(|(_, probe)| probe.every).copied().unwrap_or(licenses[0]);
    let seats = |ledger: &Ledger| -> Vec<_> {
        let standing = |name: &Name| {
            (ledger.granted(&Meter::Cluster(name.clone())), ledger.seats_paused_until(name))
        };
        licenses.iter().map(|(name, _)| standing(name)).collect()
    };
    let mut favorite = 0;
    loop {
        let before = node.ledger();
        let answer = ask_around(node, first, probe.timeout, &mut favorite).await;
        let after = node.ledger();
        for &(name, Probe { feature, .. }) in licenses {
            let reading = answer.as_ref().map_err(String::clone).and_then(|features| {
                let found = features.get(feature).or_else(|| {
                    Some(features.iter().find(|(it, _)| it.eq_ignore_ascii_case(feature))?.1)
                });
                found
                    .and_then(Option::as_ref)
                    .ok_or_else(|| format!("the server tells nothing of the feature {feature}"))
            });
            let (last, new) =
                (after.census(name), Arc::new(census(name, reading, [&before, &after])));
            if let Some(trouble) =
                new.trouble.as_ref().filter(|_| last.is_none_or(|it| it.trouble.is_none()))
            {
                tracing::warn!("no {name} seat is given out, since its probe fails: {trouble}");
            }
            if last == Some(&new)
                || matches!(node.propose_here(Command::Counted(name.clone(), new)).await, Ok(Ok(_)))
            {
                let until = Instant::now() + probe.every + probe.timeout + ANSWER_TIME;
                office.fresh_until.lock().insert(name.clone(), until);
            }
        }
        node.contacts.wake();
        let known = seats(&before);
        drop((before, after));
        sleep(probe.every / HASTE).await;
        let change = node.until(|ledger| (seats(ledger) != known).then_some(()));
        let _ = timeout(probe.every - probe.every / HASTE, change).await;
    }
}

/// Begins with the box that last answered, or else with the one after those that last failed.
async fn ask_around(
    node: &Node,
    license: &Name,
    limit: Duration,
    favorite: &mut usize,
) -> Result<Features, String> {
    let mut boxes: Vec<_> = node.present(node.ledger().now()).into_keys().collect();
    boxes.sort_by_key(|id| *id != node.id);
    let (began, mut failures, mut inability) = (Instant::now(), Vec::new(), None);
    for _ in 0..boxes.len() {
        let id = boxes[*favorite % boxes.len()];
        let answer = match id == node.id {
            true => node.probe_here(license).await,
            false => {
                let answer =
                    timeout(limit + ANSWER_TIME, node.ask(id, &Call::Probe(license.clone()))).await;
                answer
                    .ok()
                    .and_then(Result::ok)
                    .unwrap_or_else(|| Err(ProbeFailure::Unable("a box did not answer".into())))
            }
        };
        match answer {
            Ok(features) => return Ok(features),
            Err(ProbeFailure::Failed(trouble)) => failures.push(trouble),
            Err(ProbeFailure::Unable(trouble)) => inability = inability.or(Some(trouble)),
        }
        *favorite += 1;
        if failures.len() >= MOST_ANSWERS || began.elapsed() >= limit {
            break;
        }
    }
    Err(failures.into_iter().next().or(inability).unwrap_or_default())
}

impl Node {
    /// The command comes from this node's own copy of the policy.
    pub(crate) async fn probe_here(&self, license: &Name) -> Result<Features, ProbeFailure> {
        let probe = self.ledger().policy().licenses.get(license).and_then(|it| it.probe.clone());
        let probe = probe
            .ok_or_else(|| ProbeFailure::Unable("a box does not have the policy yet".into()))?;
        // lmstat fails when one of its servers does, and tells of the others all the same.
        match hook::ask(&probe.command, &self.host.name, probe.timeout).await {
            Ok((_, output)) => blocking(move || rota_licenses::read(&output))
                .await
                .map_err(|it| ProbeFailure::Failed(it.0)),
            Err(error @ HookError::Io(_)) => {
                Err(ProbeFailure::Unable(format!("{} {error}", probe.command[0])))
            }
            Err(HookError::Failed(words)) => Err(ProbeFailure::Failed(words)),
            Err(error) => Err(ProbeFailure::Failed(format!("it {error}"))),
        }
    }
}

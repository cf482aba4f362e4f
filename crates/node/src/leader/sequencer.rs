//! Turns proposals into log entries, and plans on each entry before it is sent.
//!
//! The planner works on a draft: the ledger as it will be once the entries in flight are applied.
//! So a submit and its grant share an entry, as do a result and the grant that takes its place.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use openraft::ReadPolicy;
use openraft::errors::ClientWriteError;
use openraft::raft::WriteOption;
use rota_format::encode;
use rota_ledger::{Batch, Command, Ledger, Verdict};
use rota_model::Timestamp;
use rota_planner::{Plan, plan};
use rota_store::work_on;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::{Miss, Office};
use crate::node::{Node, changed};

/// While this many are in flight, proposals gather for the next.
const MOST_IN_FLIGHT: usize = 4;
/// An entry takes no more proposals once it is this large.
const ENTRY_BYTES: usize = 256 << 10;
/// How recent a chosen node's last word must be, and how long to wait for a new one.
const SIGN_OF_LIFE: Duration = Duration::from_millis(3);
/// The cluster's clock may be set while the planner sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

type Reply = oneshot::Sender<Result<Verdict, Miss>>;

pub(super) struct Proposal {
    pub command: Command,
    pub reply: Reply,
}

pub(super) async fn run(
    node: &Arc<Node>,
    office: &Office,
    mut queue: mpsc::Receiver<Proposal>,
) -> Infallible {
    loop {
        // A draft starts from all that earlier leaders committed.
        if node.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok() {
            sequence(node, office, &mut queue).await;
        }
        while let Ok(Proposal { reply, .. }) = queue.try_recv() {
            let _ = reply.send(Err(Miss::NotLogged));
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Returns when an entry fails, since the draft is then wrong.
async fn sequence(
    node: &Arc<Node>,
    office: &Office,
    queue: &mut mpsc::Receiver<Proposal>,
) -> Option<Infallible> {
    let leader = node.raft.as_leader().ok()?.to_committed_leader_id();
    let (mut replica, mut contacts, mut health) =
        (node.replica.clone(), node.contacts.subscribe(), node.health.subscribe());
    let mut in_flight = FuturesOrdered::new();
    let mut draft = Ledger::default();
    let (mut first, mut wake_at) = (None, None);
    loop {
        if in_flight.is_empty() {
            draft = replica.borrow_and_update().ledger.clone();
        }
        if in_flight.len() < MOST_IN_FLIGHT {
            let waiting =
                first.take().into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok()));
            let (batch, replies);
            (batch, replies, wake_at) = compose(node, office, &mut draft, waiting).await?;
            if !batch.commands.is_empty() {
                let fence = WriteOption::expect_leader(leader);
                let mut results =
                    node.raft.client_write_many([encode(&batch).into()], fence).await.ok()?;
                in_flight.push_back(async move {
                    let verdicts = match results.next().await {
                        Some(Ok(Ok(applied))) => Ok(applied.response),
                        Some(Ok(Err(ClientWriteError::ForwardToLeader(_)))) => Err(Miss::NotLogged),
                        _ => Err(Miss::Unknown),
                    };
                    answer(replies, verdicts)
                });
            }
        }
        let pause = wake_at.map(|time: Timestamp| time.since(office.now(node)).min(LONGEST_SLEEP));
        tokio::select! {
            biased;
            Some(applied) = in_flight.next() => applied?,
            Some(proposal) = queue.recv(), if in_flight.len() < MOST_IN_FLIGHT => first = Some(proposal),
            () = changed(&mut replica), if in_flight.is_empty() => {}
            () = changed(&mut contacts) => {}
            () = changed(&mut health) => {}
            () = sleep(pause.unwrap_or_default()), if pause.is_some() && in_flight.len() < MOST_IN_FLIGHT => {}
        }
    }
}

/// The next entry, which is applied to `draft`. Its first commands are those that await a reply.
/// Also says when the planner wants to run again.
async fn compose(
    node: &Arc<Node>,
    office: &Office,
    draft: &mut Ledger,
    waiting: impl Iterator<Item = Proposal>,
) -> Option<(Batch, Vec<Reply>, Option<Timestamp>)> {
    let mut batch = Batch { time: office.now(node), age: office.age(), commands: Vec::new() };
    let (mut replies, mut bytes) = (Vec::new(), 0);
    for Proposal { command, reply } in waiting.filter(|proposal| !proposal.reply.is_closed()) {
        bytes += encode(&command).len();
        batch.commands.push(command);
        replies.push(reply);
        if bytes >= ENTRY_BYTES {
            break;
        }
    }
    let try_out = move |next: &mut Ledger| {
        next.begin_batch(batch.time, batch.age);
        for command in &mut batch.commands {
            next.strip_known_contents(command);
            let _ = next.execute(command);
        }
        batch
    };
    let (next, mut batch) = work_on(draft.clone(), try_out).await.ok()?;
    let (next, Plan { commands, wake_at }) = plan_on_the_living(node, office, &next).await;
    batch.commands.extend(commands);
    if !batch.commands.is_empty() {
        *draft = next;
    }
    Some((batch, replies, wake_at))
}

/// A grant to a node that died a moment ago would be stuck for a whole lease.
async fn plan_on_the_living(node: &Arc<Node>, office: &Office, ledger: &Ledger) -> (Ledger, Plan) {
    let mut cluster = node.cluster(office.unprobed(ledger));
    let since = Instant::now() - SIGN_OF_LIFE;
    loop {
        let mut planned = ledger.clone();
        let plan = plan(&mut planned, &cluster);
        let granted =
            planned.grants_after(ledger.last_grant_id()).flat_map(|(_, grant)| &grant.parts);
        let chosen = granted.map(|part| part.node).collect();
        let silent = node.sound_out(chosen, since, SIGN_OF_LIFE).await;
        if silent.is_empty() {
            return (planned, plan);
        }
        cluster.ready = &cluster.ready - &silent;
    }
}

fn answer(replies: Vec<Reply>, verdicts: Result<Vec<Verdict>, Miss>) -> Option<()> {
    match verdicts {
        Ok(verdicts) => {
            replies
                .into_iter()
                .zip(verdicts)
                .for_each(|(reply, verdict)| _ = reply.send(Ok(verdict)));
            Some(())
        }
        Err(miss) => {
            replies.into_iter().for_each(|reply| _ = reply.send(Err(miss)));
            None
        }
    }
}

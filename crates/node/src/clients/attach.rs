//! Relays a session between its client and its keeper.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rota_format::{Link, Receiver, Sender};
use rota_ledger::{Job, Ledger};
use rota_model::api::{Failure, Reply, Verb, Write};
use rota_model::attach::{Chunk, Item, Packet};
use rota_model::session::{Door, Knock, Spot};
use rota_model::{GrantId, Io, JobState, NodeId, Refusal, RequestId, Target};
use rota_transport::random;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::{Conversation, Halt};
use crate::peers::Call;

const REDIAL_PAUSE: Duration = Duration::from_millis(50);
/// How long to try to tell a keeper that its client has gone.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

/// A `Spot` that its owner has named.
struct Place {
    target: Target,
    task: u32,
    node: Option<NodeId>,
}

impl Place {
    /// The grant to go to, and the box. That of a job that has ended may still have output.
    fn keeper(&self, ledger: &Ledger, job: &Job) -> Option<(GrantId, NodeId)> {
        let current = ledger.grants_for(job, Some(self.task)).next().map(|(id, it)| (id, it.node));
        let (grant, first) =
            current.or(job.past.last_grant.filter(|_| job.spec.array.is_none()))?;
        Some((grant, self.node.unwrap_or(first)))
    }
}

impl Conversation {
    /// Not even an administrator may enter another's job.
    async fn place(&self, Spot { target, node }: Spot) -> Result<(Arc<Job>, Place), Failure> {
        let (job, ledger) = (self.catch_up_to(target.id.into()).await?, self.node.ledger());
        let id = job.id;
        let owner = format!("job {id} belongs to {}, and only its owner may enter it", job.owner());
        Refusal::invalid_unless(job.owner() == self.visitor.user, &owner)?;
        // Inside any job there is a ROTA_TASK_ID.
        let task = job.task_named(target)?.or(job.spec.array.is_none().then_some(0));
        let task = task.ok_or_else(|| {
            Refusal::Invalid(format!(
                "job {id} is an array; name a task, like {id}_{}",
                job.spec.index_of(0)
            ))
        })?;
        let mut place = Place { target, task, node: None };
        if let Some(name) = node {
            let (node, _) = ledger.member_named(&name).ok_or(Refusal::NoSuchNode(name.clone()))?;
            let grant = place.keeper(&ledger, &job).and_then(|(grant, _)| ledger.grant(grant));
            let is_there =
                grant.is_none_or(|grant| grant.parts.iter().any(|part| part.node == node));
            Refusal::invalid_unless(
                is_there,
                &format!("job {target} does not run on {name}; see `rota job`"),
            )?;
            place.node = Some(node);
        }
        Ok((job, place))
    }

    /// None until the job runs.
    pub(super) async fn listeners(&self, spot: Spot) -> Result<Reply, Halt> {
        let ((job, place), node) = (self.place(spot).await?, &self.node);
        let addresses = match place.keeper(&node.ledger(), &job) {
            Some((grant, on)) if on == node.id => node.listeners_here(grant).await.ok(),
            Some((grant, on)) => node.ask(on, &Call::Listeners(grant)).await.ok(),
            None => None,
        };
        Ok(Reply::Listeners(addresses.unwrap_or_default()))
    }

    pub(super) async fn attach(
        &self,
        spot: Spot,
        knock: Knock,
        rx: &mut Receiver,
        tx: &mut Sender,
    ) -> Result<(), Halt> {
        let ((job, place), is_main) =
            (self.place(spot).await?, matches!(knock.door, Door::Main { .. }));
        Refusal::invalid_unless(
            !is_main || job.spec.io == Io::Attached,
            "the job writes to a file; use `rota logs`",
        )?;

        let (to_keeper, mut packets) = mpsc::channel(64);
        let (to_client, mut replies) = mpsc::channel(4);
        let is_welcome = AtomicBool::new(knock.door == Door::Main { is_return: true });
        let work = async {
            let wait = async {
                if is_main {
                    let _ = to_client.send(self.wait(place.target, None).await?).await;
                }
                Ok(())
            };
            let relay = self.relay(&place, knock, (&mut packets, &to_client), &is_welcome);
            let last = match tokio::try_join!(wait, relay) {
                Err(Halt::Failed(failure)) => Reply::Failed(failure),
                _ => Reply::End,
            };
            let _ = to_client.send(last).await;
            packets.close();
        };
        let write = async {
            // Replies are taken even when the client is gone, so that the relay can finish.
            while let Some(reply) = replies.recv().await {
                let _ = tx.send(&reply).await;
            }
        };
        let read = async {
            while let Ok(packet) = rx.recv().await {
                let _ = to_keeper.send(packet).await;
            }
            let may_resume = job.spec.terminal.is_some() && is_welcome.load(Relaxed);
            if is_main && !may_resume && self.node.ledger().job(job.id).is_some() {
                let cancel = Write::Control(Verb::Cancel, vec![job.id.into()]);
                let _ = self.write(RequestId(random()), cancel).await;
            }
            let _ = timeout(FAREWELL_TIMEOUT, async {
                let _ = to_keeper.send(Packet::Detach).await;
                to_keeper.closed().await
            })
            .await;
        };
        tokio::select! {
            _ = async { tokio::join!(work, write) } => {}
            () = read => {}
        }
        Err(io::Error::from(io::ErrorKind::ConnectionAborted).into())
    }

    /// Returns when no more output can come.
    async fn relay(
        &self,
        place: &Place,
        mut knock: Knock,
        (packets, to_client): (&mut mpsc::Receiver<Packet>, &mpsc::Sender<Reply>),
        is_welcome: &AtomicBool,
    ) -> Result<(), Halt> {
        let (node, target, is_main) =
            (&self.node, place.target, matches!(knock.door, Door::Main { .. }));
        let (mut gone, mut in_touch_at) = (None, Instant::now());
        loop {
            // A grant that never ran is followed by another.
            let granted = node.until(|ledger| {
                let has_news = |job: &Arc<Job>| {
                    job.ending_of(place.task).is_some()
                        || place.keeper(ledger, job).is_some_and(|it| Some(it) != gone)
                };
                (knock.door == Door::Again || ledger.job(target.id).is_none_or(has_news))
                    .then(|| ledger.clone())
            });
            let ledger = granted.await;
            let job = node.find_job(&ledger, target).await?;
            let Some((grant, on)) = place.keeper(&ledger, &job).filter(|it| Some(*it) != gone)
            else {
                return Ok(());
            };
            match self.dial_keeper(grant, on, &knock).await {
                Ok(None) => gone = Some((grant, on)),
                Ok(Some(keeper)) => {
                    if pass_packets(keeper, packets, to_client, is_welcome).await {
                        return Ok(());
                    }
                    in_touch_at = Instant::now();
                    if !is_main && is_welcome.load(Relaxed) {
                        knock.door = Door::Again;
                    }
                }
                Err(_)
                    if ledger.has_released(grant, on)
                        && (!is_main || !job.is_finished() || job.state() == JobState::Lost) =>
                {
                    gone = Some((grant, on));
                }
                Err(error)
                    if job.is_finished() && in_touch_at.elapsed() > ledger.policy().node_lease =>
                {
                    let on = ledger.node_name(on);
                    let text = format!(
                        "job {target} has ended, but the rest of its output is on {on}: {error}"
                    );
                    return Err(Failure::Unavailable(text).into());
                }
                Err(_) => sleep(REDIAL_PAUSE).await,
            }
        }
    }

    async fn dial_keeper(
        &self,
        grant: GrantId,
        on: NodeId,
        knock: &Knock,
    ) -> io::Result<Option<Link>> {
        if on == self.node.id {
            return self.node.reach_keeper(grant, knock).await;
        }
        let mut link =
            Call::Attach(grant, knock.clone().into()).open(&self.node.network, on).await?;
        Ok(link.rx.recv::<bool>().await?.then_some(link))
    }
}

/// Returns when the keeper's side closes, with whether the session is over. Neither direction ever
/// waits for the other.
async fn pass_packets(
    mut keeper: Link,
    packets: &mut mpsc::Receiver<Packet>,
    to_client: &mpsc::Sender<Reply>,
    is_welcome: &AtomicBool,
) -> bool {
    let (is_answered, is_over) = (tokio::sync::Notify::new(), AtomicBool::new(false));
    let up = async {
        // What is sent to a keeper that is not yet sure of its job would be lost.
        is_answered.notified().await;
        while let Some(packet) = packets.recv().await {
            is_over.fetch_or(packet == Packet::Detach, Relaxed);
            if keeper.tx.send(&packet).await.is_err() {
                break;
            }
        }
        std::future::pending().await
    };
    let down = async {
        while let Ok(packet) = keeper.rx.recv().await {
            match &packet {
                Packet::Answer(Ok(_)) => {
                    is_welcome.store(true, Relaxed);
                    is_answered.notify_one();
                }
                Packet::Answer(Err(_)) | Packet::Chunk(Chunk { item: Item::Exit(_), .. }) => {
                    is_over.store(true, Relaxed)
                }
                _ => {}
            }
            let _ = to_client.send(Reply::Packet(packet)).await;
        }
    };
    tokio::select! {
        () = up => {}
        () = down => {}
    }
    is_over.into_inner()
}

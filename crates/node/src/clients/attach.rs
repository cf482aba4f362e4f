//! Relays an attached job's streams between its client and its keeper.

use std::io;
use std::time::Duration;

use rota_format::{Link, Receiver, Sender};
use rota_model::api::{Failure, Reply, Verb, Write};
use rota_model::attach::Packet;
use rota_model::{GrantId, Io, JobId, NodeId, Refusal, RequestId};
use rota_transport::random;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::{Halt, Session};
use crate::peers::Call;

const REDIAL_PAUSE: Duration = Duration::from_millis(50);
/// How long to try to tell a keeper that its client has gone.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

impl Session {
    pub(super) async fn attach(
        &self,
        id: JobId,
        rx: &mut Receiver,
        tx: &mut Sender,
    ) -> Result<(), Halt> {
        let job = self.catch_up_to(id.into()).await?;
        if job.owner != self.visitor.user {
            return Err(Refusal::NotYours { job: id, owner: job.owner.clone() }.into());
        }
        Refusal::invalid_unless(
            job.spec.io == Io::Attached,
            "the job writes to a file; use `rota logs`",
        )?;

        let (to_keeper, mut packets) = mpsc::channel(64);
        let (to_client, mut replies) = mpsc::channel(4);
        let work = async {
            let wait = async {
                let end = self.wait(id.into(), None).await?;
                Ok::<_, Halt>(to_client.send(end).await)
            };
            let done = tokio::try_join!(wait, self.relay(id, &mut packets, &to_client));
            let last = match done {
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
            if self.node.ledger().job(id).is_some() {
                let cancel = Write::Control(Verb::Cancel, vec![id.into()]);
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
        id: JobId,
        packets: &mut mpsc::Receiver<Packet>,
        to_client: &mpsc::Sender<Reply>,
    ) -> Result<(), Halt> {
        let node = &self.node;
        let (mut gone, mut in_touch_at) = (None, Instant::now());
        loop {
            // A grant that never ran is followed by another.
            let granted = node.until(|ledger| {
                let is_new = |job: &rota_ledger::Job| job.last_grant != gone;
                ledger.job(id).is_none_or(|job| is_new(job)).then(|| ledger.clone())
            });
            let ledger = granted.await;
            let job = node.find_job(&ledger, id.into()).await?;
            let Some((grant, on)) = job.last_grant.filter(|_| job.last_grant != gone) else {
                return Ok(());
            };
            match self.dial_keeper(grant, on).await {
                Ok(None) => gone = job.last_grant,
                Ok(Some(keeper)) => {
                    let _ = to_client.send(Reply::Connected(grant)).await;
                    pass_packets(keeper, packets, to_client).await;
                    in_touch_at = Instant::now();
                }
                Err(error)
                    if job.is_finished() && in_touch_at.elapsed() > ledger.policy().node_lease =>
                {
                    let on = ledger.node_name(on);
                    let text = format!(
                        "job {id} has ended, but the rest of its output is on {on}: {error}"
                    );
                    return Err(Failure::Unavailable(text).into());
                }
                Err(_) => sleep(REDIAL_PAUSE).await,
            }
        }
    }

    async fn dial_keeper(&self, grant: GrantId, on: NodeId) -> io::Result<Option<Link>> {
        if on == self.node.id {
            return self.node.reach_keeper(grant).await;
        }
        let mut link = Call::Attach(grant).open(&self.node.network, on).await?;
        Ok(link.rx.recv::<bool>().await?.then_some(link))
    }
}

/// Returns when the keeper's side closes. Neither direction ever waits for the other.
async fn pass_packets(
    mut keeper: Link,
    packets: &mut mpsc::Receiver<Packet>,
    to_client: &mpsc::Sender<Reply>,
) {
    let up = async {
        while let Some(packet) = packets.recv().await
            && keeper.tx.send(&packet).await.is_ok()
        {}
        std::future::pending().await
    };
    let down = async {
        while let Ok(packet) = keeper.rx.recv().await {
            let _ = to_client.send(Reply::Packet(packet)).await;
        }
    };
    tokio::select! {
        () = up => {}
        () = down => {}
    }
}

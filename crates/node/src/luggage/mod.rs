//! The files that travel with a job. The job's box asks for each trip, and a porter at either end
//! does the work as the user. The daemons only pass their messages on.

mod depot;
mod trips;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rota_files::{Landing, Missing, Trouble};
use rota_format::Link;
use rota_keeper::{Errand, Order, PorterNews};
use rota_ledger::{Job, Ledger};
use rota_model::{Folder, GrantId, NodeId, OutputPattern, TaskNames, Transfer};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

pub(crate) use self::depot::{Depot, sweep};
use crate::node::Node;
use crate::peers::Call;

/// A porter may say nothing while it lists or checks many files, and never again on a hung mount.
const SILENCE: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Consignment {
    /// Those that all tasks of an array have, which cross to each box once.
    SharedInputs,
    OwnInputs,
    Outputs,
}

/// One consignment of one grant.
struct Trip {
    grant: GrantId,
    consignment: Consignment,
    job: Arc<Job>,
    names: Vec<PathBuf>,
    landing: Landing,
}

impl Trip {
    /// None unless `node` holds the grant, and files travel with it.
    fn new(
        ledger: &Ledger,
        grant: GrantId,
        node: NodeId,
        consignment: Consignment,
    ) -> Option<Self> {
        let held = ledger.grant(grant).filter(|held| held.boot_of(node).is_some())?;
        let (job, task) = (ledger.job(held.job)?.clone(), held.tasks.first()?);
        let (spec, luggage, node) = (&job.spec, job.spec.luggage.as_ref()?, ledger.node_name(node));
        let is_shared = |input: &&_| spec.array.is_some() && !OutputPattern::is_per_task(input);
        let patterns: Vec<_> = match consignment {
            Consignment::SharedInputs => luggage.inputs.iter().filter(is_shared).collect(),
            Consignment::OwnInputs => {
                luggage.inputs.iter().filter(|input| !is_shared(input)).collect()
            }
            Consignment::Outputs => luggage.returning(&spec.io).collect(),
        };
        let fields = TaskNames::of(job.id, spec, task, job.owner(), &node);
        let names = patterns.into_iter().map(|pattern| pattern.expand(&fields)).collect();
        let landing = Landing {
            tag: job.id.0 + if consignment == Consignment::SharedInputs { 0 } else { task.into() },
            spares_since: (consignment == Consignment::Outputs).then_some(luggage.packed_at),
            folders: luggage.folders.clone(),
            is_shared: consignment == Consignment::SharedInputs,
        };
        Some(Self { grant, consignment, job, names, landing })
    }

    fn errand(&self, top: PathBuf, is_at_origin: bool) -> Errand {
        let names = self.names.clone();
        match (self.consignment == Consignment::Outputs, is_at_origin) {
            (true, false) => Errand::Send { top, names, missing: Missing::IsNoted },
            (false, true) => Errand::Send { top, names, missing: Missing::Fails },
            _ => Errand::Receive { top, landing: self.landing.clone() },
        }
    }
}

impl Node {
    /// A link to a porter's news, and one to its wire.
    async fn porter(
        self: &Arc<Self>,
        job: &Job,
        errand: Errand,
        folder: Option<Folder>,
    ) -> io::Result<(Link, Link)> {
        let order = Order::Carry {
            account: self.account(job.owner()).await?,
            umask: job.spec.umask,
            errand,
            folder,
        };
        let (wire, theirs) = tokio::net::UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        Ok((self.fork(order, Some(theirs.into())).await?, wire.into()))
    }

    /// The wire to a porter in the folder of the submit, for the node that holds the grant.
    pub async fn porter_at_origin(
        self: &Arc<Self>,
        grant: GrantId,
        holder: NodeId,
        consignment: Consignment,
    ) -> Result<Link, String> {
        // An attempt that the cluster has given up must not deliver.
        let read = self.read().await.fresh().map_err(|failure| failure.to_string())?;
        let trip =
            Trip::new(&read.ledger, grant, holder, consignment).ok_or("the attempt is over")?;
        let errand = trip.errand(trip.job.spec.workdir.clone().into(), true);
        let folder =
            trip.job.spec.folder.as_deref().filter(|it| it.may_differ_for(self.site.viewpoint));
        let (mut news, wire) =
            self.porter(&trip.job, errand, folder.cloned()).await.map_err(|it| it.to_string())?;
        let node = self.clone();
        // What a broken delivery has left is of use only while the grant lasts.
        tokio::spawn(async move {
            let gone = async { while news.rx.recv::<PorterNews>().await.is_ok() {} };
            tokio::select! {
                () = gone => return,
                () = node.until(|ledger| ledger.has_released(grant, holder).then_some(())) => {}
            }
            let _ = news.tx.send(&()).await;
            while news.rx.recv::<PorterNews>().await.is_ok() {}
        });
        Ok(wire)
    }

    /// One try. `top` is the job's folder on this box.
    async fn carry(self: &Arc<Self>, trip: &Trip, top: PathBuf) -> Result<Vec<String>, Trouble> {
        let (Trip { grant, consignment, job, .. }, name) = (trip, &trip.job.spec.origin);
        let origin = self.ledger().member_named(name).map(|(id, _)| id);
        let far = match origin
            .ok_or_else(|| Trouble::cut(format_args!("{name} is no longer a member")))?
        {
            origin if origin == self.id => {
                self.porter_at_origin(*grant, origin, *consignment).await
            }
            origin => {
                let call = async {
                    let mut link =
                        Call::Carry(*grant, *consignment).open(&self.network, origin).await?;
                    io::Result::Ok(link.rx.recv::<Result<(), String>>().await?.map(|()| link))
                };
                call.await.unwrap_or_else(|_| Err(format!("{name} does not answer")))
            }
        };
        let far = far.map_err(Trouble::Cut)?;
        let (news, wire) =
            self.porter(job, trip.errand(top, false), None).await.map_err(Trouble::cut)?;
        let pass = async {
            wire.splice(far).await;
            std::future::pending().await
        };
        tokio::select! {
            never = pass => never,
            end = self.follow_porter(*grant, news) => end,
        }
    }

    async fn follow_porter(&self, grant: GrantId, mut news: Link) -> Result<Vec<String>, Trouble> {
        loop {
            match timeout(SILENCE, news.rx.recv())
                .await
                .map_err(Trouble::cut)?
                .map_err(Trouble::cut)?
            {
                PorterNews::Progress { done_bytes, total_bytes } => {
                    self.depot.note(grant, |it| {
                        *it = Transfer { done_bytes, total_bytes, trouble: None }
                    });
                }
                PorterNews::End(end) => return end,
            }
        }
    }
}

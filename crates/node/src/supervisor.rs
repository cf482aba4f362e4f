//! The daemon's dealings with the processes that its zygote forks.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rota_format::Link;
use rota_keeper::{Assignment, Call, Directive, News, Order};
use rota_model::{GrantId, JobState, Progress, TaskResult};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::node::{Node, changed};
use crate::{blocking, lock};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) enum Event {
    Progress(Progress),
    /// The keeper and its processes are gone, and this is what it left.
    Gone(Progress),
    /// This box could not launch a job.
    Broken,
}

/// Follows one grant from its launch until its files are removed.
pub(crate) struct Supervisor {
    pub node: Arc<Node>,
    pub grant: GrantId,
    pub events: mpsc::UnboundedSender<(GrantId, Event)>,
    pub directives: mpsc::UnboundedReceiver<Directive>,
}

impl Supervisor {
    pub async fn run(mut self, assignment: Option<Assignment>) {
        let is_launch = assignment.is_some();
        let keeper = match assignment {
            Some(assignment) => self.launch(assignment).await,
            None => self.find_keeper().await.map_or(Launch::Failed, Launch::Running),
        };
        let has_ended = match keeper {
            Launch::Running(keeper) => self.follow(keeper).await,
            Launch::Refused => true,
            Launch::Failed => false,
        };
        if !has_ended {
            let progress = self.inquest().await;
            if is_launch && progress.started.is_empty() {
                self.tell(Event::Broken);
            }
            self.tell(Event::Gone(progress));
        }
        while self.directives.recv().await.is_some() {}
        let (node, grant) = (self.node.clone(), self.grant);
        if let Err(error) = blocking(move || node.work.forget(grant)).await {
            tracing::warn!(%error, "cannot remove a finished job's files");
        }
    }

    fn tell(&self, event: Event) {
        let _ = self.events.send((self.grant, event));
    }

    async fn launch(&self, mut assignment: Assignment) -> Launch {
        let Assignment { attempt, user, .. } = &assignment;
        tracing::debug!(attempt, user, tasks = assignment.tasks.len(), "starting");
        let launched = match self.node.account(user).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let result = TaskResult::without_exit(JobState::Failed);
                self.tell(Event::Progress(Progress {
                    started: assignment.tasks.clone(),
                    results: BTreeMap::from([(result, assignment.tasks)]),
                    error: Some(error.to_string()),
                    ..Progress::untouched()
                }));
                return Launch::Refused;
            }
            Err(error) => Err(error),
            Ok(account) => {
                assignment.account = account;
                self.node.fork(Order::Keep(Box::new(assignment))).await
            }
        };
        launched.map(Launch::Running).unwrap_or_else(|error| {
            tracing::error!(%error, "cannot launch a job on this box");
            Launch::Failed
        })
    }

    /// None only on proof that there is none: anything else would kill a healthy job.
    async fn find_keeper(&self) -> Option<Link> {
        loop {
            match self.node.work.call(self.grant, Call::Control).await {
                Ok(keeper) => return Some(keeper),
                Err(error) if is_gone(&error) || error.kind() == io::ErrorKind::NotFound => {
                    return None;
                }
                Err(error) => tracing::warn!(%error, "cannot reach a job's keeper"),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns when the keeper exits, with whether it told of the grant's end.
    async fn follow(&mut self, mut keeper: Link) -> bool {
        let mut has_ended = false;
        loop {
            tokio::select! {
                news = keeper.rx.recv() => match news {
                    Ok(News::Progress(progress)) => {
                        has_ended = progress.ended;
                        tracing::debug!(has_ended, results = ?progress.results, "progress");
                        self.tell(Event::Progress(progress));
                    }
                    Ok(News::Broken(error)) => tracing::error!(error, "cannot run a job on this box"),
                    Err(_) => return has_ended,
                },
                // If this fails, what the keeper said last is still there to read.
                Some(directive) = self.directives.recv() => drop(keeper.tx.send(&directive).await),
            }
        }
    }

    async fn inquest(&self) -> Progress {
        loop {
            let (node, grant) = (self.node.clone(), self.grant);
            match blocking(move || node.work.inquest(grant, node.host.boot)).await {
                Ok(progress) => return progress,
                Err(error) => tracing::error!(%error, "cannot read what a job's keeper left"),
            }
            sleep(RETRY_PAUSE * 10).await;
        }
    }
}

enum Launch {
    Running(Link),
    /// The job has failed without a process.
    Refused,
    Failed,
}

fn is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset};
    matches!(error.kind(), ConnectionRefused | ConnectionReset | BrokenPipe)
}

impl Node {
    async fn fork(self: &Arc<Self>, order: Order) -> io::Result<Link> {
        let grant = match &order {
            Order::Keep(assignment) => Some(assignment.grant),
            Order::Read { .. } => None,
        };
        let node = self.clone();
        let socket = blocking(move || {
            let marker: Option<UnixListener> =
                grant.map(|grant| node.work.mark(grant)).transpose()?;
            lock(&node.zygote).fork(marker)
        });
        let socket = socket.await?;
        self.marked.send_replace(());
        socket.set_nonblocking(true)?;
        let mut link = Link::from(tokio::net::UnixStream::from_std(socket)?);
        link.tx.send(&order).await?;
        Ok(link)
    }

    /// A link to a process that reads `path` as `user`.
    pub async fn open_reader(self: &Arc<Self>, user: &str, path: PathBuf) -> io::Result<Link> {
        self.fork(Order::Read { account: self.account(user).await?, path }).await
    }

    /// A link to the streams of an attached job, once it is launched. None if its keeper is gone.
    pub async fn reach_keeper(&self, grant: GrantId) -> io::Result<Option<Link>> {
        let mut marked = self.marked.subscribe();
        loop {
            match self.work.call(grant, Call::Attach).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if is_gone(&error) => return Ok(None),
                called => return called.map(Some),
            }
            tokio::select! {
                biased;
                () = changed(&mut marked) => {}
                () = self.until(|ledger| ledger.has_released(grant).then_some(())) => return Ok(None),
            }
        }
    }
}

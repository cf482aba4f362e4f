//! Follows one grant's keeper.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rota_format::Link;
use rota_keeper::{Assignment, Call, Directive, News, Order};
use rota_model::{GrantId, Progress};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::blocking;
use crate::keepers::is_gone;
use crate::node::Node;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) enum Event {
    Progress(Progress),
    /// The keeper and its processes are gone, and this is what it left.
    Gone {
        progress: Progress,
        is_whole: bool,
    },
    /// This box could not launch a job.
    Broken(String),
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
            None => Ok(self.find_keeper().await),
        };
        let has_ended = match keeper {
            Ok(Some(keeper)) => self.follow(keeper).await,
            Ok(None) => false,
            Err(Misfire::Ended(end)) => {
                self.tell(Event::Progress(*end));
                true
            }
            Err(Misfire::Broken(error)) => {
                self.blame_box(error.to_string());
                false
            }
        };
        if !has_ended {
            let (progress, is_whole) = self.inquest().await;
            if is_launch && progress.started.is_empty() {
                self.tell(Event::Broken("a job's keeper died as it started".into()));
            }
            let progress = self.return_outputs(progress).await;
            self.tell(Event::Gone { progress, is_whole });
        }
        while self.directives.recv().await.is_some() {}
        let (node, grant) = (self.node.clone(), self.grant);
        if let Err(error) = blocking(move || node.work.forget(grant)).await {
            tracing::warn!(%error, "cannot remove a finished job's files");
        }
    }

    pub fn tell(&self, event: Event) {
        let _ = self.events.send((self.grant, event));
    }

    fn blame_box(&self, error: String) {
        tracing::error!(error, "cannot run a job on this box");
        self.tell(Event::Broken(error));
    }

    async fn launch(&mut self, mut assignment: Assignment) -> Result<Option<Link>, Misfire> {
        let Assignment { attempt, user, .. } = &assignment;
        tracing::debug!(attempt, user, tasks = assignment.tasks.len(), "starting");
        assignment.account = self.node.account(user).await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Misfire::Ended(
                Progress { refusal: Some(error.to_string()), ..Progress::untouched() }.into(),
            ),
            _ => Misfire::Broken(error),
        })?;
        if assignment.spec.luggage.is_some() {
            self.bring_inputs(&mut assignment).await.map_err(Misfire::Ended)?;
        }
        self.node
            .fork(Order::Keep(Box::new(assignment)), None)
            .await
            .map(Some)
            .map_err(Misfire::Broken)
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
                        let progress = if has_ended { self.return_outputs(progress).await } else { progress };
                        self.tell(Event::Progress(progress));
                    }
                    Ok(News::Broken(error)) => self.blame_box(error),
                    Err(_) => return has_ended,
                },
                // If this fails, what the keeper said last is still there to read.
                Some(directive) = self.directives.recv() => drop(keeper.tx.send(&directive).await),
            }
        }
    }

    async fn inquest(&self) -> (Progress, bool) {
        loop {
            let (node, grant) = (self.node.clone(), self.grant);
            match blocking(move || node.work.inquest(grant, node.host.boot)).await {
                Ok(found) => return found,
                Err(error) => tracing::error!(%error, "cannot read what a job's keeper left"),
            }
            sleep(RETRY_PAUSE * 10).await;
        }
    }
}

enum Misfire {
    /// The grant is over before it has a keeper.
    Ended(Box<Progress>),
    Broken(io::Error),
}

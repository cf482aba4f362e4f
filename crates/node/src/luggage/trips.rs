//! A supervisor's work before its keeper starts, and after it has ended.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rota_files::Trouble;
use rota_keeper::{Account, Assignment, Directive, Errand, uptime};
use rota_model::{Exit, GrantId, JobState, Progress, TaskResult};
use tokio::time::sleep;

use super::{Consignment, Depot, Trip};
use crate::blocking;
use crate::node::Node;
use crate::supervisor::{Event, Supervisor};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// For a full disk or a missing permission, which a person must put right.
const LONG_RETRY_PAUSE: Duration = Duration::from_secs(5);
/// The job holds its resources meanwhile, so it rides out a daemon's restart and no more.
const INPUT_TRIES: usize = 10;
const NOTES_SHOWN: usize = 3;

impl Supervisor {
    /// Keeps the assignment current meanwhile. The error is the grant's end.
    pub async fn bring_inputs(&mut self, assignment: &mut Assignment) -> Result<(), Box<Progress>> {
        let (node, began) = (self.node.clone(), uptime().saturating_sub(assignment.spent));
        let mut bring = Box::pin(node.bring_inputs(self.grant, assignment.account.clone()));
        let (tasks, origin) = (assignment.tasks.clone(), assignment.spec.origin.clone());
        let end = |result, error| {
            let results = [(result, tasks.clone())].into();
            Progress {
                started: tasks.clone(),
                results,
                error: Some(error),
                ..Progress::untouched()
            }
        };
        let mut are_here = false;
        while !are_here || assignment.lease_until.is_some_and(|until| until <= uptime()) {
            let limit = assignment.time_limit.filter(|_| assignment.is_first);
            let left = limit.map(|limit| (began + limit).saturating_sub(uptime()));
            let progress = tokio::select! {
                brought = &mut bring, if !are_here => match brought {
                    Ok(()) => {
                        are_here = true;
                        continue;
                    }
                    Err(trouble @ Trouble::Source(_)) if assignment.is_first => {
                        end(TaskResult::of(Exit::CANNOT_START), format!("{trouble} (on {origin})"))
                    }
                    Err(trouble) => Progress {
                        is_refusal_passing: matches!(trouble, Trouble::Cut(_)),
                        refusal: Some(format!("its inputs do not get from {origin} to {}: {trouble}", assignment.node)),
                        ..Progress::untouched()
                    },
                },
                directive = self.directives.recv() => {
                    match directive {
                        Some(Directive::Renew(until)) => assignment.lease_until = Some(until),
                        Some(Directive::Extend(limit)) => assignment.time_limit = limit,
                        Some(Directive::Pause(until)) => assignment.paused_until = until,
                        _ => return Err(Progress::untouched().into()),
                    }
                    continue;
                }
                () = sleep(left.unwrap_or_default()), if left.is_some() => {
                    end(TaskResult::without_exit(JobState::Timeout), "its inputs were still on their way".into())
                }
            };
            return Err(progress.into());
        }
        self.node.depot.forget(self.grant);
        assignment.spent = uptime() - began;
        Ok(())
    }

    /// Returns the grant's end, once its outputs are back. An interrupted attempt sends nothing.
    pub async fn return_outputs(&mut self, mut end: Progress) -> Progress {
        let (node, grant) = (self.node.clone(), self.grant);
        let ledger =
            node.until(|ledger| (grant <= ledger.last_grant_id()).then(|| ledger.clone())).await;
        let is_first = ledger.grant(grant).is_some_and(|it| it.node == node.id);
        let trip = Trip::new(&ledger, grant, node.id, Consignment::Outputs).filter(|_| is_first);
        drop(ledger);
        let Some((trip, result)) = trip.zip(end.results.keys().next().copied()) else { return end };
        let top = node.home.dir.join(Depot::folder_of(grant));
        let folder = top.clone();
        if !blocking(move || folder.exists()).await {
            end.results.clear();
            return end;
        }
        self.tell(Event::Progress(Progress { ended: false, is_delivering: true, ..end.clone() }));
        // A job that was cancelled as it ran still has a log worth one try.
        let is_cancelled = result.state == JobState::Cancelled;
        let given_up = async {
            while let Some(directive) = self.directives.recv().await
                && !matches!(
                    (directive, is_cancelled),
                    (Directive::Kill, _) | (Directive::Cancel(_), false)
                )
            {}
        };
        let deliver = async {
            // Only a wide job's other boxes can tell whether its result stands.
            let stands = node.until(|ledger| match ledger.grant(grant) {
                Some(held) => {
                    held.is_spent.then(|| held.crew.iter().all(|crew| !crew.discards(result)))
                }
                None => Some(false),
            });
            if stands.await {
                node.deliver(&trip, top, !is_cancelled).await
            } else {
                Some(Vec::new())
            }
        };
        let delivered = tokio::select! {
            delivered = deliver => delivered,
            () = given_up => None,
        };
        let mut notes = delivered.unwrap_or_else(|| {
            let result = TaskResult { state: JobState::Cancelled, ..result };
            end.results = [(result, end.started.clone())].into();
            vec![format!("its outputs had not reached {}, and were dropped", trip.job.spec.origin)]
        });
        let more = notes.split_off(NOTES_SHOWN.min(notes.len())).len();
        notes.extend((more > 0).then(|| format!("and {more} more")));
        end.error = end.error.or((!notes.is_empty()).then(|| notes.join("; ")));
        end
    }
}

impl Node {
    async fn bring_inputs(
        self: &Arc<Self>,
        grant: GrantId,
        account: Option<Account>,
    ) -> Result<(), Trouble> {
        let trip = |consignment| {
            Trip::new(&self.ledger(), grant, self.id, consignment)
                .ok_or(Trouble::cut("the attempt is over"))
        };
        let (own, shared) = (trip(Consignment::OwnInputs)?, trip(Consignment::SharedInputs)?);
        let to = self.home.dir.join(Depot::folder_of(grant));
        self.bring(&own, to.clone(), account.clone()).await?;
        if shared.names.is_empty() {
            return Ok(());
        }
        let from = self.home.dir.join(Depot::shared_folder(own.job.id, self.host.boot));
        let mut are_here = self.depot.shared(own.job.id).lock_owned().await;
        if !*are_here {
            self.bring(&shared, from.clone(), account).await?;
            *are_here = true;
        }
        drop(are_here);
        let (news, _) =
            self.porter(&own.job, Errand::Link { from, to }, None).await.map_err(Trouble::cut)?;
        self.follow_porter(grant, news).await.map(drop)
    }

    async fn bring(
        self: &Arc<Self>,
        trip: &Trip,
        top: PathBuf,
        account: Option<Account>,
    ) -> Result<(), Trouble> {
        let made = Depot::make(top.clone(), account).await;
        made.map_err(|error| Trouble::Destination(format!("{}: {error}", top.display())))?;
        for tries in (1..).take_while(|_| !trip.names.is_empty()) {
            match self.carry(trip, top.clone()).await {
                Err(Trouble::Cut(_)) if tries < INPUT_TRIES => sleep(RETRY_PAUSE).await,
                carried => return carried.map(drop),
            }
        }
        Ok(())
    }

    async fn deliver(
        self: &Arc<Self>,
        trip: &Trip,
        top: PathBuf,
        insists: bool,
    ) -> Option<Vec<String>> {
        let turns = self.depot.turns(&trip.job.spec.origin);
        loop {
            let turn = turns.acquire().await;
            let trouble = match self.carry(trip, top.clone()).await {
                Ok(notes) => return Some(notes),
                Err(trouble) => insists.then_some(trouble)?,
            };
            self.depot.note(trip.grant, |transfer| transfer.trouble = Some(trouble.to_string()));
            // With the turn, since the others would fare no better.
            sleep(RETRY_PAUSE).await;
            drop(turn);
            if !matches!(trouble, Trouble::Cut(_)) {
                sleep(LONG_RETRY_PAUSE).await;
            }
        }
    }
}

//! From a client's write to a command in the log.

use std::sync::Arc;

use rota_format::encode;
use rota_ledger::{Action, Applied, Awaited, Batch, Caller, Command, Content, Ledger, NewJob};
use rota_model::api::{Failure, Outcome, Reply, Submission, Verb, Write};
use rota_model::{Blob, Dependency, Refusal, RequestId};
use rota_transport::{random, sha256};

use super::Conversation;
use crate::blocking;

impl Conversation {
    pub(super) async fn write(&self, id: RequestId, write: Write) -> Result<Outcome, Failure> {
        let Write::Control(Verb::Suspend, targets) = write else {
            return self.act(id, action(write, &self.node.host.name)).await;
        };
        let (read, mut weighed) = (self.node.read().await.fresh()?, Vec::new());
        for target in targets {
            let held = match read.ledger.job(target.id) {
                Some(job) => self.live_usage(&read, job, None).await.0.peak_bytes,
                None => 0,
            };
            weighed.push((target, held));
        }
        self.act(id, Action::Suspend(weighed)).await
    }

    /// Makes a write on a copy of the ledger.
    pub(super) async fn rehearse(&self, write: Write) -> Result<Reply, Failure> {
        let (mut action, mut read) = (action(write, &self.node.host.name), self.node.read().await);
        action.check()?;
        self.settle(&mut action, &read.ledger).await?;
        let caller = match self.plain_caller(&action).await? {
            Some(caller) => caller,
            None => self.node.caller(&self.visitor, read.ledger.policy()).await,
        };
        let commands = vec![Command::Request { id: RequestId(random()), caller, action }];
        let batch = Batch { time: read.at, age: read.ledger.age(), commands };
        let (Applied { mut verdicts, finished }, read) =
            blocking(move || (read.ledger.apply(&batch), read)).await;
        let outcome = verdicts.remove(0)?;
        let Outcome::Submitted(id) = outcome else { return Ok(Reply::Done(outcome)) };
        let job = read.ledger.job(id).or(finished.last().map(|finished| &finished.job)).cloned();
        Ok(self.explain(read, job.ok_or(Refusal::Outdated)?, None, true).await)
    }

    pub(super) async fn act(&self, id: RequestId, action: Action) -> Result<Outcome, Failure> {
        action.check()?;
        let (node, visitor) = (&self.node, &self.visitor);
        if action.level() > node.ledger().level() {
            Refusal::invalid_unless(
                action.level() <= node.read().await.fresh()?.ledger.level(),
                "some box runs a rota that is too old for this; `rota status` lists the versions",
            )?;
        }
        let caller = match self.plain_caller(&action).await? {
            Some(caller) => caller,
            // An old copy of the policy may name an administrator who no longer is one.
            None => node.caller(visitor, node.read().await.fresh()?.ledger.policy()).await,
        };
        let mut command = Command::Request { id, caller, action };
        loop {
            match (node.propose(&command).await?, &mut command) {
                (Err(Refusal::Retired(_)), Command::Request { action, .. }) => {
                    self.settle(action, &node.read().await.fresh()?.ledger).await?;
                }
                (Ok(Outcome::Submitted(job)), _) => {
                    tracing::debug!(%job, user = visitor.user, "submitted");
                    return Ok(Outcome::Submitted(job));
                }
                (verdict, _) => return Ok(verdict?),
            }
        }
    }

    /// None if the policy must say whether the visitor is an administrator.
    async fn plain_caller(&self, action: &Action) -> Result<Option<Caller>, Failure> {
        let (user, is_admin) = (self.visitor.user.clone(), self.visitor.runs_cluster);
        Ok(match action {
            Action::Submit(_) => {
                Some(Caller { groups: self.node.groups(&user).await?, user, is_admin })
            }
            _ => is_admin.then(|| Caller { user, groups: Vec::new(), is_admin }),
        })
    }

    /// Adds what the history knows of the dependencies that have left `ledger`.
    async fn settle(&self, action: &mut Action, ledger: &Ledger) -> Result<(), Failure> {
        let (spec, after, settled) = match action {
            Action::Submit(NewJob { spec, settled, .. }) => (&*spec, Some(&spec.after), settled),
            Action::Edit { job, changes, settled } => match ledger.job(*job) {
                Some(job) => (&job.spec, changes.after.as_ref(), settled),
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        settled.clear();
        for &dependency in after.into_iter().flat_map(|after| &after.list) {
            if let Dependency::After(_, target) = dependency
                && ledger.job(target.id).is_none()
            {
                settled.push(Awaited::new(
                    dependency,
                    &*self.node.find_job(ledger, target).await?,
                    spec,
                )?);
            }
        }
        Ok(())
    }
}

fn action(write: Write, here: &str) -> Action {
    // Hashed here: a client could give another user's hash, and run with their environment.
    let content = |bytes: Blob| Content { digest: sha256(&bytes), bytes: Some(bytes) };
    let settled = Vec::new();
    match write {
        Write::Submit(submission) => {
            let Submission { mut spec, held, script, environment } = *submission;
            spec.origin = here.into();
            let (script, environment) = (script.map(content), content(encode(&environment).into()));
            Action::Submit(NewJob { spec: Arc::new(spec), held, script, environment, settled })
        }
        Write::Control(verb, targets) => Action::Control(verb, targets),
        Write::Step(target, news) => Action::Step(target, news),
        Write::Revoke(secrets) => Action::Revoke(secrets),
        Write::Jump(job, reason) => Action::Jump(job, reason),
        Write::Edit(job, changes) => Action::Edit { job, changes, settled },
        Write::SetPolicy(policy) => Action::SetPolicy(policy),
        Write::AmendPolicy { seen, policy } => Action::AmendPolicy { seen, policy },
        Write::SetService { node, service } => Action::SetService { node, service },
        Write::SetReservation(name, reservation) => Action::SetReservation(name, reservation),
    }
}

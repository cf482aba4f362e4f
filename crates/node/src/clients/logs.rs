//! Reads a job's output file on the box that wrote it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rota_format::{Link, Sender};
use rota_keeper::{ReadError, ReadReply};
use rota_model::api::{Failure, LogPosition, LogRequest, Reply};
use rota_model::{Blob, NodeId, Refusal};
use tokio::time::timeout;

use super::{Conversation, Halt};
use crate::luggage::Depot;
use crate::peers::Call;
use crate::quorum::Read;
use crate::views;
use rota_ledger::{Job, Ledger};

/// Files on NFS give no notice of another box's writes, so they are polled.
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// For a hung mount.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// One file on one box, read as one user.
struct Source {
    node: NodeId,
    path: PathBuf,
    reader: Option<Link>,
}

impl Conversation {
    pub(super) async fn send_logs(
        &self,
        request: LogRequest,
        tx: &mut Sender,
    ) -> Result<Reply, Halt> {
        let LogRequest { target, stderr, follow, mut from } = request;
        let read = self.node.read().await;
        let job = self.find(&read, target).await?;
        job.check_access(&self.node.caller(&self.visitor, read.ledger.policy()).await)?;
        let task = job.task_named(target)?;
        let Some(pattern) = job.spec.io.file(stderr) else {
            let text = format!("job {target} sent its output to `rota run`, which keeps no copy");
            return Err(Refusal::Invalid(text).into());
        };
        if pattern.discards() {
            return Err(
                Refusal::Invalid(format!("job {target} sent its output to /dev/null")).into()
            );
        }
        // A file that tasks share is never emptied.
        let mut is_open = job.spec.array.is_some() && !pattern.is_per_task();
        let mut source: Option<Source> = None;
        loop {
            // Looked at before the file, so that an end seen here is an end of the output.
            let ledger = self.node.ledger();
            let current = self.node.find_job(&ledger, target).await?;
            let standing = views::writer(&ledger, &current, task);
            let is_last = !follow || standing.state.is_final();
            is_open = is_open || self.has_opened(&ledger, &current, task.unwrap_or(0), &read).await;
            if let Some(node) = standing.node.filter(|_| is_open) {
                let path =
                    views::output_path(&ledger, &job, task.unwrap_or(0), Some(node), pattern);
                let (node, path) = match &job.spec.luggage {
                    Some(_) => travelling_log(&ledger, &current, task.unwrap_or(0), (node, path)),
                    None => (node, path),
                };
                if source.take_if(|it| (it.node, &it.path) != (node, &path)).is_some()
                    && job.spec.luggage.is_some()
                    && standing.state.is_final()
                {
                    // It is the same log, in another place.
                    from.file = 0;
                }
                let source = source.get_or_insert(Source { node, path, reader: None });
                let is_up = node == self.node.id || follow || read.present.contains_key(&node);
                match self.read_piece(source, job.owner(), is_up, from).await {
                    Ok((bytes, next)) if !bytes.is_empty() => {
                        from = next;
                        tx.send(&Reply::Output(bytes, next)).await?;
                        continue;
                    }
                    Ok(_) => {}
                    Err(ReadFailure::File(ReadError::NotFound)) if !standing.state.is_final() => {}
                    Err(ReadFailure::Box(_)) if !is_last => {}
                    Err(failure) => {
                        return Err(failure.explain(&source.path, &ledger.node_name(node)).into());
                    }
                }
            }
            if is_last {
                return Ok(Reply::End);
            }
            let moved = self.node.until(|ledger| {
                let job = ledger.job(target.id);
                job.is_none_or(|job| views::writer(ledger, job, task) != standing).then_some(())
            });
            let _ = timeout(POLL_PERIOD, moved).await;
        }
    }

    /// Until a task has opened its file, that may hold the output of an earlier job. A box that
    /// cannot say has had time enough.
    async fn has_opened(&self, ledger: &Ledger, job: &Job, task: u32, read: &Read) -> bool {
        let Some((grant, held)) = ledger.grants_for(job, Some(task)).next() else {
            return !job.queued.contains(task) || job.past_attempts(task).0 > 0;
        };
        match (held.attempt == 1).then_some(held.node) {
            Some(node) if node == self.node.id => {
                self.node.has_opened_output(grant, task).await.unwrap_or(true)
            }
            Some(node) if read.present.contains_key(&node) => {
                self.node.ask(node, &Call::HasOpened(grant, task)).await.unwrap_or(true)
            }
            _ => true,
        }
    }

    /// If the job's box is out of reach, this one may have the file on a shared disk.
    async fn read_piece(
        &self,
        source: &mut Source,
        user: &str,
        is_up: bool,
        from: LogPosition,
    ) -> Result<(Blob, LogPosition), ReadFailure> {
        let mut cause = io::Error::other("it is down");
        if is_up {
            match self.ask_reader(source, source.node, user, from).await {
                Ok(reply) => return reply.map_err(ReadFailure::File),
                Err(error) => cause = error,
            }
        }
        if source.node != self.node.id
            && source.path.is_absolute()
            && let Ok(Ok(piece)) = self.ask_reader(source, self.node.id, user, from).await
        {
            return Ok(piece);
        }
        source.reader = None;
        Err(ReadFailure::Box(cause))
    }

    async fn ask_reader(
        &self,
        source: &mut Source,
        on: NodeId,
        user: &str,
        from: LogPosition,
    ) -> io::Result<ReadReply> {
        let ask = async {
            let path = source.path.clone();
            let mut reader = match source.reader.take() {
                Some(reader) => reader,
                None if on == self.node.id => self.node.open_reader(user, path).await?,
                None => Call::Read { user: user.into(), path }.open(&self.node.network, on).await?,
            };
            reader.tx.send(&from).await?;
            let reply = reader.rx.recv().await?;
            source.reader = Some(reader);
            Ok(reply)
        };
        timeout(READ_TIMEOUT, ask).await?
    }
}

/// It is on the job's box while the task has its grant, and then on the box of the submit.
fn travelling_log(
    ledger: &Ledger,
    job: &Job,
    task: u32,
    (node, path): (NodeId, PathBuf),
) -> (NodeId, PathBuf) {
    let grant = ledger.grants_for(job, Some(task)).next();
    match grant.zip(path.strip_prefix(&job.spec.workdir).ok()) {
        Some(((grant, _), name)) => (node, Depot::folder_of(grant).join(name)),
        None => (ledger.member_named(&job.spec.origin).map_or(node, |(id, _)| id), path),
    }
}

enum ReadFailure {
    File(ReadError),
    Box(io::Error),
}

impl ReadFailure {
    fn explain(self, path: &Path, node: &str) -> Failure {
        let path = path.display();
        Failure::Unavailable(match self {
            Self::File(error) => format!("cannot read {path} on {node}: {error}"),
            Self::Box(error) => format!("{path} is on {node}, which cannot send it now: {error}"),
        })
    }
}

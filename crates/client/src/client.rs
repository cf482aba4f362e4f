use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rota_model::api::{
    Effects, LogPosition, LogRequest, Outcome, Query, Reading, Reply, Request, Restored, Since,
    Submission, Verb, Write,
};
use rota_model::session::Spot;
use rota_model::{
    Audience, Changes, Checkup, Digest, Exit, InvitationView, JobId, JobView, Name, Policy, Report,
    Reservation, SeatsView, Service, ShareView, Status, StepNews, StepRecord, Target, Timestamp,
};

use crate::ClientError;
use crate::connection::Connection;
use crate::retry::{LONG_PATIENCE, PATIENCE, next};

pub(crate) type Result<T, E = ClientError> = std::result::Result<T, E>;

pub struct Client {
    pub(crate) dir: PathBuf,
    pub(crate) connection: Option<Connection>,
    /// Called when a call that follows a job has been without its node for a while.
    pub on_outage: fn(),
}

#[derive(Debug)]
pub struct Listing<T = JobView> {
    pub jobs: Reading<Vec<T>>,
    /// How many finished jobs are known only to nodes that are down.
    pub missing: u64,
}

impl Client {
    pub fn connect(dir: PathBuf) -> Result<Self> {
        match Connection::open(&dir) {
            Ok(connection) => Ok(Self { dir, connection: Some(connection), on_outage: || {} }),
            Err(cause) => Err(match cause.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => ClientError::NoNode(dir),
                _ => ClientError::Unreachable { dir, cause },
            }),
        }
    }

    /// Connects at its first call, which waits for a node that is just restarting.
    pub fn patient(dir: PathBuf) -> Self {
        Self { dir, connection: None, on_outage: || {} }
    }

    pub fn submit(&mut self, submission: Submission) -> Result<JobId> {
        match self.write(Write::Submit(Box::new(submission)))? {
            Outcome::Submitted(job) => Ok(job),
            _ => Err(ClientError::Confused),
        }
    }

    /// Returns the targets for which there was nothing to do.
    pub fn control(&mut self, verb: Verb, targets: Vec<Target>) -> Result<Vec<Target>> {
        match self.write(Write::Control(verb, targets))? {
            Outcome::Controlled { unchanged } => Ok(unchanged),
            _ => Err(ClientError::Confused),
        }
    }

    /// The job as it would stand, with its outlook. Nothing is submitted.
    pub fn rehearse(&mut self, submission: Submission) -> Result<Reading<JobView>> {
        self.ask_for_job(&Request::Rehearse(Write::Submit(Box::new(submission))))
    }

    pub fn edit(&mut self, job: JobId, changes: Changes) -> Result<()> {
        self.write(Write::Edit(job, Box::new(changes))).map(drop)
    }

    pub fn set_policy(&mut self, policy: Policy, is_rehearsal: bool) -> Result<Effects> {
        self.configure(Write::SetPolicy(policy.into()), is_rehearsal)
    }

    /// Refused unless the cluster still has `seen`.
    pub fn amend_policy(
        &mut self,
        seen: &Policy,
        policy: Policy,
        is_rehearsal: bool,
    ) -> Result<Effects> {
        let seen = seen.source().into();
        self.configure(Write::AmendPolicy { seen, policy: policy.into() }, is_rehearsal)
    }

    /// None removes it.
    pub fn set_reservation(
        &mut self,
        name: Name,
        reservation: Option<Reservation>,
    ) -> Result<Effects> {
        self.configure(Write::SetReservation(name, reservation), false)
    }

    fn configure(&mut self, write: Write, is_rehearsal: bool) -> Result<Effects> {
        let reply = match is_rehearsal {
            true => self.ask(&Request::Rehearse(write))?,
            false => Reply::Done(self.write(write)?),
        };
        match reply {
            Reply::Done(Outcome::Affected(effects)) => Ok(*effects),
            _ => Err(ClientError::Confused),
        }
    }

    /// Pauses this box for so long, or with None ends its pause.
    pub fn pause(&mut self, span: Option<Duration>) -> Result<()> {
        self.ask(&Request::Pause(span)).map(drop)
    }

    /// Needs no quorum, and reaches only the tasks on this box.
    pub fn stop_here(&mut self, targets: Vec<Target>) -> Result<()> {
        self.ask(&Request::StopHere(targets)).map(drop)
    }

    /// Where a job's processes take TCP connections.
    pub fn listeners(&mut self, spot: Spot) -> Result<Vec<SocketAddr>> {
        match self.ask(&Request::Listeners(spot))? {
            Reply::Listeners(addresses) => Ok(addresses),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn signal(&mut self, target: Target, signal: u8, audience: Audience) -> Result<()> {
        let mut is_sent = false;
        // A second try could be a second signal.
        self.converse(PATIENCE, |connection| {
            if std::mem::replace(&mut is_sent, true) {
                return Err(ClientError::Unknown.into());
            }
            connection.send(&Request::Signal(target, signal, audience));
            next(connection).map(drop)
        })
    }

    /// Returns the step's number.
    pub fn begin_step(&mut self, target: Target, step: StepRecord) -> Result<u32> {
        match self.write(Write::Step(target, StepNews::Began(step)))? {
            Outcome::Numbered(number) => Ok(number),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn end_step(&mut self, target: Target, number: u32, exit: Exit) -> Result<()> {
        self.write(Write::Step(target, StepNews::Ended { number, exit })).map(drop)
    }

    pub fn jump(&mut self, job: JobId, reason: String) -> Result<()> {
        self.write(Write::Jump(job, reason)).map(drop)
    }

    pub fn licenses(&mut self) -> Result<Reading<Vec<SeatsView>>> {
        match self.ask(&Request::Licenses)? {
            Reply::Licenses(licenses) => Ok(licenses),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn report(&mut self, since: Since, until: Option<Timestamp>) -> Result<Reading<Report>> {
        match self.ask(&Request::Report { since, until })? {
            Reply::Report(report) => Ok(report),
            _ => Err(ClientError::Confused),
        }
    }

    /// Returns only on an error. An empty page begins each spell in which no change is missed.
    pub fn watch(
        &mut self,
        mut on_page: impl FnMut(Reading<Vec<JobView>>) -> io::Result<()>,
    ) -> Result<Infallible> {
        self.converse(LONG_PATIENCE, |connection| {
            connection.send(&Request::Watch);
            while let Reply::Jobs(page) = next(connection)? {
                on_page(page).map_err(ClientError::Output)?;
            }
            Err(ClientError::Confused.into())
        })
    }

    /// The last bytes of one task's output.
    pub fn log_end(&mut self, target: Target, bytes: u64) -> Result<Vec<u8>> {
        let (from, mut end) =
            (LogPosition { file: LogPosition::FROM_END, offset: bytes }, Vec::new());
        self.copy_log(LogRequest { target, stderr: false, follow: false, from }, &mut end)
            .map(|()| end)
    }

    pub fn shares(&mut self) -> Result<Reading<Vec<ShareView>>> {
        match self.ask(&Request::Shares)? {
            Reply::Shares(shares) => Ok(shares),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn set_service(&mut self, node: String, service: Service) -> Result<()> {
        self.write(Write::SetService { node, service }).map(drop)
    }

    /// Also returns how many finished jobs are known only to nodes that are down.
    pub fn back_up(&mut self) -> Result<(Vec<u8>, u64)> {
        self.converse(PATIENCE, |connection| {
            connection.send(&Request::Backup);
            let (mut contents, mut missing) = (Vec::new(), 0);
            loop {
                match next(connection)? {
                    Reply::Output(bytes, _) => contents.extend_from_slice(&bytes),
                    Reply::Missing(count) => missing = count,
                    _ => return Ok((contents, missing)),
                }
            }
        })
    }

    pub fn restore(&mut self, backup: &[u8]) -> Result<Restored> {
        self.converse(PATIENCE, |connection| {
            connection.send(&Request::Restore);
            connection.send_bulk(backup);
            match next(connection)? {
                Reply::Restored(restored) => Ok(restored),
                _ => Err(ClientError::Confused.into()),
            }
        })
    }

    /// The next call goes to the new cluster.
    pub fn recover(&mut self) -> Result<()> {
        self.ask(&Request::Recover).map(drop)
    }

    pub fn invite(&mut self, valid_for: Duration) -> Result<String> {
        match self.ask(&Request::Invite { valid_for })? {
            Reply::Invitation(invitation) => Ok(invitation),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn invitations(&mut self) -> Result<Vec<InvitationView>> {
        match self.ask(&Request::Invitations)? {
            Reply::Invitations(open) => Ok(open),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn revoke(&mut self, secrets: Vec<Digest>) -> Result<()> {
        self.write(Write::Revoke(secrets)).map(drop)
    }

    pub fn checkups(&mut self) -> Result<Vec<Checkup>> {
        match self.ask(&Request::Checkups)? {
            Reply::Checkups(checkups) => Ok(checkups),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn status(&mut self) -> Result<Reading<Status>> {
        match self.ask(&Request::Status)? {
            Reply::Status(status) => Ok(status),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn policy(&mut self) -> Result<Reading<Policy>> {
        match self.ask(&Request::Policy)? {
            Reply::Policy(policy) => Ok(policy),
            _ => Err(ClientError::Confused),
        }
    }

    pub fn job(&mut self, target: Target) -> Result<Reading<JobView>> {
        self.ask_for_job(&Request::Job(target))
    }

    /// The job with its outlook.
    pub fn why(&mut self, target: Target) -> Result<Reading<JobView>> {
        self.ask_for_job(&Request::Why(target))
    }

    fn ask_for_job(&mut self, request: &Request) -> Result<Reading<JobView>> {
        match self.ask(request)? {
            Reply::Job(job) => Ok(job),
            _ => Err(ClientError::Confused),
        }
    }

    /// In order of id.
    pub fn jobs(&mut self, query: Query) -> Result<Listing> {
        self.jobs_as(query, |job| Some(job.value))
    }

    /// Keeps only what `convert` makes of each job, as they come.
    pub fn jobs_as<T>(
        &mut self,
        query: Query,
        convert: impl Fn(Reading<JobView>) -> Option<T>,
    ) -> Result<Listing<T>> {
        let request = Request::Jobs(query);
        self.converse(PATIENCE, |connection| {
            connection.send(&request);
            let (mut kept, mut first, mut missing) = (Vec::new(), None, 0);
            loop {
                match next(connection)? {
                    Reply::Missing(count) => missing = count,
                    Reply::Jobs(Reading { value, at, stale }) => {
                        kept.extend(value.into_iter().filter_map(|value| {
                            Some((
                                value.target.id,
                                convert(Reading { value, at, stale: stale.clone() })?,
                            ))
                        }));
                        first.get_or_insert((at, stale));
                    }
                    _ => {
                        let (at, stale) = first.ok_or(ClientError::Confused)?;
                        kept.sort_by_key(|(id, _)| *id);
                        let value = kept.into_iter().map(|(_, job)| job).collect();
                        return Ok(Listing { jobs: Reading { value, at, stale }, missing });
                    }
                }
            }
        })
    }

    /// Returns the job's end. Until then `on_change` sees it up to ten times a second.
    pub fn wait(&mut self, target: Target, mut on_change: impl FnMut(&JobView)) -> Result<JobView> {
        self.converse(LONG_PATIENCE, |connection| {
            connection.send(&Request::Wait(target));
            loop {
                match next(connection)? {
                    Reply::Job(job) if job.value.state.is_final() => return Ok(job.value),
                    Reply::Job(job) => on_change(&job.value),
                    _ => return Err(ClientError::Confused.into()),
                }
            }
        })
    }

    /// Copies one task's output file to `sink`: with `follow`, until the task has ended.
    pub fn logs(
        &mut self,
        target: Target,
        stderr: bool,
        follow: bool,
        sink: &mut impl io::Write,
    ) -> Result<()> {
        self.copy_log(LogRequest { target, stderr, follow, from: LogPosition::default() }, sink)
    }

    fn copy_log(&mut self, mut request: LogRequest, sink: &mut impl io::Write) -> Result<()> {
        self.converse(if request.follow { LONG_PATIENCE } else { PATIENCE }, |connection| {
            connection.send(&Request::Logs(request));
            while let Reply::Output(bytes, position) = next(connection)? {
                sink.write_all(&bytes).and_then(|()| sink.flush()).map_err(ClientError::Output)?;
                request.from = position;
            }
            Ok(())
        })
    }
}

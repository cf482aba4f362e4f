//! How a call rides out a restart of its node.

use std::cell::Cell;
use std::io::ErrorKind;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use rota_model::RequestId;
use rota_model::api::{Failure, Outcome, Reply, Request, Write};

use crate::ClientError;
use crate::client::{Client, Result};
use crate::connection::Connection;

/// How long a call waits for its node to come back.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// The same, for a call that follows a job.
pub(crate) const LONG_PATIENCE: Duration = Duration::from_secs(300);
/// Well within the time for which the ledger knows a repeated write.
const WRITE_REPEATED_WITHIN: Duration = Duration::from_secs(120);
const RECONNECT_PAUSE: Duration = Duration::from_millis(25);

impl Client {
    pub(crate) fn ask(&mut self, request: &Request) -> Result<Reply> {
        self.converse(PATIENCE, |connection| {
            connection.send(request);
            next(connection)
        })
    }

    pub(crate) fn write(&mut self, write: Write) -> Result<Outcome> {
        let mut id = RequestId([0; 16]);
        getrandom::fill(&mut id.0).expect("Linux always has random bytes to give");
        let request = Request::Write { id, write };
        // The wall clock runs on while this process is stopped, or its box asleep.
        let (began, tries) = (SystemTime::now(), Cell::new(0));
        let reply = self.converse(PATIENCE, |connection| {
            let is_late = !began.elapsed().is_ok_and(|time| time < WRITE_REPEATED_WITHIN);
            if tries.replace(tries.get() + 1) > 0 && is_late {
                return Err(ClientError::Unknown.into());
            }
            connection.send(&request);
            next(connection)
        });
        match reply {
            Ok(Reply::Done(outcome)) => Ok(outcome),
            Ok(_) => Err(ClientError::Confused),
            Err(ClientError::Lost(_)) => Err(ClientError::Unknown),
            Err(ClientError::Failed(Failure::NoQuorum(who))) if tries.get() > 1 => {
                Err(Failure::Unknown(who).into())
            }
            Err(error) => Err(error),
        }
    }

    /// Starts `talk` over whenever the connection breaks.
    pub(crate) fn converse<T>(
        &mut self,
        patience: Duration,
        mut talk: impl FnMut(&mut Connection) -> Result<T, Break>,
    ) -> Result<T> {
        loop {
            let mut connection =
                self.connection.take().map_or_else(|| self.reconnect(patience), Ok)?;
            match talk(&mut connection) {
                Ok(done) => {
                    self.connection = Some(connection);
                    return Ok(done);
                }
                Err(Break::Failed(error)) => return Err(error),
                Err(Break::Disconnected) => sleep(RECONNECT_PAUSE),
            }
        }
    }

    fn reconnect(&self, patience: Duration) -> Result<Connection> {
        let tries = |span: Duration| span.as_millis() / RECONNECT_PAUSE.as_millis();
        for tried in 0..tries(patience) {
            if let Ok(connection) = Connection::open(&self.dir) {
                return Ok(connection);
            }
            if tried == tries(PATIENCE) {
                (self.on_outage)();
            }
            sleep(RECONNECT_PAUSE);
        }
        Err(ClientError::Lost(self.dir.clone()))
    }
}

/// Why a conversation ended early.
pub(crate) enum Break {
    Disconnected,
    Failed(ClientError),
}

impl From<ClientError> for Break {
    fn from(error: ClientError) -> Self {
        Self::Failed(error)
    }
}

pub(crate) fn next(connection: &mut Connection) -> Result<Reply, Break> {
    match connection.receive() {
        Ok(Reply::Failed(failure)) => Err(ClientError::Failed(failure).into()),
        Ok(reply) => Ok(reply),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(ClientError::Confused.into()),
        Err(_) => Err(Break::Disconnected),
    }
}

//! The client's end of an attached job's streams.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use rota_format::frame;
use rota_model::api::{Reply, Request};
use rota_model::attach::{CHUNK_BYTES, Channel, Chunk, Stream};
use rota_model::{GrantId, JobId, JobView};

use crate::client::{Break, LONG_PATIENCE, next};
use crate::connection::Connection;
use crate::{Client, ClientError};

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    channel: Channel,
    /// Nothing is sent before the keeper can be reached.
    grant: Option<GrantId>,
    /// Once a keeper has spoken, it may have taken input, so no other can take its place.
    is_bound: bool,
    /// Counts the connections that have ended.
    connections: u64,
}

impl Shared {
    fn when(&self, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed
            .wait_while(state, |state| !holds(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let changed = change(&mut self.when(|_| true));
        self.changed.notify_all();
        changed
    }
}

/// What has come from the job so far.
struct Outputs<'a> {
    stdout: &'a mut dyn Write,
    stderr: &'a mut dyn Write,
    open: u8,
    end: Option<JobView>,
}

impl Client {
    /// Passes a job's streams until it has ended and all of its output has come. Returning early,
    /// or dying, cancels the job. A thread may be left reading `stdin`.
    pub fn attach(
        mut self,
        job: JobId,
        stdin: impl Read + Send + 'static,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<JobView, ClientError> {
        let shared = Arc::new(Shared::default());
        let for_input = shared.clone();
        thread::spawn(move || read_input(&for_input, stdin));
        let mut outputs = Outputs { stdout, stderr, open: 2, end: None };
        self.converse(LONG_PATIENCE, |connection| {
            connection.send(&Request::Attach(job));
            let socket = connection.socket().try_clone().map_err(ClientError::Output)?;
            let (for_sender, number) = (shared.clone(), shared.when(|_| true).connections);
            // On a thread of its own, since a send that waited here could wait for this reader.
            thread::spawn(move || send(&for_sender, number, socket));
            let received = receive(&shared, connection, &mut outputs);
            shared.change(|state| state.connections += 1);
            let _ = connection.socket().shutdown(Shutdown::Both);
            received
        })
    }
}

/// An input that cannot be read has ended.
fn read_input(shared: &Shared, mut stdin: impl Read) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        drop(shared.when(|state| state.channel.has_room()));
        let length = match stdin.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.unwrap_or(0),
        };
        shared.change(|state| state.channel.push(Stream::Stdin, &buffer[..length]));
        if length == 0 {
            return;
        }
    }
}

fn send(shared: &Shared, connection: u64, mut socket: UnixStream) -> Option<()> {
    loop {
        let packet = {
            let is_due = |state: &State| state.grant.is_some() && state.channel.has_to_send();
            let mut state = shared.when(|state| state.connections != connection || is_due(state));
            (state.connections == connection).then(|| state.channel.next_to_send())??
        };
        socket.write_all(&frame(&packet)).ok()?;
    }
}

fn receive(
    shared: &Shared,
    connection: &mut Connection,
    outputs: &mut Outputs<'_>,
) -> Result<JobView, Break> {
    loop {
        match next(connection)? {
            Reply::Connected(grant) => shared.change(|state| {
                state.channel.reconnect();
                let is_same = state.grant.replace(grant) == Some(grant);
                (is_same || !state.is_bound).then_some(()).ok_or(ClientError::Relaunched)
            })?,
            Reply::Packet(packet) => {
                let chunk = shared.change(|state| {
                    state.is_bound = true;
                    state.channel.receive(packet);
                    state.channel.next_to_deliver()
                });
                if let Some(chunk) = chunk {
                    outputs.deliver(&chunk).map_err(ClientError::Output)?;
                    shared.change(|state| state.channel.mark_delivered());
                }
            }
            Reply::Job(job) => outputs.end = Some(job.value),
            _ => return outputs.end.take().ok_or(ClientError::Confused.into()),
        }
        if let Some(end) = outputs.end.take_if(|_| outputs.open == 0) {
            return Ok(end);
        }
    }
}

impl Outputs<'_> {
    fn deliver(&mut self, chunk: &Chunk) -> io::Result<()> {
        self.open = self.open.saturating_sub(chunk.bytes.is_empty().into());
        let sink = if chunk.stream == Stream::Stderr { &mut self.stderr } else { &mut self.stdout };
        sink.write_all(&chunk.bytes)?;
        sink.flush()
    }
}

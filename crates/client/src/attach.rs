//! The client's end of a session.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rota_format::frame;
use rota_model::api::{Reply, Request};
use rota_model::attach::{CHUNK_BYTES, Channel, Item, Packet, Stream};
use rota_model::session::{Door, Knock, Spot, Welcome, Window};
use rota_model::{Exit, JobState, JobView};

use crate::connection::Connection;
use crate::retry::{Break, LONG_PATIENCE, next};
use crate::{Client, ClientError};

/// What goes to the job. Any thread may use it, before and during `Client::attach`.
#[derive(Clone, Default)]
pub struct Session(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    channel: Channel,
    window: Option<Window>,
    welcome: Option<Welcome>,
    /// Nothing is sent before the keeper has answered on this connection.
    is_answered: bool,
    /// Counts the connections that have ended.
    connections: u64,
    is_over: bool,
}

/// What comes from the job.
pub enum Event<'a> {
    /// Once, before all else.
    Welcome(Welcome),
    /// Empty at the end of the stream.
    Bytes(Stream, &'a [u8]),
}

#[derive(Debug)]
pub enum End {
    Step(Exit),
    Job(Box<JobView>),
}

impl Session {
    /// Returns at the end of `input`, or of the session. An input that cannot be read has ended.
    pub fn feed(&self, input: impl Read) {
        Self::feed_all(vec![self], input);
    }

    /// Each gets all of the input, at the pace of the slowest.
    pub fn feed_all(mut sessions: Vec<&Self>, mut input: impl Read) {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            sessions
                .retain(|it| !it.when(|state| state.channel.has_room() || state.is_over).is_over);
            if sessions.is_empty() {
                return;
            }
            match input.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return,
                Ok(length) => sessions.iter().for_each(|session| session.push(&buffer[..length])),
            }
        }
    }

    pub fn end_input(&self) {
        self.push(&[]);
    }

    pub fn signal(&self, signal: u8) {
        self.change(|state| state.channel.push_aside(Packet::Signal(signal)));
    }

    pub fn resize(&self, window: Window) {
        self.change(|state| state.window = Some(window));
        self.change(State::tell_window);
    }

    /// Whether there is anything at the other end to signal.
    pub fn is_running(&self) -> bool {
        let state = self.when(|_| true);
        state.is_answered && !state.is_over
    }

    fn push(&self, bytes: &[u8]) {
        self.change(|state| state.channel.push(Item::Bytes(Stream::Stdin, bytes.into())));
    }

    fn when(&self, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let (state, changed) = &*self.0;
        let mut state = state.lock();
        changed.wait_while(&mut state, |state| !holds(state));
        state
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let changed = change(&mut self.when(|_| true));
        self.0.1.notify_all();
        changed
    }

    fn send(&self, connection: u64, mut socket: UnixStream) -> Option<()> {
        loop {
            let packet = {
                let is_due = |state: &State| state.is_answered && state.channel.has_to_send();
                let mut state = self.when(|state| state.connections != connection || is_due(state));
                (state.connections == connection).then(|| state.channel.next_to_send())??
            };
            socket.write_all(&frame(&packet)).ok()?;
        }
    }
}

impl State {
    fn tell_window(&mut self) {
        self.window.into_iter().for_each(|window| self.channel.push_aside(Packet::Resize(window)));
    }
}

/// What has come from the job so far.
struct Arrivals<'a> {
    session: &'a Session,
    is_main_door: bool,
    on_event: &'a mut dyn FnMut(Event<'_>) -> io::Result<()>,
    exit: Option<Exit>,
    job: Option<JobView>,
}

impl Client {
    /// Returns when what is behind the door has ended, and all of its output has come. Returning
    /// early, or dying, ends it, unless it has a terminal.
    pub fn attach(
        mut self,
        spot: &Spot,
        door: Door,
        session: &Session,
        on_event: &mut dyn FnMut(Event<'_>) -> io::Result<()>,
    ) -> Result<End, ClientError> {
        let client = getrandom::u64().expect("Linux always has random bytes to give");
        let is_main_door = matches!(door, Door::Main { .. });
        let mut arrivals = Arrivals { session, is_main_door, on_event, exit: None, job: None };
        let end = self.converse(LONG_PATIENCE, |connection| {
            let has_begun = session.when(|_| true).welcome.is_some();
            let door = match (has_begun, is_main_door) {
                (false, _) => door.clone(),
                (true, true) => Door::Main { is_return: true },
                (true, false) => Door::Again,
            };
            connection.send(&Request::Attach(spot.clone(), Knock { client, door }.into()));
            let socket = connection.socket().try_clone().map_err(ClientError::Output)?;
            let (sender, number) = (session.clone(), session.when(|_| true).connections);
            // On a thread of its own, since a send that waited here could wait for this reader.
            thread::spawn(move || sender.send(number, socket));
            let received = arrivals.receive(connection);
            session.change(|state| (state.connections, state.is_answered) = (number + 1, false));
            let _ = connection.socket().shutdown(Shutdown::Both);
            received
        });
        session.change(|state| state.is_over = true);
        match end? {
            End::Step(_) if session.when(|_| true).welcome.is_some_and(|it| it.is_main) => {
                self.wait(spot.target, |_| {}).map(|job| End::Job(job.into()))
            }
            end => Ok(end),
        }
    }
}

impl Arrivals<'_> {
    fn receive(&mut self, connection: &mut Connection) -> Result<End, Break> {
        loop {
            match next(connection)? {
                Reply::Packet(packet) => self.take(packet)?,
                Reply::Job(job) => self.job = Some(job.value),
                // A job that never ran, or was lost, has no more to say.
                _ => {
                    let job = self.job.take().filter(|job| job.state != JobState::Completed);
                    return job.map(|job| End::Job(job.into())).ok_or(ClientError::Cut.into());
                }
            }
            if let Some(exit) = self.exit.filter(|_| !self.is_main_door) {
                return Ok(End::Step(exit));
            }
            if let Some(job) = self.job.take_if(|_| self.exit.is_some()) {
                return Ok(End::Job(job.into()));
            }
        }
    }

    fn take(&mut self, packet: Packet) -> Result<(), ClientError> {
        if let Packet::Answer(answer) = packet {
            let welcome = match answer {
                // The session has ended meanwhile, as it should.
                Err(_) if self.exit.is_some() => return Ok(()),
                answer => answer?,
            };
            let is_first = self.session.change(|state| {
                state.is_answered = true;
                state.channel.reconnect();
                state.tell_window();
                state.welcome.replace(welcome).is_none()
            });
            let told = is_first.then(|| (self.on_event)(Event::Welcome(welcome)));
            return told.unwrap_or(Ok(())).map_err(ClientError::Output);
        }
        let chunk = {
            let mut state = self.session.when(|_| true);
            state.channel.receive(packet);
            state.channel.next_to_deliver()
        };
        match chunk.as_ref().map(|chunk| &chunk.item) {
            Some(Item::Bytes(stream, bytes)) => {
                (self.on_event)(Event::Bytes(*stream, bytes)).map_err(ClientError::Output)?
            }
            Some(Item::Exit(exit)) => {
                self.exit = Some(*exit);
                self.session.change(|state| state.is_over = true);
            }
            None => {}
        }
        self.session
            .change(|state| chunk.iter().for_each(|chunk| state.channel.mark_delivered(chunk)));
        Ok(())
    }
}

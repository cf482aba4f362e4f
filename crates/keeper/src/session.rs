//! The keeper's end of one session. It outlasts any connection to its client.

use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::Signal;
use rota_format::Link;
use rota_model::Exit;
use rota_model::attach::{CHUNK_BYTES, Channel, Item, Packet, Stream};
use rota_model::session::{Step, Welcome};
use rustix::buffer::spare_capacity;
use rustix::net::{Shutdown, shutdown};
use rustix::process::kill_process_group;
use rustix::termios::tcgetpgrp;
use tokio::io::Interest;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::ends::{Ends, Kind, register, resize};
use crate::lobby::{House, Phase};
use crate::uptime;

/// For what a process has written to its terminal just before its end.
const DRAIN_TIME: Duration = Duration::from_millis(100);
/// Between SIGHUP and SIGKILL, for a step whose client is gone.
const HANG_UP_GRACE: Duration = Duration::from_secs(2);
const PATIENCE_AFTER_CANCEL: Duration = Duration::from_secs(5);
const USUAL_PIPE_BYTES: usize = 64 << 10;
const END_OF_FILE: u8 = 4;

/// A connection to a client.
pub(crate) struct Visit {
    pub link: Link,
    /// Another client has had the session until now.
    pub is_takeover: bool,
}

/// What a session reaches.
pub(crate) enum Far {
    /// With the line to the runner, which takes a byte for each signal and gives the `Exit`.
    Main(UnixStream),
    /// The step goes down the line first.
    Step(UnixStream, Step),
    Server,
}

pub(crate) struct Session {
    house: Arc<House>,
    kind: Kind,
    is_main: bool,
    channel: watch::Sender<Channel>,
    signals: Option<OwnedFd>,
    terminal: Option<OwnedFd>,
    /// The process has exited, or nothing more goes to the server.
    exit: watch::Sender<Option<Exit>>,
    /// The step has gone down the line, so signals may follow it.
    is_told: watch::Sender<bool>,
    /// The client has sent a signal that came too late for the process.
    is_impatient: watch::Sender<bool>,
    pub is_connected: AtomicBool,
    /// The client has said that it will not be back.
    is_forsaken: AtomicBool,
    /// All is in the channel.
    pub is_complete: AtomicBool,
}

impl Session {
    pub fn new(house: Arc<House>, ends: &Ends, far: &Far) -> io::Result<Self> {
        let signals = match far {
            Far::Main(line) | Far::Step(line, _) => Some(line.try_clone()?.into()),
            Far::Server => None,
        };
        let terminal =
            (ends.kind == Kind::Terminal).then(|| ends.output.try_clone()).transpose()?;
        let (channel, exit, is_impatient, is_connected, is_forsaken, is_complete) =
            Default::default();
        let (kind, is_main) = (ends.kind, matches!(far, Far::Main(_)));
        let is_told = watch::Sender::new(!matches!(far, Far::Step(..)));
        Ok(Self {
            house,
            kind,
            is_main,
            channel,
            signals,
            terminal,
            exit,
            is_told,
            is_impatient,
            is_connected,
            is_forsaken,
            is_complete,
        })
    }

    pub fn is_main(&self) -> bool {
        self.is_main
    }

    pub fn is_terminal(&self) -> bool {
        self.kind == Kind::Terminal
    }

    /// Returns when the client has everything, or is gone for good.
    pub async fn serve(
        &self,
        ends: Ends,
        far: Far,
        visits: mpsc::Receiver<Visit>,
    ) -> io::Result<()> {
        let mut follow = pin!(async {
            let exit = self.follow(far).await.unwrap_or(Exit::Signal(Signal::SIGKILL as u8));
            self.exit.send_replace(Some(exit));
            pending::<()>().await
        });
        let deliver = async {
            let error = async {
                let Some(error) = ends.error else { return Ok(()) };
                self.collect(Stream::Stderr, error).await
            };
            tokio::try_join!(self.collect(Stream::Stdout, ends.output), error)?;
            let exit = self.exited().await;
            self.channel.send_modify(|channel| channel.push(Item::Exit(exit)));
            self.is_complete.store(true, Relaxed);
            self.until(Channel::is_flushed).await;
            Ok(())
        };
        let feed = async {
            let _ = self.feed(ends.input).await;
            if self.kind == Kind::Connection {
                self.exit.send_replace(Some(Exit::Code(0)));
            }
            pending().await
        };
        let served = tokio::select! {
            biased;
            () = &mut follow => Ok(()),
            () = self.attend(visits) => Ok(()),
            delivered = deliver => delivered,
            never = feed => never,
        };
        if self.signals.is_some() && !self.is_main && self.exit.borrow().is_none() {
            [Signal::SIGHUP, Signal::SIGTERM].into_iter().for_each(|it| self.signal(it as u8));
            tokio::select! {
                () = follow => {}
                _ = timeout(HANG_UP_GRACE, self.exited()) => {}
            }
        }
        served
    }

    async fn follow(&self, far: Far) -> io::Result<Exit> {
        let (line, step) = match far {
            Far::Main(line) => (line, None),
            Far::Step(line, step) => (line, Some(step)),
            Far::Server => {
                let _ = self.house.phase.subscribe().wait_for(|phase| phase.is_over).await;
                return Ok(Exit::Code(0));
            }
        };
        line.set_nonblocking(true)?;
        let mut line = Link::from(tokio::net::UnixStream::from_std(line)?);
        if let Some(step) = step {
            line.tx.send(&step).await?;
        }
        self.is_told.send_replace(true);
        line.rx.recv().await
    }

    async fn exited(&self) -> Exit {
        let exit = self.exit.subscribe().wait_for(Option::is_some).await.map(|exit| *exit);
        exit.ok().flatten().unwrap_or(Exit::CANNOT_START)
    }

    async fn until(&self, holds: impl Fn(&Channel) -> bool) {
        let _ = self.channel.subscribe().wait_for(holds).await;
    }

    async fn collect(&self, stream: Stream, source: OwnedFd) -> io::Result<()> {
        let source = register(source, Interest::READABLE)?;
        let mut cut_off = pin!(self.cut_off());
        let mut room = USUAL_PIPE_BYTES;
        loop {
            let mut bytes = Vec::with_capacity(room);
            let read = |source: &OwnedFd| Ok(rustix::io::read(source, spare_capacity(&mut bytes))?);
            // An error is how a terminal or a connection ends.
            tokio::select! {
                biased;
                _ = source.async_io(Interest::READABLE, read) => {}
                () = &mut cut_off => {}
            }
            // Only for a stream that is busy, since the kernel rations each user's room in pipes.
            if bytes.len() == USUAL_PIPE_BYTES
                && std::mem::replace(&mut room, CHUNK_BYTES) < CHUNK_BYTES
            {
                let _ = rustix::pipe::fcntl_setpipe_size(&source, CHUNK_BYTES);
            }
            // After the read, or both streams could take the last room.
            self.until(|channel| channel.has_room() || self.is_forsaken.load(Relaxed)).await;
            let is_end = bytes.is_empty();
            self.channel.send_modify(|channel| {
                channel.make_room();
                channel.push(Item::Bytes(stream, bytes.into()));
            });
            self.house.stir();
            if is_end {
                return Ok(());
            }
        }
    }

    /// When to stop waiting for an end of the output.
    async fn cut_off(&self) {
        match self.kind {
            Kind::Pipes if self.is_main => pending().await,
            // What a step leaves running may still have something to say, unless the step failed.
            Kind::Pipes => {
                if self.exited().await == Exit::Code(0) {
                    let _ = self.is_impatient.subscribe().wait_for(|it| *it).await;
                }
            }
            Kind::Terminal => drop(self.exited().await),
            Kind::Connection => drop(self.house.phase.subscribe().wait_for(|it| it.is_over).await),
        }
        sleep(DRAIN_TIME).await;
    }

    /// Input that nobody is left to read stays unacknowledged, so the client stops reading it.
    async fn feed(&self, sink: OwnedFd) -> io::Result<()> {
        let sink = register(sink, Interest::WRITABLE)?;
        loop {
            self.until(|channel| channel.next_to_deliver().is_some()).await;
            let Some(chunk) = self.channel.borrow().next_to_deliver() else { continue };
            let mut rest = match (&chunk.item, self.kind) {
                (Item::Bytes(_, bytes), _) if !bytes.is_empty() => &bytes[..],
                (_, Kind::Terminal) => &[END_OF_FILE],
                (_, Kind::Connection) => return Ok(shutdown(&sink, Shutdown::Write)?),
                (_, Kind::Pipes) => return Ok(()),
            };
            while !rest.is_empty() {
                let write = |sink: &OwnedFd| Ok(rustix::io::write(sink, rest)?);
                rest = &rest[sink.async_io(Interest::WRITABLE, write).await?..];
            }
            self.channel.send_modify(|channel| channel.mark_delivered(&chunk));
            self.house.stir();
        }
    }

    /// Returns when the client is gone for good.
    async fn attend(&self, mut visits: mpsc::Receiver<Visit>) {
        let (mut visit, mut phase) = (None, self.house.phase.subscribe());
        let mut left_at = uptime();
        loop {
            self.is_connected.store(visit.is_some(), Relaxed);
            let left =
                (left_at + self.patience(*phase.borrow_and_update())).saturating_sub(uptime());
            visit = match visit {
                Some(visit) => tokio::select! {
                    ended = self.exchange(visit) => {
                        self.is_forsaken.store(ended.is_ok(), Relaxed);
                        // `collect` may be waiting for room.
                        self.channel.send_modify(|_| {});
                        left_at = uptime();
                        None
                    }
                    // A new connection proves the old one dead, or takes its place.
                    Some(visit) = visits.recv() => Some(visit),
                },
                None => tokio::select! {
                    biased;
                    Some(visit) = visits.recv() => Some(visit),
                    Ok(()) = phase.changed() => None,
                    () = sleep(left) => return,
                },
            };
        }
    }

    /// How long to go on without a client.
    fn patience(&self, phase: Phase) -> Duration {
        let may_resume = self.is_terminal() && !phase.is_over && !self.is_complete.load(Relaxed);
        let for_another = if may_resume { self.house.terminal_grace } else { Duration::ZERO };
        let for_same =
            if self.is_forsaken.load(Relaxed) { Duration::ZERO } else { self.house.patience };
        let most = if phase.is_cancelled { PATIENCE_AFTER_CANCEL } else { Duration::MAX };
        for_another.max(for_same).min(most)
    }

    /// Ends well when the client detaches. Neither direction ever waits for the other.
    async fn exchange(
        &self,
        Visit { link: Link { mut rx, mut tx }, is_takeover }: Visit,
    ) -> io::Result<()> {
        let _ = self.is_told.subscribe().wait_for(|is_told| *is_told).await;
        self.is_forsaken.store(false, Relaxed);
        if is_takeover {
            self.channel.send_modify(Channel::start_over);
            // Makes an editor draw its screen again.
            let group = self.terminal.as_ref().and_then(|terminal| tcgetpgrp(terminal).ok());
            group.map(|group| kill_process_group(group, rustix::process::Signal::WINCH));
        }
        self.channel.send_modify(Channel::reconnect);
        let receive = async {
            loop {
                match rx.recv().await? {
                    Packet::Detach => return Ok(()),
                    Packet::Signal(signal) => self.signal(signal),
                    Packet::Resize(window) => {
                        self.terminal.iter().for_each(|it| resize(it, window))
                    }
                    packet => self.channel.send_modify(|channel| channel.receive(packet)),
                }
            }
        };
        let send = async {
            let welcome = Welcome { is_main: self.is_main, is_resumed: is_takeover };
            let mut next = Some(Packet::Answer(Ok(welcome)));
            while let Some(packet) = next.take()
                && tx.send(&packet).await.is_ok()
            {
                self.until(Channel::has_to_send).await;
                self.channel.send_modify(|channel| next = channel.next_to_send());
            }
            // What the client said last may still be there to read.
            pending().await
        };
        tokio::select! {
            ended = receive => ended,
            never = send => never,
        }
    }

    /// A runner that does not listen has nothing left to signal.
    fn signal(&self, signal: u8) {
        self.is_impatient
            .send_replace(self.exit.borrow().is_some() || signal == Signal::SIGTERM as u8);
        self.signals.as_ref().map(|line| rustix::io::write(line, &[signal]));
    }
}

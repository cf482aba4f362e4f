//! The keeper's end of an attached job's streams.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::time::Duration;

use rota_format::Link;
use rota_model::attach::{CHUNK_BYTES, Channel, Packet, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::launch::Pipes;

type Shared = watch::Sender<Channel>;

/// The keeper's ends.
pub(crate) struct Streams([OwnedFd; 3]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parting {
    /// The client has all of the output.
    Delivered,
    Abandoned,
}

impl Streams {
    pub fn new(uid: u32) -> io::Result<(Self, Pipes)> {
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        // Only a pipe's owner can open it again as /dev/stdout.
        [&stdin.0, &stdout.0, &stderr.0]
            .into_iter()
            .try_for_each(|pipe| fchown(pipe, Some(uid), None))?;
        let keepers = [stdin.1.into(), stdout.0.into(), stderr.0.into()];
        Ok((Self(keepers), [stdin.0.into(), stdout.1.into(), stderr.1.into()]))
    }

    /// `patience` is how long to go on without a client.
    pub async fn serve(
        self,
        clients: mpsc::Receiver<Link>,
        patience: watch::Receiver<Duration>,
    ) -> io::Result<Parting> {
        let [stdin, stdout, stderr] = self.0;
        let stdin = pipe::Sender::from_owned_fd(stdin)?;
        let channel = Shared::default();
        let deliver = async {
            let stdout = collect(&channel, Stream::Stdout, stdout);
            tokio::try_join!(stdout, collect(&channel, Stream::Stderr, stderr))?;
            until(&channel, Channel::is_flushed).await;
            Ok(Parting::Delivered)
        };
        tokio::select! {
            delivered = deliver => delivered,
            () = attend(&channel, clients, patience) => Ok(Parting::Abandoned),
            never = feed(&channel, stdin) => never,
        }
    }
}

async fn until(channel: &Shared, holds: impl Fn(&Channel) -> bool) {
    let _ = channel.subscribe().wait_for(holds).await;
}

async fn collect(channel: &Shared, stream: Stream, source: OwnedFd) -> io::Result<()> {
    let mut source = pipe::Receiver::from_owned_fd(source)?;
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);
    loop {
        buffer.clear();
        source.read_buf(&mut buffer).await?;
        // After the read, or both streams could take the last room.
        until(channel, Channel::has_room).await;
        channel.send_modify(|channel| channel.push(stream, &buffer));
        if buffer.is_empty() {
            return Ok(());
        }
    }
}

/// Input that nobody is left to read stays unacknowledged, so the client stops reading it.
async fn feed<Never>(channel: &Shared, mut stdin: pipe::Sender) -> Never {
    loop {
        until(channel, |channel| channel.next_to_deliver().is_some()).await;
        let bytes = channel.borrow().next_to_deliver().map(|chunk| chunk.bytes).unwrap_or_default();
        if bytes.is_empty() || stdin.write_all(&bytes).await.is_err() {
            drop(stdin);
            return std::future::pending().await;
        }
        channel.send_modify(Channel::mark_delivered);
    }
}

/// Returns when the client is gone for good.
async fn attend(
    channel: &Shared,
    mut clients: mpsc::Receiver<Link>,
    mut patience: watch::Receiver<Duration>,
) {
    let mut client = None;
    loop {
        let limit = *patience.borrow_and_update();
        client = match client {
            Some(link) => tokio::select! {
                ended = exchange(channel, link) => if ended.is_ok() { return } else { None },
                // A new connection proves the old one dead.
                Some(link) = clients.recv() => Some(link),
            },
            None => tokio::select! {
                called = timeout(limit, clients.recv()) => match called {
                    Ok(Some(link)) => Some(link),
                    _ => return,
                },
                Ok(()) = patience.changed() => None,
            },
        };
    }
}

/// Ends well when the client detaches. Neither direction ever waits for the other.
async fn exchange(channel: &Shared, Link { mut rx, mut tx }: Link) -> io::Result<()> {
    channel.send_modify(Channel::reconnect);
    let receive = async {
        loop {
            match rx.recv().await? {
                Packet::Detach => return Ok(()),
                packet => channel.send_modify(|channel| channel.receive(packet)),
            }
        }
    };
    let send = async {
        loop {
            until(channel, Channel::has_to_send).await;
            let mut next = None;
            channel.send_modify(|channel| next = channel.next_to_send());
            if let Some(packet) = next
                && tx.send(&packet).await.is_err()
            {
                // What the client said last may still be there to read.
                return std::future::pending().await;
            }
        }
    };
    tokio::select! {
        ended = receive => ended,
        never = send => never,
    }
}

//! Runs several processes inside a job at once, with this process's streams and signals.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use rota_client::{Client, End, Event, Session};
use rota_model::Exit;
use rota_model::attach::{CHUNK_BYTES, Stream};
use rota_model::session::{Door, Spot, Step};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::attach::{PASSED_SIGNALS, pass_signal};
use crate::error::Result;

/// How long ranks have after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);

pub type Sink = Box<dyn Write + Send>;

pub struct Rank {
    pub spot: Spot,
    pub step: Step,
    /// Before each line of its output.
    pub label: String,
    /// For standard output and standard error.
    pub sinks: [Sink; 2],
    pub reads_input: bool,
}

pub struct Ranks {
    sessions: Vec<Session>,
    ends: Receiver<(usize, Result<Exit>)>,
}

impl Ranks {
    /// Unless `keeps_lines`, their output is passed on as it comes.
    pub fn start(
        ranks: Vec<Rank>,
        input: impl Read + Send + 'static,
        keeps_lines: bool,
    ) -> Result<Self> {
        let (mut signals, (tell, ends)) = (Signals::new(PASSED_SIGNALS)?, mpsc::channel());
        let (sessions, mut readers) =
            (Vec::from_iter(ranks.iter().map(|_| Session::default())), Vec::new());
        for (at, (rank, session)) in ranks.into_iter().zip(sessions.clone()).enumerate() {
            match rank.reads_input {
                true => readers.push(session.clone()),
                false => session.end_input(),
            }
            let tell = tell.clone();
            thread::spawn(move || tell.send((at, rank.run(&session, keeps_lines))));
        }
        thread::spawn(move || {
            Session::feed_all(readers.iter().collect(), input);
            readers.iter().for_each(Session::end_input);
        });
        let all = sessions.clone();
        thread::spawn(move || {
            let mut is_ending = false;
            for signal in signals.forever() {
                if [SIGINT, SIGTERM].contains(&signal) && std::mem::replace(&mut is_ending, true) {
                    std::process::exit(128 + signal);
                }
                all.iter().for_each(|session| pass_signal(session, signal));
            }
        });
        Ok(Self { sessions, ends })
    }

    /// None when all have ended, or at the deadline.
    pub fn next_end(&self, deadline: Option<Instant>) -> Option<(usize, Result<Exit>)> {
        match deadline {
            Some(deadline) => {
                self.ends.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
            }
            None => self.ends.recv().ok(),
        }
    }

    /// Those that outlast this are killed when this process exits.
    pub fn stop(&self) {
        self.sessions.iter().for_each(|session| session.signal(SIGTERM as u8));
        let deadline = Instant::now() + GRACE;
        while self.next_end(Some(deadline)).is_some() {}
    }
}

impl Rank {
    fn run(self, session: &Session, keeps_lines: bool) -> Result<Exit> {
        let Self { spot, step, label, sinks: [mut out, mut errors], .. } = self;
        let mut lines =
            Lines { is_alone: !keeps_lines && label.is_empty(), label, ..Lines::default() };
        let client = Client::patient(rota_client::node_dir());
        let end = client.attach(&spot, Door::Step(step), session, &mut |event| match event {
            Event::Bytes(Stream::Stderr, bytes) => lines.pass(1, bytes, &mut errors),
            Event::Bytes(_, bytes) => lines.pass(0, bytes, &mut out),
            Event::Welcome(_) => Ok(()),
        })?;
        Ok(if let End::Step(exit) = end { exit } else { Exit::CANNOT_START })
    }
}

/// Keeps the ranks' lines apart.
#[derive(Default)]
struct Lines {
    label: String,
    is_alone: bool,
    /// For standard output and standard error: what is held back, and whether its line has a label.
    unfinished: [(Vec<u8>, bool); 2],
}

impl Lines {
    /// No bytes are the end.
    fn pass(&mut self, stream: usize, bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
        let (text, is_labeled) = &mut self.unfinished[stream];
        let needs_end =
            bytes.is_empty() && !self.label.is_empty() && (*is_labeled || !text.is_empty());
        text.extend_from_slice(if needs_end { b"\n" } else { bytes });
        // A progress bar ends its lines with a carriage return.
        let whole = match text.iter().rposition(|byte| b"\r\n".contains(byte)) {
            _ if self.is_alone || bytes.is_empty() => text.len(),
            Some(at) => at + 1,
            None if text.len() >= CHUNK_BYTES => text.len(),
            None => 0,
        };
        let lines = text[..whole].split_inclusive(|byte| *byte == b'\n').flat_map(|line| {
            let goes_on = std::mem::replace(is_labeled, !line.ends_with(b"\n"));
            [if goes_on { b"" } else { self.label.as_bytes() }, line]
        });
        out.write_all(&lines.collect::<Vec<_>>().concat())?;
        text.drain(..whole);
        out.flush()
    }
}

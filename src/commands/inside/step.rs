//! Processes on a job's boxes, started from inside the job.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rota_client::{End, Event, Session, Surroundings, entries};
use rota_model::attach::{CHUNK_BYTES, Stream};
use rota_model::session::{Door, Spot, Step};
use rota_model::{Exit, THREAD_VARIABLES, Target, limits, listing};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::attach::{PASSED_SIGNALS, pass_signal, visit};
use crate::cli;
use crate::commands::connect;
use crate::error::{Error, Result};
use crate::show::{self, notice};

/// How long the other ranks have after SIGTERM, when one has failed.
const GRACE: Duration = Duration::from_secs(5);

/// The job that this process is in.
struct Allocation {
    target: Target,
    nodes: Vec<String>,
    around: Surroundings,
}

impl Allocation {
    fn find() -> Result<Self> {
        let text = |name| env::var(name).unwrap_or_default();
        let target = format!("{}_{}", text("ROTA_JOB_ID"), text("ROTA_TASK_ID")).parse().map_err(|_| {
            Error::Usage("this works only inside a job, as in `rota run --nodes 2 -- rota step hostname`".into())
        })?;
        let mut around = Surroundings::capture().map_err(Error::Workdir)?;
        // Where files travel, each box has the job's folder under a path of its own.
        if let Ok(below) =
            Path::new(&around.workdir).strip_prefix(env::var_os("ROTA_WORKDIR").unwrap_or_default())
        {
            around.workdir = below.into();
        }
        Ok(Self {
            target,
            nodes: text("ROTA_NODES").split(',').map(String::from).collect(),
            around,
        })
    }

    fn step(&self, node: &str, command: Vec<OsString>, more: Vec<(&str, u32)>) -> (Spot, Door) {
        let more = more.into_iter().map(|(name, value)| (name.into(), value.to_string().into()));
        let variables = entries(self.around.variables.clone().into_iter().chain(more));
        let step =
            Step { command, workdir: self.around.workdir.clone(), variables, ..Step::default() };
        (Spot { target: self.target, node: Some(node.into()) }, Door::Step(step))
    }
}

/// As `rsh [OPTION]... NODE WORD...`, which is how `mpirun` starts its helpers.
pub fn rsh(arguments: impl Iterator<Item = OsString>) -> Result {
    let mut words = arguments.skip_while(|word| word.as_encoded_bytes().starts_with(b"-"));
    let node = words.next().unwrap_or_default();
    let text = words.collect::<Vec<_>>().join(OsStr::new(" "));
    let (spot, door) = Allocation::find()?.step(
        &node.to_string_lossy(),
        vec!["sh".into(), "-c".into(), text],
        Vec::new(),
    );
    visit(connect()?, &spot, door, false)
}

pub fn step(cli::Step { per_node, on, label, command }: cli::Step) -> Result {
    let job = Allocation::find()?;
    if let Some(stranger) =
        on.iter().find(|name| !job.nodes.iter().any(|node| node.eq_ignore_ascii_case(name)))
    {
        return Err(Error::Usage(format!(
            "{stranger} is none of the job's boxes, which are {}",
            listing(&job.nodes)
        )));
    }
    let nodes = if on.is_empty() { &job.nodes } else { &on };
    let size = per_node.saturating_mul(nodes.len() as u32);
    if size > limits::RANKS {
        return Err(Error::Usage(format!(
            "a step may have {} ranks; use mpirun for more",
            limits::RANKS
        )));
    }
    let cpus = env::var("ROTA_CPUS").ok().and_then(|cpus| cpus.parse::<u32>().ok()).unwrap_or(1);
    let threads = THREAD_VARIABLES
        .into_iter()
        .filter(|name| per_node > 1 && !job.around.variables.contains_key(OsStr::new(name)));
    let threads: Vec<_> = threads.map(|name| (name, (cpus / per_node).max(1))).collect();

    let (mut signals, (tell, ends)) = (Signals::new(PASSED_SIGNALS)?, mpsc::channel());
    let sessions: Vec<_> = (0..size).map(|_| Session::default()).collect();
    for (rank, session) in (0..).zip(sessions.clone()) {
        let (node_rank, local_rank) = (rank / per_node, rank % per_node);
        let numbers = [
            (["ROTA_RANK", "RANK"], rank),
            (["ROTA_RANKS", "WORLD_SIZE"], size),
            (["ROTA_LOCAL_RANK", "LOCAL_RANK"], local_rank),
            (["NODE_RANK", "PET_NODE_RANK"], node_rank),
            (["NNODES", "PET_NNODES"], nodes.len() as u32),
        ];
        let numbers =
            numbers.into_iter().flat_map(|(names, value)| names.map(|name| (name, value)));
        let (spot, door) = job.step(
            &nodes[node_rank as usize],
            command.clone(),
            numbers.chain(threads.clone()).collect(),
        );
        let mut lines = Lines {
            label: if label { format!("{rank}: ") } else { String::new() },
            is_alone: size == 1 && !label,
            ..Lines::default()
        };
        let tell = tell.clone();
        thread::spawn(move || tell.send((rank, run_rank(&spot, door, &session, &mut lines))));
    }
    sessions[1..].iter().for_each(Session::end_input);
    let (first, all) = (sessions[0].clone(), sessions.clone());
    thread::spawn(move || {
        first.feed(io::stdin());
        first.end_input();
    });
    thread::spawn(move || {
        let mut is_ending = false;
        for signal in signals.forever() {
            if [SIGINT, SIGTERM].contains(&signal) && std::mem::replace(&mut is_ending, true) {
                std::process::exit(128 + signal);
            }
            all.iter().for_each(|session| pass_signal(session, signal));
        }
    });
    drop(tell);

    let Some((rank, end)) = ends.iter().find(|(_, end)| !matches!(end, Ok(Exit::Code(0)))) else {
        return Ok(ExitCode::SUCCESS);
    };
    if let Ok(exit) = end
        && size > 1
    {
        let node = &nodes[(rank / per_node) as usize];
        notice(format_args!(
            "rank {rank} on {node} failed ({}), so the others are stopped",
            show::jobs::exit(exit)
        ));
    }
    sessions.iter().for_each(|session| session.signal(SIGTERM as u8));
    let deadline = Instant::now() + GRACE;
    while ends.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {}
    end.map(|exit| ExitCode::from(exit.status()))
}

fn run_rank(spot: &Spot, door: Door, session: &Session, lines: &mut Lines) -> Result<Exit> {
    let end = connect()?.attach(spot, door, session, &mut |event| match event {
        Event::Bytes(Stream::Stderr, bytes) => lines.pass(1, bytes, &mut io::stderr().lock()),
        Event::Bytes(_, bytes) => lines.pass(0, bytes, &mut io::stdout().lock()),
        Event::Welcome(_) => Ok(()),
    })?;
    Ok(if let End::Step(exit) = end { exit } else { Exit::CANNOT_START })
}

/// Keeps the ranks' lines apart.
#[derive(Default)]
struct Lines {
    label: String,
    is_alone: bool,
    /// For standard output and standard error.
    unfinished: [Vec<u8>; 2],
}

impl Lines {
    fn pass(&mut self, stream: usize, bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
        let text = &mut self.unfinished[stream];
        text.extend_from_slice(if bytes.is_empty() && !text.is_empty() { b"\n" } else { bytes });
        // A progress bar ends its lines with a carriage return.
        let whole = match text.iter().rposition(|byte| b"\r\n".contains(byte)) {
            _ if self.is_alone || bytes.is_empty() => text.len(),
            Some(at) => at + 1,
            None if text.len() >= CHUNK_BYTES => text.len(),
            None => 0,
        };
        let lines = text[..whole].split_inclusive(|byte| *byte == b'\n');
        out.write_all(
            &lines.flat_map(|line| [self.label.as_bytes(), line]).collect::<Vec<_>>().concat(),
        )?;
        text.drain(..whole);
        out.flush()
    }
}

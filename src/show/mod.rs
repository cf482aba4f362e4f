//! Output for people and for programs.

pub mod jobs;
pub mod json;
pub mod seats;
pub mod shares;
pub mod status;
pub mod story;
pub mod table;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::OnceLock;

use rota_model::api::{Effects, Reading};
use rota_model::{Tally, counted, listing};

use crate::cli::Form;
use std::io::StdoutLock;

/// The name that this process was called by, if that is not its own.
pub static PROGRAM: OnceLock<&str> = OnceLock::new();

pub type Render<T> = fn(&Reading<T>, &mut dyn Write) -> io::Result<()>;

pub fn reading<T>(
    reading: &Reading<T>,
    form: &Form,
    for_people: Render<T>,
    as_json: Render<T>,
) -> io::Result<()> {
    warn_if_stale(reading);
    let mut out = stdout();
    (if form.json { as_json } else { for_people })(reading, &mut out)?;
    out.flush()
}

pub fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

pub fn warn_if_stale<T>(reading: &Reading<T>) {
    if let Some(no_quorum) = &reading.stale {
        notice(format_args!("this is stale: {no_quorum}"));
    }
}

pub fn warn_if_missing(jobs: u64) {
    if jobs > 0 {
        notice(format_args!("{jobs} finished jobs are known only to nodes that are down"));
    }
}

/// What a new policy or reservation means for the jobs.
pub fn effects(effects: &Effects) -> io::Result<()> {
    let samples = [
        (&effects.reclassified, "Waiting, and in another class now"),
        (&effects.retimed, "Waiting, and with another time limit now"),
        (&effects.stranded, "Waiting, and unable ever to start now (see `rota why`)"),
        (&effects.freed, "Waiting, and able to start again"),
        (&effects.voided, "No longer promised the same start"),
        (&effects.intruding, "Running, and may last into it"),
    ];
    for (sample, fate) in samples.into_iter().filter(|(sample, _)| sample.count > 0) {
        let more = if sample.count > sample.first.len() as u64 { ", ..." } else { "" };
        line(format_args!(
            "{fate}: {} ({}{more})",
            counted(sample.count, "job"),
            listing(&sample.first)
        ))?;
    }
    Ok(())
}

/// Unlike `println!`, does not panic on a closed pipe.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain_lines(&text.to_string()))
}

pub fn notice(text: impl Display) {
    let program = PROGRAM.get().unwrap_or(&"rota");
    let _ = io::stderr()
        .write_all(format!("{program}: {}\n", plain_lines(&text.to_string())).as_bytes());
}

/// One user's text must not steer another's terminal.
fn escaped(text: &str, keep: impl Fn(char) -> bool) -> Cow<'_, str> {
    let is_bidi = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_unsafe = |c: char| (c.is_control() || is_bidi(c)) && !keep(c);
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) || !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

pub fn plain(text: &str) -> Cow<'_, str> {
    escaped(text, |_| false)
}

pub fn plain_lines(text: &str) -> Cow<'_, str> {
    escaped(text, |c| c == '\n' || c == '\t')
}

/// Like `3 running, 5 completed`.
pub fn tally(tasks: &Tally) -> String {
    tasks.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

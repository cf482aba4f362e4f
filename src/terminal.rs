//! This process's terminal, while it shows a job's.

use std::io::{self, Read};
use std::sync::OnceLock;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use rota_model::session::Window;
use rustix::process::getpgrp;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};

const FOREGROUND_LOOK: Duration = Duration::from_millis(200);

static SAVED_MODES: OnceLock<Termios> = OnceLock::new();

pub fn window() -> Window {
    let size = tcgetwinsize(io::stdin()).or_else(|_| tcgetwinsize(io::stdout())).ok();
    let size = size.filter(|size| size.ws_row > 0).map(|size| (size.ws_row, size.ws_col));
    let (rows, columns) = size.unwrap_or((24, 80));
    Window { rows, columns }
}

/// Every key then goes to the job, Ctrl-C too. Returns false if the input is no terminal.
pub fn make_raw() -> bool {
    let Ok(modes) = tcgetattr(io::stdin()) else { return false };
    let mut raw = SAVED_MODES.get_or_init(|| modes).clone();
    raw.make_raw();
    tcsetattr(io::stdin(), OptionalActions::Now, &raw).is_ok()
}

pub fn restore() {
    SAVED_MODES.get().map(|modes| tcsetattr(io::stdin(), OptionalActions::Now, modes));
}

/// Standard input. In the background of a shell, it waits for the foreground and is not stopped.
pub struct Input;

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The read then fails instead.
        SigSet::from(Signal::SIGTTIN).thread_block()?;
        loop {
            match io::stdin().read(buffer) {
                Err(_) if tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp()) => {
                    std::thread::sleep(FOREGROUND_LOOK)
                }
                outcome => return outcome,
            }
        }
    }
}

/// What is typed, up to a `~d` at the start of a line. ssh passes that through, unlike its own `~.`.
pub struct Keys<R> {
    source: R,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    LineStart,
    Tilde,
    Inside,
    Detached,
}

impl<R: Read> Keys<R> {
    pub fn new(source: R) -> Self {
        Self { source, state: State::LineStart }
    }
}

impl<R: Read> Read for Keys<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut passed = Vec::new();
        while passed.is_empty() && self.state != State::Detached {
            // A tilde that was held back needs room too.
            let room = buffer.len().saturating_sub(1);
            let length = self.source.read(&mut buffer[..room])?;
            if length == 0 {
                break;
            }
            for &key in &buffer[..length] {
                self.state = match (self.state, key) {
                    (State::Detached, _) | (State::Tilde, b'd') => State::Detached,
                    (State::LineStart, b'~') => State::Tilde,
                    (state, _) => {
                        passed.extend((state == State::Tilde && key != b'~').then_some(b'~'));
                        passed.push(key);
                        if matches!(key, b'\r' | b'\n') { State::LineStart } else { State::Inside }
                    }
                };
            }
        }
        buffer[..passed.len()].copy_from_slice(&passed);
        Ok(passed.len())
    }
}

#[test]
fn only_a_tilde_and_a_d_at_the_start_of_a_line_detach() {
    let typed = b"cd ~dave\r~".chain(&b"/bin\r~~d\r~"[..]).chain(&b"dlost"[..]);
    assert_eq!(io::read_to_string(Keys::new(typed)).unwrap(), "cd ~dave\r~/bin\r~d\r");
}

//! A shell, a command or an ssh server inside a running job.

use std::env;
use std::ffi::{OsStr, OsString, c_int};
use std::fs;
use std::io::{self, IsTerminal};
use std::thread;

use rota_client::{Client, Session, entries};
use rota_model::session::{Door, Spot, Step};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use super::{find, join};
use crate::cli::{Attach, Which};
use crate::error::{Error, Result};
use crate::own::connect;
use crate::terminal;

pub const PASSED_SIGNALS: [c_int; 6] = [SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];

pub fn shell() -> OsString {
    env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("bash".into())
}

pub fn attach(Attach { which, resume, new, pty, command }: Attach) -> Result {
    let mut client = connect()?;
    let spot = find(&mut client, which)?;
    let is_shell = command.is_empty();
    let has_terminal = pty || resume || (is_shell && io::stdin().is_terminal());
    let step = Step {
        command: if is_shell { vec![shell()] } else { command },
        variables: entries(
            env::vars_os().filter(|(name, _)| name == "TERM" || name == "COLORTERM"),
        ),
        inherits: true,
        terminal: has_terminal.then(terminal::window),
        ..Step::default()
    };
    let door = match step {
        _ if resume => Door::AnyTerminal,
        step if is_shell && has_terminal && !new => Door::TerminalOr(step),
        step => Door::Step(step),
    };
    visit(client, &spot, door, has_terminal).map(Into::into)
}

/// For ssh's `ProxyCommand`, whose host may be `rota-` and the job.
pub fn proxy(mut which: Which) -> Result {
    which.job = which.job.strip_prefix("rota-").unwrap_or(&which.job).into();
    let mut client = connect()?;
    let spot = find(&mut client, which)?;
    let command = ["sh", "-c", include_str!("sshd.sh"), "rota proxy", &public_keys()?];
    let step =
        Step { command: command.map(OsString::from).into(), inherits: true, ..Step::default() };
    visit(client, &spot, Door::Step(step), false).map(Into::into)
}

/// Those that can log in to this box, and its own. The job's box may have another home folder.
fn public_keys() -> Result<String> {
    let folder = env::home_dir().unwrap_or_default().join(".ssh");
    let files = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = files.filter(|file| {
        file.ends_with("authorized_keys") || file.extension() == Some(OsStr::new("pub"))
    });
    let keys: Vec<_> = files.flat_map(fs::read_to_string).collect();
    if keys.is_empty() {
        return Err(Error::Usage(format!(
            "{} has no public key; run `ssh-copy-id` for this box first",
            folder.display()
        )));
    }
    Ok(keys.join("\n"))
}

/// A second SIGINT or SIGTERM, or one before the session has begun, ends this process and the step.
pub fn visit(client: Client, spot: &Spot, door: Door, has_terminal: bool) -> Result<u8> {
    let (session, mut signals) = (Session::default(), Signals::new(PASSED_SIGNALS)?);
    let for_signals = session.clone();
    thread::spawn(move || {
        let mut is_ending = false;
        for signal in signals.forever() {
            let is_final = [SIGINT, SIGTERM].contains(&signal);
            if is_final
                && (std::mem::replace(&mut is_ending, true)
                    || has_terminal
                    || !for_signals.is_running())
            {
                terminal::restore();
                std::process::exit(128 + signal);
            }
            pass_signal(&for_signals, signal);
        }
    });
    join(client, spot, door, &session, has_terminal)
}

pub(super) fn pass_signal(session: &Session, signal: c_int) {
    match signal {
        SIGWINCH => session.resize(terminal::window()),
        _ => session.signal(signal as u8),
    }
}

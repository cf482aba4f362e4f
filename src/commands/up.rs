use std::env;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rota_node::{INVITATION_VARIABLE, Invitation, Options};
use tracing_subscriber::prelude::*;

use crate::cli::Up;
use crate::error::{Error, Result};
use crate::show::notice;

const MOST_INVITATION_BYTES: usize = 4096;

pub fn up(up: &Up) -> Result<()> {
    let options = options(up)?;
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    // A closed terminal or pipe must not stop the node.
    tracing_subscriber::registry()
        .with(log.log_internal_errors(false))
        .with(up.log_level.clone())
        .init();
    up.metrics
        .map(|address| crate::monitor::metrics::serve(address, options.dir.clone()))
        .transpose()?;
    Ok(rota_node::run(&options)?)
}

/// With an invitation on the command line, this process starts over without it.
pub fn options(up: &Up) -> Result<Options> {
    let join = match up.join.as_deref() {
        None => None,
        Some("-") => Some(parse(&env::var(INVITATION_VARIABLE).or_else(|_| read_invitation())?)?),
        Some(text) => return Err(restart_without(text, &parse(text)?)),
    };
    Ok(Options {
        dir: up.dir.clone().unwrap_or_else(rota_client::own_node_dir),
        listen: up.listen,
        name: up.name.clone(),
        cpus: up.cpus,
        gpus: up.gpus,
        memory_bytes: up.mem,
        scratch: up.scratch.clone(),
        join,
        replace: up.replace,
        abandon: up.abandon,
        peers: up.peer.clone(),
    })
}

fn parse(text: &str) -> Result<Invitation> {
    text.parse().map_err(|error| Error::Usage(format!("{error}")))
}

/// Mail wraps it over several lines.
fn read_invitation() -> io::Result<String> {
    if io::stdin().is_terminal() {
        notice(
            "paste what `rota invite` printed on a member, and press Enter; an empty line gives up",
        );
    }
    let mut text = String::new();
    for line in io::stdin().lines() {
        let line = line?;
        text += &line;
        if line.trim().is_empty() || parse(&text).is_ok() || text.len() > MOST_INVITATION_BYTES {
            break;
        }
        if io::stdin().is_terminal() {
            notice("waiting for the rest of it");
        }
    }
    Ok(text)
}

/// Every user of a box can read a command line, and an invitation would let them join as root.
fn restart_without(text: &str, invitation: &Invitation) -> Error {
    let mut words = env::args_os().map(|word| match word.to_str() {
        Some(word) if word.ends_with(text) => word.replace(text, "-").into(),
        _ => word,
    });
    let restart = |program| {
        let mut command = Command::new(program);
        command.arg0(words.next().unwrap_or_default()).args(words);
        command.env(INVITATION_VARIABLE, invitation.to_string()).exec()
    };
    env::current_exe().map_or_else(|error| error, restart).into()
}

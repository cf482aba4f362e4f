//! `rota service`: a systemd unit that keeps this box's node running.

mod unit;

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fmt};

use nix::unistd::Uid;
use rota_client::Client;
use rota_model::{Condition, counted};

use self::unit::{Unit, argument, run};
use super::up;
use crate::cli::Up;
use crate::error::{Error, Result};
use crate::own::{own_name, save};
use crate::show::{self, notice};

/// For a copy of a binary that root should not run from where it is.
const SYSTEM_PROGRAM: &str = "/usr/local/bin/rota";
/// A GPU's driver alone may take 20 seconds.
const START_TIME: Duration = Duration::from_secs(60);

pub fn install(up: &Up) -> Result<()> {
    let (unit, options) = (Unit::find()?, up::options(up)?);
    unit.systemctl(&["daemon-reload"]).map_err(|error| {
        Error::Service(format!(
            "a service needs systemd, and for an ordinary user a login of their own; without those, \
             run `rota up` with the same options. ({error})"
        ))
    })?;
    let dir = path::absolute(&options.dir)?;
    let text = unit.text(&program()?, &arguments(up, &dir)?, &dir)?;
    if unit.is_personal {
        notice("without sudo, the node serves only you; `rota service remove` undoes this");
    }
    let installed = fs::read_to_string(&unit.path).ok();
    let is_installed = installed.is_some();
    if let Some(installed) = installed {
        if !installed.contains(&argument(dir.as_os_str())?) {
            return Err(Error::Usage(format!(
                "{} has another --dir; give the same one, or first run `rota service remove`",
                unit.path.display()
            )));
        }
        unit.systemctl(&["stop", &unit.name])?;
    }
    // Here, so that the invitation is stored nowhere, and a refusal shows on this terminal.
    if let Err(error) = rota_node::found_or_join(&options) {
        if is_installed {
            unit.systemctl(&["start", &unit.name])?;
        }
        return Err(error.into());
    }
    let lingers = Path::new("/var/lib/systemd/linger").join(own_name()).exists();
    if unit.is_personal && !lingers && run(Command::new("loginctl").arg("enable-linger")).is_err() {
        notice(
            "the node will run only while you are logged in, until root has run `loginctl enable-linger` for you",
        );
    }
    put(&unit.path, text.as_bytes(), 0o644)?;
    unit.systemctl(&["daemon-reload"])?;
    unit.systemctl(&["enable", "--now", &unit.name])?;
    let deadline = Instant::now() + START_TIME;
    while Instant::now() < deadline {
        if let Some(summary) = summary(&options.dir) {
            return Ok(show::line(format_args!("{summary}\nIts log: {unit}"))?);
        }
        sleep(Duration::from_millis(50));
    }
    Err(Error::Service(format!(
        "the node is installed, but not up yet; see `{unit}` and `rota doctor`"
    )))
}

pub fn remove() -> Result<()> {
    let unit = Unit::find()?;
    if !unit.path.exists() {
        return Err(Error::Usage(format!(
            "there is no {}; was it installed by another user?",
            unit.path.display()
        )));
    }
    unit.systemctl(&["disable", "--now", &unit.name])?;
    fs::remove_file(&unit.path)
        .map_err(|cause| Error::Unwritable { path: unit.path.clone(), cause })?;
    unit.systemctl(&["daemon-reload"])?;
    Ok(show::line(
        "The service is gone. The node's folder stays, and the box is a member until `rota node remove`.",
    )?)
}

/// None until the node has started, and is in touch with a quorum.
fn summary(dir: &Path) -> Option<String> {
    let status = Client::connect(dir.into()).and_then(|mut client| client.status()).ok()?;
    let (nodes, name) = (&status.value.nodes, &status.value.node);
    let presence = nodes.iter().find(|node| node.name == *name)?.presence.as_ref()?;
    (status.stale.is_none() && presence.condition != Condition::Starting).then(|| {
        match nodes.len() {
            1 => format!("{name} is up, as a cluster of one. `rota invite` lets other boxes join."),
            count => format!("{name} is up, in a cluster of {}.", counted(count as u64, "node")),
        }
    })
}

/// Whoever could replace root's binary would be root at the next start, and jobs run it too.
fn program() -> Result<PathBuf> {
    let own = env::current_exe()?;
    let is_safe =
        |path: &Path| path.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o023 == 0o001);
    if !Uid::effective().is_root() || own.ancestors().all(is_safe) {
        return Ok(own);
    }
    put(Path::new(SYSTEM_PROGRAM), &fs::read(&own)?, 0o755)?;
    notice(format_args!(
        "copied this binary to {SYSTEM_PROGRAM}, where all can run it and only root can change it"
    ));
    Ok(SYSTEM_PROGRAM.into())
}

/// Those of `rota up`.
fn arguments(up: &Up, dir: &Path) -> io::Result<Vec<OsString>> {
    let text = |value: &dyn fmt::Display| OsString::from(value.to_string());
    let options = [
        ("--dir", Some(dir.into())),
        ("--listen", up.listen.map(|it| text(&it))),
        ("--name", up.name.as_ref().map(|it| text(it))),
        ("--cpus", up.cpus.map(|it| text(&it))),
        ("--mem", up.mem.map(|bytes| text(&format_args!("{}K", bytes >> 10)))),
        ("--gpus", up.gpus.map(|it| text(&it))),
        ("--scratch", up.scratch.as_ref().map(path::absolute).transpose()?.map(Into::into)),
        ("--metrics", up.metrics.map(|it| text(&it))),
        ("--log-level", Some(text(&up.log_level))),
    ];
    let options = options.into_iter().chain(up.peer.iter().map(|it| ("--peer", Some(text(it)))));
    let words = options.filter_map(|(option, value)| Some([option.into(), value?])).flatten();
    Ok(["up".into()].into_iter().chain(words).collect())
}

fn put(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .map_err(|cause| Error::Unwritable { path: path.into(), cause })?;
    save(path, contents, mode)
}

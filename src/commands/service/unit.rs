//! The systemd unit: its place, its text, and `systemctl`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

use nix::unistd::Uid;

use crate::error::{Error, Result};

const TEMPLATE: &str = include_str!("../../../deploy/rota.service");

/// Root's unit, or an ordinary user's.
pub(super) struct Unit {
    pub name: String,
    pub path: PathBuf,
    /// What `ConditionHost` knows this box by.
    host: String,
    pub is_personal: bool,
}

pub(super) fn run(command: &mut Command) -> io::Result<()> {
    let output = command.stdin(Stdio::null()).output()?;
    let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim());
    output.status.success().then_some(()).ok_or_else(complaint)
}

/// Text as a unit has it.
fn literal(word: &OsStr) -> Result<String> {
    let text = word.to_str().filter(|text| !text.contains(char::is_control));
    text.map(|text| text.replace('%', "%%"))
        .ok_or_else(|| Error::Usage(format!("a unit cannot name {word:?}; choose a plainer path")))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// systemd fills in variables in the arguments, though not in the program.
pub(super) fn argument(word: &OsStr) -> Result<String> {
    Ok(quoted(&literal(word)?.replace('$', "$$")))
}

impl Unit {
    pub fn find() -> Result<Self> {
        if Uid::effective().is_root() {
            let (name, path) = ("rota.service".into(), "/etc/systemd/system/rota.service".into());
            return Ok(Self { name, path, host: "*".into(), is_personal: false });
        }
        let host = rota_client::machine_name()
            .ok_or_else(|| Error::Usage("give this box a host name".into()))?;
        let name = format!("rota-{}.service", host.chars().take(12).collect::<String>());
        let settings =
            env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        let settings = settings.or_else(|| Some(env::home_dir()?.join(".config")));
        let settings =
            settings.ok_or_else(|| Error::Usage("set HOME, for the unit's file".into()))?;
        Ok(Self { path: settings.join("systemd/user").join(&name), name, host, is_personal: true })
    }

    pub fn text(&self, program: &Path, arguments: &[OsString], dir: &Path) -> Result<String> {
        let program = literal(program.as_os_str())?;
        let arguments = arguments.iter().map(|word| argument(word)).collect::<Result<Vec<_>>>()?;
        let command = format!("{} {}", quoted(&program), arguments.join(" "));
        let dir = literal(dir.as_os_str())?;
        let mounts = [&dir, &program].map(|path| quoted(path)).join(" ");
        let target = if self.is_personal { "default.target" } else { "multi-user.target" };
        let pieces = TEMPLATE.split('@').map(|piece| match piece {
            "PROGRAM" => &program,
            "COMMAND" => &command,
            "FOLDER" => &dir,
            "MOUNTS" => &mounts,
            "HOST" => &self.host,
            "TARGET" => target,
            text => text,
        });
        Ok(pieces.collect())
    }

    pub fn systemctl(&self, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new("systemctl");
        run(command.args(self.is_personal.then_some("--user")).args(arguments)).map_err(|error| {
            Error::Service(format!("`systemctl {}` failed: {error}", arguments.join(" ")))
        })
    }
}

/// The command that shows its log.
impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "journalctl --{}unit {}", if self.is_personal { "user-" } else { "" }, self.name)
    }
}

#[test]
fn a_path_stays_one_word_of_the_unit() {
    let unit =
        Unit { name: String::new(), path: PathBuf::new(), host: "*".into(), is_personal: false };
    let text = |word: &str| unit.text(Path::new("/my bin/rota"), &[word.into()], Path::new("/"));
    let expected = r#"ExecStart="/my bin/rota" "/a \"b\" \\ 100%% $$HOME @HOST@""#;
    assert!(text(r#"/a "b" \ 100% $HOME @HOST@"#).unwrap().lines().any(|line| line == expected));
    assert!(text("/a\nExecStartPre=/bin/sh").is_err());
}

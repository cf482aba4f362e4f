//! Where a node's folder is.

use std::env;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, gethostname};

use crate::connection::Connection;

const SYSTEM_DIR: &str = "/var/lib/rota";

/// Where this user's `rota up` keeps its files.
pub fn own_node_dir() -> PathBuf {
    chosen_dir().or_else(personal_dir).unwrap_or_else(|| SYSTEM_DIR.into())
}

/// The node that commands talk to: the user's own while it runs, or else the box's.
pub fn node_dir() -> PathBuf {
    let system = PathBuf::from(SYSTEM_DIR);
    let is_wanted = |dir: &PathBuf| !system.exists() || Connection::open(dir).is_ok();
    chosen_dir().or_else(|| personal_dir().filter(is_wanted)).unwrap_or(system)
}

/// Whether the user's own node gets the commands that the box's would otherwise get.
pub fn hides_system_node() -> bool {
    let system = Path::new(SYSTEM_DIR);
    chosen_dir().is_none() && node_dir() != system && Connection::open(system).is_ok()
}

fn chosen_dir() -> Option<PathBuf> {
    env::var_os("ROTA_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

/// A lab's home folders are often shared, so each box has a folder of its own in there.
fn personal_dir() -> Option<PathBuf> {
    let home = env::home_dir().filter(|_| !Uid::effective().is_root())?;
    Some(home.join(".local/state/rota").join(machine_name()?))
}

/// The box's machine id, or else its host name.
pub fn machine_name() -> Option<String> {
    match std::fs::read_to_string("/etc/machine-id").unwrap_or_default().trim() {
        "" => gethostname().ok()?.into_string().ok(),
        id => Some(id.into()),
    }
}

/// For a folder whose node is not running. A user's own `rota up` would take the port of root's.
pub(crate) fn remedy(dir: &Path) -> &'static str {
    match dir == Path::new(SYSTEM_DIR) && dir.exists() {
        true => {
            "root can start it with `systemctl start rota` or `rota up`. Use another box meanwhile"
        }
        false => "start one with `rota up` or `rota service install`",
    }
}

//! What all front ends need: this user's name, their node, and a safe way to write their files.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

use nix::unistd::{Group, Uid, User};
use rota_client::Client;
use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::show::notice;

pub fn own_name() -> String {
    let user = User::from_uid(Uid::effective()).ok().flatten();
    user.map_or_else(|| Uid::effective().to_string(), |user| user.name)
}

/// Each is a user's name, or a group's after an `@`.
pub fn warn_of_strangers<'a>(entries: impl IntoIterator<Item = &'a String>) {
    let is_known = |entry: &str| match entry.strip_prefix('@') {
        Some(group) => Group::from_name(group).is_ok_and(|group| group.is_some()),
        None => User::from_name(entry).is_ok_and(|user| user.is_some()),
    };
    for entry in entries.into_iter().filter(|entry| !is_known(entry)) {
        notice(format_args!("this box knows no {entry}; a group is written like @students"));
    }
}

pub fn connect() -> Result<Client> {
    let mut client = Client::connect(rota_client::node_dir())?;
    client.on_outage = || notice("the node has stopped; waiting for it to come back");
    Ok(client)
}

/// An older file of the same name stays until the new one is whole.
pub fn save(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let write = || {
        if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let path = path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let mut draft = NamedTempFile::new_in(folder).map_err(|error| error.kind())?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|cause| Error::Unwritable { path: path.into(), cause })
}

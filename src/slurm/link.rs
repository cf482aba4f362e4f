//! `rota slurm link`.

use std::os::unix::fs::symlink;
use std::path::Path;

use rota_model::listing;

use super::COMMANDS;
use crate::error::{Error, Result};
use crate::show;

pub fn link(dir: &Path) -> Result<()> {
    let own = std::env::current_exe()?;
    let unwritable = |path: &Path| {
        let path = path.into();
        move |cause| Error::Unwritable { path, cause }
    };
    let is_ours =
        |name: &str| dir.join(name).read_link().is_ok_and(|to| to.file_name() == own.file_name());
    let names = COMMANDS.map(|(name, _)| name);
    let taken: Vec<_> = names
        .iter()
        .filter(|name| dir.join(name).symlink_metadata().is_ok() && !is_ours(name))
        .collect();
    if !taken.is_empty() {
        return Err(Error::Usage(format!(
            "{} already has {}; choose another folder",
            dir.display(),
            listing(taken)
        )));
    }
    std::fs::create_dir_all(dir).map_err(unwritable(dir))?;
    for path in names.map(|name| dir.join(name)) {
        let _ = std::fs::remove_file(&path);
        symlink(&own, &path).map_err(unwritable(&path))?;
    }
    Ok(show::line(format_args!(
        "{} now has {}. See that it is on PATH, and run this on each other box too.",
        dir.display(),
        listing(names)
    ))?)
}

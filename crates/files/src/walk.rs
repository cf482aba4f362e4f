//! What lies at and below a path, without ever leaving its top folder.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt};

use crate::wire::{Entry, Kind, Trouble};

pub(crate) fn open(top: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(top, ambient_authority())
}

/// Each folder comes before what it holds. A link is followed only where it is named. Sockets,
/// pipes and devices are left out.
pub(crate) fn walk<'a>(
    top: &'a Dir,
    name: &Path,
) -> impl Iterator<Item = Result<Entry, Trouble>> + use<'a> {
    let mut waiting = vec![(name.to_owned(), top.metadata(name))];
    std::iter::from_fn(move || {
        let (path, facts) = waiting.pop()?;
        let entry = facts.and_then(|facts| visit(top, &path, &facts, &mut waiting));
        Some(entry.map_err(Trouble::reading(&path)))
    })
    .filter_map(Result::transpose)
}

fn visit(
    top: &Dir,
    path: &Path,
    facts: &Metadata,
    waiting: &mut Vec<(PathBuf, io::Result<Metadata>)>,
) -> io::Result<Option<Entry>> {
    let kind = if facts.is_file() {
        Kind::File { bytes: facts.len(), modified: modified(facts) }
    } else if facts.is_symlink() {
        Kind::Link(top.read_link_contents(path)?.into())
    } else if facts.is_dir() {
        for inner in top.read_dir(path)? {
            let inner = inner?;
            waiting.push((path.join(inner.file_name()), inner.metadata()));
        }
        Kind::Folder
    } else {
        return Ok(None);
    };
    Ok(Some(Entry { path: path.into(), mode: facts.mode() & 0o777, kind }))
}

pub(crate) fn modified(facts: &Metadata) -> Duration {
    since_epoch(facts.mtime(), facts.mtime_nsec())
}

pub(crate) fn since_epoch(seconds: i64, nanos: i64) -> Duration {
    Duration::new(seconds.max(0).unsigned_abs(), nanos as u32)
}

/// Whether there is anything to send under this name.
pub fn check_source(top: &Path, name: &Path) -> Result<(), Trouble> {
    open(top).and_then(|top| top.metadata(name)).map(drop).map_err(Trouble::reading(name))
}

/// Gives `to` all that `from` has, as hard links. What it has already stays.
pub fn link_tree(from: &Path, to: &Path) -> Result<(), Trouble> {
    let source = open(from).map_err(Trouble::reading(from))?;
    let destination = open(to).map_err(Trouble::writing(to))?;
    for entry in walk(&source, ".".as_ref()) {
        let Entry { path, kind, .. } = entry?;
        let made = match kind {
            Kind::Folder => destination.create_dir_all(&path),
            _ => source.hard_link(&path, &destination, &path),
        };
        match made {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => made.map_err(Trouble::writing(path.as_ref()))?,
        }
    }
    Ok(())
}

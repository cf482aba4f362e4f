//! What lies at and below a path, without ever leaving its top folder.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions};

use rota_model::{OutputPattern, limits};

use crate::wire::{Entry, Kind, Trouble, short_hash};

/// A larger input is shared by the tasks on a box, and so is read-only.
pub(crate) const COPIED_BYTES: u64 = 1 << 20;
const MOST_LOOKS: usize = 20_000;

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

/// Tells a folder from one that was moved to its place, whose files show no change.
pub(crate) fn fingerprint(top: &Dir, folder: &Path) -> Option<u64> {
    let folder: PathBuf = Path::new(".").join(folder).components().collect();
    Some(
        short_hash(folder.as_os_str()) ^ top.metadata(&folder).ok().filter(Metadata::is_dir)?.ino(),
    )
}

/// Of the folders that these outputs could go to. None if there is too much to look at.
pub fn survey<'a>(
    top: &Path,
    outputs: impl Iterator<Item = &'a OutputPattern>,
) -> Option<Vec<u64>> {
    let (top, mut folders, mut looks) = (open(top).ok()?, BTreeSet::new(), 0..MOST_LOOKS);
    for output in outputs {
        let fixed = output.bytes().split(|byte| *byte == b'%').next().unwrap_or_default();
        let (parent, stem) =
            fixed.split_at(fixed.iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1));
        let parent = Path::new(".").join(OsStr::from_bytes(parent));
        folders.extend(parent.ancestors().filter_map(|folder| fingerprint(&top, folder)));
        let names: Vec<_> = match fixed == output.bytes() {
            true => vec![output.as_path().into()],
            false => {
                let entries = top.read_dir(&parent).into_iter().flatten().flatten();
                let alike = entries.filter(|it| {
                    it.file_name().as_bytes().starts_with(stem)
                        && it.file_type().is_ok_and(|it| !it.is_file())
                });
                alike.map(|it| parent.join(it.file_name())).collect()
            }
        };
        for entry in names.iter().flat_map(|name| walk(&top, name)).flatten() {
            looks.next()?;
            folders.extend(
                matches!(entry.kind, Kind::Folder)
                    .then(|| fingerprint(&top, entry.path.as_ref()))
                    .flatten(),
            );
        }
    }
    (folders.len() <= limits::SURVEYED_FOLDERS).then(|| folders.into_iter().collect())
}

/// Gives `to` all that `from` has: its own copy of a small file, and a hard link to a large one.
/// What it has already stays.
pub fn link_tree(from: &Path, to: &Path) -> Result<(), Trouble> {
    let source = open(from).map_err(Trouble::reading(from))?;
    let destination = open(to).map_err(Trouble::writing(to))?;
    for entry in walk(&source, ".".as_ref()) {
        let Entry { path, kind, .. } = entry?;
        let made = match kind {
            Kind::Folder => destination.create_dir_all(&path),
            Kind::File { bytes, .. } if bytes <= COPIED_BYTES => {
                copy(&source, &destination, path.as_ref())
            }
            _ => source.hard_link(&path, &destination, &path),
        };
        match made {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => made.map_err(Trouble::writing(path.as_ref()))?,
        }
    }
    Ok(())
}

fn copy(source: &Dir, destination: &Dir, path: &Path) -> io::Result<()> {
    let mut original = source.open(path)?.into_std();
    let mut copy =
        destination.open_with(path, OpenOptions::new().write(true).create_new(true))?.into_std();
    io::copy(&mut original, &mut copy)?;
    let facts = original.metadata()?;
    copy.set_modified(facts.modified()?).and_then(|()| copy.set_permissions(facts.permissions()))
}

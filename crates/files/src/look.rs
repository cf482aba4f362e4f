//! What tells a folder from its copies.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use procfs::process::Process;
use rota_model::{BootId, Folder, Volume};
use rustix::fs::{major, minor};

const SHARED_FILE_SYSTEMS: &str = "9p afs beegfs ceph cifs fuse.ceph-fuse fuse.glusterfs \
    fuse.juicefs fuse.mfs fuse.sshfs gpfs lustre nfs nfs4 smb3 virtiofs";
/// What the kernel's NFS server is exporting, a folder at the start of each line.
const EXPORTS: &str = "/var/lib/nfs/etab";

/// This process's boot, and its mount namespace.
pub fn viewpoint() -> io::Result<(BootId, u64)> {
    Ok((boot_id()?, fs::metadata("/proc/self/ns/mnt")?.ino()))
}

pub fn boot_id() -> io::Result<BootId> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    u128::from_str_radix(&text.trim().replace('-', ""), 16).map(BootId).map_err(io::Error::other)
}

pub fn look_at(path: &Path) -> io::Result<Folder> {
    let (facts, seen_from) = (fs::metadata(path)?, viewpoint()?);
    let volume = match remote_address(path, facts.dev()) {
        Some(address) => {
            // Opening it makes NFS ask the server.
            let _ = fs::File::open(path);
            Volume::Remote { address }
        }
        None => {
            Volume::Local { boot: seen_from.0, device: facts.dev(), is_exported: is_exported(path) }
        }
    };
    let born_at = facts.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(Folder {
        volume,
        seen_from,
        inode: facts.ino(),
        changed_at: fs::metadata(path)?.ctime(),
        born_at: born_at.map(|time| time.as_nanos() as u64).filter(|time| *time > 0),
    })
}

fn remote_address(path: &Path, device: u64) -> Option<OsString> {
    // A disk has a major number, which spares most submits the list of mounts.
    let number = (major(device) == 0).then(|| format!("0:{}", minor(device)))?;
    let (path, mounts) = (path.canonicalize().ok()?, Process::myself().ok()?.mountinfo().ok()?);
    let mount =
        mounts.into_iter().rfind(|it| it.majmin == number && path.starts_with(&it.mount_point))?;
    SHARED_FILE_SYSTEMS.split(' ').find(|kind| *kind == mount.fs_type)?;
    let top = Path::new(&mount.mount_source?).join(mount.root.trim_start_matches('/'));
    let address = top.join(path.strip_prefix(&mount.mount_point).ok()?);
    Some(address.components().collect::<std::path::PathBuf>().into())
}

/// By device, since exports are often bind mounts.
fn is_exported(path: &Path) -> bool {
    let device = |path: &Path| fs::metadata(path).map(|facts| facts.dev()).ok();
    let exports = fs::read_to_string(EXPORTS).unwrap_or_default();
    let mut tops = exports.lines().filter_map(|line| line.split_whitespace().next()).map(Path::new);
    tops.any(|top| path.starts_with(top) || device(top) == device(path))
}

//! Whether two boxes see the same folder under one path, or only copies of it.
//!
//! Nothing is written to find out. What cannot be shown to be the same is taken for a copy.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::BootId;

/// A folder, as one box sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder {
    pub volume: Volume,
    /// Who looked: a boot, and a mount namespace.
    pub seen_from: (BootId, u64),
    pub inode: u64,
    /// In seconds.
    pub changed_at: i64,
    /// In nanoseconds, where the file system tells.
    pub born_at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Volume {
    /// Boxes that were cloned from one image agree in all but `boot`.
    Local { boot: BootId, device: u64, is_exported: bool },
    /// The server's name for the folder, like `nas:/home/ana`.
    Remote { address: OsString },
}

impl Folder {
    /// `later` is a later look, from another box.
    pub fn is(&self, later: &Self) -> bool {
        let is_twin = self.inode == later.inode
            && self.changed_at <= later.changed_at
            && self.born_at.zip(later.born_at).is_none_or(|(ours, theirs)| ours == theirs);
        match (&self.volume, &later.volume) {
            (Volume::Local { boot, device, .. }, Volume::Local { boot: b, device: d, .. }) => {
                (boot, device, self.inode) == (b, d, later.inode)
            }
            // Not every protocol has inode numbers, and one server may go by several names.
            (Volume::Remote { address }, Volume::Remote { address: other }) => {
                address == other || is_twin
            }
            _ => is_twin,
        }
    }

    /// Whether its path may mean something else to another process on the box that saw it, as in
    /// a container. Otherwise a folder that was made anew there is still the one that is meant.
    pub fn may_differ_for(&self, (boot, namespace): (BootId, u64)) -> bool {
        self.seen_from.0 == boot && self.seen_from.1 != namespace
    }

    /// The one running kernel that can see it, if no other can.
    pub fn kernel(&self) -> Option<BootId> {
        match self.volume {
            Volume::Local { boot, is_exported: false, .. } => Some(boot),
            _ => None,
        }
    }
}

#[test]
fn a_share_is_the_same_from_its_server_and_its_clients_and_no_clone_is() {
    let folder = |volume, inode, changed_at| Folder {
        volume,
        seen_from: (BootId(1), 1),
        inode,
        changed_at,
        born_at: None,
    };
    let local = |boot| Volume::Local { boot: BootId(boot), device: 8, is_exported: true };
    let remote = |address: &str| Volume::Remote { address: address.into() };
    let (on_server, on_client) = (folder(local(1), 70, 100), folder(remote("nas:/ana"), 70, 100));

    assert!(on_server.is(&on_client) && on_client.is(&on_server));
    assert!(on_client.is(&folder(remote("10.0.0.1:/ana"), 70, 150)));
    assert!(on_client.is(&folder(remote("nas:/ana"), 3, 100)));

    assert!(!on_server.is(&folder(local(2), 70, 100)), "a cloned disk");
    assert!(!on_client.is(&folder(local(2), 71, 100)), "a copy");
    assert!(!on_client.is(&folder(local(2), 70, 99)), "an older image");
    assert!(!on_client.is(&folder(remote("backup:/ana"), 71, 100)));
}

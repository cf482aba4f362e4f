use std::ffi::CString;
use std::io;

use nix::sys::prctl;
use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};
use serde::{Deserialize, Serialize};

/// A user's numbers on this box. Other boxes may know the same name by other numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Account {
    /// Blocks for as long as the box's directory service does.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        let Some(user) = User::from_name(name)? else { return Ok(None) };
        let groups = getgrouplist(&CString::new(name)?, user.gid)?;
        let groups = groups.into_iter().map(Gid::as_raw).collect();
        Ok(Some(Self { uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups }))
    }

    /// Gives up root for good.
    pub(crate) fn assume(&self) -> io::Result<()> {
        setgroups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        setgid(Gid::from_raw(self.gid))?;
        setuid(Uid::from_raw(self.uid))?;
        // It still has files of root's open, and `fs.suid_dumpable` may let the user trace it.
        Ok(prctl::set_dumpable(false)?)
    }
}

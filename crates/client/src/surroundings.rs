use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::sys::stat::{Mode, umask};
use rota_model::Blob;

/// What a job inherits from the process that submits it.
#[derive(Debug)]
pub struct Surroundings {
    pub workdir: OsString,
    pub umask: u32,
    pub environment: Blob,
}

impl Surroundings {
    /// Fails if the working directory has been removed.
    pub fn capture() -> io::Result<Self> {
        let mask = umask(Mode::all());
        umask(mask);
        let mut environment = Vec::new();
        for (name, value) in std::env::vars_os() {
            environment.extend([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat());
        }
        let workdir = std::env::current_dir()?.into();
        Ok(Self { workdir, umask: mask.bits(), environment: environment.into() })
    }
}

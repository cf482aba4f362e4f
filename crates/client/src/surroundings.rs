use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use nix::sys::resource::getrlimit;
use nix::sys::stat::{Mode, umask};
use rota_format::ULIMITS;
use rota_model::{Blob, Environment, THREAD_VARIABLES};

/// What a job inherits from the process that submits it.
#[derive(Debug)]
pub struct Surroundings {
    pub workdir: OsString,
    pub umask: u32,
    pub variables: BTreeMap<OsString, OsString>,
    ulimits: Vec<(u64, u64)>,
}

impl Surroundings {
    /// Fails if the working directory has been removed.
    pub fn capture() -> io::Result<Self> {
        // Reading it changes it for a moment, which another thread must not see.
        static MASK: LazyLock<Mode> = LazyLock::new(|| {
            let mask = umask(Mode::all());
            umask(mask);
            mask
        });
        // A job that submits a job must not pass its own number of threads on.
        let own_cpus = env::var_os("ROTA_CPUS");
        let is_rotas = |(name, value): &(OsString, OsString)| {
            THREAD_VARIABLES.iter().any(|known| name == known) && Some(value) == own_cpus.as_ref()
        };
        let variables = env::vars_os().filter(|variable| !is_rotas(variable)).collect();
        let ulimits = ULIMITS.into_iter().map(getrlimit).collect::<Result<_, _>>()?;
        Ok(Self { workdir: env::current_dir()?.into(), umask: MASK.bits(), variables, ulimits })
    }

    pub fn environment(&self) -> Environment {
        Environment { variables: entries(&self.variables), ulimits: self.ulimits.clone() }
    }
}

/// As an `Environment` has them.
pub fn entries(
    variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
) -> Blob {
    let mut bytes = Vec::new();
    for (name, value) in variables {
        [name.as_ref().as_bytes(), b"=", value.as_ref().as_bytes(), b"\0"]
            .iter()
            .for_each(|part| bytes.extend_from_slice(part));
    }
    bytes.into()
}

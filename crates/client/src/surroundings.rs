use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::sys::resource::getrlimit;
use nix::sys::stat::{Mode, umask};
use rota_format::ULIMITS;
use rota_model::{Environment, THREAD_VARIABLES};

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
        let mask = umask(Mode::all());
        umask(mask);
        // A job that submits a job must not pass its own number of threads on.
        let own_cpus = env::var_os("ROTA_CPUS");
        let is_rotas = |(name, value): &(OsString, OsString)| {
            THREAD_VARIABLES.iter().any(|known| name == known) && Some(value) == own_cpus.as_ref()
        };
        let variables = env::vars_os().filter(|variable| !is_rotas(variable)).collect();
        let ulimits = ULIMITS.into_iter().map(getrlimit).collect::<Result<_, _>>()?;
        Ok(Self { workdir: env::current_dir()?.into(), umask: mask.bits(), variables, ulimits })
    }

    pub fn environment(&self) -> Environment {
        let entries = self
            .variables
            .iter()
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        Environment {
            variables: entries.collect::<Vec<_>>().concat().into(),
            ulimits: self.ulimits.clone(),
        }
    }
}

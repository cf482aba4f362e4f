//! Files that a user names, or standard input.

use std::io::{self};
use std::path::Path;

use rota_model::{Policy, PolicyError, When, limits};

use crate::error::{Error, Result};
use crate::show::notice;
use std::fs::File;
use std::io::Read;

/// Reads a file, or standard input for `-`. Stops one byte past `limit`, which shows it exceeded.
pub fn read_input(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_policy(path: &Path) -> Result<Policy> {
    let unreadable = |cause, hint| Error::Unreadable { path: path.into(), cause, hint };
    let bad = |cause| Error::Policy { path: path.into(), cause };
    let bytes = read_input(path, limits::POLICY_BYTES).map_err(|cause| unreadable(cause, ""))?;
    if bytes.len() > limits::POLICY_BYTES {
        return Err(bad(PolicyError::TooLarge));
    }
    let text =
        io::read_to_string(&bytes[..]).map_err(|cause| unreadable(cause, "; save it as UTF-8"))?;
    let policy = Policy::try_from(text).map_err(bad)?;
    warn_of_hidden_class(&policy);
    Ok(policy)
}

pub fn warn_of_hidden_class(policy: &Policy) {
    let mut classes = policy.classes.iter().skip_while(|class| class.when != When::default());
    if let (Some(all), Some(next)) = (classes.next(), classes.find(|class| !class.when.named)) {
        let (all, next) = (&all.name, &next.name);
        notice(format_args!(
            "the class {all} matches every job, so {next} below it gets only those that name it"
        ));
    }
}

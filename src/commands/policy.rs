use std::io::{self, Write};
use std::path::Path;

use rota_model::api::Reading;
use rota_model::units::format_duration;
use rota_model::{Policy, PolicyError, limits};

use super::{connect, read_input};
use crate::error::{Error, Result};
use crate::show::{notice, plain_lines};

pub fn apply(path: &Path) -> Result<()> {
    let unreadable = |cause, hint| Error::Unreadable { path: path.into(), cause, hint };
    let bad = |cause| Error::Policy { path: path.into(), cause };
    let bytes = read_input(path, limits::POLICY_BYTES).map_err(|cause| unreadable(cause, ""))?;
    if bytes.len() > limits::POLICY_BYTES {
        return Err(bad(PolicyError::TooLarge));
    }
    let text =
        io::read_to_string(&bytes[..]).map_err(|cause| unreadable(cause, "; save it as UTF-8"))?;
    let policy = Policy::try_from(text).map_err(bad)?;
    let mut client = connect()?;
    let before = client.policy()?.value;
    let dropped = before.licenses.keys().filter(|name| !policy.licenses.contains_key(*name));
    let dropped: Vec<String> = dropped.map(ToString::to_string).collect();
    client.set_policy(policy)?;
    if !dropped.is_empty() {
        notice(format_args!(
            "the policy no longer has {}; jobs that need it wait",
            dropped.join(", ")
        ));
    }
    Ok(())
}

/// The text as it was applied, or else the defaults, to start one from.
pub fn text(policy: &Reading<Policy>, out: &mut dyn Write) -> io::Result<()> {
    let policy = &policy.value;
    if !policy.source().trim().is_empty() {
        return writeln!(out, "{}", plain_lines(policy.source().trim_end()));
    }
    writeln!(out, "admins = []  # besides root: user names, or \"@group\"")?;
    writeln!(out, "node_lease = \"{}\"", format_duration(policy.node_lease))?;
    writeln!(out, "kill_grace = \"{}\"", format_duration(policy.kill_grace))?;
    writeln!(out, "\n# [voters]\n# prefer = [\"server\"]\n# bar = [\"laptop\"]")?;
    writeln!(out, "\n# [licenses.matlab]\n# total = 4")
}

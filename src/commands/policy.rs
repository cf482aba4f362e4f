use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use rota_model::api::Reading;
use rota_model::units::format_duration;
use rota_model::{Policy, PolicyError, When, limits};

use super::{connect, read_input};
use crate::error::{Error, Result};
use crate::show::{self, line, notice, plain_lines};

pub fn read(path: &Path) -> Result<Policy> {
    let unreadable = |cause, hint| Error::Unreadable { path: path.into(), cause, hint };
    let bad = |cause| Error::Policy { path: path.into(), cause };
    let bytes = read_input(path, limits::POLICY_BYTES).map_err(|cause| unreadable(cause, ""))?;
    if bytes.len() > limits::POLICY_BYTES {
        return Err(bad(PolicyError::TooLarge));
    }
    let text =
        io::read_to_string(&bytes[..]).map_err(|cause| unreadable(cause, "; save it as UTF-8"))?;
    let policy = Policy::try_from(text).map_err(bad)?;
    let mut classes = policy.classes.iter().skip_while(|class| class.when != When::default());
    if let (Some(all), Some(next)) = (classes.next(), classes.find(|class| !class.when.named)) {
        let (all, next) = (&all.name, &next.name);
        notice(format_args!(
            "the class {all} matches every job, so {next} below it gets only those that name it"
        ));
    }
    Ok(policy)
}

pub fn check(path: &Path) -> Result<()> {
    read(path)?;
    Ok(line(format_args!("{} is a valid policy.", path.display()))?)
}

pub fn apply(path: &Path, is_rehearsal: bool) -> Result<()> {
    let (policy, mut client) = (read(path)?, connect()?);
    let (before, after) = (client.policy()?.value.settings(), policy.settings());
    let members = client.status()?.value.nodes;
    let strangers =
        policy.nodes.keys().filter(|name| !members.iter().any(|node| name.is(&node.name)));
    strangers.for_each(|name| notice(format_args!("the cluster has no node {name} so far")));
    let effects = client.set_policy(policy, is_rehearsal)?;
    for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        match (before.get(key), after.get(key)) {
            (Some(old), Some(new)) if old != new => {
                line(format_args!("changed {key} from {old} to {new}"))?
            }
            (None, Some(new)) => line(format_args!("added   {key} = {new}"))?,
            (Some(old), None) => line(format_args!("removed {key} = {old}"))?,
            _ => {}
        }
    }
    if before == after {
        line("No setting changes.")?;
    }
    show::effects(&effects)?;
    if is_rehearsal {
        line("Nothing was applied.")?;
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
    writeln!(out, "promise_after = \"{}\"", format_duration(policy.promise_after))?;
    writeln!(out, "share.half_life = \"{}\"", format_duration(policy.half_life))?;
    writeln!(out, "\n# [voters]\n# prefer = [\"server\"]\n# bar = [\"laptop\"]")?;
    writeln!(out, "\n# [licenses.matlab]\n# total = 4")
}

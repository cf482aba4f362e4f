use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};

use rota_client::ClientError;
use rota_model::api::{Effects, Failure, Reading};
use rota_model::units::format_duration;
use rota_model::{Amendment, NodeView, Policy, Release, Status, listing};

use super::connect;
use crate::cli::PolicyCommand;
use crate::error::{Error, Result};
use crate::input::{read_policy, warn_of_hidden_class};
use crate::own::warn_of_strangers;
use crate::show::{self, line, notice, plain_lines};

pub fn policy(command: PolicyCommand) -> Result<()> {
    match command {
        PolicyCommand::Set { settings, dry_run } => {
            amend(&Vec::from_iter(settings.into_iter().map(Amendment::Set)), dry_run)
        }
        PolicyCommand::Unset { keys, dry_run } => {
            amend(&Vec::from_iter(keys.into_iter().map(Amendment::Unset)), dry_run)
        }
        PolicyCommand::Add { file, dry_run } => {
            amend(&[Amendment::Add(read_policy(&file)?.into())], dry_run)
        }
        PolicyCommand::Apply { file, dry_run } => {
            let (new, mut client) = (read_policy(&file)?, connect()?);
            let (old, status) = (client.policy()?.value, client.status()?.value);
            if !dry_run {
                confirm_losses(&old, &new)?;
            }
            let effects = client.set_policy(new.clone(), dry_run)?;
            Ok(tell_changes([&old, &new], &status, &effects, dry_run)?)
        }
        PolicyCommand::Check { file } => {
            read_policy(&file)?;
            Ok(line(format_args!("{} is a valid policy.", file.display()))?)
        }
        PolicyCommand::Show(form) => {
            Ok(show::reading(&connect()?.policy()?, &form, text, show::json::policy)?)
        }
    }
}

/// A person who applies an example may not know that it replaces all. A script is only told.
fn confirm_losses(old: &Policy, new: &Policy) -> Result<()> {
    let kept = new.settings();
    let lost = Vec::from_iter(old.settings().into_keys().filter(|key| !kept.contains_key(key)));
    if lost.is_empty() {
        return Ok(());
    }
    notice(format_args!("this removes {}; `rota policy add` would keep them", listing(lost)));
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(());
    }
    write!(io::stderr(), "Replace the whole policy? [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Usage("nothing was applied".into())),
    }
}

/// Starts over if somebody else changes the policy meanwhile.
fn amend(amendments: &[Amendment], is_rehearsal: bool) -> Result<()> {
    let mut client = connect()?;
    let (mut old, status) = (client.policy()?.value, client.status()?.value);
    // A node hangs up on a request that it does not know.
    let is_ours = |node: &NodeView| node.version == Release::default().name;
    if status.nodes.iter().any(|node| node.name == status.node && !is_ours(node)) {
        return Err(Error::Usage(
            "this box's node runs another rota; restart it with this one".into(),
        ));
    }
    loop {
        let new = old.amended(amendments);
        let new = new.map_err(|cause| Error::Policy { path: "the policy".into(), cause })?;
        match client.amend_policy(&old, new.clone(), is_rehearsal) {
            Ok(effects) => {
                warn_of_hidden_class(&new);
                return Ok(tell_changes([&old, &new], &status, &effects, is_rehearsal)?);
            }
            Err(error @ ClientError::Failed(Failure::Refused(_))) => {
                if std::mem::replace(&mut old, client.policy()?.value) == old {
                    return Err(error.into());
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn warn_of_slips([old, new]: [&Policy; 2], status: &Status) {
    for name in new.nodes.keys().filter(|name| !status.nodes.iter().any(|it| name.is(&it.name))) {
        notice(format_args!("the cluster has no node {name} so far"));
    }
    warn_of_strangers(new.admins.iter().filter(|admin| !old.admins.contains(*admin)));
    for admin in old.admins.iter().filter(|admin| !new.admins.contains(*admin)) {
        notice(format_args!(
            "this takes {admin} off `admins`; `rota policy set admins+=NAME` adds one"
        ));
    }
    for name in new.licenses.keys().filter(|name| !old.licenses.contains_key(*name)) {
        if let Some(alike) = old
            .licenses
            .keys()
            .find(|it| it.len() > 3 && strsim::damerau_levenshtein(it, name) == 1)
        {
            notice(format_args!("{name} is a new license, and not the same as {alike}"));
        }
    }
}

fn tell_changes(
    policies: [&Policy; 2],
    status: &Status,
    effects: &Effects,
    is_rehearsal: bool,
) -> io::Result<()> {
    warn_of_slips(policies, status);
    let [before, after] = policies.map(Policy::settings);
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
    show::effects(effects)?;
    if is_rehearsal {
        line("Nothing was applied.")?;
    }
    Ok(())
}

/// The text as it was applied, or else the defaults, to start one from.
fn text(policy: &Reading<Policy>, out: &mut dyn Write) -> io::Result<()> {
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

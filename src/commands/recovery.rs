//! `rota backup`, `rota restore` and `rota recover`.

use std::fs::{self};
use std::path::Path;

use rota_client::ClientError;
use rota_model::api::Restored;

use super::connect;
use crate::error::{Error, Result};
use crate::own::save;
use crate::show::{self, line};

const CONSEQUENCES: &str = "\
A recovery makes a new cluster of this node alone:
  - Whatever the others acknowledged after this node last heard from them is lost.
  - Every unfinished job is held. One that ran on another box may have ended there, or still be
    running, so check before you `rota release` it.
  - Job ids jump ahead, and the other boxes must join again with a new invitation.";

pub fn back_up(path: &Path) -> Result<()> {
    let mut client = connect()?;
    show::warn_if_stale(&client.policy()?);
    let (contents, missing) = client.back_up()?;
    save(path, &contents, 0o600)?;
    show::warn_if_missing(missing);
    Ok(())
}

pub fn restore(path: &Path) -> Result<()> {
    let contents =
        fs::read(path).map_err(|cause| Error::Unreadable { path: path.into(), cause, hint: "" })?;
    let Restored { held, finished, known } = connect()?.restore(&contents)?;
    line(format_args!(
        "Restored the policy, and added jobs: {held} unfinished, {finished} finished."
    ))?;
    if known > 0 {
        line(format_args!("The cluster had {known} more already, and they stay as they are."))?;
    }
    if held > 0 {
        line(
            "The unfinished jobs are held until `rota release`; some may have run since the backup.",
        )?;
    }
    Ok(())
}

pub fn recover(is_confirmed: bool) -> Result<()> {
    let unconfirmed =
        || Error::Usage("nothing was done; to go ahead, run `rota recover --yes`".into());
    let mut client = match connect() {
        Err(Error::Client(ClientError::NoNode(dir))) => {
            line(format_args!(
                "No node is running in {}, so the others were not asked.\n",
                dir.display()
            ))?;
            line(CONSEQUENCES)?;
            is_confirmed.then_some(()).ok_or_else(unconfirmed)?;
            rota_node::recover_stopped(&dir)?;
            return Ok(line("\nThe next `rota up` completes the recovery.")?);
        }
        client => client?,
    };
    let status = client.status()?;
    if let Some(no_quorum) = &status.stale {
        let changed_at = crate::time::local_time(status.value.changed_at);
        line(format_args!("Right now {no_quorum}. That would lose nothing."))?;
        line(format_args!(
            "This node's last change is from {changed_at}. Recover on the survivor with the latest.\n"
        ))?;
        line(CONSEQUENCES)?;
        is_confirmed.then_some(()).ok_or_else(unconfirmed)?;
    }
    if !is_confirmed {
        return Ok(line("The cluster has a quorum, so there is nothing to recover from.")?);
    }
    client.recover()?;
    let name = client.status()?.value.node;
    Ok(line(format_args!("\n{name} is a new cluster. `rota jobs` lists the held jobs."))?)
}

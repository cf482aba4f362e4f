use std::process::ExitCode;

use rota_model::{JobState, Target};

use crate::error::Result;
use crate::own::connect;
use crate::progress::follow;

pub fn wait(targets: &[Target]) -> Result {
    let mut client = connect()?;
    // A typing mistake in the last id should not show only hours later.
    if let Some(highest) = targets[1..].iter().max_by_key(|target| target.id) {
        client.job(*highest)?;
    }
    let mut all_completed = true;
    for &target in targets {
        all_completed &= follow(&mut client, target)?.state == JobState::Completed;
    }
    Ok(if all_completed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rota_client::ClientError;
use rota_model::api::{Failure, Verb};
use rota_model::{Changes, Target};

use super::connect;
use crate::cli::Edit;
use crate::error::{Error, Result};
use crate::show::notice;
use crate::show::story::story;

/// Most jobs are gone within this time, and then the next command shows them as cancelled.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

pub fn control(verb: Verb, targets: Vec<Target>) -> Result<()> {
    let mut client = connect()?;
    let unchanged = client.control(verb, targets.clone()).inspect_err(|error| {
        if verb == Verb::Cancel
            && matches!(error, ClientError::Failed(Failure::NoQuorum(_) | Failure::Unknown(_)))
        {
            notice("`rota cancel --here` stops a job on this box without a quorum");
        }
    });
    for target in unchanged? {
        let why = match verb {
            Verb::Cancel => "had already ended",
            Verb::Hold | Verb::Release => "was not held",
            Verb::Suspend | Verb::Requeue => "was not running",
            Verb::Resume => "was not suspended by hand",
        };
        notice(format_args!("job {target} {why}"));
    }
    if verb == Verb::Cancel {
        let (ended, ends) = mpsc::channel();
        thread::spawn(move || {
            ended.send(targets.iter().all(|target| client.wait(*target, |_| {}).is_ok()))
        });
        if ends.recv_timeout(CANCEL_WAIT).is_err() {
            notice("cancelled; some processes are still stopping, and `rota wait` waits for them");
        }
    }
    Ok(())
}

pub fn edit(Edit { target, needs, throttle }: Edit) -> Result<()> {
    let throttle = throttle.map(|most| (most > 0).then_some(most));
    let changes = Changes { throttle, ..needs.into() };
    if changes == Changes::default() {
        return Err(Error::Usage(
            "say what to change, like --time 2h; see `rota edit --help`".into(),
        ));
    }
    if target.index.is_some() {
        return Err(Error::Usage(format!(
            "an array's tasks are all alike; edit job {}",
            target.id
        )));
    }
    let mut client = connect()?;
    let promise = client.job(target)?.value.promise;
    client.edit(target.id, changes)?;
    let job = client.job(target)?.value;
    let voided = job.detail.as_ref().and_then(|detail| detail.voided.as_ref());
    if voided.is_some_and(|voided| Some(voided.promise) == promise) {
        notice(story(&job));
    }
    Ok(())
}

use std::io;

use rota_model::{JobState, JobView, Target};

use super::connect;
use crate::error::Result;
use crate::show::{self, notice};

pub fn logs(target: Target, follow: bool, stderr: bool) -> Result<()> {
    let mut client = connect()?;
    let job = client.job(target)?.value;
    if job.attempts == 0 || (job.state == JobState::Failed && show::jobs::error(&job).is_some()) {
        notice(show::jobs::story(&job));
    }
    let mut stdout = io::stdout().lock();
    let Some(array) = job.detail.as_ref().and_then(|detail| detail.array.as_ref()) else {
        return Ok(client.logs(target, stderr, follow, &mut stdout)?);
    };
    if has_file_per_task(&job, stderr) {
        for index in array.indexes() {
            client.logs(
                Target { id: target.id, index: Some(index) },
                stderr,
                follow,
                &mut stdout,
            )?;
        }
        return Ok(());
    }
    Ok(client.logs(target, stderr, follow, &mut stdout)?)
}

fn has_file_per_task(job: &JobView, stderr: bool) -> bool {
    let file = show::jobs::private(job).and_then(|private| private.io.file(stderr));
    file.is_some_and(|file| file.is_per_task())
}

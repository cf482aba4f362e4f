use std::io;
use std::process::ExitCode;

use rota_client::ClientError;
use rota_model::api::Failure;
use rota_model::{JobState, OutputPattern, Target};

use super::connect;
use crate::error::{Error, Result};
use crate::show::{self, notice};

pub fn logs(target: Target, follow: bool, stderr: bool) -> Result {
    let mut client = connect()?;
    let job = client.job(target)?.value;
    if job.attempts == 0 || (job.state == JobState::Failed && show::jobs::error(&job).is_some()) {
        notice(show::story::story(&job));
    }
    let mut stdout = io::stdout().lock();
    let mut detail = job.detail.as_deref().cloned();
    let file = show::jobs::private(&job).and_then(|private| private.io.file(stderr));
    let is_per_task = file.is_some_and(OutputPattern::is_per_task);
    if follow && !is_per_task && file.is_some_and(OutputPattern::is_per_node) {
        // Which nodes write is known only at the end.
        detail = client.wait(target, |_| {})?.detail.map(|detail| *detail);
    }
    let is_split = is_per_task || file.is_some_and(OutputPattern::is_per_node);
    let writers = detail.filter(|_| is_split).and_then(|detail| {
        if follow && is_per_task && !job.state.is_final() { detail.array } else { detail.writers }
    });
    let Some(writers) = writers else {
        client.logs(target, stderr, follow, &mut stdout)?;
        return Ok(ExitCode::SUCCESS);
    };
    let mut code = ExitCode::SUCCESS;
    for index in writers.indexes() {
        match client.logs(Target { id: target.id, index: Some(index) }, stderr, follow, &mut stdout)
        {
            // One missing file must not hide the others.
            Err(error @ ClientError::Failed(Failure::Unavailable(_))) => {
                notice(&error);
                code = Error::from(error).exit_code();
            }
            printed => printed?,
        }
    }
    Ok(code)
}

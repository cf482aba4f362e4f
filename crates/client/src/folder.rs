//! The folder of a submit.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use rota_model::api::Failure;
use rota_model::{Io, JobSpec, OutputPattern};

use crate::ClientError;

/// The last step before a submit, once the job's folder and files are settled.
pub fn settle_folder(spec: &mut JobSpec) -> Result<(), ClientError> {
    let workdir = Path::new(&spec.workdir);
    spec.folder = rota_files::look_at(workdir).ok().map(Box::new);
    let Some(luggage) = &mut spec.luggage else { return Ok(()) };
    let logs = match &mut spec.io {
        Io::Files { output, error } => error.iter_mut().chain([output]).collect(),
        Io::Attached => Vec::new(),
    };
    let paths = luggage.inputs.iter_mut().chain(&mut luggage.outputs).chain(logs);
    paths.for_each(|path| path.make_relative_to(workdir));
    luggage.check(&spec.io).map_err(Failure::from)?;
    // What an earlier job makes is not there yet.
    let is_due =
        |input: &&OutputPattern| spec.after.list.is_empty() && !input.bytes().contains(&b'%');
    for input in luggage.inputs.iter().filter(is_due) {
        rota_files::check_source(workdir, input.as_path())?;
    }
    luggage.folders = rota_files::survey(workdir, luggage.returning(&spec.io));
    luggage.packed_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    // Files are stamped by a clock that lags by up to a tick, and a change just after the submit
    // must count as one.
    let has_passed = || {
        clock_gettime(ClockId::CLOCK_REALTIME_COARSE)
            .is_ok_and(|now| Duration::from(now) > luggage.packed_at)
    };
    (0..20).take_while(|_| !has_passed()).for_each(|_| sleep(Duration::from_millis(1)));
    Ok(())
}

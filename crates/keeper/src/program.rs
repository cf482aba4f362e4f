//! Which program a task runs, and with which arguments.

use std::ffi::{CString, OsStr};
use std::fs::{self};
use std::io::{self};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use rota_model::interpreter;

use crate::environment::c_string;
use crate::launch::LaunchError;
use crate::{Assignment, work};

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

pub(crate) fn find_program(
    arguments: &[CString],
    environment: &[CString],
) -> Result<PathBuf, LaunchError> {
    let name = arguments.first().map_or(&[][..], CString::as_bytes);
    let program = Path::new(OsStr::from_bytes(name));
    if name.contains(&b'/') {
        return Ok(program.into());
    }
    let mut entries = environment.iter().map(|entry| entry.as_bytes());
    let path = entries.find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or(DEFAULT_PATH);
    let mut places = std::env::split_paths(OsStr::from_bytes(path)).map(|dir| dir.join(program));
    let is_program = |file: &PathBuf| access(file, AccessFlags::X_OK).is_ok() && file.is_file();
    places.find(is_program).map(|file| Path::new(".").join(file)).ok_or_else(|| {
        let cause = io::Error::new(io::ErrorKind::NotFound, "it is not in the job's PATH");
        LaunchError::of("run", program)(cause)
    })
}

/// The kernel's words for the two commonest mistakes point away from them.
pub(crate) fn explain(program: &Path, errno: Errno) -> io::Error {
    let error = io::Error::from(errno);
    let hint = match (errno, fs::metadata(program)) {
        (Errno::ENOENT, Ok(_)) => {
            "its interpreter is missing; check its #! line, and that it has Unix line endings"
        }
        (Errno::EACCES, Ok(file)) if file.is_file() && file.mode() & 0o111 == 0 => {
            "it is not executable; `chmod +x` it, or submit it as a script, without `--`"
        }
        _ => return error,
    };
    io::Error::new(error.kind(), hint)
}

/// rota reads the `#!` line itself, so a script runs from a disk that is mounted `noexec`, and a
/// missing interpreter is named.
pub(crate) fn arguments(assignment: &Assignment) -> Vec<CString> {
    let script_path = work::path(&assignment.node_dir, assignment.grant, work::SCRIPT);
    let mut words: Vec<&OsStr> = assignment.spec.command.iter().map(AsRef::as_ref).collect();
    if let Some(script) = &assignment.script {
        let interpreter = interpreter(script).unwrap_or_else(|| vec!["bash".as_ref()]);
        words.splice(..1, interpreter.into_iter().chain([script_path.as_os_str()]));
    }
    words.into_iter().map(|word| c_string(word.as_bytes())).collect()
}

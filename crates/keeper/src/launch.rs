//! Starts tasks and steps. Runs as the user, so a path that the user gave reaches nothing that they could not.

use std::ffi::{CStr, CString};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::libc::O_APPEND;
use nix::spawn::posix_spawn;
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use rota_model::session::Step;
use rota_model::{Exit, Io, OutputPattern, TaskNames};

use crate::ends::Stdio;
use crate::environment::{FileSize, Variables, adopt_ulimits, c_string, task_variables, variable};
use crate::program::{arguments, explain, find_program};
use crate::streams::Streams;
use crate::{Assignment, work};

const LAST_WORDS_BYTES: u64 = 64 << 10;
pub(crate) struct Launcher<'a> {
    assignment: &'a Assignment,
    variables: Variables<'a>,
    /// An attached job's.
    stdio: Option<Stdio>,
    arguments: Vec<CString>,
    /// After the first `shared`, those of the current task.
    environment: Vec<CString>,
    shared: usize,
    file_size: FileSize,
    /// The current task's output, and its errors if they are apart, where anything reads them back.
    logs: Vec<Log>,
    started_at: SystemTime,
    /// Where the search along `PATH` ended.
    program: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub(crate) struct LaunchError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
    /// Nothing of the user's has run, and another box may do better.
    pub is_boxs_fault: bool,
}

impl LaunchError {
    pub fn of(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        use Errno::{EAGAIN, EIO, EMFILE, ENFILE, ENOMEM, ENOSPC, ENOTCONN, EROFS, ESTALE};
        move |cause| {
            let errno = Errno::from_raw(cause.raw_os_error().unwrap_or(0));
            let is_boxs_fault =
                [EAGAIN, EIO, EMFILE, ENFILE, ENOMEM, ENOSPC, ENOTCONN, EROFS, ESTALE]
                    .contains(&errno);
            Self { action, path: path.into(), cause, is_boxs_fault }
        }
    }

    /// For a path that is known to be right, which this box then lacks.
    fn of_box(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { is_boxs_fault: true, ..Self::of(action, path)(cause) }
    }

    /// As a shell would exit.
    pub fn code(&self) -> u8 {
        if self.action == "run" && self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl<'a> Launcher<'a> {
    pub fn new(
        assignment: &'a Assignment,
        variables: Variables<'a>,
        stdio: Option<Stdio>,
    ) -> io::Result<Self> {
        umask(Mode::from_bits_truncate(assignment.spec.umask));
        let environment = variables.merge(None);
        let (arguments, shared) = (arguments(assignment), environment.len());
        let file_size = adopt_ulimits(&assignment.environment)?;
        Ok(Self {
            assignment,
            variables,
            stdio,
            arguments,
            environment,
            shared,
            file_size,
            program: None,
            logs: Vec::new(),
            started_at: SystemTime::now(),
        })
    }

    pub fn describe(&self, error: &LaunchError) -> String {
        format!("{error} (on {})", self.assignment.node)
    }

    /// Returns the task's first process, which it has only on its first box.
    pub fn start(&mut self, task: u32) -> Result<Option<Pid>, LaunchError> {
        let Assignment { spec, workdir, .. } = self.assignment;
        std::env::set_current_dir(workdir).map_err(LaunchError::of_box("enter", workdir))?;
        if self.program.is_none() {
            self.check_box()?;
        }
        self.started_at = SystemTime::now();
        self.environment.truncate(self.shared);
        self.environment.extend(task_variables(self.assignment, task));
        let (output, error) = match &spec.io {
            _ if !self.assignment.is_first => return Ok(None),
            Io::Attached => {
                let streams =
                    self.stdio.as_ref().map_or(Ok(Streams::Files(Vec::new())), Streams::of)?;
                return self.spawn_task(&streams).map(Some);
            }
            Io::Files { output, error } => (output, error),
        };
        let output = self.open(output, task)?;
        let error = error.as_ref().map(|error| self.open(error, task)).transpose()?;
        if !self.assignment.check.is_empty() || !self.assignment.races.is_empty() {
            self.logs = [&output].into_iter().chain(&error).flat_map(Log::from_here).collect();
        }
        let mut error = error.as_ref().unwrap_or(&output);
        let spawned = self.open_input(task).and_then(|input| {
            let files = [(&output, 1), (error, 2)].into_iter().chain(input.iter().zip([0]));
            self.spawn_task(&Streams::Files(
                files.map(|(file, to)| (file.as_raw_fd(), to)).collect(),
            ))
        });
        spawned.map(Some).inspect_err(|failure| {
            // The job's record has it too.
            let _ = error.write_all(format!("rota: {failure}\n").as_bytes());
        })
    }

    fn check_box(&self) -> Result<(), LaunchError> {
        let Assignment { spec, script, node_dir, grant, workdir, folder, .. } = self.assignment;
        if script.is_some() {
            let path = work::path(node_dir, *grant, work::SCRIPT);
            File::open(&path).map_err(LaunchError::of_box("read", &path))?;
        }
        let Some(folder) = folder else { return Ok(()) };
        let found = rota_files::look_at(workdir).map_err(LaunchError::of_box("enter", workdir))?;
        let text = format!(
            "it is not the folder that the job was submitted from on {}, and may be stale; use \
             --send and --fetch, or --any-copy",
            spec.origin
        );
        folder
            .is(&found)
            .then_some(())
            .ok_or_else(|| LaunchError::of_box("use", workdir)(io::Error::other(text)))
    }

    /// Whether the task that has just failed says so.
    pub fn has_lost_a_race(&self, exit: Exit) -> bool {
        self.assignment.races.iter().any(|race| {
            let says_so = |log: &Log| {
                log.last_words().is_ok_and(|text| race.output.iter().any(|it| text.contains(it)))
            };
            race.exit_codes.contains(&exit.status()) || self.logs.iter().any(says_so)
        })
    }

    /// With the task's surroundings, and its command as further arguments.
    pub fn start_check(&self) -> Result<Pid, LaunchError> {
        let words = self.assignment.check.iter().map(|word| c_string(word.as_bytes()));
        let arguments: Vec<_> = words.chain(self.arguments.iter().cloned()).collect();
        let (first, last) = (self.logs.first(), self.logs.last());
        let logs = Streams::Files(
            [first, last].into_iter().flatten().map(|log| log.file.as_raw_fd()).zip(1..).collect(),
        );
        let pipes = self
            .stdio
            .iter()
            .flat_map(|stdio| stdio.iter().map(AsRawFd::as_raw_fd).zip(0..).skip(1));
        let streams = if self.stdio.is_some() { Streams::Files(pipes.collect()) } else { logs };
        let started = self.started_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.spawn(
            (&find_program(&arguments, &self.environment)?, &arguments),
            &[&self.environment[..], &[variable("ROTA_STARTED_AT", started.as_secs().to_string())]]
                .concat(),
            &streams,
        )
    }

    pub fn start_step(&self, step: &Step, stdio: &Stdio) -> Result<Pid, LaunchError> {
        let workdir = self.assignment.workdir.join(&step.workdir);
        std::env::set_current_dir(&workdir).map_err(LaunchError::of("enter", &workdir))?;
        let mut environment = self.variables.merge(Some(step));
        environment.extend_from_slice(&self.environment[self.shared..]);
        let arguments: Vec<_> = step.command.iter().map(|word| c_string(word.as_bytes())).collect();
        let program = find_program(&arguments, &environment)?;
        self.spawn((&program, &arguments), &environment, &Streams::of(stdio)?)
    }

    fn open_input(&self, task: u32) -> Result<Option<File>, LaunchError> {
        let Assignment { job, spec, user, node, .. } = self.assignment;
        let path = spec
            .input
            .as_ref()
            .map(|input| input.expand(&TaskNames::of(*job, spec, task, user, node)));
        path.map(|path| File::open(&path).map_err(LaunchError::of("read", &path))).transpose()
    }

    fn open(&self, pattern: &OutputPattern, task: u32) -> Result<File, LaunchError> {
        let Assignment { job, spec, user, node, attempt, .. } = self.assignment;
        let path = pattern.expand(&TaskNames::of(*job, spec, task, user, node));
        // What an earlier attempt wrote, or another task writes, must stay.
        let is_fresh =
            *attempt == 1 && !spec.appends && (spec.array.is_none() || pattern.is_per_task());
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(is_fresh).custom_flags(O_APPEND);
        let opened = options.open(&path).or_else(|error| match (error.kind(), path.parent()) {
            (io::ErrorKind::NotFound, Some(folder)) => {
                fs::create_dir_all(folder).and_then(|()| options.open(&path))
            }
            _ => Err(error),
        });
        opened.map_err(|cause| LaunchError::of("write", &self.assignment.workdir.join(path))(cause))
    }

    fn spawn_task(&mut self, streams: &Streams) -> Result<Pid, LaunchError> {
        let program = self
            .program
            .take()
            .map_or_else(|| find_program(&self.arguments, &self.environment), Ok)?;
        let pid = self.spawn((&program, &self.arguments), &self.environment, streams)?;
        self.program = Some(program);
        Ok(pid)
    }

    fn spawn(
        &self,
        (program, arguments): (&Path, &[CString]),
        environment: &[CString],
        streams: &Streams,
    ) -> Result<Pid, LaunchError> {
        let spawn = |path: &Path, arguments: &[&CStr]| {
            let (actions, attributes) = streams.for_spawn()?;
            self.file_size
                .around(|| posix_spawn(path, &actions, &attributes, arguments, environment))
        };
        let mut arguments: Vec<&CStr> = arguments.iter().map(CString::as_c_str).collect();
        let mut spawned = spawn(program, &arguments);
        if spawned == Err(Errno::ENOEXEC) {
            // As `execvp` does with a script that has no `#!` line.
            let script = c_string(program.as_os_str().as_bytes());
            arguments.splice(..1, [c"sh", &script]);
            spawned = spawn(Path::new("/bin/sh"), &arguments);
        }
        spawned.map_err(|errno| LaunchError::of("run", program)(explain(program, errno)))
    }
}

/// A task's output file, and how much of it was there before.
struct Log {
    file: File,
    start: u64,
}

impl Log {
    fn from_here(file: &File) -> io::Result<Self> {
        Ok(Self { file: file.try_clone()?, start: file.metadata()?.len() })
    }

    /// In lower case.
    fn last_words(&self) -> io::Result<String> {
        let end = self.file.metadata()?.len();
        let from = self.start.max(end.saturating_sub(LAST_WORDS_BYTES));
        let mut bytes = vec![0; end.saturating_sub(from) as usize];
        // It is open only for writing.
        File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?
            .read_exact_at(&mut bytes, from)?;
        Ok(String::from_utf8_lossy(&bytes).to_lowercase())
    }
}

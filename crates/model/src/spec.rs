use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::session::Window;
use crate::{
    Array, Demand, Dependencies, Folder, Luggage, Mail, Name, OutputPattern, Refusal, Terms,
    Timestamp, Volume, Warning, Worth, limits,
};

/// What a user asked for, apart from the script and the environment, which are stored by hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    pub demand: Demand,
    pub time_limit: Option<Duration>,
    pub class: Option<Name>,
    pub after: Dependencies,
    /// Whether it goes on waiting when its dependencies can never be met.
    pub stays_pending: bool,
    pub begin: Option<Moment>,
    pub worth: Option<Box<Worth>>,
    pub array: Option<Array>,
    /// Whether a task may run again after its box was lost under it.
    pub requeue: bool,
    /// With a script, the first word is the path that it was read from.
    pub command: Vec<OsString>,
    pub workdir: OsString,
    /// What that path was at the submit. None if it was nothing.
    pub folder: Option<Box<Folder>>,
    /// Whether a copy of that folder will do.
    pub takes_any_copy: bool,
    /// With it the job runs in a folder of its own.
    pub luggage: Option<Box<Luggage>>,
    /// The node that took the submit, which fills this in.
    pub origin: String,
    pub umask: u32,
    pub terms: Option<Box<Terms>>,
    pub warning: Option<Box<Warning>>,
    pub io: Io,
    /// The file that its standard input comes from.
    pub input: Option<OutputPattern>,
    pub terminal: Option<Window>,
    pub mail: Option<Box<Mail>>,
    /// A label, as Slurm scripts have for billing.
    pub account: Option<String>,
    pub comment: Option<String>,
    /// Even a first attempt leaves what its output file holds.
    pub appends: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Io {
    /// Connected to the client that submitted the job.
    Attached,
    /// Without a file of its own, standard error goes to the output.
    Files { output: OutputPattern, error: Option<OutputPattern> },
}

/// A span counts on the cluster's clock, since the user's may be hours off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    At(Timestamp),
    In(Duration),
}

impl Moment {
    pub fn seen_from(self, now: Timestamp) -> Timestamp {
        let time = match self {
            Self::At(time) => time,
            Self::In(span) => now + span,
        };
        time.min(Timestamp(limits::LAST_MILLISECOND))
    }
}

impl Io {
    /// Where standard output goes, or standard error.
    pub fn file(&self, stderr: bool) -> Option<&OutputPattern> {
        let Self::Files { output, error } = self else { return None };
        Some(error.as_ref().filter(|_| stderr).unwrap_or(output))
    }
}

impl JobSpec {
    /// One task on one CPU, with no limit and nothing to wait for.
    pub fn new(name: String, command: Vec<OsString>, io: Io) -> Self {
        Self {
            name,
            demand: Demand::default(),
            time_limit: None,
            class: None,
            after: Dependencies::default(),
            stays_pending: false,
            begin: None,
            worth: None,
            array: None,
            requeue: io != Io::Attached,
            command,
            workdir: "/".into(),
            folder: None,
            takes_any_copy: false,
            luggage: None,
            origin: String::new(),
            terminal: None,
            umask: 0o022,
            terms: None,
            warning: None,
            input: None,
            comment: None,
            io,
            mail: None,
            account: None,
            appends: false,
        }
    }

    /// Whether a grant may cover several of its tasks.
    pub fn allows_ranges(&self) -> bool {
        // After a power cut nobody knows which tasks of a range ran.
        self.requeue && self.demand.nodes == 1 && self.luggage.is_none()
    }

    pub fn task_count(&self) -> u32 {
        self.array.as_ref().map_or(1, Array::size)
    }

    /// A job that is no array has the one index 0.
    pub fn index_of(&self, task: u32) -> u32 {
        self.array.as_ref().and_then(|array| array.index_of(task)).unwrap_or(0)
    }

    fn files(&self) -> impl Iterator<Item = &OutputPattern> {
        let streams = [false, true].into_iter().filter_map(|stderr| self.io.file(stderr));
        let luggage = self.luggage.iter().flat_map(|it| it.inputs.iter().chain(&it.outputs));
        streams.chain(&self.input).chain(luggage)
    }

    /// About how much memory a job with this spec takes.
    pub fn weight_bytes(&self) -> u64 {
        let words = self.command.iter().chain([&self.workdir]).map(|word| word.len() + 32);
        let array = self.array.as_ref().map_or(0, Array::weight_bytes);
        let comment = self.comment.as_ref().map_or(0, String::len);
        let lists = 128 * (self.after.list.len() + self.demand.names().count());
        (1024
            + array
            + comment
            + lists
            + words.chain(self.files().map(|file| file.bytes().len())).sum::<usize>())
            as u64
    }

    /// Any local user can send any bytes to a node, so nothing here is taken on trust.
    pub fn check(&self) -> Result<(), Refusal> {
        let ensure = Refusal::invalid_unless;
        let words = || self.command.iter().map(|word| word.as_bytes());
        let mut paths = vec![self.workdir.as_bytes()];
        if let Some(Folder { volume: Volume::Remote { address }, .. }) = self.folder.as_deref() {
            paths.push(address.as_bytes());
        }
        if let Io::Files { output, error } = &self.io {
            paths.extend(error.iter().chain([output]).map(OutputPattern::bytes));
        }
        paths.extend(self.input.iter().map(OutputPattern::bytes));
        let seconds = self.time_limit.map_or(1, |limit| limit.as_secs());

        ensure(!self.name.is_empty(), "a job's name cannot be empty")?;
        ensure(
            !self.name.contains(char::is_control),
            "a job's name cannot hold line breaks or other control characters",
        )?;
        Refusal::if_over("the job's name", self.name.len(), limits::JOB_NAME_BYTES)?;
        Refusal::if_over(
            "the account",
            self.account.as_ref().map_or(0, String::len),
            limits::JOB_NAME_BYTES,
        )?;
        let comment = self.comment.as_deref().unwrap_or_default();
        Refusal::if_over("the comment", comment.len(), limits::COMMENT_BYTES)?;
        self.demand.check()?;
        ensure(self.class.iter().all(Name::is_valid), "a name is malformed")?;
        self.luggage.iter().try_for_each(|luggage| luggage.check(&self.io))?;
        ensure(
            self.luggage.is_none() || !self.appends,
            "a log that travels is a new file; leave out --append",
        )?;
        ensure(self.terminal.is_none() || self.io == Io::Attached, "a terminal needs a client")?;
        self.mail.iter().try_for_each(|mail| mail.check())?;
        ensure(
            self.after.list.len() <= limits::DEPENDENCIES,
            "the job has too many dependencies; depend on an array instead",
        )?;
        ensure((1..=limits::DURATION_SECONDS).contains(&seconds), "the time limit is no duration")?;
        ensure(self.array.as_ref().is_none_or(Array::is_valid), "the array is malformed")?;
        ensure(words().next().is_some_and(|word| !word.is_empty()), "the command is empty")?;
        let command_bytes = words().map(|word| word.len() + 1).sum();
        Refusal::if_over("the command", command_bytes, limits::COMMAND_BYTES)?;
        ensure(Path::new(&self.workdir).is_absolute(), "the working directory must be absolute")?;
        for path in &paths {
            Refusal::if_over("a path", path.len(), limits::PATH_BYTES)?;
        }
        for file in self.files() {
            Refusal::if_over("a path", file.expanded_bytes(&self.name), limits::PATH_BYTES)?;
        }
        ensure(words().chain(paths).all(|text| !text.contains(&0)), "a word holds a NUL byte")?;
        ensure(
            self.io != Io::Attached || (self.array.is_none() && !self.requeue),
            "an attached job is one task that runs once",
        )
    }
}

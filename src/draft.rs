//! From a script and options to a submission, for every front end.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use rota_client::{Client, ClientError, Surroundings};
use rota_model::api::{Failure, Submission};
use rota_model::{
    Blob, DEFAULT_PARTITION, DEFAULT_QOS, Dialect, Io, JobSpec, Lack, Name, OutputPattern, Refusal,
    Script, limits, listing,
};

use crate::cli::JobOptions;
use crate::error::{Error, Result};
use crate::input::read_input;
use crate::script::{self, Directives, Slurm};
use crate::show::notice;

/// Prefixes of the variables that describe the job that a submit is made from.
const JOB_VARIABLES: [&str; 6] = ["SLURM_", "SLURMD_", "PMI_", "SGE_", "PBS_", "LSB_"];
/// Those among them that are the user's own.
const SETTINGS: [&str; 4] =
    ["SLURM_CONF", "SLURM_TIME_FORMAT", "SLURM_MPI_TYPE", "SLURM_EXPORT_ENV"];

/// A job, and the options that are still to be applied to it.
pub struct Draft {
    pub command: Vec<OsString>,
    pub script: Option<Blob>,
    /// What its output file's name begins with. None if it is attached.
    pub stem: Option<&'static str>,
    pub slurm: Option<Slurm>,
    /// They win over those, but for those of a command line, and the later over the earlier.
    pub layers: Vec<JobOptions>,
}

impl Draft {
    pub fn new(
        command: Vec<OsString>,
        script: Option<(Blob, Directives)>,
        options: JobOptions,
    ) -> Self {
        let (script, directives) = script.unzip();
        let Directives { options: own, slurm, .. } = directives.unwrap_or_default();
        Self {
            command,
            script,
            stem: Some("rota"),
            slurm,
            layers: own.into_iter().chain([options]).collect(),
        }
    }

    pub fn waits(&self) -> bool {
        self.layers.iter().any(|it| it.wait)
            || self.slurm.as_ref().is_some_and(|slurm| slurm.has("wait"))
    }

    /// Ranks that do not fit on one box are spread over as few as they need.
    pub fn send<T>(
        mut self,
        client: &mut Client,
        mut act: impl FnMut(&mut Client, Submission) -> Result<T, ClientError>,
    ) -> Result<T> {
        self.check_names(client)?;
        let submission = self.submission(client)?;
        if submission.spec.mail.is_some() && !can_notify(client)? {
            notice(
                "no mail will be sent: no box has a sendmail, and the policy has no command for notices",
            );
        }
        let first = act(client, submission);
        let is_too_large = |outcome: &Result<T, ClientError>| {
            matches!(
                outcome,
                Err(ClientError::Failed(Failure::Refused(
                    Refusal::NoBoxFits { .. } | Refusal::TooFewBoxes { .. }
                )))
            )
        };
        while is_too_large(&first) && self.slurm.as_mut().is_some_and(Slurm::widen) {
            let submission = self.submission(client)?;
            let wider = act(client, submission);
            if !is_too_large(&wider) {
                return Ok(wider?);
            }
        }
        Ok(first?)
    }

    fn submission(&self, client: &mut Client) -> Result<Submission> {
        let theirs = self.slurm.as_ref().map(Slurm::options).transpose().map_err(Error::Usage)?;
        let last = self
            .slurm
            .as_ref()
            .map_or(Ok(None), Slurm::outranking_options)
            .map_err(Error::Usage)?;
        let layers: Vec<_> =
            theirs.into_iter().chain(self.layers.iter().cloned()).chain(last).collect();
        let is_array = layers.iter().any(|it| it.array.is_some());
        let io = self.stem.map_or(Io::Attached, |stem| Io::Files {
            output: OutputPattern::named(stem, is_array),
            error: None,
        });
        let plain = submission(self.command.clone(), io, self.slurm.as_ref())?;
        let mut submission = Submission { script: self.script.clone(), ..plain };
        layers.into_iter().for_each(|layer| layer.apply_to(&mut submission));
        let spec = &mut submission.spec;
        self.slurm.iter().for_each(|slurm| slurm.complete(spec));
        if spec.terms.as_ref().is_some_and(|it| it.dialect != Dialect::Slurm)
            && !spec.demand.resources.is_empty()
        {
            // Other schedulers spell a license as a resource.
            let licenses = client.policy()?.value.licenses;
            let seats = spec.demand.resources.extract_if(.., |name, _| licenses.contains_key(name));
            spec.demand.licenses.extend(seats);
        }
        rota_client::settle_folder(spec)?;
        spec.mail.take_if(|mail| mail.events.is_empty());
        Ok(submission)
    }

    /// A script from another site names things that this cluster lacks.
    fn check_names(&mut self, client: &mut Client) -> Result<()> {
        let Some(slurm) = &mut self.slurm else { return Ok(()) };
        if self.layers.iter().any(JobOptions::names_a_class) && !slurm.outranks("--class") {
            ["partition", "qos"].into_iter().for_each(|option| slurm.forget(option));
        }
        for (option, usual) in
            [("partition", DEFAULT_PARTITION), ("qos", DEFAULT_QOS), ("reservation", "")]
        {
            let Some(name) = slurm.get(option).and_then(|list| list.split(',').next()) else {
                continue;
            };
            let (known, kind, remedy): (Vec<Name>, _, _) = match option {
                "reservation" => (
                    client.status()?.value.reservations.into_keys().collect(),
                    option,
                    "make it with `rota reservation add`".into(),
                ),
                _ => {
                    let classes =
                        client.policy()?.value.classes.into_iter().map(|class| class.name);
                    (
                        classes.collect(),
                        "class",
                        format!(
                            "run `rota policy set {}`",
                            shell_words::quote(&format!("class.{name}.when.named=true"))
                        ),
                    )
                }
            };
            if known.iter().any(|other| other.is(name)) {
                continue;
            }
            if !name.is_empty() && !name.eq_ignore_ascii_case(usual) {
                let place = slurm
                    .lines
                    .get(option)
                    .map(|line| format!("{}: line {line}: ", self.command[0].display()));
                let text = format!(
                    "{}--{option}={name} names no {kind} of this cluster, which has {}; remove the option, or have an administrator {remedy}",
                    place.unwrap_or_default(),
                    listing(known)
                );
                return Err(Error::UnknownName { option, text });
            }
            slurm.forget(option);
        }
        if let Some((class, _)) =
            slurm.get("partition").zip(slurm.get("qos")).filter(|(a, b)| a != b)
        {
            notice(format_args!("a job has one class, which is {class}; --qos is not applied"));
        }
        Ok(())
    }
}

/// One task, in this process's surroundings.
pub fn submission(command: Vec<OsString>, io: Io, slurm: Option<&Slurm>) -> Result<Submission> {
    let mut around = Surroundings::capture().map_err(Error::Workdir)?;
    if around.variables.contains_key(std::ffi::OsStr::new("ROTA_JOB_ID")) {
        let is_stale = |name: &str| {
            JOB_VARIABLES.iter().any(|it| name.starts_with(it)) && !SETTINGS.contains(&name)
        };
        around.variables.retain(|name, _| !name.to_str().is_some_and(is_stale));
    }
    if let Some(slurm) = slurm {
        slurm.export(&mut around.variables);
        around.variables.extend(slurm.variables(around.workdir.clone()));
    }
    let (environment, Surroundings { workdir, umask, .. }) = (around.environment(), around);
    let plain = JobSpec::new(default_name(Path::new(&command[0])), command, io);
    Ok(Submission {
        spec: JobSpec { workdir, umask, ..plain },
        held: false,
        script: None,
        environment,
    })
}

fn can_notify(client: &mut Client) -> Result<bool> {
    let has_mail =
        client.status()?.value.nodes.iter().any(|node| !node.lacks.contains(&Lack::Mail));
    Ok(has_mail || !client.policy()?.value.notices.command.is_empty())
}

pub fn default_name(program: &Path) -> String {
    let name = program.file_name().filter(|name| *name != "-").unwrap_or("job".as_ref());
    let name = name.to_string_lossy().replace(char::is_control, "?");
    name[..name.floor_char_boundary(limits::JOB_NAME_BYTES)].into()
}

pub fn read_script(words: &[OsString], reads_foreign: bool) -> Result<(Blob, Directives)> {
    let path = Path::new(&words[0]);
    let saved = read_input(path, limits::SCRIPT_BYTES).map_err(|cause| {
        let hint = match cause.kind() {
            io::ErrorKind::NotFound => "; name a script, or put `--` before a command",
            _ => "",
        };
        Error::Unreadable { path: path.into(), cause, hint }
    })?;
    let (script, directives) = prepare_script(path, &saved, reads_foreign)?;
    directives.warnings.iter().for_each(notice);
    Ok((script, directives))
}

/// The warnings name the script, and tell of what was cleaned up too.
pub fn prepare_script(
    path: &Path,
    saved: &[u8],
    reads_foreign: bool,
) -> Result<(Blob, Directives)> {
    let script =
        Script::clean(saved).map_err(|cause| Error::Script { path: path.into(), cause })?;

    let directives = script::read(&script.text, script.skipped_lines.unwrap_or(0), reads_foreign);
    let mut directives =
        directives.map_err(|cause| Error::Directive { path: path.into(), cause })?;
    let (path, mut warnings) = (path.display(), Vec::new());
    if script.had_crlf {
        warnings.push(format!("{path} has Windows line endings; the job runs a copy without them"));
    }
    let mut text = script.text;
    if !script.has_interpreter {
        warnings.push(format!(
            "{path} has no #! line, so {} runs it",
            directives.shell.as_deref().unwrap_or("bash")
        ));
        text = directives
            .shell
            .as_ref()
            .map(|shell| [b"#!", shell.as_bytes(), b"\n", &text].concat().into())
            .unwrap_or(text);
    }
    if script.skipped_lines.is_some() {
        warnings.push(format!(
            "{path} has blanks before its #! line; the job runs a copy without them"
        ));
    }
    warnings.extend(directives.warnings.iter().map(|warning| format!("{path}: {warning}")));
    directives.warnings = warnings;
    Ok((text, directives))
}

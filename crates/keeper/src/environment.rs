//! The variables and the resource limits that a task starts with.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_format::ULIMITS;
use rota_model::session::Step;
use rota_model::{Environment, THREAD_VARIABLES};

use crate::cell::Cell;
use crate::journal::Origin;
use crate::{Assignment, dialects, family, rendezvous};

/// What the submitting session has, and a job cannot count on.
const SESSION_VARIABLES: [&str; 2] = ["DBUS_SESSION_BUS_ADDRESS", "XDG_SESSION_ID"];

/// The layers of a process's variables, without those of its task.
pub(crate) struct Variables<'a> {
    assignment: &'a Assignment,
    /// For where the user has set none.
    defaults: Vec<CString>,
    /// They win over those of the submit, which may be another job's. A script may change them.
    for_job: Vec<CString>,
    /// They win over all.
    for_box: Vec<CString>,
}

impl<'a> Variables<'a> {
    pub fn new(
        assignment: &'a Assignment,
        (origin, cell): (&Origin, &Cell),
        mut for_job: Vec<CString>,
        docker_host: Option<CString>,
    ) -> io::Result<Self> {
        let threads =
            THREAD_VARIABLES.map(|name| variable(name, assignment.charge.cpus.to_string()));
        // A step gets them back if its caller has dropped them.
        let foreign = dialects::for_job(assignment, &cell.temporary)?;
        for_job.extend_from_slice(&foreign);
        let defaults = [rendezvous::defaults(assignment), threads.into(), foreign].concat();
        let mut for_box = describe_box(assignment, origin, cell);
        for_box.extend(docker_host);
        // Each box has its own name for it, so a step cannot take the first box's.
        for entry in rendezvous::interface(assignment) {
            let is_set =
                assignment.environment.entries().any(|it| name(it) == name(entry.as_bytes()));
            for_box.extend((!is_set).then_some(entry));
        }
        Ok(Self { assignment, defaults, for_job, for_box })
    }

    /// For a step, or for the job's own command.
    pub fn merge(&self, step: Option<&Step>) -> Vec<CString> {
        let inherits = step.is_none_or(|step| step.inherits);
        let own = Environment {
            variables: step.map(|step| step.variables.clone()).unwrap_or_default(),
            ulimits: Vec::new(),
        };
        let cards = step.and_then(|step| step.cards.as_ref()).zip(self.assignment.cards.as_ref());
        let cards = cards.map(|(chosen, all)| {
            card_variables(
                &chosen.iter().filter_map(|at| all.get(*at as usize).cloned()).collect::<Vec<_>>(),
            )
        });
        let submitted = self.assignment.environment.entries().chain(bytes(&self.for_job));
        let layers = bytes(&self.defaults)
            .chain(submitted.filter(|_| inherits))
            .chain(own.entries())
            .chain(bytes(&self.for_box))
            .chain(cards.iter().flat_map(|cards| bytes(cards)));
        let mut merged: BTreeMap<_, _> = layers.map(|entry| (name(entry), entry)).collect();
        let per_task = task_variables(self.assignment, 0);
        for unwanted in bytes(&per_task).map(name).chain(SESSION_VARIABLES.map(str::as_bytes)) {
            merged.remove(unwanted);
        }
        merged.into_values().map(c_string).collect()
    }
}

fn bytes(entries: &[CString]) -> impl Iterator<Item = &[u8]> {
    entries.iter().map(CString::as_bytes)
}

fn name(entry: &[u8]) -> &[u8] {
    Environment::name_of(entry)
}

fn describe_box(assignment: &Assignment, origin: &Origin, cell: &Cell) -> Vec<CString> {
    let Assignment { job, spec, charge, hosts, .. } = assignment;
    let nodes: Vec<_> = hosts.iter().map(|(name, _)| name.as_str()).collect();
    let mut ours = vec![
        variable("ROTA_JOB_ID", job.to_string()),
        variable("ROTA_JOB_NAME", &spec.name),
        variable("ROTA_CPUS", charge.cpus.to_string()),
        variable("ROTA_ATTEMPT", assignment.attempt.to_string()),
        variable("ROTA_NODE", &assignment.node),
        variable("ROTA_NODES", nodes.join(",")),
        variable("ROTA_DIR", &assignment.node_dir),
        variable("ROTA_WORKDIR", &assignment.workdir),
        variable("ROTA_STEPS", cell.runtime.join("rota-steps")),
        variable("TMPDIR", &cell.temporary),
        variable("XDG_RUNTIME_DIR", &cell.runtime),
        variable(family::MARK, family::mark(origin)),
    ];
    ours.extend(assignment.cards.iter().flat_map(|cards| card_variables(cards)));
    ours.extend(dialects::for_box(assignment));
    ours.extend(spec.luggage.iter().map(|_| variable("PWD", &assignment.workdir)));
    ours
}

fn card_variables(cards: &[String]) -> [CString; 3] {
    let list = cards.join(",");
    [
        variable("NVIDIA_VISIBLE_DEVICES", if cards.is_empty() { "none" } else { &list }),
        variable("CUDA_VISIBLE_DEVICES", &list),
        variable("APPTAINERENV_CUDA_VISIBLE_DEVICES", &list),
    ]
}

/// As many for every task.
pub(crate) fn task_variables(assignment: &Assignment, task: u32) -> Vec<CString> {
    let mut variables = dialects::for_task(assignment, task);
    variables.push(variable("ROTA_TASK_ID", assignment.spec.index_of(task).to_string()));
    variables
}

pub(crate) fn variable(name: &str, value: impl AsRef<OsStr>) -> CString {
    c_string(&[name.as_bytes(), b"=", value.as_ref().as_bytes()].concat())
}

/// The ledger has refused NUL bytes in all but a `#!` line, where an empty word fails to run.
pub(crate) fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}

/// The submitter's limit on the size of files, which would also stop the runner's journal.
pub(crate) struct FileSize(Option<(u64, u64)>);

/// Gives this process the submitter's limits, but never more than this box allows: a client can
/// claim any.
pub(crate) fn adopt_ulimits(environment: &Environment) -> nix::Result<FileSize> {
    let mut file_size = FileSize(None);
    for (resource, &(soft, hard)) in ULIMITS.into_iter().zip(&environment.ulimits) {
        let (own_soft, own_hard) = getrlimit(resource)?;
        let (soft, hard) = (soft.min(hard).min(own_hard), hard.min(own_hard));
        if resource == Resource::RLIMIT_FSIZE {
            file_size.0 = (soft != own_soft).then_some((soft, own_hard));
        } else if (soft, hard) != (own_soft, own_hard) {
            setrlimit(resource, soft, hard)?;
        }
    }
    Ok(file_size)
}

impl FileSize {
    /// The limit holds for whatever `spawn` starts.
    pub fn around<T>(&self, spawn: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        let Some((soft, hard)) = self.0 else { return spawn() };
        setrlimit(Resource::RLIMIT_FSIZE, soft, hard)?;
        let spawned = spawn();
        let _ = setrlimit(Resource::RLIMIT_FSIZE, hard, hard);
        spawned
    }
}

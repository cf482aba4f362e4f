//! One step: its ranks, their variables and files, and its record.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rota_client::Client;
use rota_model::session::{Door, Step};
use rota_model::units::parse_duration;
use rota_model::{Exit, OutputPattern, StepRecord, Target, TaskNames, host_list};

use super::layout::{SLOTS, StepPart, StepRequest};
use super::pmi;
use crate::error::{Error, Result};
use crate::inside::attach::visit;
use crate::inside::ranks::{Rank, Ranks, Sink};
use crate::inside::step::Allocation;
use crate::script::{Program, Slurm};
use crate::show::notice;
use crate::slurm::errors::is_outage;
use crate::slurm::job::Job;
use crate::slurm::patient_client;
use crate::slurm::submit::apply;
use crate::slurm::words::commas;
use crate::terminal;

/// A job outlives its node's daemon, so its script must not fail for want of one.
const PATIENCE: Duration = Duration::from_mins(5);
const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub fn run(target: Target, slurm: Slurm, command: &[OsString]) -> Result {
    let mut client = patient_client();
    let job = find(&mut client, target)?;
    let is_inside = Allocation::own_target().is_some_and(|own| own.id == job.view.target.id);
    let slurm = &if is_inside { with_changed_counts(slurm, &job)? } else { slurm };
    let mut allocation = Allocation::new(target, job.nodes().to_vec())?;
    slurm.export(&mut allocation.around.variables);
    allocation.around.variables.retain(|name, _| !name.as_encoded_bytes().starts_with(b"PMI_"));
    slurm.get("chdir").inspect(|dir| {
        allocation.around.workdir = Path::new(&allocation.around.workdir).join(dir).into()
    });
    // A step inside a step would wait for its own CPUs.
    let overlaps = slurm.has("overlap") || !is_inside || env::var_os("SLURM_STEP_ID").is_some();
    let (began, mut has_told) = (Instant::now(), slurm.has("quiet"));
    let (shares, _claims) = StepRequest::new(&job, slurm)?.claim(env::var_os(SLOTS).filter(|_| !overlaps).as_deref().map(Path::new), || {
        if crate::slurm::submit::patience(slurm).is_some_and(|patience| began.elapsed() > patience) {
            return Err(Error::Usage(format!("Unable to create step for job {}: Requested nodes are busy", job.number())));
        }
        if began.elapsed() > Duration::from_secs(60) && !std::mem::replace(&mut has_told, true) {
            notice(format_args!("Job {} step creation temporarily disabled, retrying (Requested nodes are busy)", job.number()));
        }
        Ok(())
    })?;

    let record = StepRecord {
        name: slurm.get("job-name").unwrap_or_default().into(),
        nodes: shares.iter().map(|share| job.nodes()[share.node].clone()).collect(),
        ranks: shares.iter().map(|share| share.ranks).sum(),
        cpus: shares.iter().map(|share| share.ranks.saturating_mul(share.cpus_per_rank)).sum(),
        started_at: job.now,
        end: None,
    };
    let number = match client.begin_step(target, record.clone()).map_err(Error::from) {
        Err(error) if is_outage(&error) => None,
        number => Some(number?),
    };
    let launch = Launch {
        job: &job,
        slurm,
        allocation,
        shares,
        record,
        number: number.unwrap_or(0),
        is_inside,
    };
    let exit = launch.run(&mut client, command);
    // It shows as cancelled if this is lost.
    number.map(|number| {
        client.end_step(target, number, *exit.as_ref().unwrap_or(&Exit::CANNOT_START))
    });
    Ok(ExitCode::from(exit?.status()))
}

/// A script can ask for a smaller step by changing the job's variables.
fn with_changed_counts(slurm: Slurm, job: &Job) -> Result<Slurm> {
    let counts = [
        ("SLURM_NTASKS", "ntasks", job.ranks()),
        ("SLURM_NNODES", "nodes", job.nodes().len() as u32),
    ];
    let changed = counts.into_iter().filter_map(|(variable, option, usual)| {
        let value =
            env::var(variable).ok().filter(|it| *it != usual.to_string() && !slurm.has(option))?;
        Some((Program::Srun.option(option).ok()?, value))
    });
    let changed: Vec<_> = changed.collect();
    apply(slurm, changed)
}

/// A stale copy will do, and one that has not heard of the start will soon.
fn find(client: &mut Client, target: Target) -> Result<Job> {
    let began = Instant::now();
    loop {
        match client.job(target).map(Job::from).map_err(Error::from) {
            Ok(job) if job.view.tasks.is_some() && job.view.target.index.is_none() => {
                return Err(Error::Usage(format!(
                    "job {target} is an array; name a task, like {target}_1"
                )));
            }
            Ok(job) if !job.is_waiting() && job.detail().is_some_and(|it| !it.cpus.is_empty()) => {
                return Ok(job);
            }
            Ok(job) => {
                let state = job.view.state;
                return Err(Error::Usage(format!(
                    "Unable to confirm allocation for job {target}: it is {state}"
                )));
            }
            Err(error) if is_outage(&error) && began.elapsed() < PATIENCE => {
                std::thread::sleep(LOOK_PERIOD)
            }
            Err(error) => return Err(error),
        }
    }
}

struct Launch<'a> {
    job: &'a Job,
    slurm: &'a Slurm,
    allocation: Allocation,
    shares: Vec<StepPart>,
    record: StepRecord,
    number: u32,
    is_inside: bool,
}

/// Where one rank runs.
struct Place<'a> {
    rank: u32,
    local_rank: u32,
    /// A position among the step's boxes.
    node: usize,
    share: &'a StepPart,
}

impl Launch<'_> {
    fn places(&self) -> Vec<Place<'_>> {
        let all = self.shares.iter().enumerate().flat_map(|(node, share)| {
            (0..share.ranks).map(move |local_rank| (node, share, local_rank))
        });
        all.zip(0..)
            .map(|((node, share, local_rank), rank)| Place { rank, local_rank, node, share })
            .collect()
    }

    fn run(&self, client: &mut Client, command: &[OsString]) -> Result<Exit> {
        let (slurm, size) = (self.slurm, self.record.ranks);
        let spread: Vec<_> = self.shares.iter().map(|share| share.ranks).collect();
        let server = (size > 1 && slurm.get("mpi") != Some("none"))
            .then(|| pmi::Server::start(client, &spread))
            .transpose()?;
        let (input, reader) = self.input()?;
        let (mut ranks, mut opened) = (Vec::new(), BTreeSet::new());
        for place in self.places() {
            let mut variables = self.variables(&place, &spread);
            variables.extend(server.iter().flat_map(|server| server.variables(place.rank)));
            let (spot, step) =
                self.allocation.step(&self.record.nodes[place.node], command.to_vec(), variables);
            let step = Step {
                number: Some(self.number),
                cards: self.cards(&place),
                inherits: !self.is_inside,
                ..step
            };
            if slurm.has("pty") {
                let step = Step { terminal: Some(terminal::window()), ..step };
                return visit(patient_client(), &spot, Door::Step(step), true).map(Exit::Code);
            }
            let errors = slurm.get("error").or(slurm.get("output"));
            let sinks = [
                self.open(slurm.get("output"), &place, &mut opened)?
                    .unwrap_or_else(|| Box::new(io::stdout())),
                self.open(errors, &place, &mut opened)?.unwrap_or_else(|| Box::new(io::stderr())),
            ];
            let label = slurm
                .has("label")
                .then(|| format!("{:1$}: ", place.rank, (size - 1).to_string().len()));
            ranks.push(Rank {
                spot,
                step,
                label: label.unwrap_or_default(),
                sinks,
                reads_input: reader.is_none_or(|it| it == place.rank),
            });
        }
        self.see_through(
            &Ranks::start(ranks, input, size > 1 && !slurm.has("unbuffered"))?,
            server.as_ref(),
        )
    }

    /// Returns the worst exit.
    fn see_through(&self, ranks: &Ranks, server: Option<&pmi::Server>) -> Result<Exit> {
        let span = |option, unit| {
            self.slurm
                .get(option)
                .and_then(|text| parse_duration(&format!("{text}{unit}")).ok())
                .filter(|it| !it.is_zero())
        };
        let kills = self.slurm.get("kill-on-bad-exit").is_some_and(|value| value != "0");
        let limit = span("time", "").map(|limit| Instant::now() + limit);
        let (mut deadline, mut worst) = (limit, Exit::Code(0));
        for _ in 0..self.record.ranks {
            let Some((rank, exit)) = ranks.next_end(deadline) else {
                let why = if deadline == limit { "DUE TO TIME LIMIT" } else { "AFTER --wait" };
                notice(format_args!(
                    "error: *** STEP {}.{} CANCELLED {why} ***",
                    self.job.number(),
                    self.number
                ));
                ranks.stop();
                return Ok(Exit::Signal(Signal::SIGTERM as u8));
            };
            let (exit, node) = (exit?, &self.record.nodes[self.places()[rank].node]);
            worst = std::cmp::max_by_key(worst, exit, |exit| exit.status());
            match exit {
                Exit::Code(0) => {}
                Exit::Code(code) => {
                    notice(format_args!("error: {node}: task {rank}: Exited with exit code {code}"))
                }
                Exit::Signal(_) => notice(format_args!(
                    "error: {node}: task {rank}: {}",
                    crate::show::jobs::exit(exit)
                )),
            }
            // The other ranks of an MPI program would wait for this one for ever.
            if exit != Exit::Code(0) && (kills || server.is_some_and(pmi::Server::is_in_use)) {
                ranks.stop();
                break;
            }
            deadline = deadline
                .into_iter()
                .chain(span("wait", "s").map(|wait| Instant::now() + wait))
                .min();
        }
        Ok(worst)
    }

    fn variables(
        &self,
        Place { rank, local_rank, node, share }: &Place<'_>,
        spread: &[u32],
    ) -> Vec<(&'static str, String)> {
        let first = rank - local_rank;
        let values = [
            ("SLURM_STEP_ID SLURM_STEPID", self.number.to_string()),
            ("SLURM_PROCID", rank.to_string()),
            ("SLURM_LOCALID", local_rank.to_string()),
            ("SLURM_NODEID", node.to_string()),
            ("SLURM_GTIDS", commas(first..first + share.ranks)),
            ("SLURM_NTASKS SLURM_NPROCS SLURM_STEP_NUM_TASKS", self.record.ranks.to_string()),
            ("SLURM_NNODES SLURM_STEP_NUM_NODES", spread.len().to_string()),
            ("SLURM_TASKS_PER_NODE SLURM_STEP_TASKS_PER_NODE", host_list::counts(spread)),
            ("SLURM_STEP_NODELIST", host_list::compress(&self.record.nodes)),
        ];
        let cpus =
            self.slurm.count("cpus-per-task").map(|cpus| ("SLURM_CPUS_PER_TASK", cpus.to_string()));
        let is_alone = self.record.ranks == 1 && self.job.ranks() == 1 && cpus.is_none();
        let has_whole_boxes = self.job.view.demand.exclusive
            && self.record.ranks == self.job.ranks()
            && cpus.is_none()
            && self.job.terms().cpus_per_rank.is_none();
        let of_box =
            self.job.detail().and_then(|it| it.cpus.get(share.node)).filter(|_| has_whole_boxes);
        let each = of_box.map_or(share.cpus_per_rank, |cpus| cpus / share.ranks);
        let threads = if is_alone { Vec::new() } else { self.allocation.threads(each) };
        let named = values
            .into_iter()
            .flat_map(|(names, value)| names.split(' ').map(move |name| (name, value.clone())));
        named.chain(cpus).chain(threads).collect()
    }

    fn cards(&self, Place { local_rank, share, .. }: &Place<'_>) -> Option<Vec<u32>> {
        let cards = share.cards.as_ref()?;
        let each = self
            .slurm
            .count("gpus-per-task")
            .or(self.job.terms().gpus_per_rank)
            .filter(|each| each * share.ranks == cards.len() as u32);
        Some(each.map_or(cards.clone(), |each| {
            cards.iter().copied().skip((local_rank * each) as usize).take(each as usize).collect()
        }))
    }

    /// With the only rank that gets it, if not all do.
    fn input(&self) -> Result<(Box<dyn Read + Send>, Option<u32>)> {
        Ok(match self.slurm.get("input") {
            None | Some("all") => (Box::new(terminal::Input), None),
            Some("none") => (Box::new(io::empty()), None),
            Some(text) if let Ok(rank) = text.parse() => (Box::new(terminal::Input), Some(rank)),
            Some(text) if text.contains("%t") => {
                return Err(Error::Usage(
                    "rota cannot honor %t in --input; redirect in a shell".into(),
                ));
            }
            Some(text) => {
                let path = self.path(text, &self.places()[0])?;
                (
                    Box::new(File::open(&path).map_err(|cause| Error::Unreadable {
                        path,
                        cause,
                        hint: "",
                    })?),
                    None,
                )
            }
        })
    }

    fn path(&self, pattern: &str, place: &Place<'_>) -> Result<PathBuf> {
        let view = &self.job.view;
        let names = TaskNames {
            job: view.target.id,
            task: (view.number.0 - view.target.id.0) as u32,
            index: view.target.index.unwrap_or(0),
            job_name: &view.name,
            user: &view.user,
            node: &self.record.nodes[place.node],
            step: Some([self.number, place.rank, place.node as u32]),
        };
        let pattern =
            OutputPattern::new(pattern.into()).map_err(|error| Error::Usage(error.to_string()))?;
        Ok(pattern.expand(&names))
    }

    /// None is this process's own stream. `opened` has the files that other ranks write.
    fn open(
        &self,
        pattern: Option<&str>,
        place: &Place<'_>,
        opened: &mut BTreeSet<PathBuf>,
    ) -> Result<Option<Sink>> {
        let path = match pattern {
            None | Some("all") => return Ok(None),
            Some("none") => return Ok(Some(Box::new(io::sink()))),
            Some(text) if let Ok(only) = text.parse::<u32>() => {
                return Ok((only != place.rank).then(|| Box::new(io::sink()) as Sink));
            }
            Some(pattern) => self.path(pattern, place)?,
        };
        let job_appends =
            self.job.detail().is_some_and(|detail| detail.appends) || self.job.view.attempts > 1;
        let appends = self
            .slurm
            .get("open-mode")
            .map_or(job_appends, |mode| mode.eq_ignore_ascii_case("append"));
        let is_fresh = opened.insert(path.clone()) && !appends;
        let open = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            is_fresh.then(|| File::create(&path)).transpose()?;
            File::options().append(true).create(true).open(&path)
        };
        open()
            .map(|file| Some(Box::new(file) as Sink))
            .map_err(|cause| Error::Unwritable { path: path.clone(), cause })
    }
}

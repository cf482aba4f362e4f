//! The options that describe a job.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::Args;
use clap::builder::{BoolishValueParser, OsStringValueParser, TypedValueParser};
use rota_model::api::Submission;
use rota_model::units::{parse_duration, parse_size};
use rota_model::{
    Array, Changes, Credits, Dependencies, Event, Io, JobSpec, Memory, Moment, Name, NameError,
    OutputPattern, Target, Timestamp,
};

use super::moment::parse_moment;

/// An item of a list, or None for the word `none`, which empties the list in an edit.
pub type Item<T> = Option<T>;

// What `submit`, `run` and `edit` all take. A doc comment would replace their summaries.
#[derive(Args, Clone)]
pub struct Needs {
    /// [default: the script's or the command's]
    #[arg(short = 'J', long)]
    name: Option<String>,
    /// CPUs on each of its boxes [default: 1, or its GPUs' share of the box's]
    #[arg(short, long, value_name = "N", value_parser = parse_count)]
    cpus: Option<u32>,
    /// Memory on each box, like 4G; 0 is all of it [default: the box's share for its CPUs]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_negative_numbers = true)]
    mem: Option<u64>,
    /// GPUs on each box, like 2, or of one model, like a100:2
    #[arg(short = 'G', long, value_name = "[MODEL:]N", value_parser = parse_gpus)]
    gpus: Option<(u32, Option<Name>)>,
    /// Only GPUs with at least this much memory
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    gpu_mem: Option<u64>,
    /// Not a whole GPU, but this much of one's memory; the job must keep to it
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    gpu_share: Option<u64>,
    /// Time limit for each task, like 90s, 2h or 1-12:00:00; 0 is none [default: its class's, or none]
    #[arg(short, long, value_name = "DURATION", value_parser = parse_duration, allow_negative_numbers = true)]
    time: Option<Duration>,
    /// Boxes, all granted at once; the command runs on the first [default: 1]
    #[arg(short = 'N', long, value_name = "N", value_parser = parse_count)]
    nodes: Option<u32>,
    /// License seats for each task
    #[arg(short = 'L', long, value_name = "NAME[:N]", value_delimiter = ',', value_parser = parse_amount)]
    license: Vec<Item<(Name, u32)>>,
    /// Resources that the policy counts
    #[arg(long, value_name = "NAME[:N]", value_delimiter = ',', value_parser = parse_amount)]
    resource: Vec<Item<(Name, u32)>>,
    /// Only boxes to which the policy gives these features
    #[arg(short = 'C', long, value_name = "NAME", value_delimiter = ',', value_parser = parse_name)]
    feature: Vec<Item<Name>>,
    /// Only these boxes
    #[arg(short = 'w', long, value_name = "NODE", value_delimiter = ',', value_parser = parse_name)]
    on: Vec<Item<Name>>,
    /// Not these boxes
    #[arg(short = 'x', long, value_name = "NODE", value_delimiter = ',', value_parser = parse_name)]
    exclude: Vec<Item<Name>>,
    /// Share its boxes with no other job
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    exclusive: Option<bool>,
    /// A class of the policy [default: the first that matches]
    #[arg(short = 'p', long, value_name = "NAME", value_parser = parse_name)]
    class: Option<Item<Name>>,
    /// Start after other jobs: 12 or ok:12, failed:12, any:12, each:12, started:12, singleton
    #[arg(short = 'd', long, visible_alias = "dependency", value_name = "LIST")]
    after: Option<Dependencies>,
    /// Start no sooner than this, like +2h, 18:00, tomorrow or 2027-03-01T09:00
    #[arg(short, long, value_name = "TIME", value_parser = parse_moment)]
    begin: Option<Moment>,
    /// A label for the job's record
    #[arg(short = 'A', long, value_name = "NAME")]
    account: Option<String>,
    /// A note for the job's record, which everybody can see
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    /// Run even on a box that has only a copy of the folder
    #[arg(long, env = "ROTA_ANY_COPY", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    any_copy: Option<bool>,
}

// For boxes that share no folder.
#[derive(Args, Clone)]
pub struct Files {
    /// Take this file or folder along, and run in a new folder that has only such
    #[arg(long, value_name = "PATH", value_parser = OsStringValueParser::new().try_map(OutputPattern::new))]
    send: Vec<OutputPattern>,
    /// Bring this file or folder back from there, as the log is
    #[arg(long, value_name = "PATH", value_parser = OsStringValueParser::new().try_map(OutputPattern::new))]
    fetch: Vec<OutputPattern>,
}

impl Files {
    pub fn apply_to(self, spec: &mut JobSpec) {
        if !self.send.is_empty() || !self.fetch.is_empty() {
            let luggage = spec.luggage.get_or_insert_default();
            luggage.inputs.extend(self.send);
            luggage.outputs.extend(self.fetch);
        }
    }
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pub options: JobOptions,
    /// Submit nothing, and say whether and when the job would start
    #[arg(long, conflicts_with = "wait")]
    pub dry_run: bool,
    /// A script (- for standard input), or after -- a command; then its arguments
    #[arg(value_name = "SCRIPT", value_hint = clap::ValueHint::FilePath, required = true, trailing_var_arg = true)]
    pub words: Vec<OsString>,
}

// What a submit takes, on its command line or in its script.
#[derive(Args, Clone)]
pub struct JobOptions {
    #[command(flatten)]
    pub needs: Needs,
    #[command(flatten)]
    pub files: Files,
    /// One task for each index, like 1-100, 1,5,9 or 0-99:3; with %8, eight at a time
    #[arg(short, long, value_name = "INDEXES")]
    pub array: Option<Array>,
    /// Where the output goes; %j is the id, %a the index, %x the name [default: rota-%j.out]
    #[arg(short, long, value_name = "PATH", value_parser = OsStringValueParser::new().try_map(OutputPattern::new))]
    pub output: Option<OutputPattern>,
    /// Where standard error goes [default: with the output]
    #[arg(short, long, value_name = "PATH", value_parser = OsStringValueParser::new().try_map(OutputPattern::new))]
    pub error: Option<OutputPattern>,
    /// Where standard input comes from [default: nowhere]
    #[arg(short, long, value_name = "PATH", value_parser = OsStringValueParser::new().try_map(OutputPattern::new))]
    pub input: Option<OutputPattern>,
    /// Do not start until `rota release`
    #[arg(short = 'H', long)]
    pub hold: bool,
    /// Never run a task twice, even if its box is lost under it
    #[arg(long)]
    pub no_requeue: bool,
    /// Go on waiting if a dependency can never be met [default: be cancelled]
    #[arg(long)]
    pub stay_pending: bool,
    /// Add to the output file, even on a first attempt
    #[arg(long)]
    pub append: bool,
    /// Run in this directory [default: the current one]
    #[arg(short = 'D', long, value_name = "DIR")]
    pub chdir: Option<PathBuf>,
    /// Send a notice at these: start, end, fail
    #[arg(long, value_name = "EVENT", value_delimiter = ',', value_parser = parse_event)]
    pub notify: Vec<Event>,
    /// Where the mail goes [default: your user name]
    #[arg(long, value_name = "ADDRESS")]
    pub mail_to: Option<String>,
    /// What each task's result is worth
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    pub value: Option<Credits>,
    /// What each hour in the queue costs; it expires when that has eaten its value
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    pub wait_cost: Option<Credits>,
    /// It expires when its time limit no longer fits before this, like 18:00 or +2d
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    pub deadline: Option<Moment>,
    /// Wait for the end, and exit with the job's status
    #[arg(short = 'W', long)]
    pub wait: bool,
}

impl JobOptions {
    /// Changes only what these options name.
    pub fn apply_to(self, submission: &mut Submission) {
        let spec = &mut submission.spec;
        spec.array = self.array.or(spec.array.take());
        Changes::from(self.needs).apply_to(spec);
        self.files.apply_to(spec);
        if let Io::Files { output, error } = &mut spec.io {
            self.output.into_iter().for_each(|path| *output = path);
            *error = self.error.or(error.take());
        }
        if let Some(dir) = self.chdir {
            spec.workdir = std::path::absolute(&dir).unwrap_or(dir).into();
        }
        if !self.notify.is_empty() {
            spec.mail.get_or_insert_default().events = self.notify.into_iter().collect();
        }
        if let Some(to) = self.mail_to {
            spec.mail.get_or_insert_default().to = Some(to);
        }
        if self.value.is_some() || self.wait_cost.is_some() || self.deadline.is_some() {
            let (worth, now) =
                (spec.worth.get_or_insert_default(), SystemTime::UNIX_EPOCH.elapsed());
            let now = Timestamp::default() + now.unwrap_or_default();
            worth.value = self.value.or(worth.value);
            worth.wait_cost = self.wait_cost.unwrap_or(worth.wait_cost);
            worth.deadline = self.deadline.map(|it| it.seen_from(now)).or(worth.deadline);
        }
        spec.input = self.input.or(spec.input.take());
        spec.requeue &= !self.no_requeue;
        spec.stays_pending |= self.stay_pending;
        spec.appends |= self.append;
        submission.held |= self.hold;
    }

    pub fn names_a_class(&self) -> bool {
        self.needs.class.is_some()
    }
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub needs: Needs,
    #[command(flatten)]
    pub files: Files,
    /// Give it a terminal
    #[arg(long)]
    pub pty: bool,
    /// The program and its arguments [default with --pty: your shell]
    #[arg(required_unless_present = "pty", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Edit {
    #[arg(value_name = "ID")]
    pub target: Target,
    #[command(flatten)]
    pub needs: Needs,
    /// How many tasks of an array may run at once; 0 is any number
    #[arg(long, value_name = "N")]
    pub throttle: Option<u32>,
}

impl From<Needs> for Changes {
    fn from(needs: Needs) -> Self {
        Self {
            name: needs.name,
            account: needs.account,
            comment: needs.comment,
            takes_any_copy: needs.any_copy,
            nodes: needs.nodes,
            cpus: needs.cpus,
            gpus: needs.gpus,
            gpu_least_bytes: needs.gpu_mem,
            gpu_share_bytes: needs.gpu_share,
            memory: needs
                .mem
                .map(|bytes| if bytes == 0 { Memory::WholeBox } else { Memory::Bytes(bytes) }),
            exclusive: needs.exclusive,
            licenses: amounts(needs.license),
            resources: amounts(needs.resource),
            features: names(needs.feature),
            among: names(needs.on),
            excluded: names(needs.exclude),
            time_limit: needs.time.map(|limit| (!limit.is_zero()).then_some(limit)),
            class: needs.class,
            after: needs.after,
            begin: needs.begin,
            throttle: None,
        }
    }
}

/// None if the option was not given.
pub fn names(items: Vec<Item<Name>>) -> Option<BTreeSet<Name>> {
    (!items.is_empty()).then(|| items.into_iter().flatten().collect())
}

/// None if the option was not given.
pub fn amounts(items: Vec<Item<(Name, u32)>>) -> Option<BTreeMap<Name, u32>> {
    let mut totals = BTreeMap::<_, u32>::new();
    for (name, amount) in items.iter().flatten() {
        let total = totals.entry(name.clone()).or_default();
        *total = total.saturating_add(*amount);
    }
    (!items.is_empty()).then_some(totals)
}

pub fn parse_count(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().ok().filter(|count| *count > 0).ok_or("write a whole number, 1 or more")
}

fn parse_event(text: &str) -> Result<Event, &'static str> {
    let event = Event::ALL.into_iter().find(|event| event.name().eq_ignore_ascii_case(text.trim()));
    event.ok_or("write start, end or fail")
}

pub fn parse_gpus(text: &str) -> Result<(u32, Option<Name>), &'static str> {
    let parsed = match text.trim().split_once(':') {
        Some((model, count)) => count.parse().ok().zip(model.parse().ok().map(Some)),
        None => text.trim().parse().ok().map(|count| (count, None)),
    };
    parsed.ok_or("write a number of GPUs, like 2, or a model and a number, like a100:2")
}

pub(super) fn parse_name(text: &str) -> Result<Item<Name>, NameError> {
    text.parse().map(|name: Name| (!name.is("none")).then_some(name))
}

pub(super) fn parse_amount(text: &str) -> Result<Item<(Name, u32)>, &'static str> {
    let (name, amount) = text.split_once(':').unwrap_or((text, "1"));
    let parsed = parse_name(name).ok().zip(parse_count(amount).ok());
    let (name, amount) = parsed.ok_or("write a name and an amount, like matlab or matlab:2")?;
    Ok(name.map(|name| (name, amount)))
}

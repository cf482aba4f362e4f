use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::Args;
use rota_model::{CLUSTER_NAME, Status, host_list};

use super::cluster::{Cluster, Node, Partition, STATES};
use super::columns::{self, Field, Format, NO_LETTER};
use super::patient_client;
use super::words::{self, mebibytes, short_span};
use crate::error::{Error, Result};
use crate::show;
use crate::show::stdout;
use crate::slurm::filter::admits;

/// The fields that add up over a row's nodes. Nodes share a row if all the others agree.
const SUMS: &str = "ACDFN";
/// Those that show the least, and a +, unless rows are exact.
const SIZES: &str = "cemzX";

/// List partitions and nodes
#[derive(Args)]
struct Options {
    #[arg(short = 'a', long = "all", aliases = ["hide", "noconvert"], hide = true, action = clap::ArgAction::Count)]
    ignored: u8,
    /// Only nodes that do not answer
    #[arg(short, long)]
    dead: bool,
    /// Only alike nodes share a row
    #[arg(short, long)]
    exact: bool,
    /// Like "%P %.6D"
    #[arg(short = 'o', long, allow_hyphen_values = true, env = "SINFO_FORMAT")]
    format: Option<String>,
    /// Like NodeList:10,Gres
    #[arg(short = 'O', long = "Format")]
    long_format: Option<String>,
    #[arg(short = 'h', long)]
    noheader: bool,
    /// Repeat after so many seconds
    #[arg(short, long)]
    iterate: Option<u64>,
    /// Why nodes take no jobs
    #[arg(short = 'R', long)]
    list_reasons: bool,
    #[arg(short, long)]
    long: bool,
    /// A row for each node
    #[arg(short = 'N', long = "Node")]
    by_node: bool,
    #[arg(short, long, value_parser = host_list::expand)]
    nodes: Option<std::vec::Vec<String>>,
    #[arg(short, long, value_delimiter = ',', env = "SINFO_PARTITION")]
    partition: Vec<String>,
    /// List reservations
    #[arg(short = 'T', long)]
    reservation: bool,
    #[arg(short, long)]
    responding: bool,
    /// By the letters of --format
    #[arg(short = 'S', long, allow_hyphen_values = true, env = "SINFO_SORT")]
    sort: Option<String>,
    #[arg(short = 't', long, alias = "state", value_delimiter = ',')]
    states: Vec<String>,
    #[arg(short, long)]
    summarize: bool,
}

/// Some nodes of a partition.
struct Row {
    partition: Partition,
    nodes: Vec<Node>,
}

impl Row {
    /// For a field on which its nodes agree.
    fn alike(&self, cell: impl Fn(&Node) -> String) -> String {
        self.nodes.first().map_or("n/a".into(), cell)
    }

    fn least(&self, amount: impl Fn(&Node) -> u64) -> String {
        let least = self.nodes.iter().map(&amount).min().unwrap_or(0);
        format!(
            "{least}{}",
            if self.nodes.iter().all(|node| amount(node) == least) { "" } else { "+" }
        )
    }

    fn cpus(&self) -> String {
        self.least(|node| node.view.capacity.cpus.into())
    }

    /// Allocated, idle, other and total, of what each node has in use and in all.
    fn tally(&self, amounts: impl Fn(&Node) -> (u32, u32), parts: usize) -> String {
        let mut sums = [0; 4];
        for node in &self.nodes {
            let (used, all) = amounts(node);
            sums[0] += used;
            sums[if node.is_open() { 1 } else { 2 }] += all.saturating_sub(used);
            sums[3] += all;
        }
        sums.map(|sum| sum.to_string())[..parts].join("/")
    }
}

fn busy(node: &Node) -> (u32, u32) {
    (node.view.used.cpus.min(1), 1)
}

#[rustfmt::skip]
const FIELDS: &[Field<Row>] = &[
    ('a', "Available", "AVAIL", |_| "up".into()),
    ('b', "features_act", "ACTIVE_FEATURES", |it| it.alike(|node| node.features.clone())),
    ('c', "CPUs", "CPUS", Row::cpus),
    ('d', "Disk", "TMP_DISK", |_| "0".into()),
    ('e', "FreeMem", "FREE_MEM", |it| it.least(|node| node.view.capacity.memory_bytes.saturating_sub(node.view.used.memory_bytes) >> 20)),
    ('f', "Features", "AVAIL_FEATURES", |it| it.alike(|node| node.features.clone())),
    ('g', "Groups", "GROUPS", |_| "all".into()),
    ('h', "OverSubscribe", "OVERSUBSCRIBE", |_| "NO".into()),
    ('l', "Time", "TIMELIMIT", |it| it.partition.max_time.map_or("infinite".into(), short_span)),
    ('m', "Memory", "MEMORY", |it| it.least(|node| node.view.capacity.memory_bytes >> 20)),
    ('n', "NodeHost", "HOSTNAMES", |it| it.alike(|node| node.view.name.clone())),
    ('o', "NodeAddr", "NODE_ADDR", |it| it.alike(Node::address)),
    ('p', "PriorityTier", "PRIO_TIER", |it| it.partition.priority.saturating_add(1).max(0).to_string()),
    ('r', "Root", "ROOT", |_| "no".into()),
    ('s', "Size", "JOB_SIZE", |_| "1-infinite".into()),
    ('t', "StateCompact", "STATE", |it| it.alike(|node| STATES[node.state()].1.into())),
    ('u', "User", "USER", |_| "Unknown".into()),
    ('v', "Version", "VERSION", |_| super::VERSION.into()),
    ('w', "Weight", "WEIGHT", |_| "1".into()),
    ('z', "SocketCoreThread", "S:C:T", |it| it.cpus() + ":1:1"),
    ('A', "NodeAI", "NODES(A/I)", |it| it.tally(busy, 2)),
    ('B', "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", |_| "UNLIMITED".into()),
    ('C', "CPUsState", "CPUS(A/I/O/T)", |it| it.tally(|node| (node.view.used.cpus, node.view.capacity.cpus), 4)),
    ('D', "Nodes", "NODES", |it| it.nodes.len().to_string()),
    ('E', "Reason", "REASON", |it| it.alike(|node| node.reason().unwrap_or("none".into()))),
    ('F', "NodeAIOT", "NODES(A/I/O/T)", |it| it.tally(busy, 4)),
    ('G', "Gres", "GRES", |it| it.alike(|node| node.gres(false))),
    ('H', "TimeStamp", "TIMESTAMP", |_| "Unknown".into()),
    ('I', "PriorityJobFactor", "PRIO_JOB_FACTOR", |_| "1".into()),
    ('L', "DefaultTime", "DEFAULTTIME", |it| it.partition.default_time.map_or("n/a".into(), short_span)),
    ('N', "NodeList", "NODELIST", |it| host_list::compress(&Vec::from_iter(it.nodes.iter().map(|node| &node.view.name)))),
    ('O', "CPUsLoad", "CPU_LOAD", |_| "N/A".into()),
    ('P', "Partition", "PARTITION", |it| format!("{}{}", it.partition.name, if it.partition.is_default() { "*" } else { "" })),
    ('R', "PartitionName", "PARTITION", |it| it.partition.name.clone()),
    ('S', "AllocNodes", "ALLOCNODES", |_| "all".into()),
    ('T', "StateLong StateComplete", "STATE", |it| it.alike(|node| STATES[node.state()].0.into())),
    ('U', "UserLong", "USER", |_| "Unknown".into()),
    ('V', "Cluster", "CLUSTER", |_| CLUSTER_NAME.into()),
    ('X', "Sockets", "SOCKETS", Row::cpus),
    ('Y', "Cores", "CORES", |_| "1".into()),
    ('Z', "Threads", "THREADS", |_| "1".into()),
    (NO_LETTER, "AllocMem", "ALLOCMEM", |it| it.alike(|node| mebibytes(node.view.used.memory_bytes).to_string())),
    (NO_LETTER, "GresUsed", "GRES_USED", |it| it.alike(|node| node.gres(true))),
];

pub fn sinfo(words: &[OsString]) -> Result {
    let options: Options = super::parse(words)?;
    if options.reservation {
        return reservations(&Cluster::read(&mut patient_client())?.status, options.noheader);
    }
    let usual = match (options.list_reasons, options.summarize, options.by_node, options.long) {
        (true, .., true) => "%20E %12U %19H %6t %N",
        (true, ..) => "%20E %9u %19H %N",
        (_, true, ..) => "%#P %.5a %.10l %.16F %N",
        (_, _, true, true) => "%#N %.6D %#.P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
        (_, _, true, false) => "%#N %.6D %#.P %6t",
        (.., true) => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
        _ => "%#P %.5a %.10l %.6D %.6t %N",
    };
    let format = match &options.long_format {
        Some(text) => Format::long(text, FIELDS)?,
        None => Format::short(options.format.as_deref().unwrap_or(usual), FIELDS)?,
    };
    super::repeat(options.iterate, || {
        let rows = rows(&options, &format)?;
        if (options.long || options.iterate.is_some()) && !options.noheader {
            show::line(words::heading())?;
        }
        Ok(format.write(&mut stdout(), &rows, !options.noheader)?)
    })
}

fn rows(options: &Options, format: &Format<Row>) -> Result<Vec<Row>> {
    let Cluster { mut nodes, partitions, .. } = Cluster::read(&mut patient_client())?;
    let is_named = |word: &String, (long, short): (&str, &str)| {
        let word = word.to_lowercase();
        long.starts_with(&word)
            || short == word
            || (word.starts_with("alloc") && short == "mix")
            || (word == "no_respond" && short == "down*")
    };
    nodes.retain(|node| {
        admits(options.nodes.as_deref().unwrap_or_default(), &node.view.name)
            && (options.states.is_empty()
                || options
                    .states
                    .iter()
                    .any(|word| word == "all" || is_named(word, STATES[node.state()])))
            && !(options.list_reasons && node.is_open())
            && !if node.view.presence.is_some() { options.dead } else { options.responding }
    });
    let is_exact = options.exact || options.by_node;
    let keys: Vec<_> = format
        .fields()
        .filter(|field| !SUMS.contains(field.0) && (is_exact || !SIZES.contains(field.0)))
        .collect();
    let mut rows = Vec::<(Vec<String>, Row)>::new();
    for partition in
        partitions.iter().filter(|partition| admits(&options.partition, &partition.name))
    {
        let first = rows.len();
        for node in &nodes {
            let alone = Row { partition: partition.clone(), nodes: vec![node.clone()] };
            let key = keys
                .iter()
                .map(|field| field.3(&alone))
                .chain(options.by_node.then(|| node.view.name.clone()))
                .collect();
            match rows.iter_mut().find(|(other, _)| *other == key) {
                Some((_, row)) if row.nodes.iter().all(|it| it.view.name != node.view.name) => {
                    row.nodes.push(node.clone())
                }
                Some(_) => {}
                None => rows.push((key, alone)),
            }
        }
        rows[first..].sort_by_key(|(_, row)| row.nodes[0].state());
        if nodes.is_empty() && !options.by_node && !options.list_reasons {
            rows.push((Vec::new(), Row { partition: partition.clone(), nodes: Vec::new() }));
        }
    }
    let mut rows: Vec<_> = rows.into_iter().map(|(_, row)| row).collect();
    if options.by_node {
        rows.sort_by_key(|row| {
            nodes.iter().position(|node| node.view.name == row.nodes[0].view.name)
        });
    }
    columns::sort(&mut rows, options.sort.as_deref().unwrap_or_default(), FIELDS).map(|()| rows)
}

fn reservations(status: &Status, noheader: bool) -> Result {
    let (all, mut out) = (super::scontrol::reservations(status), stdout());
    let head =
        ["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"].map(String::from);
    if all.is_empty() {
        writeln!(out, "No reservations in the system")?;
    }
    for [name, state, start, end, span, nodes] in
        (!noheader && !all.is_empty()).then_some(head).into_iter().chain(all)
    {
        writeln!(out, "{name:9}  {state:>8}  {start:>19}  {end:>19}  {span:>11}  {nodes}")?;
    }
    out.flush().map(|()| ExitCode::SUCCESS).map_err(Error::from)
}

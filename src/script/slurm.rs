//! What Slurm's options mean to rota.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::time::Duration;

use rota_model::units::{parse_duration, parse_size};
use rota_model::{
    Audience, CLUSTER_NAME, Dialect, JobSpec, Mail, Memory, Terms, Warning, host_list, parse_signal,
};

use super::dates::moment;
use super::options::{Given, Meaning, Takes};
use crate::cli::{JobOptions, parse_count, parse_gpus};

/// What the options have said so far. A later one replaces an earlier one.
#[derive(Default)]
pub struct Slurm {
    pub(super) dialect: Dialect,
    /// By the option's name: its value, and its words as rota has them.
    given: BTreeMap<&'static str, (String, Vec<String>)>,
    /// They add up to a size only once all are known.
    counts: BTreeMap<&'static str, u64>,
    /// How far the ranks may spread, if that is more than `nodes`.
    most_nodes: Option<u64>,
    gpu_model: Option<String>,
    warning: Option<Warning>,
    /// The options of rota's that a command line has a say in.
    outranking: BTreeSet<String>,
    /// The line of each option that a script gave.
    pub lines: BTreeMap<&'static str, usize>,
    pub warnings: Vec<String>,
}

/// Those that a login would set, which `--export` keeps whatever it says.
const LOGIN_VARIABLES: [&str; 5] = ["HOME", "USER", "LOGNAME", "SHELL", "PATH"];
pub const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];
/// No lab has more boxes.
const WIDEST: u64 = 64;

impl Slurm {
    /// Returns rota's words for it.
    pub fn take(
        &mut self,
        (known, value): Given,
        line: Option<usize>,
    ) -> Result<&[String], String> {
        let name = known.name;
        let words = match known.meaning {
            Meaning::Same(option) if known.takes == Takes::Nothing => vec![format!("--{option}")],
            Meaning::Same(option) => vec![format!("--{option}={value}")],
            Meaning::Translated => {
                self.translate(name, value.trim()).map_err(|error| format!("--{name}: {error}"))?
            }
            Meaning::Command | Meaning::Ignored => Vec::new(),
            Meaning::Unsupported => return Err(format!("rota cannot honor --{name}; remove it")),
        };
        self.lines.remove(name);
        self.lines.extend(line.map(|line| (name, line)));
        Ok(&self.given.entry(name).insert_entry((value, words)).into_mut().1)
    }

    /// For `sbatch`, which gives Slurm's variables to the scripts that Slurm's own can read.
    pub fn speak_slurm(&mut self) {
        if self.dialect != Dialect::GridEngine {
            self.dialect = Dialect::Slurm;
        }
    }

    pub fn get(&self, option: &str) -> Option<&str> {
        self.given.get(option).map(|(value, _)| value.as_str())
    }

    pub fn has(&self, option: &str) -> bool {
        self.given.contains_key(option)
    }

    pub fn forget(&mut self, option: &str) {
        self.given.remove(option);
    }

    /// Empty if the option is not given.
    pub fn hosts(&self, option: &str) -> Vec<String> {
        host_list::expand(self.get(option).unwrap_or_default()).unwrap_or_default()
    }

    pub fn count(&self, option: &str) -> Option<u32> {
        self.counts.get(option).map(|count| (*count).try_into().unwrap_or(u32::MAX))
    }

    fn translate(&mut self, name: &'static str, value: &str) -> Result<Vec<String>, String> {
        // As `squeue` prints it.
        let bare =
            |item| if name == "gres" { str::trim_start_matches(item, "gres:") } else { item };
        let value = &Vec::from_iter(value.split(',').map(bare)).join(",");
        let lowercase = value.to_lowercase();
        let word = match name {
            "time" if ["infinite", "unlimited", "-1"].contains(&lowercase.as_str()) => {
                "--time=0".into()
            }
            "time" => {
                let seconds = parse_duration(value).map_err(|error| error.to_string())?.as_secs();
                let is_rounded = self.dialect == Dialect::Slurm;
                format!(
                    "--time={}s",
                    if is_rounded { seconds.next_multiple_of(60) } else { seconds }
                )
            }
            "begin" | "deadline" => format!("--{name}={}", moment(&lowercase)),
            "chdir" => format!("--chdir={value}"),
            "exclusive" => "--exclusive".into(),
            "constraint" if value.contains(['|', '[', '*']) => {
                return Err("rota knows only features that must all be there, like a&b".into());
            }
            "constraint" => format!("--feature={}", or_none(&value.replace('&', ","))),
            "licenses" => format!("--license={}", or_none(&value.replace('*', ":"))),
            "dependency" => format!("--after={}", or_none(value)),
            "nodelist" | "exclude" => {
                let hosts = host_list::expand(value).map_err(|error| error.to_string())?;
                format!(
                    "--{}={}",
                    if name == "exclude" { name } else { "on" },
                    or_none(&hosts.join(","))
                )
            }
            "open-mode" if lowercase == "append" => "--append".into(),
            "open-mode" if lowercase != "truncate" => return Err("write append or truncate".into()),
            "no-requeue" => "--no-requeue".into(),
            "distribution" if lowercase.contains("arbitrary") => {
                return Err("rota cannot honor arbitrary; name the boxes with --nodelist".into());
            }
            "clusters" if !["all", CLUSTER_NAME].contains(&lowercase.as_str()) => {
                return Err(format!(
                    "there is one cluster, named {CLUSTER_NAME}; remove the option"
                ));
            }
            "mail-user" if Mail::is_address(value) => format!("--mail-to={value}"),
            "mail-type" => {
                let earlier = self
                    .given
                    .remove(name)
                    .filter(|_| lowercase != "none")
                    .map(|(_, words)| Ok(words));
                let events = lowercase.split(',').map(|kind| event(kind.trim()));
                return Ok(earlier
                    .into_iter()
                    .chain(events)
                    .collect::<Result<Vec<_>, _>>()?
                    .concat());
            }
            "gres"
                if lowercase
                    .split(',')
                    .filter(|item| item.split(':').next() == Some("gpu"))
                    .count()
                    > 1 =>
            {
                return Err("a job's GPUs on one box are of one kind; name one".into());
            }

            "gres" => {
                if self.get(name).is_some_and(|earlier| earlier.to_lowercase().contains("gpu")) {
                    self.counts.remove("gpus-per-node");
                }
                return value
                    .split(',')
                    .filter(|item| !item.eq_ignore_ascii_case("none"))
                    .filter_map(|item| self.take_gres(item).transpose())
                    .collect();
            }
            _ => return self.remember(name, value).map(|()| Vec::new()),
        };
        Ok(vec![word])
    }

    fn remember(&mut self, option: &'static str, value: &str) -> Result<(), String> {
        let count = match option {
            "requeue" => {
                self.forget("no-requeue");
                return Ok(());
            }
            "signal" => return warning(value).map(|warning| self.warning = Some(warning)),
            "mail-user" => {
                self.warnings
                    .push(format!("{value:?} is no mail address, so mail goes to your user name"));
                return Ok(());
            }
            "nice" if !value.is_empty() && value.parse::<i32>().is_err() => {
                return Err("write a whole number".into());
            }
            "gpus" | "gpus-per-node" | "gpus-per-task" => {
                let (count, model) = parse_gpus(value)?;
                self.counts.retain(|other, _| count > 0 || !other.starts_with("gpus"));
                self.gpu_model = model.map(|model| model.to_string());
                count.into()
            }
            _ if MEMORY_OPTIONS.contains(&option) => {
                self.counts.retain(|other, _| !MEMORY_OPTIONS.contains(other));
                parse_size(value).map_err(|error| error.to_string())?
            }
            "nodes" => {
                let (least, most) = value.split_once('-').unwrap_or((value, value));
                self.most_nodes = Some(parse_count(most)?.into());
                parse_count(least)?.into()
            }
            _ if option.starts_with("ntasks") || option.contains("cpus") => {
                parse_count(value)?.into()
            }
            _ => return Ok(()),
        };
        self.counts.insert(option, count);
        Ok(())
    }

    /// Like `gpu`, `gpu:2`, `gpu:a100`, `gpu:a100:2` or `scratch:1`.
    fn take_gres(&mut self, item: &str) -> Result<Option<String>, String> {
        let (kind, rest) = item.split_once(':').unwrap_or((item, "1"));
        if !kind.eq_ignore_ascii_case("gpu") {
            return Ok(Some(format!("--resource={item}")));
        }
        // A model may be all digits, as the 3090 is, but no box has so many cards.
        let is_whole = rest.contains(':') || rest.parse::<u8>().is_ok();
        self.remember("gpus-per-node", &if is_whole { rest.into() } else { format!("{rest}:1") })
            .map(|()| None)
    }

    pub fn terms(&self) -> Terms {
        let by_gpus = |option| {
            let gpus = self.count(option).filter(|gpus| *gpus > 0)?;
            Some(gpus.saturating_mul(self.count("ntasks-per-gpu")?))
        };
        Terms {
            dialect: self.dialect,
            ranks: self.count("ntasks").or(by_gpus("gpus")),
            ranks_per_node: self.count("ntasks-per-node").or(by_gpus("gpus-per-node")),
            cpus_per_rank: self.count("cpus-per-task"),
            gpus_per_rank: self.count("gpus-per-task"),
            bytes_per_cpu: self.counts.get("mem-per-cpu").copied(),
            is_step: false,
            nice: self.get("nice").map_or(0, |text| text.trim().parse().unwrap_or(100)),
        }
    }

    /// The fewest that the options allow.
    pub fn nodes(&self) -> u32 {
        let Terms { ranks, ranks_per_node, .. } = self.terms();
        let packed = ranks.zip(ranks_per_node).map_or(1, |(all, each)| all.div_ceil(each.max(1)));
        let asked = self.count("nodes").unwrap_or(self.hosts("nodelist").len() as u32);
        asked.max(packed).min(ranks.unwrap_or(u32::MAX)).max(1)
    }

    /// Spreads the ranks over one more box, if the options allow that.
    pub fn widen(&mut self) -> bool {
        let most = self.most_nodes.unwrap_or(WIDEST).min(self.terms().ranks.unwrap_or(0).into());
        let wider = Some(u64::from(self.nodes()) + 1).filter(|nodes| *nodes <= most.min(WIDEST));
        self.counts.extend(wider.map(|nodes| ("nodes", nodes)));
        wider.is_some()
    }

    /// On each of so many boxes, with so many ranks on each.
    pub fn gpus(&self, nodes: u32, ranks: u32) -> Option<u32> {
        let by_rank = self.count("gpus-per-task").map(|each| each.saturating_mul(ranks));
        let in_all = self.count("gpus").map(|all| all.div_ceil(nodes));
        self.count("gpus-per-node")
            .or(by_rank)
            .or(in_all)
            .or(self.count("ntasks-per-gpu").map(|each| ranks.div_ceil(each)))
    }

    /// The words for what the job needs of each box.
    fn sizes(&self) -> Vec<String> {
        let (nodes, terms) = (self.nodes(), self.terms());
        let ranks =
            terms.ranks.map_or(terms.ranks_per_node.unwrap_or(1), |all| all.div_ceil(nodes));
        let gpus = self.gpus(nodes, ranks).unwrap_or(0);
        let ranks = if self.has("overcommit") { 1 } else { ranks };
        let times = |option, count: u32| {
            self.counts.get(option).map(|each| each.saturating_mul(count.into()))
        };
        let cpus = times("cpus-per-task", ranks)
            .or(times("cpus-per-gpu", gpus.max(1)))
            .or((ranks > 1).then_some(ranks.into()));
        let cpus = cpus.max(times("mincpus", 1)).or(terms.bytes_per_cpu.map(|_| 1));
        let memory = times("mem", 1).or(times("mem-per-gpu", gpus.max(1)));
        let model = self.gpu_model.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
        let dies = self.get("kill-on-invalid-dep").is_some_and(|it| it.eq_ignore_ascii_case("yes"));
        let class =
            self.get("partition").or(self.get("qos")).and_then(|list| list.split(',').next());
        let words = [
            (nodes > 1 || self.has("nodes")).then(|| format!("--nodes={nodes}")),
            cpus.map(|cpus| format!("--cpus={cpus}")),
            memory.map(|bytes| format!("--mem={bytes}B")),
            (gpus > 0).then(|| format!("--gpus={model}{gpus}")),
            class.map(|class| format!("--class={class}")),
            (self.has("dependency") && !dies).then(|| "--stay-pending".into()),
        ];
        words.into_iter().flatten().collect()
    }

    fn words(&self) -> impl Iterator<Item = String> {
        self.sizes().into_iter().chain(self.given.values().flat_map(|(_, words)| words.clone()))
    }

    pub fn options(&self) -> Result<JobOptions, String> {
        super::parse(&Vec::from_iter(self.words()))
    }

    /// A command line wins over `#ROTA` lines, though it may give only a factor of a size.
    pub fn outrank_with(&mut self, command_line: Vec<Given>) -> Result<(), String> {
        let mut alone = Self::default();
        command_line.into_iter().try_for_each(|option| alone.take(option, None).map(drop))?;
        alone.counts.remove("mem-per-cpu");
        if alone.has("partition") || alone.has("qos") {
            ["partition", "qos"].into_iter().for_each(|option| self.forget(option));
        }
        self.outranking = alone.words().map(|word| option_of(&word).into()).collect();
        Ok(())
    }

    pub fn outranks(&self, option: &str) -> bool {
        self.outranking.contains(option)
    }

    /// None if there are none.
    pub fn outranking_options(&self) -> Result<Option<JobOptions>, String> {
        let words = Vec::from_iter(self.words().filter(|word| self.outranks(option_of(word))));
        (!words.is_empty()).then(|| super::parse(&words)).transpose()
    }

    /// Once the job's other options have had their say on its CPUs and its memory.
    pub fn complete(&self, spec: &mut JobSpec) {
        let (mut terms, demand) = (self.terms(), &mut spec.demand);
        terms.bytes_per_cpu.take_if(|_| demand.memory != Memory::Share);
        if let Some(each) = terms.bytes_per_cpu {
            let bytes = each.saturating_mul(demand.cpus.unwrap_or(1).into());
            demand.memory = if bytes == 0 { Memory::WholeBox } else { Memory::Bytes(bytes) };
        }
        let ranks = terms
            .ranks
            .map_or(terms.ranks_per_node.unwrap_or(1), |all| all.div_ceil(demand.nodes.max(1)));
        if !self.has("overcommit") && !self.has("mincpus") {
            terms.cpus_per_rank =
                terms.cpus_per_rank.and(demand.cpus).map(|cpus| (cpus / ranks.max(1)).max(1));
        }
        (spec.terms, spec.warning) = (Some(terms.into()), self.warning.map(Box::new));
    }

    /// Applies `--export`.
    pub fn export(&self, variables: &mut BTreeMap<OsString, OsString>) {
        let (list, mut quote) = (self.get("export").unwrap_or("ALL"), None);
        let is_separator = |c| {
            quote = if quote == Some(c) {
                None
            } else {
                quote.or(['"', '\''].contains(&c).then_some(c))
            };
            c == ',' && quote.is_none()
        };
        let items: Vec<_> = list.split(is_separator).collect();
        let keeps_all = items.iter().any(|item| item.eq_ignore_ascii_case("all"));
        variables.retain(|name, _| {
            keeps_all || items.iter().chain(&LOGIN_VARIABLES).any(|item| name == item)
        });
        let settings = items.iter().filter_map(|item| item.split_once('='));
        variables.extend(settings.map(|(name, value)| (name.into(), value.into())));
    }

    /// Those of the dialect's variables that only the submit knows.
    pub fn variables(&self, submit_dir: OsString) -> impl Iterator<Item = (OsString, OsString)> {
        let folder = match self.dialect {
            Dialect::Slurm => "SLURM_SUBMIT_DIR",
            Dialect::GridEngine => "SGE_O_WORKDIR",
            Dialect::Pbs => "PBS_O_WORKDIR",
            Dialect::Lsf => "LS_SUBCWD",
        };
        let echoes = [
            ("SLURM_GPUS", "gpus"),
            ("SLURM_GPUS_PER_NODE", "gpus-per-node"),
            ("SLURM_CPUS_PER_GPU", "cpus-per-gpu"),
        ];
        let echoes = echoes.into_iter().filter(|_| self.dialect == Dialect::Slurm);
        let echoes =
            echoes.filter_map(|(name, option)| Some((name.into(), self.get(option)?.into())));
        echoes.chain([(folder.into(), submit_dir)])
    }
}

fn option_of(word: &str) -> &str {
    word.split_once('=').map_or(word, |(option, _)| option)
}

fn or_none(list: &str) -> &str {
    if list.is_empty() { "none" } else { list }
}

/// Like `USR1`, `B:SIGUSR1@90` or `10@30`.
fn warning(text: &str) -> Result<Warning, String> {
    let (flags, rest) = text.rsplit_once(':').unwrap_or(("", text));
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    Ok(Warning {
        signal: parse_signal(signal).map_err(|error| error.to_string())?,
        before: Duration::from_secs(
            seconds
                .parse::<u16>()
                .map_err(|_| "write the seconds after the @, like USR1@90")?
                .into(),
        ),
        audience: if flags.contains(['B', 'b']) { Audience::Script } else { Audience::Steps },
    })
}

fn event(kind: &str) -> Result<Vec<String>, String> {
    let events = match kind {
        "begin" => "start",
        "end" => "end",
        "fail" | "time_limit" | "invalid_depend" => "fail",
        "all" => "start,end",
        "none" | "requeue" | "stage_out" | "array_tasks" | "time_limit_50" | "time_limit_80"
        | "time_limit_90" => return Ok(Vec::new()),
        _ => return Err(format!("{kind:?} is none of BEGIN, END, FAIL, ALL and NONE")),
    };
    Ok(vec![format!("--notify={events}")])
}

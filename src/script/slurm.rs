//! What sbatch's options mean to rota.

use std::collections::BTreeMap;
use std::ffi::OsString;

use rota_model::units::parse_size;
use rota_model::{Demand, Mail, Memory, Name};

use super::sbatch::{self, Meaning};
use crate::cli::{parse_count, parse_gpus};

/// What the options have said that is no single option of rota's.
#[derive(Default)]
pub struct Slurm {
    /// By the option's name. They add up to a size only once all are known.
    counts: BTreeMap<&'static str, u64>,
    gpu_model: Option<String>,
    export: Option<String>,
    has_dependency: bool,
    dies_of_dependency: bool,
    /// Only the cluster knows whether these exist.
    pub named: Vec<Named>,
    pub(super) warnings: Vec<String>,
}

pub struct Named {
    pub line: usize,
    pub option: &'static str,
    pub name: String,
}

/// Those that a login would set, which `--export` keeps whatever it says.
const LOGIN_VARIABLES: [&str; 5] = ["HOME", "USER", "LOGNAME", "SHELL", "PATH"];
const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

impl Slurm {
    /// Returns the words for those options that rota has too.
    pub(super) fn translate(
        &mut self,
        words: &[String],
        line: usize,
    ) -> Result<Vec<String>, String> {
        let mut ours = Vec::new();
        for (known, value) in sbatch::split(words)? {
            let name = known.name;
            match known.meaning {
                Meaning::Same(option) if known.takes == sbatch::Takes::Nothing => {
                    ours.push(format!("--{option}"))
                }
                Meaning::Same(option) => ours.push(format!("--{option}={value}")),
                Meaning::Own => ours.extend(
                    self.take(name, value.trim(), line)
                        .map_err(|error| format!("--{name}: {error}"))?,
                ),
                Meaning::Harmless => {}
                Meaning::Unsupported => {
                    return Err(format!("rota cannot honor --{name}; remove it"));
                }
            }
        }
        Ok(ours)
    }

    fn take(
        &mut self,
        name: &'static str,
        value: &str,
        line: usize,
    ) -> Result<Vec<String>, String> {
        let lowercase = value.to_lowercase();
        let word = match name {
            "time" if ["infinite", "unlimited", "-1"].contains(&lowercase.as_str()) => {
                "--time=0".into()
            }
            "time" => format!("--time={value}"),
            "begin" => format!("--begin={}", begin(&lowercase)),
            "exclusive" => "--exclusive".into(),
            "constraint" => format!("--feature={}", value.replace('&', ",")),
            "open-mode" if lowercase == "append" => "--append".into(),
            "open-mode" if lowercase != "truncate" => return Err("write append or truncate".into()),
            "partition" if value.contains(',') => return Err("name one class, not a list".into()),
            "gres"
                if lowercase
                    .split(',')
                    .filter(|item| item.split(':').next() == Some("gpu"))
                    .count()
                    > 1 =>
            {
                return Err("a job's GPUs on one box are of one kind; name one".into());
            }
            "dependency" => {
                self.has_dependency = true;
                format!("--after={value}")
            }
            "mail-user" if Mail::is_address(value) => format!("--mail-to={value}"),
            "mail-user" => {
                self.warnings.push(format!(
                    "line {line}: {value:?} is no mail address, so mail goes to your user name"
                ));
                return Ok(Vec::new());
            }
            "mail-type" => {
                return lowercase
                    .split(',')
                    .filter_map(|kind| event(kind.trim()).transpose())
                    .collect();
            }
            "gres" => {
                return value
                    .split(',')
                    .filter_map(|item| self.take_gres(item).transpose())
                    .collect();
            }
            "clusters" => {
                return Err("rota has one cluster, which has no name; remove the option".into());
            }
            _ => return self.remember(name, value, line).map(|()| Vec::new()),
        };
        Ok(vec![word])
    }

    fn remember(&mut self, option: &'static str, value: &str, line: usize) -> Result<(), String> {
        let count = match option {
            "partition" | "qos" | "reservation" => {
                self.named.retain(|other| other.option != option);
                self.named.push(Named { line, option, name: value.into() });
                return Ok(());
            }
            "export" | "open-mode" | "kill-on-invalid-dep" => {
                self.export = (option == "export").then(|| value.into()).or(self.export.take());
                self.dies_of_dependency |= value.eq_ignore_ascii_case("yes");
                return Ok(());
            }
            "gpus" | "gpus-per-node" | "gpus-per-task" => {
                let (count, model) = parse_gpus(value)?;
                self.gpu_model = model.map(|model| model.to_string());
                count.into()
            }
            _ if MEMORY_OPTIONS.contains(&option) => {
                self.counts.retain(|other, _| !MEMORY_OPTIONS.contains(other));
                parse_size(value).map_err(|error| error.to_string())?
            }
            // Of a range, the least will do.
            "nodes" => parse_count(value.split('-').next().unwrap_or(value))?.into(),
            _ => parse_count(value)?.into(),
        };
        self.counts
            .insert(if option == "tasks-per-node" { "ntasks-per-node" } else { option }, count);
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
        self.remember("gpus-per-node", &if is_whole { rest.into() } else { format!("{rest}:1") }, 0)
            .map(|()| None)
    }

    fn count(&self, option: &str) -> Option<u64> {
        self.counts.get(option).copied()
    }

    /// The boxes, and the tasks on each.
    fn layout(&self) -> (u64, u64) {
        let (tasks, per_node) = (self.count("ntasks"), self.count("ntasks-per-node"));
        let nodes = self
            .count("nodes")
            .or(tasks.zip(per_node).map(|(all, each)| all.div_ceil(each)))
            .unwrap_or(1);
        (nodes, tasks.map(|tasks| tasks.div_ceil(nodes)).or(per_node).unwrap_or(1))
    }

    /// The words for what the job needs of each box.
    pub(super) fn sizes(&self) -> Vec<String> {
        let (nodes, tasks) = self.layout();
        let times = |option, count: u64| self.count(option).map(|each| each.saturating_mul(count));
        let gpus = self.count("gpus-per-node").or(times("gpus-per-task", tasks));
        let gpus = gpus.or(self.count("gpus").map(|all| all.div_ceil(nodes))).unwrap_or(0);
        let cpus = times("cpus-per-task", tasks)
            .or(times("cpus-per-gpu", gpus.max(1)))
            .or((tasks > 1).then_some(tasks));
        let cpus = cpus.max(self.count("mincpus")).or(self.count("mem-per-cpu").map(|_| 1));
        let memory = self.count("mem").or(times("mem-per-gpu", gpus.max(1)));
        let model = self.gpu_model.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
        let class = ["qos", "partition"]
            .iter()
            .find_map(|option| self.named.iter().find(|it| it.option == *option));
        let words = [
            Some(format!("--nodes={nodes}")),
            cpus.map(|cpus| format!("--cpus={cpus}")),
            memory.map(|bytes| format!("--mem={bytes}B")),
            (gpus > 0).then(|| format!("--gpus={model}{gpus}")),
            class
                .filter(|it| it.name.parse::<Name>().is_ok())
                .map(|it| format!("--class={}", it.name)),
            (self.has_dependency && !self.dies_of_dependency).then(|| "--stay-pending".into()),
        ];
        words.into_iter().flatten().collect()
    }

    /// Once the job's other options have had their say on its CPUs and its memory.
    pub fn complete(&self, demand: &mut Demand) {
        if let (Some(each), Memory::Share) = (self.count("mem-per-cpu"), demand.memory) {
            let bytes = each.saturating_mul(demand.cpus.unwrap_or(1).into());
            demand.memory = if bytes == 0 { Memory::WholeBox } else { Memory::Bytes(bytes) };
        }
    }

    /// Applies `--export`, and adds those of Slurm's variables that are known at the submit.
    pub fn prepare(&self, variables: &mut BTreeMap<OsString, OsString>, submit_dir: OsString) {
        let items: Vec<_> = self.export.as_deref().unwrap_or("ALL").split(',').collect();
        let keeps_all = items.iter().any(|item| item.eq_ignore_ascii_case("all"));
        let is_kept = |name: &OsString| {
            keeps_all || items.iter().chain(&LOGIN_VARIABLES).any(|item| name == item)
        };
        // These would be those of the job that submits this one.
        let is_stale = |name: &OsString| {
            ["SLURM_ARRAY_", "SLURM_CPUS_", "SLURM_NTASKS"]
                .iter()
                .any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
        };
        variables.retain(|name, _| is_kept(name) && !is_stale(name));
        variables.extend(
            items
                .iter()
                .filter_map(|item| item.split_once('='))
                .map(|(name, value)| (name.into(), value.into())),
        );
        let (nodes, per_node) = self.layout();
        let counts = [
            ("SLURM_NTASKS", self.count("ntasks").or(Some(nodes.saturating_mul(per_node)))),
            ("SLURM_NTASKS_PER_NODE", self.count("ntasks-per-node")),
            ("SLURM_TASKS_PER_NODE", Some(per_node)),
            ("SLURM_CPUS_PER_TASK", self.count("cpus-per-task")),
        ];
        variables.extend(
            counts
                .into_iter()
                .filter_map(|(name, count)| Some((name.into(), count?.to_string().into()))),
        );
        variables.insert("SLURM_SUBMIT_DIR".into(), submit_dir);
    }
}

/// In rota's words. A bare count after `now+` is seconds to Slurm.
fn begin(text: &str) -> String {
    match text {
        "midnight" => "00:00".into(),
        "noon" => "12:00".into(),
        "fika" => "15:00".into(),
        "teatime" => "16:00".into(),
        _ if text.strip_prefix("now+").is_some_and(|count| count.parse::<u64>().is_ok()) => {
            format!("{text}s")
        }
        _ => text.into(),
    }
}

fn event(kind: &str) -> Result<Option<String>, String> {
    let events = match kind {
        "begin" => "start",
        "end" => "end",
        "fail" | "time_limit" | "invalid_depend" => "fail",
        "all" => "start,end",
        "none" | "requeue" | "stage_out" | "array_tasks" | "time_limit_50" | "time_limit_80"
        | "time_limit_90" => return Ok(None),
        _ => return Err(format!("{kind:?} is none of BEGIN, END, FAIL, ALL and NONE")),
    };
    Ok(Some(format!("--notify={events}")))
}

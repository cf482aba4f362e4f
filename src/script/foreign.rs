//! The directives of Grid Engine, PBS and LSF, put into Slurm's options.

use std::collections::BTreeMap;
use std::path::Path;

use rota_model::Dialect;

/// Slurm's long option, and its value.
type Options = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Foreign {
    options: Options,
    /// What adds up over all lines, or depends on a later one.
    kept: BTreeMap<&'static str, String>,
    pub warnings: Vec<String>,
}

impl Foreign {
    /// The shell for a script without a `#!` line.
    pub fn shell(&self) -> Option<&str> {
        self.kept.get("shell").map(String::as_str)
    }

    pub fn translate(&mut self, dialect: Dialect, mut words: &[String]) -> Result<Options, String> {
        while let Some(word) = words.split_off_first() {
            let flag = word.strip_prefix('-').ok_or_else(|| {
                format!("{word:?} is no option; put quotes around a value with spaces")
            })?;
            // PBS lets a value touch its letter.
            let touching = flag
                .split_at_checked(1)
                .filter(|(_, rest)| dialect == Dialect::Pbs && !rest.is_empty());
            let (flag, mut touching) =
                touching.map_or((flag, None), |(letter, rest)| (letter, Some(rest)));
            let mut value = || {
                let next = touching.take().or_else(|| words.split_off_first().map(String::as_str));
                next.ok_or_else(|| format!("-{flag} needs a value"))
            };
            match dialect {
                Dialect::Lsf => self.take_lsf(flag, &mut value)?,
                _ => self.take_qsub(dialect, flag, &mut value)?,
            }
        }
        Ok(std::mem::take(&mut self.options))
    }

    fn say(&mut self, option: &'static str, value: impl ToString) {
        self.options.push((option, value.to_string()));
    }

    fn keep(&mut self, what: &'static str, value: &str) {
        self.kept.insert(what, value.into());
    }

    fn add(&mut self, what: &'static str, item: &str) {
        let list = self.kept.entry(what).or_default();
        *list += &format!("{}{item}", if list.is_empty() { "" } else { "," });
    }

    /// Grid Engine's and PBS's.
    fn take_qsub<'a>(
        &mut self,
        dialect: Dialect,
        flag: &str,
        value: &mut impl FnMut() -> Result<&'a str, String>,
    ) -> Result<(), String> {
        let is_grid = dialect == Dialect::GridEngine;
        match flag {
            "N" => self.say("job-name", value()?),
            "q" => self.say("partition", value()?),
            "A" | "P" => self.say("account", value()?),
            "M" => self.say("mail-user", value()?),
            "wd" | "d" | "w" if is_grid == (flag == "wd") => self.say("chdir", value()?),
            "h" => self.say("hold", ""),
            "r" => self.say(if value()?.starts_with('n') { "no-requeue" } else { "requeue" }, ""),
            "i" if is_grid => self.say("input", value()?),
            "o" => self.keep("output", value()?),
            "e" => self.keep("error", value()?),
            "j" => self.keep("join", value()?),
            "S" => self.keep("shell", value()?),
            "t" | "J" => self.keep("array", value()?),
            "tc" => self.keep("throttle", value()?),
            "v" => self.add("export", value()?),
            "hold_jid" => {
                self.say("dependency", format!("afterany:{}", value()?.replace(',', ":")))
            }
            "m" => {
                for letter in value()?.chars() {
                    let kinds = [('b', "begin"), ('e', "end"), ('a', "fail"), ('n', "none")];
                    kinds
                        .iter()
                        .filter(|(known, _)| *known == letter)
                        .for_each(|(_, kind)| self.say("mail-type", kind));
                }
            }
            "pe" => {
                let (environment, slots) = (value()?.to_lowercase(), value()?);
                let is_spread = ["mpi", "orte", "dc"].iter().any(|it| environment.contains(it));
                let least = slots.split('-').find(|bound| !bound.is_empty()).unwrap_or(slots);
                self.say(if is_spread { "ntasks" } else { "cpus-per-task" }, least);
            }
            "l" => value()?.split(',').try_for_each(|item| self.take_resource(is_grid, item))?,
            "W" => match value()?.split_once('=') {
                Some(("depend", list)) => self.say("dependency", list),
                Some(("group_list", _)) => {}
                _ => return Err("of -W, rota honors only depend=".into()),
            },
            "V" | "cwd" | "notify" | "hard" | "terse" => {}
            "R" | "k" | "p" | "w" | "b" | "binding" | "shell" => drop(value()?),
            _ => return Err(format!("rota cannot honor -{flag}; remove it")),
        }
        Ok(())
    }

    fn take_resource(&mut self, is_grid: bool, item: &str) -> Result<(), String> {
        let (name, amount) = item.split_once('=').unwrap_or((item, "1"));
        let size = if amount.parse::<u64>().is_ok() { format!("{amount}B") } else { amount.into() };
        match name {
            "h_rt" | "walltime" if !amount.contains(':') => self.say("time", format!("{amount}s")),
            "h_rt" | "walltime" => {
                let fields =
                    amount.split(':').map(|field| if field.is_empty() { "0" } else { field });
                self.say("time", Vec::from_iter(fields).join(":"))
            }
            "exclusive" | "excl" if ["false", "0"].contains(&&*amount.to_lowercase()) => {}
            // The hard limit wins, wherever it stands.
            "mem_free" | "virtual_free" | "vf" if self.kept.contains_key("hard memory") => {}
            "h_vmem" | "h_data" => {
                self.keep("hard memory", "");
                self.say("mem-per-cpu", size);
            }
            "mem_free" | "virtual_free" | "vf" | "m_mem_free" | "pmem" | "pvmem" => {
                self.say("mem-per-cpu", size)
            }
            "mem" | "vmem" => self.say(if is_grid { "mem-per-cpu" } else { "mem" }, size),
            "gpu" | "gpus" | "ngpus" => {
                self.say("gpus-per-node", if amount == "true" { "1" } else { amount })
            }
            "ncpus" => self.say("mincpus", amount),
            "procs" => self.say("ntasks", amount),
            "ppn" | "mpiprocs" => self.say("ntasks-per-node", amount),
            "hostname" | "h" | "host" => self.say("nodelist", amount),
            "exclusive" | "excl" => self.say("exclusive", ""),
            "place" if amount.contains("excl") => self.say("exclusive", ""),
            "nodes" | "select" => {
                let mut parts = amount.split(':');
                self.say("nodes", parts.next().unwrap_or_default());
                parts.try_for_each(|part| self.take_resource(is_grid, part))?;
            }
            "place" | "s_rt" | "s_vmem" | "h_stack" | "arch" | "ompthreads" | "tmpfs" => {}
            _ if item.contains('=') && amount.parse::<u32>().is_ok() => {
                self.add("counted", &format!("{name}:{amount}"))
            }
            _ if !item.contains('=') => self.add("constraint", name),
            _ => return Err(format!("rota cannot honor the resource {item}; remove it")),
        }
        Ok(())
    }

    fn take_lsf<'a>(
        &mut self,
        flag: &str,
        value: &mut impl FnMut() -> Result<&'a str, String>,
    ) -> Result<(), String> {
        match flag {
            "J" => {
                let text = value()?;
                let (name, array) = text.split_once('[').unwrap_or((text, ""));
                self.say("job-name", name);
                self.kept.extend((!array.is_empty()).then(|| ("array", array.replace(']', ""))));
            }
            "q" => self.say("partition", value()?),
            "P" | "G" => self.say("account", value()?),
            "u" => self.say("mail-user", value()?),
            "cwd" => self.say("chdir", value()?),
            "i" => self.say("input", value()?),
            "B" => self.say("mail-type", "begin"),
            "N" => self.say("mail-type", "end"),
            "x" => self.say("exclusive", ""),
            "H" => self.say("hold", ""),
            "rn" => self.say("no-requeue", ""),
            "L" => self.keep("shell", value()?),
            "n" => self.say("ntasks", value()?.split(',').next().unwrap_or_default()),
            "W" => {
                let time = value()?;
                self.say("time", format!("{time}{}", if time.contains(':') { ":00" } else { "" }));
            }
            "o" | "oo" | "e" | "eo" => {
                self.say("open-mode", if flag.len() == 1 { "append" } else { "truncate" });
                self.keep(if flag.starts_with('o') { "output" } else { "error" }, value()?);
            }
            "gpu" => self.say("gpus-per-node", setting(value()?, "num").unwrap_or("1")),
            "M" if !self.kept.contains_key("hard memory") => self.take_lsf_memory("mem", value()?),
            "R" => {
                let text = value()?;
                let usage = text.split_once("rusage").map_or("", |(_, usage)| usage);
                if let Some(amount) = setting(usage, "mem") {
                    self.keep("hard memory", "");
                    self.take_lsf_memory("mem-per-cpu", amount);
                }
                let items = usage.split(']').next().unwrap_or_default().split(['[', ',', ':', ' ']);
                for (name, amount) in items.filter_map(|item| item.split_once('=')) {
                    match name {
                        "mem" | "tmp" | "swp" | "scratch" | "duration" | "decay" => {}
                        _ if name.starts_with("ngpus") => self.say("gpus-per-node", amount),
                        _ => self.add("counted", &format!("{name}:{amount}")),
                    }
                }
                let cores = text
                    .split_once("affinity[")
                    .and_then(|(_, rest)| rest.split(['(', ')']).nth(1));
                let others = [
                    (setting(text, "hosts"), "nodes"),
                    (setting(text, "ptile"), "ntasks-per-node"),
                    (cores, "cpus-per-task"),
                ];
                others.into_iter().for_each(|(value, option)| {
                    value.into_iter().for_each(|it| self.say(option, it))
                });
                if text.contains("select[") {
                    self.warnings.push("select[...] is not applied; use `#ROTA --feature`".into());
                }
            }
            "M" | "sp" | "We" | "g" => drop(value()?),
            "r" => {}
            _ => return Err(format!("rota cannot honor -{flag}; remove it")),
        }
        Ok(())
    }

    /// Each site has a unit of its own, and nobody asks for under 100 MiB or over 100 GiB for a slot.
    fn take_lsf_memory(&mut self, option: &'static str, amount: &str) {
        let unit =
            amount.parse::<f64>().ok().map(|number| if number < 100.0 { "GiB" } else { "MiB" });
        self.warnings.extend(unit.map(|unit| {
            format!("the memory {amount} has no unit, and is taken as {amount} {unit}")
        }));
        self.say(option, format!("{amount}{}", unit.unwrap_or_default()));
    }

    /// After the last line.
    pub fn finish(&mut self, dialect: Dialect) -> Options {
        let mut kept = self.kept.clone();
        if dialect == Dialect::GridEngine {
            self.say("open-mode", "append");
        }
        if kept.get("join").is_some_and(|join| join == "eo")
            && let Some(path) = kept.remove("error")
        {
            kept.insert("output", path);
        }
        if let Some(array) = kept.get("array") {
            self.say(
                "array",
                kept.get("throttle").map_or(array.clone(), |most| format!("{array}%{most}")),
            );
        }
        kept.get("export").into_iter().for_each(|list| self.say("export", format!("ALL,{list}")));
        kept.get("counted").into_iter().for_each(|list| self.say("gres", list));
        kept.get("constraint").into_iter().for_each(|list| self.say("constraint", list));
        let is_joined = kept.get("join").is_some_and(|join| !join.starts_with('n'));
        for (option, letter) in
            [("output", 'o'), ("error", 'e')].into_iter().take(if is_joined { 1 } else { 2 })
        {
            let index = if kept.contains_key("array") { ".%a" } else { "" };
            let usual = format!("%x.{letter}%A{index}");
            match kept.get(option).map(|path| pattern(dialect, path)) {
                Some(path) if path.ends_with('/') || Path::new(&path).is_dir() => {
                    self.say(option, Path::new(&path).join(usual).display())
                }
                Some(path) => self.say(option, path),
                None if dialect != Dialect::Lsf => self.say(option, usual),
                None => {}
            }
        }
        std::mem::take(&mut self.options)
    }
}

/// The value in text like `span[hosts=1] rusage[mem=4000,tmp=9]`.
fn setting<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split(['[', ']', ',', ':', ' '])
        .find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
}

fn pattern(dialect: Dialect, path: &str) -> String {
    let home = std::env::home_dir().unwrap_or_default().display().to_string().replace('%', "%%");
    // A path may begin with the host that is to get the file.
    let path = path
        .split_once(":/")
        .filter(|(host, _)| !host.contains('/'))
        .map_or(path, |(host, _)| &path[host.len() + 1..]);
    let fields: &[(&str, &str)] = match dialect {
        Dialect::Lsf => &[("%J", "%A"), ("%I", "%a")],
        Dialect::Pbs => {
            &[("%", "%%"), ("$PBS_JOBID", "%j"), ("$PBS_JOBNAME", "%x"), ("^array_index^", "%a")]
        }
        _ => &[
            ("%", "%%"),
            ("$JOB_ID", "%A"),
            ("$JOB_NAME", "%x"),
            ("$TASK_ID", "%a"),
            ("$USER", "%u"),
            ("$HOSTNAME", "%N"),
            ("$HOME", &home),
        ],
    };
    fields.iter().fold(path.into(), |path: String, (theirs, ours)| path.replace(theirs, ours))
}

//! The options of sbatch, srun and salloc, and how they are spelled.

use std::ffi::OsString;

use rota_model::listing;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Sbatch,
    Srun,
    Salloc,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value,
    /// Only after `=`, or touching its letter.
    Maybe,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    /// The option of rota's that takes the same value.
    Same(&'static str),
    /// See `Slurm::translate`.
    Translated,
    /// It is for the command, and says nothing of the job.
    Command,
    /// It could change where or how fast the job runs, but not what it does.
    Ignored,
    Unsupported,
}

#[derive(Clone, Copy)]
pub struct OptionSpec {
    pub name: &'static str,
    pub letter: &'static str,
    pub takes: Takes,
    pub meaning: Meaning,
}

/// An option with its value, or an empty one.
pub type Given = (OptionSpec, String);

/// Each is `name`, or `name/n` with its short form, and then `=` if it takes a value or `?` if it may.
type Table = &'static [(Meaning, &'static str)];

use Meaning::{Command, Ignored, Same, Translated, Unsupported};

#[rustfmt::skip]
const COMMON: Table = &[
    (Same("account"), "account/A="),
    (Same("comment"), "comment="),
    (Same("hold"), "hold/H"),
    (Same("name"), "job-name/J="),
    (Translated, "begin/b= chdir/D= clusters/M= constraint/C= cpus-per-gpu= cpus-per-task/c= deadline= dependency/d="),
    (Translated, "distribution/m= exclude/x= exclusive? export= gpus/G= gpus-per-node= gpus-per-task= gres= licenses/L= mail-type="),
    (Translated, "mail-user= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? nodelist/w= nodes/N= ntasks/n="),
    (Translated, "ntasks-per-gpu= ntasks-per-node= open-mode= overcommit/O partition/p= qos/q= reservation= signal= time/t="),
    (Command, "help/h quiet/Q usage version/V"),
    (Ignored, "acctg-freq= contiguous cores-per-socket= cpu-freq= delay-boot= extra-node-info/B="),
    (Ignored, "get-user-env? gpu-bind= gpu-freq= gres-flags= hint= mcs-label= mem-bind= network= no-kill/k?"),
    (Ignored, "ntasks-per-core= ntasks-per-socket= oversubscribe/s power= prefer= priority= profile= propagate?"),
    (Ignored, "sockets-per-node= spread-job switches= threads-per-core= time-min= tmp= use-min-nodes verbose/v"),
    (Ignored, "wait-all-nodes= wckey="),
    (Unsupported, "bb= bbf= cluster-constraint= container= core-spec/S= gid= gpus-per-socket= nodefile/F= reboot"),
    (Unsupported, "thread-spec= uid= x11?"),
];
#[rustfmt::skip]
const SBATCH: Table = &[
    (Same("array"), "array/a="),
    (Same("error"), "error/e="),
    (Same("input"), "input/i="),
    (Same("output"), "output/o="),
    (Same("wait"), "wait/W"),
    (Translated, "kill-on-invalid-dep= no-requeue requeue"),
    (Command, "ignore-pbs parsable test-only wrap="),
    (Unsupported, "batch= export-file="),
];
#[rustfmt::skip]
const SRUN: Table = &[
    (Command, "error/e= immediate/I? input/i= jobid= kill-on-bad-exit/K? label/l mpi= output/o= overlap pty"),
    (Command, "relative/r= test-only unbuffered/u wait/W="),
    (Ignored, "accel-bind= cpu-bind= cpu_bind= disable-status/X exact msg-timeout= preserve-env/E quit-on-interrupt"),
    (Ignored, "resv-ports? slurmd-debug= threads/T= whole"),
    (Unsupported, "bcast? epilog= het-group= multi-prog no-allocate/Z prolog= task-epilog= task-prolog="),
];
const SALLOC: Table =
    &[(Command, "immediate/I? no-shell"), (Ignored, "bell kill-command/K? no-bell")];
/// Spellings that are no prefix of an option's name, or of more than one.
const ALIASES: [(&str, &str); 3] =
    [("cluster", "clusters"), ("tasks-per-node", "ntasks-per-node"), ("workdir", "chdir")];
/// Variables whose name does not end in that of their option.
const VARIABLES: [(&str, &str); 9] = [
    ("KILL_BAD_EXIT", "kill-on-bad-exit"),
    ("STDINMODE", "input"),
    ("STDOUTMODE", "output"),
    ("STDERRMODE", "error"),
    ("ARRAY_INX", "array"),
    ("MEM_PER_NODE", "mem"),
    ("TIMELIMIT", "time"),
    ("LABELIO", "label"),
    ("MPI_TYPE", "mpi"),
];
const NAMESAKES: &str = "account batch clusters constraint container cpus-per-gpu error exclusive export gpus gpus-per-node gpus-per-task \
    gres input job-name mem-per-cpu mem-per-gpu no-requeue open-mode output overlap partition qos requeue reservation signal wait";

impl Program {
    pub fn name(self) -> &'static str {
        ["sbatch", "srun", "salloc"][self as usize]
    }

    pub fn options(self) -> impl Iterator<Item = OptionSpec> {
        [SBATCH, SRUN, SALLOC][self as usize].iter().chain(COMMON).flat_map(
            |&(meaning, entries)| {
                entries.split(' ').map(move |entry| {
                    let takes = match entry.chars().last() {
                        Some('=') => Takes::Value,
                        Some('?') => Takes::Maybe,
                        _ => Takes::Nothing,
                    };
                    let names = entry.trim_end_matches(['=', '?']);
                    let (name, letter) = names.split_once('/').unwrap_or((names, ""));
                    OptionSpec { name, letter, takes, meaning }
                })
            },
        )
    }

    /// Any prefix will do that only one option has.
    pub fn option(self, prefix: &str) -> Result<OptionSpec, String> {
        let prefix =
            ALIASES.iter().find(|(alias, _)| *alias == prefix).map_or(prefix, |(_, name)| name);
        let found: Vec<_> = self.options().filter(|it| it.name.starts_with(prefix)).collect();
        match (found.iter().find(|it| it.name == prefix), &found[..]) {
            (Some(known), _) | (_, [known]) => Ok(*known),
            (_, []) => {
                let lowercase = prefix.chars().take(40).collect::<String>().to_lowercase();
                let nearest = self
                    .options()
                    .map(|it| it.name)
                    .min_by_key(|name| strsim::levenshtein(name, &lowercase));
                Err(format!(
                    "{} has no option --{prefix}; the nearest is --{}",
                    self.name(),
                    nearest.unwrap_or_default()
                ))
            }
            _ => Err(format!(
                "--{prefix} could be {}",
                listing(found.iter().map(|it| format!("--{}", it.name)))
            )),
        }
    }

    /// The options that variables like `SBATCH_PARTITION` give.
    pub fn options_from_variables(self, prefix: &str) -> Vec<Given> {
        let given = std::env::vars_os().filter_map(|(name, value)| {
            let rest = name.to_str()?.strip_prefix(prefix)?;
            let namesake = rest.to_ascii_lowercase().replace('_', "-");
            let odd =
                VARIABLES.iter().find(|(variable, _)| *variable == rest).map(|(_, option)| *option);
            let name = odd.or(NAMESAKES.split(' ').find(|option| *option == namesake))?;
            Some((self.options().find(|known| known.name == name)?, value.into_string().ok()?))
        });
        let is_off = |(known, value): &Given| match known.takes {
            Takes::Value => value.is_empty(),
            _ => ["0", "no"].contains(&value.as_str()),
        };
        given.filter(|it| !is_off(it)).collect()
    }

    /// The options, and the words from the first that is none.
    pub fn split(self, mut words: &[OsString]) -> Result<(Vec<Given>, &[OsString]), String> {
        let text = |word: &OsString| {
            word.to_str()
                .map(String::from)
                .ok_or_else(|| format!("{} is not UTF-8", word.display()))
        };
        let mut found = Vec::new();
        while let [word, rest @ ..] = words
            && word.as_encoded_bytes().starts_with(b"-")
            && word != "-"
        {
            words = rest;
            if word == "--" {
                break;
            }
            let word = text(word)?;
            for (known, value) in self.spelled_as(&word)? {
                let value = match (known.takes, value) {
                    (Takes::Nothing, Some(_)) => {
                        return Err(format!("--{} takes no value", known.name));
                    }
                    (Takes::Value, None) => text(
                        words
                            .split_off_first()
                            .ok_or_else(|| format!("--{} needs a value", known.name))?,
                    )?,
                    (_, value) => value.unwrap_or_default().into(),
                };
                found.push((known, value));
            }
        }
        Ok((found, words))
    }

    /// `word` begins with a dash.
    fn spelled_as(self, word: &str) -> Result<Vec<(OptionSpec, Option<&str>)>, String> {
        if let Some(option) = word.strip_prefix("--") {
            let (prefix, value) =
                option.split_once('=').map_or((option, None), |(a, b)| (a, Some(b)));
            return Ok(vec![(self.option(prefix)?, value)]);
        }
        let (mut given, mut rest) = (Vec::new(), &word[1..]);
        while !rest.is_empty() {
            let (letter, tail) = rest.split_at(rest.ceil_char_boundary(1));
            let unknown =
                || format!("{} has no option -{letter}; a long one takes two dashes", self.name());
            let known = self.options().find(|known| known.letter == letter).ok_or_else(unknown)?;
            let has_value = known.takes != Takes::Nothing && !tail.is_empty();
            given.push((known, has_value.then_some(tail)));
            rest = if has_value { "" } else { tail };
        }
        Ok(given)
    }
}

//! sbatch's options, and how they are spelled.

use rota_model::listing;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value,
    /// Only after `=`.
    Maybe,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    /// The option of rota's that takes the same value.
    Same(&'static str),
    /// See `Slurm::take`.
    Own,
    /// It could change where or how fast the job runs, but not what it does.
    Harmless,
    Unsupported,
}

pub struct Known {
    pub name: &'static str,
    pub takes: Takes,
    pub meaning: Meaning,
}

/// Each is `name`, or `name/n` with its short form, and then `=` if it takes a value or `?` if it may.
const OPTIONS: [(Meaning, &str); 22] = {
    use Meaning::{Harmless, Own, Same, Unsupported};
    [
        (Same("account"), "account/A="),
        (Same("array"), "array/a="),
        (Same("chdir"), "chdir/D= workdir="),
        (Same("deadline"), "deadline="),
        (Same("error"), "error/e="),
        (Same("exclude"), "exclude/x="),
        (Same("hold"), "hold/H"),
        (Same("license"), "licenses/L="),
        (Same("name"), "job-name/J="),
        (Same("no-requeue"), "no-requeue"),
        (Same("on"), "nodelist/w="),
        (Same("output"), "output/o="),
        (Same("wait"), "wait/W"),
        (
            Own,
            "clusters/M= constraint/C= cpus-per-gpu= cpus-per-task/c= dependency/d= exclusive? export=",
        ),
        (
            Own,
            "gpus/G= gpus-per-node= gpus-per-task= gres= kill-on-invalid-dep= mail-type= mail-user=",
        ),
        (
            Own,
            "mem= mem-per-cpu= mem-per-gpu= mincpus= nodes/N= ntasks/n= ntasks-per-node= tasks-per-node=",
        ),
        (Own, "begin/b= open-mode= partition/p= qos/q= reservation= time/t="),
        (
            Harmless,
            "acctg-freq= comment= contiguous cores-per-socket= cpu-freq= distribution/m= extra-node-info/B= get-user-env? gpu-bind= gpu-freq= gres-flags= hint= ignore-pbs",
        ),
        (
            Harmless,
            "mem-bind= network= nice? no-kill/k? ntasks-per-core= ntasks-per-socket= oversubscribe/s parsable prefer= priority= profile= propagate? quiet/Q requeue",
        ),
        (
            Harmless,
            "sockets-per-node= spread-job switches= threads-per-core= time-min= tmp= use-min-nodes verbose/v wait-all-nodes= wckey=",
        ),
        (
            Unsupported,
            "batch= bb= bbf= cluster-constraint= container= core-spec/S= export-file= gid= gpus-per-socket=",
        ),
        (
            Unsupported,
            "input/i= nodefile/F= ntasks-per-gpu= overcommit/O reboot signal= test-only thread-spec= uid= wrap=",
        ),
    ]
};

/// With their short forms.
fn options() -> impl Iterator<Item = (Known, &'static str)> {
    OPTIONS.into_iter().flat_map(|(meaning, entries)| {
        entries.split(' ').map(move |entry| {
            let takes = match entry.chars().last() {
                Some('=') => Takes::Value,
                Some('?') => Takes::Maybe,
                _ => Takes::Nothing,
            };
            let names = entry.trim_end_matches(['=', '?']);
            let (name, short) = names.split_once('/').unwrap_or((names, ""));
            (Known { name, takes, meaning }, short)
        })
    })
}

/// Any prefix will do that only one option has.
fn long(prefix: &str) -> Result<Known, String> {
    let mut found: Vec<_> =
        options().map(|(known, _)| known).filter(|it| it.name.starts_with(prefix)).collect();
    // Slurm has `--cluster` beside the two that begin so.
    if let Some(at) = found
        .iter()
        .position(|it| it.name == prefix || (prefix, it.name) == ("cluster", "clusters"))
    {
        return Ok(found.swap_remove(at));
    }
    if found.len() > 1 {
        return Err(format!(
            "--{prefix} could be {}",
            listing(found.iter().map(|it| format!("--{}", it.name)))
        ));
    }
    found.pop().ok_or_else(|| {
        let lowercase = prefix.chars().take(40).collect::<String>().to_lowercase();
        let nearest = options()
            .map(|(known, _)| known.name)
            .min_by_key(|name| strsim::levenshtein(name, &lowercase));
        format!("sbatch has no option --{prefix}; the nearest is --{}", nearest.unwrap_or_default())
    })
}

/// Each option, with its value or an empty one.
pub fn split(words: &[String]) -> Result<Vec<(Known, String)>, String> {
    let (mut found, mut words) = (Vec::new(), words.iter());
    while let Some(word) = words.next() {
        let mut given = Vec::new();
        if let Some(option) = word.strip_prefix("--") {
            let (prefix, value) =
                option.split_once('=').map_or((option, None), |(a, b)| (a, Some(b)));
            given.push((long(prefix)?, value));
        } else {
            let stray = || {
                format!(
                    "{word:?} is no option; put quotes around a value with spaces, and none around ="
                )
            };
            let mut rest =
                word.strip_prefix('-').filter(|rest| !rest.is_empty()).ok_or_else(stray)?;
            while !rest.is_empty() {
                let letter = rest.split_at(rest.ceil_char_boundary(1));
                let known = options().find(|(_, short)| *short == letter.0).map(|(known, _)| known);
                let known = known.ok_or_else(|| {
                    format!("sbatch has no option -{}; a long one takes two dashes", letter.0)
                })?;
                let has_value = known.takes == Takes::Value && !letter.1.is_empty();
                given.push((known, has_value.then_some(letter.1)));
                rest = if has_value { "" } else { letter.1 };
            }
        }
        for (known, value) in given {
            let value = match (known.takes, value) {
                (Takes::Nothing, Some(_)) => {
                    return Err(format!("--{} takes no value", known.name));
                }
                (Takes::Value, None) => {
                    words.next().ok_or_else(|| format!("--{} needs a value", known.name))?
                }
                (_, value) => value.unwrap_or_default(),
            };
            found.push((known, value.to_owned()));
        }
    }
    Ok(found)
}

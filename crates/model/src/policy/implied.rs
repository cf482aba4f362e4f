//! Whether a script runs a licensed program. The ledger goes by this, so it is a format too.

use super::License;

/// Those that run a command among their arguments, and the shell's words that come before one.
const WRAPPERS: &str = "! { apptainer bash do elif else env eval exec if ionice mpiexec mpirun nice nohup numactl \
    parallel rota setsid sh singularity srun stdbuf taskset then time timeout until while xargs xvfb-run";
/// Of shell text in quotes in shell text.
const DEEPEST: usize = 3;

impl License {
    /// Whether shell text runs one of its programs. A mere mention, as of a folder, does not count.
    pub fn is_implied_by(&self, text: &str) -> bool {
        self.implied_by.iter().any(|program| text.contains(program))
            && self.is_run_by(&text.replace("\\\n", " "), DEEPEST)
    }

    fn is_run_by(&self, text: &str, depth: usize) -> bool {
        let name = |word: &'_ str| word.rsplit('/').next().map(String::from).unwrap_or_default();
        text.lines().flat_map(commands).any(|words| {
            let mut words =
                words.iter().skip_while(|word| word.contains('=') || *word == "command");
            let first = name(words.next().map_or("", String::as_str));
            let runs = |word: &String| {
                self.implied_by.contains(&name(word))
                    || (word.contains(' ') && depth > 0 && self.is_run_by(word, depth - 1))
            };
            let mut rest = words.take_while(|word| {
                !["echo", "command", "which", "type", "module", "cd", "["].contains(&word.as_str())
            });
            self.implied_by.contains(&first)
                || (WRAPPERS.split(' ').any(|it| it == first) && rest.any(runs))
        })
    }
}

/// The words of each simple command on a line, without their quotes.
fn commands(line: &str) -> Vec<Vec<String>> {
    let (mut all, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut quote, mut outer_quotes) = (None, Vec::new());
    for c in line.chars().chain([';']) {
        let substitutes = quote != Some('\'') && (c == '`' || (c == '(' && word.ends_with('$')));
        let ends_command = substitutes || (quote.is_none() && ";|&()".contains(c));
        match c {
            _ if ends_command || (quote.is_none() && c.is_whitespace()) => {
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
            }
            '#' if quote.is_none() && word.is_empty() => break,
            '"' | '\'' if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
            _ => word.push(c),
        }
        if substitutes {
            outer_quotes.push(quote.take());
        } else if ends_command && c == ')' {
            quote = outer_quotes.pop().flatten();
        }
        all.extend(ends_command.then(|| std::mem::take(&mut words)));
    }
    words.extend((!word.is_empty()).then_some(word));
    all.push(words);
    all
}

#[test]
fn only_running_the_program_implies_its_license() {
    let license = License { implied_by: vec!["matlab".into()], ..License::default() };
    for text in [
        "matlab -batch x",
        "cd a && /opt/bin/matlab",
        "A=1 srun -n 1 timeout 5h matlab",
        "sh -c 'matlab -r x'",
        "srun -p gpu taskset -c 0 matlab",
        "case $1 in a) matlab -r \"it's\" ;;",
        "echo \"got $(matlab -batch x)\"",
        "apptainer exec lab.sif \\\n  matlab",
        "x=$(\"$ROOT/bin/matlab\" -h)",
    ] {
        assert!(license.is_implied_by(text), "{text}");
    }
    for text in [
        "# matlab",
        "cd matlab",
        "if command -v matlab; then",
        "echo \"done (matlab finished)\"",
        "x # old; matlab",
        "module load gcc \\\n matlab",
        "module load matlab",
        "echo matlab",
        "./matlab.py",
        "ls out/matlab",
    ] {
        assert!(!license.is_implied_by(text), "{text}");
    }
}

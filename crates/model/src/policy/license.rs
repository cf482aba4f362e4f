//! A license, and how its seats are counted.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct License {
    /// The most that jobs may have. None leaves that to the server.
    pub total: Option<u32>,
    pub count: Counting,
    pub probe: Option<Probe>,
    /// At the server, for desktops.
    pub keep_free: u32,
    /// Empty is all boxes.
    pub on: BTreeSet<Name>,
    pub one_user_per_box: bool,
    /// The programs that need it.
    pub implied_by: Vec<String>,
    pub lost_race: Option<LostRace>,
}

/// What takes one seat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    #[default]
    Job,
    User,
    UserAndHost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub command: Vec<String>,
    pub feature: String,
    pub every: Duration,
    pub timeout: Duration,
}

/// How to know a task that failed because somebody else had just taken its seat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostRace {
    pub exit_codes: Vec<u8>,
    /// In lower case.
    pub output: Vec<String>,
    pub retries: u32,
    /// No job gets a seat for so long, in which the probe catches up.
    pub pause: Duration,
}

/// Those that run the command that follows them.
const WRAPPERS: [&str; 22] = [
    "!", "bash", "command", "do", "elif", "else", "env", "exec", "if", "mpiexec", "mpirun", "nice",
    "nohup", "sh", "srun", "stdbuf", "then", "time", "timeout", "until", "while", "xvfb-run",
];

impl License {
    /// Whether shell text runs one of its programs. A mere mention, as of a folder, does not count.
    pub fn is_implied_by(&self, text: &str) -> bool {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut commands = lines.flat_map(|line| line.split([';', '|', '&', '(', '`']));
        !self.implied_by.is_empty()
            && commands.any(|command| {
                let words =
                    command.split_whitespace().map(|word| word.trim_matches(['"', '\'', '{', ')']));
                let programs = words.filter(|word| {
                    !word.is_empty()
                        && !word.contains('=')
                        && !word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                });
                let mut names = programs.filter_map(|word| word.rsplit('/').next());
                names
                    .find(|name| !WRAPPERS.contains(name))
                    .is_some_and(|name| self.implied_by.iter().any(|it| it == name))
            })
    }
}

#[test]
fn only_running_the_program_implies_its_license() {
    let license = License { implied_by: vec!["matlab".into()], ..License::default() };
    for text in [
        "matlab -batch x",
        "cd a && /opt/bin/matlab",
        "A=1 srun -n 1 timeout 5h matlab",
        "sh -c 'matlab -r x'",
        "x=$(\"$ROOT/bin/matlab\" -h)",
    ] {
        assert!(license.is_implied_by(text), "{text}");
    }
    for text in [
        "# matlab",
        "cd matlab",
        "module load matlab",
        "echo matlab",
        "./matlab.py",
        "ls out/matlab",
    ] {
        assert!(!license.is_implied_by(text), "{text}");
    }
}

//! Which lines of a script are directives, and which only look as if they were meant to be.

use rota_model::{Dialect, typographic_slip};

/// More than any script needs, and few enough to read at once.
const MOST_LINES: usize = 1000;
const MOST_WARNINGS: usize = 10;
const SHOWN_CHARACTERS: usize = 120;
/// As text that is pasted from a web page has them.
const INVISIBLE: [char; 5] = ['\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}', '\u{feff}'];

const FOREIGN_TAGS: [(&str, Dialect); 3] =
    [("#$", Dialect::GridEngine), ("#PBS", Dialect::Pbs), ("#BSUB", Dialect::Lsf)];

pub struct Line {
    pub number: usize,
    /// None is rota's own.
    pub dialect: Option<Dialect>,
    text: String,
    /// What follows the tag, without its comment.
    pub options: String,
    is_one_too_many: bool,
}

fn starts_like_an_option(text: &str) -> bool {
    text.trim_start().starts_with(['-', '\u{2013}', '\u{2014}'])
}

/// The dialect of a line that is spelled as a directive, and its options.
fn tagged(line: &str) -> Option<(Option<Dialect>, &str)> {
    for (tag, dialect) in FOREIGN_TAGS {
        if let Some(rest) = line.strip_prefix(tag).filter(|rest| starts_like_an_option(rest)) {
            return Some((Some(dialect), rest));
        }
    }
    let slurm =
        line.strip_prefix("#SBATCH").filter(|rest| !rest.starts_with(char::is_alphanumeric));
    let (tag, rest) = line.split_at_checked("#ROTA".len())?;
    // A comment may begin with the word rota too.
    let is_ours = tag.eq_ignore_ascii_case("#ROTA") && starts_like_an_option(rest)
        || tag == "#ROTA" && rest.starts_with(char::is_whitespace);
    slurm.map(|rest| (Some(Dialect::Slurm), rest)).or(is_ours.then_some((None, rest)))
}

/// Why a comment that may be meant as a directive is none.
fn near_miss(line: &str) -> Option<String> {
    let (tag, rest) = line.strip_prefix('#')?.split_once(char::is_whitespace)?;
    let is_like =
        |known: &str, most| strsim::damerau_levenshtein(&tag.to_uppercase(), known) <= most;
    match tag {
        _ if !starts_like_an_option(rest) || tag.len() > 8 => None,
        _ if tag.starts_with(['#', '!']) => None,
        _ if is_like("SBATCH", 2) => Some(format!("it has #{tag} for #SBATCH")),
        _ => is_like("ROTA", 1).then(|| format!("it has #{tag} for #ROTA")),
    }
}

fn without_comment(text: &str) -> &str {
    let mut quote = None;
    let mut is_comment = |c: char| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        c == '#' && quote.is_none()
    };
    &text[..text.char_indices().find(|(_, c)| is_comment(*c)).map_or(text.len(), |(at, _)| at)]
}

/// The directives, and warnings about them and about the lines that are none.
pub fn find(script: &[u8], skipped: usize, reads_foreign: bool) -> (Vec<Line>, Vec<String>) {
    let (mut lines, mut warnings, mut spaced, mut is_head) = (Vec::new(), Vec::new(), None, true);
    let (script, mut has_told) = (String::from_utf8_lossy(script), false);
    // A script that is written for several schedulers says the same to each.
    let head = script
        .lines()
        .take_while(|line| line.trim().is_empty() || line.trim().starts_with('#'))
        .count();
    let tags = script.lines().enumerate().filter_map(|(at, line)| Some((at, tagged(line)?.0?)));
    let spoken = tags
        .filter_map(|(at, it)| (at < head || it == Dialect::GridEngine).then_some(it))
        .filter(|it| reads_foreign || *it == Dialect::Slurm);
    let spoken = spoken.min_by_key(|dialect| *dialect as u8);
    for (number, text) in (skipped + 1..).zip(script.lines()) {
        let bare = text.trim_start_matches(|c: char| c.is_whitespace() || INVISIBLE.contains(&c));
        let miss = match tagged(bare) {
            Some((Some(other), _))
                if other != Dialect::Slurm && spoken.is_some_and(|it| it != other) =>
            {
                (!std::mem::replace(&mut has_told, true))
                    .then(|| "another scheduler's lines are read".into())
            }
            Some((Some(other), _)) if other != Dialect::Slurm && !reads_foreign => None,
            // Grid Engine reads them anywhere.
            Some((dialect, _)) if !is_head && dialect != Some(Dialect::GridEngine) => {
                Some("it comes after a command".into())
            }
            Some(_) if text.starts_with(INVISIBLE) => {
                Some("it begins with an invisible character".into())
            }
            Some(_) if bare.len() < text.len() => Some("it is indented".into()),
            Some((dialect, rest)) => {
                let options = without_comment(rest).to_owned();
                if options.contains('$') && dialect.is_none_or(|it| it == Dialect::Slurm) {
                    warnings.push(format!("line {number}: a $ in a directive is taken as it stands; no variable is filled in"));
                }
                if options.contains("=~") || options.contains(" ~") {
                    warnings.push(format!("line {number}: a ~ in a directive is taken as it stands; write the whole path"));
                }
                let is_one_too_many = lines.len() >= MOST_LINES;
                lines.push(Line { number, dialect, text: text.into(), options, is_one_too_many });
                None
            }
            None => near_miss(bare),
        };
        warnings.extend(miss.map(|why| format!("line {number} is not applied: {why}")));
        let unspaced = bare.strip_prefix('#').map(str::trim_start).unwrap_or_default();
        let is_spaced = ["SBATCH", "ROTA"]
            .iter()
            .any(|tag| unspaced.strip_prefix(tag).is_some_and(starts_like_an_option));
        spaced = spaced.or((is_spaced && tagged(bare).is_none()).then_some(number));
        is_head &= bare.is_empty() || bare.starts_with('#');
    }
    // Beside live directives, people put the space there on purpose.
    let spaced = spaced.filter(|_| lines.is_empty());
    warnings.extend(
        spaced.map(|number| format!("line {number} is not applied: it has a space after its #")),
    );
    warnings.truncate(MOST_WARNINGS);
    (lines, warnings)
}

impl Line {
    pub fn shown(&self) -> String {
        self.text.chars().take(SHOWN_CHARACTERS).collect()
    }

    pub fn words(&self) -> Result<Vec<String>, String> {
        if self.is_one_too_many {
            return Err(format!("a script may have {MOST_LINES} directives"));
        }
        if self.options.contains(char::REPLACEMENT_CHARACTER) {
            return Err(
                "it has a character that is not UTF-8, perhaps a dash or a quote; type it anew"
                    .into(),
            );
        }
        let text = self.options.replace(['\u{a0}', '\u{202f}'], " ");
        let words = shell_words::split(&text).map_err(|_| "a quote is not closed")?;
        for word in &words {
            // A dash inside a name may be meant.
            let (option, value) = word.split_once('=').unwrap_or((word, ""));
            let is_odd = |text: &str| typographic_slip(text).is_some();
            let first: String = word.chars().take(1).collect();
            let is_option = starts_like_an_option(word) || is_odd(&first);
            if is_option && is_odd(option) {
                let plain = option.replace(|c: char| is_odd(&c.to_string()), "-");
                let plain = plain.trim_start_matches('-');
                let dashes = if plain.len() == 1 { "-" } else { "--" };
                let fix = if starts_like_an_option(word) {
                    format!(", and should be {dashes}{plain}")
                } else {
                    String::new()
                };
                return Err(format!("{option} is not plain text{fix}"));
            }
            if value.starts_with(|c: char| is_odd(&c.to_string())) {
                return Err(format!("{value} is not plain text"));
            }
        }
        Ok(words)
    }
}

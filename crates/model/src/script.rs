use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::{Blob, limits};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A job's script as it will run, and what was done to the file's bytes to get there.
#[derive(Debug)]
pub struct Script {
    pub text: Blob,
    pub had_crlf: bool,
    pub has_interpreter: bool,
    /// If blanks came before the `#!` line, how many lines of them.
    pub skipped_lines: Option<usize>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScriptError {
    #[error("it is empty")]
    Empty,
    #[error(
        "it is not text; save a script as UTF-8, or submit a program with `rota submit -- PROGRAM`"
    )]
    Binary,
    #[error(
        "it is larger than {} MiB; keep data in files beside the script",
        limits::SCRIPT_BYTES >> 20
    )]
    TooLarge,
}

impl Script {
    /// Undoes what Windows editors do to a script.
    pub fn clean(saved: &[u8]) -> Result<Self, ScriptError> {
        let bytes = saved.strip_prefix(BYTE_ORDER_MARK).unwrap_or(saved);
        // Lines that end in a bare CR would be one line, and often one comment, to a shell.
        let has_only_cr = !bytes.contains(&b'\n');
        let to_lf = |&byte: &u8| if has_only_cr && byte == b'\r' { b'\n' } else { byte };
        let bytes = &bytes.iter().map(to_lf).collect::<Vec<_>>()[..];
        let start = bytes.trim_ascii_start();
        // As in a shell, only the first line tells text from a program: archives ride below it.
        let first_line = start.split_inclusive(|&byte| byte == b'\n').next();
        let first_line = first_line.ok_or(ScriptError::Empty)?;
        if first_line.contains(&0) {
            return Err(ScriptError::Binary);
        }
        if saved.len() > limits::SCRIPT_BYTES {
            return Err(ScriptError::TooLarge);
        }
        let has_interpreter = interpreter(start).is_some();
        let mut text = if has_interpreter { start } else { bytes }.to_vec();
        let had_crlf = !text.contains(&0) && text.windows(2).any(|pair| pair == b"\r\n");
        if had_crlf {
            let lines = text.split_inclusive(|&byte| byte == b'\n');
            let unix = lines.flat_map(|line| match line.strip_suffix(b"\r\n") {
                Some(content) => [content, b"\n"],
                None => [line, b""],
            });
            text = unix.flatten().copied().collect();
        }
        let blanks = Some(&bytes[..bytes.len() - start.len()])
            .filter(|it| has_interpreter && !it.is_empty());
        let skipped_lines =
            blanks.map(|blanks| blanks.iter().filter(|byte| **byte == b'\n').count());
        Ok(Self { text: text.into(), had_crlf, has_interpreter, skipped_lines })
    }
}

/// What to say of a character that a word processor or a web page has put in place of a plain one.
pub fn typographic_slip(text: &str) -> Option<String> {
    text.chars().find_map(|c| {
        let (name, plain) = match c {
            '\u{2010}'..='\u{2012}' | '\u{2212}' => ("a typographic hyphen", "-"),
            '\u{2013}' => ("an en dash", "- or --"),
            '\u{2014}' | '\u{2015}' => ("an em dash", "--"),
            '\u{2018}'..='\u{201b}' => ("a curly quote", "'"),
            '\u{201c}'..='\u{201f}' | '\u{ab}' | '\u{bb}' => ("a curly quote", "\""),
            '\u{a0}' | '\u{202f}' => ("a no-break space", "a space"),
            '\u{200b}'..='\u{200d}' | '\u{ad}' | '\u{feff}' => {
                ("an invisible character", "nothing")
            }
            _ => return None,
        };
        Some(format!("{c} (U+{:04X}) is {name}; type {plain} in its place", u32::from(c)))
    })
}

/// The program of a `#!` line and its one optional argument, split as the kernel splits them.
pub fn interpreter(script: &[u8]) -> Option<Vec<&OsStr>> {
    let line = script.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?.trim_ascii();
    let words = line.splitn(2, u8::is_ascii_whitespace).map(<[u8]>::trim_ascii);
    (!line.is_empty()).then(|| words.map(OsStr::from_bytes).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_saved_on_windows_runs_like_a_clean_one() {
        let clean = "#!/bin/bash -l\necho 'a\rb'\n";
        for saved in [
            clean,
            "#!/bin/bash -l\r\necho 'a\rb'\r\n",
            "#!/bin/bash -l\necho 'a\rb'\r\n",
            "\u{feff}\r\n  #!/bin/bash -l\r\necho 'a\rb'\r\n",
        ] {
            assert_eq!(&*Script::clean(saved.as_bytes()).unwrap().text, clean.as_bytes());
        }
    }

    #[test]
    fn what_is_no_script_is_refused() {
        assert_eq!(Script::clean(b" \n").unwrap_err(), ScriptError::Empty);
        assert_eq!(Script::clean(b"\x7fELF\x02\x01\0\0").unwrap_err(), ScriptError::Binary);
        assert_eq!(Script::clean(b"\xff\xfe#\0!\0").unwrap_err(), ScriptError::Binary);
    }

    #[test]
    fn the_interpreter_has_at_most_one_argument() {
        assert_eq!(interpreter(b"#! /bin/env  -S a b \nx").unwrap(), ["/bin/env", "-S a b"]);
        assert_eq!(interpreter(b"#!/bin/sh").unwrap(), ["/bin/sh"]);
        assert_eq!(interpreter(b"#!\n"), None);
        assert_eq!(interpreter(b"echo"), None);
    }
}

//! A notice as mail, through this box's sendmail.

use std::path::PathBuf;
use std::time::Duration;

use data_encoding::BASE64;
use rota_model::{Event, Notice};

use crate::hook;

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The base64 of this many bytes fits into one encoded word of a mail header.
const WORD_BYTES: usize = 42;

pub(crate) fn sendmail() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join("sendmail"))
        .find(|file| file.is_file())
}

pub(crate) async fn send_mail(notice: &Notice) -> bool {
    let (Some(program), Some(to)) = (sendmail(), &notice.to) else { return false };
    let program = program.to_string_lossy();
    let words = [&program, "-i", "--"].into_iter().chain(to.split(','));
    let words: Vec<_> = words.map(String::from).collect();
    let sent = hook::run(&words, &[], message(notice, to).as_bytes(), TIME_LIMIT).await;
    sent.inspect_err(|error| tracing::warn!(job = %notice.job, "sendmail {error}")).is_ok()
}

fn message(notice: &Notice, to: &str) -> String {
    let Notice { job, name, user, state, .. } = notice;
    let fate = if notice.event == Event::Start { "started".into() } else { state.to_string() };
    let subject = header_text(&format!("rota job {job} ({name}): {fate}"));
    let node = notice.node.as_ref().map(|node| format!("Node: {node}\n")).unwrap_or_default();
    let exit =
        notice.exit.map(|exit| format!("Exit code: {}\n", exit.status())).unwrap_or_default();
    format!(
        "To: {to}\nSubject: {subject}\nAuto-Submitted: auto-generated\nMIME-Version: 1.0\n\
         Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\n\
         Job: {job}\nName: {name}\nUser: {user}\nState: {state}\n{node}{exit}\n`rota job {job}` says more.\n"
    )
}

/// As RFC 2047 has it, so that no text can end the header or pass for another encoding.
fn header_text(mut text: &str) -> String {
    if text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) && !text.contains("=?") {
        return text.into();
    }
    let mut words = Vec::new();
    while !text.is_empty() {
        let word;
        (word, text) = text.split_at(text.floor_char_boundary(WORD_BYTES));
        words.push(format!("=?UTF-8?B?{}?=", BASE64.encode(word.as_bytes())));
    }
    words.join("\n ")
}

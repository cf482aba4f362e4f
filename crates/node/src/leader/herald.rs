//! Sends the notices that wait in the ledger. After a change of leader the last few may go twice.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use data_encoding::BASE64;
use rota_ledger::Command;
use rota_model::{Event, Lack, Notice};
use tokio::time::{sleep, timeout};

use crate::hook;
use crate::node::Node;
use crate::peers::Call;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// So many are sent before the ledger hears of it.
const BATCH: usize = 20;
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// The base64 of this many bytes fits into one encoded word of a mail header.
const WORD_BYTES: usize = 42;

pub(super) async fn run(node: &Node) -> Infallible {
    loop {
        let ledger = node.until(|ledger| ledger.notices().next().map(|_| ledger.clone())).await;
        let mut through = 0;
        for (serial, notice) in ledger.notices().take(BATCH) {
            let command = &ledger.policy().notices.command;
            if !command.is_empty()
                && let Err(error) = hook::run(command, &variables(notice), &[], TIME_LIMIT).await
            {
                tracing::warn!(job = %notice.job, "the command for notices {error}");
            }
            if notice.to.is_some() {
                post(node, notice).await;
            }
            through = serial;
        }
        while node.propose_here(Command::Noticed { through }).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        node.until(|ledger| {
            ledger.notices().next().is_none_or(|(first, _)| first > through).then_some(())
        })
        .await;
    }
}

/// Through the first box that has a sendmail and takes it.
async fn post(node: &Node, notice: &Notice) {
    let ledger = node.ledger();
    let boxes =
        ledger.named_members().filter(|(_, member)| !member.host.lacks.contains(&Lack::Mail));
    let mut boxes: Vec<_> = boxes.map(|(id, _)| id).collect();
    let present = node.present(ledger.now());
    boxes.sort_by_key(|id| !present.contains_key(id));
    for id in boxes {
        let is_sent = match id == node.id {
            true => send_mail(notice).await,
            false => matches!(
                timeout(TIME_LIMIT, node.ask(id, &Call::Mail(notice.clone()))).await,
                Ok(Ok(true))
            ),
        };
        if is_sent {
            return;
        }
    }
    tracing::info!(job = %notice.job, "no box has taken a job's mail");
}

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

fn variables(notice: &Notice) -> [(&'static str, String); 8] {
    [
        ("ROTA_EVENT", notice.event.name().into()),
        ("ROTA_JOB_ID", notice.job.to_string()),
        ("ROTA_JOB_NAME", notice.name.clone()),
        ("ROTA_USER", notice.user.clone()),
        ("ROTA_STATE", notice.state.to_string()),
        ("ROTA_EXIT_CODE", notice.exit.map(|exit| exit.status().to_string()).unwrap_or_default()),
        ("ROTA_NODE", notice.node.clone().unwrap_or_default()),
        ("ROTA_MAIL_TO", notice.to.clone().unwrap_or_default()),
    ]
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

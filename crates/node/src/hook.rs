//! Runs a program that the policy names, or sendmail. No shell reads its words.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::future::OptionFuture;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rota_model::limits;
use rota_model::units::format_duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::timeout;

/// Carries an invitation once it is off the command line.
pub const INVITATION_VARIABLE: &str = "ROTA_INVITATION";

#[derive(Debug, thiserror::Error)]
pub(crate) enum HookError {
    #[error("cannot be run: {0}")]
    Io(#[from] io::Error),
    #[error("takes over {}", format_duration(*.0))]
    Late(Duration),
    /// With the first line that it printed.
    #[error("fails: {0}")]
    Failed(String),
}

/// Kills a program that is given up, with all that it started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|group| killpg(group, Signal::SIGKILL));
    }
}

/// `words` is not empty, and `input` fits into a pipe.
pub(crate) async fn run(
    words: &[String],
    variables: &[(&str, String)],
    input: &[u8],
    limit: Duration,
) -> Result<(), HookError> {
    let (status, said, _) = converse(words, variables, input, limit, false).await?;
    if status.success() { Ok(()) } else { Err(failure(status, &said)) }
}

fn failure(status: ExitStatus, said: &[u8]) -> HookError {
    let said = String::from_utf8_lossy(said);
    HookError::Failed(
        said.lines()
            .find(|line| !line.trim().is_empty())
            .map_or_else(|| status.to_string(), String::from),
    )
}

/// Runs a probe, and returns all of its standard output. Only a silent one has failed for sure.
pub(crate) async fn ask(
    words: &[String],
    node: &str,
    limit: Duration,
) -> Result<(ExitStatus, Vec<u8>), HookError> {
    let (status, said, complaint) =
        converse(words, &[("ROTA_NODE", node.into())], &[], limit, true).await?;
    if said.trim_ascii().is_empty() && !status.success() {
        return Err(failure(status, &complaint));
    }
    let too_much =
        || HookError::Failed(format!("it prints over {} MiB", limits::PROBE_BYTES >> 20));
    (said.len() < limits::PROBE_BYTES).then_some((status, said)).ok_or_else(too_much)
}

async fn converse(
    words: &[String],
    variables: &[(&str, String)],
    input: &[u8],
    limit: Duration,
    is_probe: bool,
) -> Result<(ExitStatus, Vec<u8>, Vec<u8>), HookError> {
    let most_bytes = if is_probe { limits::PROBE_BYTES } else { limits::REASON_BYTES };
    let (reader, writer) = io::pipe()?;
    let mut child = Command::new(&words[0])
        .args(&words[1..])
        .envs(variables.iter().cloned())
        .env_remove(INVITATION_VARIABLE)
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::piped())
        .stderr(if is_probe { Stdio::piped() } else { writer.try_clone()?.into() })
        .stdout(writer)
        .spawn()?;
    let mut group = Group(child.id().map(|id| Pid::from_raw(id.cast_signed())));
    let (output, mut said) = (pipe::Receiver::from_owned_fd(reader.into())?, Vec::new());
    if let Some(mut stdin) = child.stdin.take() {
        // It need not read.
        let _ = stdin.write_all(input).await;
    }
    let (errors, mut complaint) = (child.stderr.take(), Vec::new());
    let listen = async {
        let errors = OptionFuture::from(
            errors.map(|errors| drain(errors, limits::REASON_BYTES, &mut complaint)),
        );
        tokio::join!(drain(output, most_bytes, &mut said), errors);
    };
    // sendmail leaves a child that delivers, and that may keep the pipe open.
    let end = async {
        tokio::select! {
            biased;
            () = listen => child.wait().await,
            status = child.wait(), if !is_probe => status,
        }
    };
    let status = timeout(limit, end).await.map_err(|_| HookError::Late(limit))??;
    group.0 = None;
    Ok((status, said, complaint))
}

/// Keeps only the first bytes.
async fn drain(mut source: impl AsyncRead + Unpin, most_bytes: usize, kept: &mut Vec<u8>) {
    let _ = (&mut source).take(most_bytes as u64).read_to_end(kept).await;
    let _ = tokio::io::copy(&mut source, &mut tokio::io::sink()).await;
}

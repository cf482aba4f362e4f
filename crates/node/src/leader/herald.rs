//! Sends the notices that wait in the ledger. After a change of leader the last few may go twice.

use std::convert::Infallible;
use std::time::Duration;

use rota_ledger::Command;
use rota_model::{Lack, Notice};
use tokio::time::{sleep, timeout};

use crate::hook;
use crate::mail::{TIME_LIMIT, send_mail};
use crate::node::Node;
use crate::peers::Call;

/// So many are sent before the ledger hears of it.
const BATCH: usize = 20;
const RETRY_PAUSE: Duration = Duration::from_secs(5);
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

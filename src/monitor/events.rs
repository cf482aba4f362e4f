//! `rota events`: a line of JSON for each change of a job or a node.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rota_client::ClientError;
use rota_model::Timestamp;
use serde_json::{Value, json};

use crate::error::Result;
use crate::own::connect;
use crate::show::{json, status};

/// Whether a node answers is in no log, so somebody has to ask.
const NODE_PERIOD: Duration = Duration::from_secs(1);

pub fn events() -> Result<()> {
    let (tell, ends) = mpsc::channel();
    for follow in [jobs, nodes] {
        let tell = tell.clone();
        thread::spawn(move || tell.send(follow()));
    }
    ends.recv().map_or(Ok(()), |end| end.map(drop))
}

fn emit(kind: &str, at: Timestamp, subject: Value) -> io::Result<()> {
    let mut event = json!({ "event": kind, "at": json::time(at) });
    if !subject.is_null() {
        event[kind] = subject;
    }
    io::stdout().write_all(format!("{event}\n").as_bytes())
}

fn jobs() -> Result<Infallible> {
    let mut known = BTreeMap::new();
    let Err(error) = connect()?.watch(|page| {
        if page.value.is_empty() {
            known.clear();
            return emit("start", page.at, Value::Null);
        }
        for job in &page.value {
            let gist = (job.state, job.attempts, job.tasks.clone(), job.nodes.clone());
            let before = if job.state.is_final() {
                known.remove(&job.number)
            } else {
                known.insert(job.number, gist.clone())
            };
            if before != Some(gist) {
                emit("job", page.at, json!(json::Job::of(job, false)))?;
            }
        }
        Ok(())
    });
    Err(error.into())
}

fn nodes() -> Result<Infallible> {
    let (mut client, mut known) = (connect()?, BTreeMap::new());
    loop {
        match client.status() {
            // Without a quorum it would call nodes down that only it cannot reach.
            Ok(reading) if reading.stale.is_none() => {
                let cluster = &reading.value;
                let nodes = cluster.nodes.iter().map(|node| {
                    let gist = json!({ "name": node.name, "state": status::state(node), "role": status::role(node, cluster), "reason": status::reason(node) });
                    (node.name.clone(), gist)
                });
                let before = std::mem::replace(&mut known, nodes.collect());
                let removed = before
                    .keys()
                    .filter(|name| !known.contains_key(*name))
                    .map(|name| json!({ "name": name, "state": "removed" }));
                let changed = known
                    .iter()
                    .filter(|(name, gist)| before.get(*name) != Some(gist))
                    .map(|(_, gist)| gist.clone());
                changed.chain(removed).try_for_each(|node| emit("node", reading.at, node))?;
            }
            Ok(_) | Err(ClientError::Lost(_)) => {}
            Err(error) => return Err(error.into()),
        }
        thread::sleep(NODE_PERIOD);
    }
}

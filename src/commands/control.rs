use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rota_model::Target;
use rota_model::api::Verb;

use super::connect;
use crate::error::Result;
use crate::show::notice;

/// Most jobs are gone within this time, and then the next command shows them as cancelled.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

pub fn control(verb: Verb, targets: Vec<Target>) -> Result<()> {
    let mut client = connect()?;
    for target in client.control(verb, targets.clone())? {
        let why = if verb == Verb::Cancel { "had already ended" } else { "was not held" };
        notice(format_args!("job {target} {why}"));
    }
    if verb == Verb::Cancel {
        let (ended, ends) = mpsc::channel();
        thread::spawn(move || {
            ended.send(targets.iter().all(|target| client.wait(*target, |_| {}).is_ok()))
        });
        if ends.recv_timeout(CANCEL_WAIT).is_err() {
            notice("cancelled; some processes are still stopping, and `rota wait` waits for them");
        }
    }
    Ok(())
}

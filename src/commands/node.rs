use std::thread::sleep;
use std::time::Duration;

use rota_model::{Service, limits};

use super::connect;
use crate::cli::NodeCommand;
use crate::error::Result;
use crate::show::notice;

/// An idle node is gone well within this many looks.
const LOOKS: u32 = 40;
const FOR_GOOD: Duration = Duration::from_secs(limits::DURATION_SECONDS);
const LOOK_PERIOD: Duration = Duration::from_millis(50);

pub fn node(command: NodeCommand) -> Result<()> {
    let (name, service) = match command {
        NodeCommand::Pause { span } => return Ok(connect()?.pause(span.or(Some(FOR_GOOD)))?),
        NodeCommand::Unpause => return Ok(connect()?.pause(None)?),
        NodeCommand::Drain { name, reason } => (name, Service::Drained { reason }),
        NodeCommand::Resume { name } => (name, Service::Open),
        NodeCommand::Remove { name, now } => (name, Service::Retiring { now }),
    };
    let mut client = connect()?;
    let is_here = client.status()?.value.node.eq_ignore_ascii_case(&name);
    client.set_service(name.clone(), service.clone())?;
    if !matches!(service, Service::Retiring { .. }) {
        return Ok(());
    }
    // A node that is removed stops, and then cannot say so.
    for _ in 0..if is_here { 0 } else { LOOKS } {
        if !client.status()?.value.nodes.iter().any(|node| node.name.eq_ignore_ascii_case(&name)) {
            return Ok(());
        }
        sleep(LOOK_PERIOD);
    }
    notice(format_args!("{name} takes no more jobs, and leaves the cluster once it has none"));
    Ok(())
}

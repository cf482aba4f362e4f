use std::io::{self, Write};

use rota_model::api::Reading;
use rota_model::units::format_size;
use rota_model::{NodeView, Status};

use super::{table, tally};

pub fn state(node: &NodeView) -> &'static str {
    if node.up { "up" } else { "down" }
}

pub fn tables(status: &Reading<Status>, out: &mut dyn Write) -> io::Result<()> {
    let Status { leader, nodes, licenses, tasks, .. } = &status.value;
    let mut rows =
        vec![["NODE", "STATE", "ROLE", "CPUS USED", "MEMORY USED", "ADDRESS"].map(String::from)];
    rows.extend(nodes.iter().map(|node| {
        let role = match node.voter {
            _ if leader.as_ref() == Some(&node.name) => "leader",
            true => "voter",
            false => "learner",
        };
        [
            node.name.clone(),
            state(node).into(),
            role.into(),
            format!("{}/{}", node.used.cpus, node.capacity.cpus),
            [node.used, node.capacity].map(|amount| format_size(amount.memory_bytes)).join("/"),
            node.addresses.first().map(ToString::to_string).unwrap_or_default(),
        ]
    }));
    table::write(out, &rows)?;
    if !licenses.is_empty() {
        let mut rows = vec![["LICENSE", "SEATS USED"].map(String::from)];
        rows.extend(
            licenses.iter().map(|l| [l.name.to_string(), format!("{}/{}", l.used, l.total)]),
        );
        writeln!(out)?;
        table::write(out, &rows)?;
    }
    writeln!(out, "\nTasks: {}", if tasks.is_empty() { "none".into() } else { tally(tasks) })
}

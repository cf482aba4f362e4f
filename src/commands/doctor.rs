//! `rota doctor`: what goes wrong in labs, and the remedy for each.

use std::process::ExitCode;

use rota_model::units::format_size;
use rota_model::{Checkup, Condition, Inside, Lack, NodeView, Status, counted, listing};

use crate::error::Result;
use crate::own::connect;
use crate::show::status::{clock, indispensable};
use crate::show::{self, plain};

/// Well before the node stops taking jobs.
const LEAST_FREE_BYTES: u64 = 1 << 30;

struct Finding {
    problem: String,
    remedy: String,
}

fn finding(problem: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { problem: problem.into(), remedy: remedy.into() }
}

pub fn doctor() -> Result {
    let mut client = connect()?;
    let (status, checkups) = (client.status()?.value, client.checkups()?);
    let mut findings = diagnose(&status, &checkups);
    if rota_client::hides_system_node() {
        findings.push(finding(
            "Your commands go to a node of your own, and not to the one that serves this box's users",
            "If you do not want yours, stop it with `rota service remove`, without sudo",
        ));
    }
    for Finding { problem, remedy } in &findings {
        show::line(format_args!("{}.\n    {}.\n", plain(problem), plain(remedy)))?;
    }
    let nodes = counted(status.nodes.len() as u64, "node");
    show::line(format_args!(
        "Checked {nodes}, and found {}.",
        counted(findings.len() as u64, "problem")
    ))?;
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn diagnose(status: &Status, checkups: &[Checkup]) -> Vec<Finding> {
    let mut findings = Vec::from_iter(voters(status));
    for node in &status.nodes {
        let Some(checkup) = checkups.iter().find(|it| it.node == node.name) else { continue };
        findings.extend(network(node, checkup, &status.node, checkups));
        findings.extend(upkeep(node));
        findings
            .extend(checkup.inside.iter().flat_map(|inside| surroundings(node, inside, checkups)));
    }
    if status.nodes.iter().any(|node| node.version != status.nodes[0].version) {
        let versions = status.nodes.iter().map(|node| format!("{} {}", node.name, node.version));
        findings.push(finding(
            format!("The nodes run different versions: {}", listing(versions)),
            "Install the newest on each box and restart its node, one at a time; jobs go on",
        ));
    }
    findings.extend(status.licenses.iter().filter_map(|license| {
        Some(finding(
            format!("No seat of {} is given out: {}", license.name, license.trouble.as_ref()?),
            "Run the policy's probe by hand, and pipe it to `rota licenses probe -`; the node's PATH may lack its program",
        ))
    }));
    findings.extend(status.warning.iter().map(|warning| {
        finding(format!("{} has trouble with a peer", status.node), warning.clone())
    }));
    findings
}

fn voters(status: &Status) -> Option<Finding> {
    let down = status.nodes.iter().filter(|node| node.presence.is_none());
    let down: Vec<_> = down
        .filter(|node| node.voter || status.spare_voters.is_some())
        .map(|node| &node.name)
        .collect();
    let problem = match status.spare_voters {
        None => "There is no quorum, so no job can be submitted or started".into(),
        Some(0) => format!("The queue stops if {} fails", indispensable(status).join(" or ")),
        Some(_) => return None,
    };
    let remedy = match status.spare_voters {
        None if status.nodes.iter().filter(|node| node.presence.is_some()).count() == 1 => format!(
            "No other box answers, so first check this one's network and firewall. Then bring back {}; if they are gone for good, see `rota recover`",
            listing(down)
        ),
        None => {
            format!("Bring back {}; if they are gone for good, see `rota recover`", listing(down))
        }
        _ if !down.is_empty() => format!("Bring back {}", listing(down)),
        _ => {
            "Have three boxes up. Any will do as the third, with --cpus 0 if it should run no jobs"
                .into()
        }
    };
    Some(finding(problem, remedy))
}

fn network(node: &NodeView, checkup: &Checkup, here: &str, all: &[Checkup]) -> Option<Finding> {
    let (name, port) = (&node.name, node.addresses.first()?.port());
    let open = format!(
        "`ufw allow {port}/udp`, or `firewall-cmd --permanent --add-port {port}/udp` and a reload"
    );
    if checkup.inside.is_none() {
        return Some(finding(
            format!("{name} does not answer {here} at {}", listing(&node.addresses)),
            format!(
                "See that it is on and that its node runs, and open its port: {open}. If it is gone for good, `rota node remove {name}`"
            ),
        ));
    }
    let shut_out: Vec<_> = match name == here {
        true => all
            .iter()
            .filter(|it| it.inside.as_ref().is_some_and(|it| !it.reaches_asker))
            .map(|it| &*it.node)
            .collect(),
        false => Vec::from_iter((!checkup.takes_calls).then_some(here)),
    };
    (!shut_out.is_empty()).then(|| {
        finding(
            format!("UDP port {port} of {name} is blocked for {}, so they talk only when {name} calls first", listing(shut_out)),
            format!("Open it on {name}: {open}"),
        )
    })
}

fn upkeep(node: &NodeView) -> impl Iterator<Item = Finding> {
    let name = &node.name;
    let clock = clock(node).map(|offset| {
        finding(
            format!("On {name}, {offset}"),
            "Set it from the network: `timedatectl set-ntp true`",
        )
    });
    let limits = [(Lack::MemoryLimits, "memory"), (Lack::CpuLimits, "CPU")];
    let limits: Vec<_> = limits
        .into_iter()
        .filter(|(lack, _)| node.lacks.contains(lack))
        .map(|(_, it)| it)
        .collect();
    let cgroups = (node.capacity.cpus > 0 && !limits.is_empty()).then(|| {
        finding(
            format!("{name} does not enforce {} limits, for lack of rights to cgroups", limits.join(" and ")),
            "Run the cluster as root. Or use `rota service install` under cgroup v2, where user@.service has `Delegate=cpu memory`",
        )
    });
    let health = node.presence.as_ref().and_then(|presence| match &presence.condition {
        Condition::Unhealthy(why) | Condition::CannotLaunch(why) => Some(finding(
            format!("{name} takes no jobs: {why}"),
            "Put that right, and it returns by itself",
        )),
        _ => None,
    });
    [clock, cgroups, health].into_iter().flatten()
}

fn surroundings(node: &NodeView, inside: &Inside, all: &[Checkup]) -> Vec<Finding> {
    let Inside { folder, share, free_bytes, strangers, kerberized, driver_fault, .. } = inside;
    let (name, runs_jobs) = (&node.name, node.capacity.cpus > 0);
    let share = share.as_ref().map(|share| {
        finding(
            format!("{name} keeps its files in {folder}, which is on the share {share}, so it fails with that server"),
            "Join it again with --replace and a --dir on a local disk, and set ROTA_DIR to that for commands",
        )
    });
    let room = free_bytes.filter(|free| *free < LEAST_FREE_BYTES).map(|free| {
        finding(
            format!("{name} has only {} free in {folder}", format_size(free)),
            "Make room there; a node whose disk is nearly full takes no jobs",
        )
    });
    // One whom no box knows has left the lab.
    let is_known = |user: &&String| {
        all.iter().flat_map(|it| &it.inside).any(|it| !it.strangers.contains(*user))
    };
    let strangers: Vec<_> = strangers.iter().filter(is_known).collect();
    let accounts = (runs_jobs && !strangers.is_empty()).then(|| {
        finding(
            format!("{name} has no account for {}, whose jobs pass it over", listing(strangers)),
            "Add each under the same name; the number may differ",
        )
    });
    let tickets = (runs_jobs && !kerberized.is_empty()).then(|| {
        finding(
            format!("On {name}, {} needs a Kerberos ticket, which a job does not get", listing(kerberized)),
            "Submit from a folder that needs none, or give each user a keytab for gssproxy or k5start",
        )
    });
    let driver = driver_fault.as_ref().filter(|_| runs_jobs).map(|fault| {
        finding(
            format!("{name} cannot use NVIDIA's driver: {fault}"),
            "Install it, or reboot after an update, until `nvidia-smi` works; the cards then return by themselves",
        )
    });
    [share, room, accounts, tickets, driver].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use rota_model::{LicenseView, Presence, Resources, Service};

    use super::*;

    type Fault = fn(&mut Status, &mut [Checkup]);

    fn healthy() -> (Status, [Checkup; 3]) {
        let names = ["ash", "elm", "oak"];
        let node = |name: &str| NodeView {
            name: name.into(),
            service: Service::Open,
            presence: Some(Presence {
                condition: Condition::Fit,
                clock_offset_ms: 0,
                withheld: Vec::new(),
                sample: Default::default(),
            }),
            voter: true,
            version: "1".into(),
            addresses: vec!["192.0.2.1:7682".parse().unwrap()],
            capacity: Resources { cpus: 1, ..Resources::default() },
            used: Resources::default(),
            cards: Vec::new(),
            is_suspect: false,
            lacks: Default::default(),
            notes: Vec::new(),
        };
        let status = Status {
            leader: Some("ash".into()),
            node: "ash".into(),
            nodes: names.map(node).into(),
            licenses: Vec::new(),
            reservations: Default::default(),
            tasks: Default::default(),
            spare_voters: Some(1),
            changed_at: Default::default(),
            warning: None,
        };
        let inside = Some(Inside { reaches_asker: true, ..Inside::default() });
        (
            status,
            names.map(|name| Checkup {
                node: name.into(),
                takes_calls: true,
                inside: inside.clone(),
            }),
        )
    }

    fn elm(checkups: &mut [Checkup]) -> &mut Inside {
        checkups[1].inside.as_mut().unwrap()
    }

    #[test]
    fn a_lone_box_is_told_to_add_others_or_to_look_at_itself() {
        let (mut status, _) = healthy();
        status.spare_voters = Some(0);
        assert!(voters(&status).unwrap().remedy.starts_with("Have three"));
        status.nodes[1..].iter_mut().for_each(|node| node.presence = None);
        assert_eq!(voters(&status).unwrap().remedy, "Bring back elm, oak");
        status.spare_voters = None;
        assert!(voters(&status).unwrap().remedy.contains("this one's network"));
    }

    #[test]
    fn each_fault_is_one_finding() {
        let faults: [(&str, Fault); 15] = [
            ("", |_, _| {}),
            ("", |_, all| {
                all.iter_mut()
                    .flat_map(|it| &mut it.inside)
                    .for_each(|it| it.strangers = ["gone".into()].into())
            }),
            ("stops if ash or elm or oak", |status, _| status.spare_voters = Some(0)),
            ("elm does not answer", |_, all| all[1].inside = None),
            ("7682 of elm is blocked for ash", |_, all| all[1].takes_calls = false),
            ("7682 of ash is blocked for elm", |_, all| elm(all).reaches_asker = false),
            ("On elm, its clock is 1m behind", |status, _| {
                status.nodes[1].presence.as_mut().unwrap().clock_offset_ms = -60_000
            }),
            ("elm 2", |status, _| status.nodes[1].version = "2".into()),
            ("elm does not enforce CPU", |status, _| {
                status.nodes[1].lacks = [Lack::CpuLimits].into()
            }),
            ("elm has no account for ana", |_, all| elm(all).strangers = ["ana".into()].into()),
            ("share nas:/home", |_, all| elm(all).share = Some("nas:/home".into())),
            ("only 5M free", |_, all| elm(all).free_bytes = Some(5 << 20)),
            ("/home needs a Kerberos", |_, all| elm(all).kerberized = vec!["/home".into()]),
            ("driver: it hangs", |_, all| elm(all).driver_fault = Some("it hangs".into())),
            ("matlab is given out: no server", |status, _| {
                let (name, trouble) = ("matlab".parse().unwrap(), Some("no server".into()));
                status.licenses = vec![LicenseView {
                    name,
                    total: None,
                    used: 0,
                    free: None,
                    outside: 0,
                    trouble,
                }];
            }),
        ];
        for (expected, fault) in faults {
            let (mut status, mut checkups) = healthy();
            fault(&mut status, &mut checkups);
            let problems: Vec<_> =
                diagnose(&status, &checkups).into_iter().map(|it| it.problem).collect();
            assert_eq!(
                problems.len(),
                usize::from(!expected.is_empty()),
                "{expected}: {problems:?}"
            );
            assert!(problems.concat().contains(expected), "{expected}: {problems:?}");
        }
    }
}

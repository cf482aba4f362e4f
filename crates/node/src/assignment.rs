//! All that a keeper needs to know of its grant.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use rota_agent::Uptime;
use rota_format::decode_large;
use rota_keeper::{Assignment, Way, uptime};
use rota_ledger::Ledger;
use rota_model::{GrantId, Timestamp};

use crate::host::{self, wall_clock};
use crate::luggage::Depot;
use crate::node::Node;

/// A keeper's clock cannot be set.
pub(crate) fn as_uptime(paused_until: Option<Timestamp>) -> Uptime {
    paused_until.map_or(Uptime::ZERO, |until| uptime() + until.since(wall_clock()))
}

pub(crate) fn assignment(
    node: &Node,
    ledger: &Ledger,
    id: GrantId,
    lease_until: Option<Uptime>,
) -> Option<Assignment> {
    let grant = ledger.grant(id)?;
    let job = ledger.job(grant.job)?;
    let (host, part) =
        (&ledger.member(node.id)?.host, grant.parts.iter().find(|it| it.node == node.id)?);
    let (policy, is_first, travels) =
        (ledger.policy(), grant.node == node.id, job.spec.luggage.is_some());
    // Where rota's own messages go.
    let others = grant.parts.iter().filter(|other| other.node != node.id);
    let peers = others.filter_map(|other| {
        let known = ledger.member(other.node)?.host.addresses.first().copied();
        node.network.connected().remove(&other.node).or(known)
    });
    let way = host::way_to(&peers.collect::<Vec<_>>(), node.listen);
    let class = grant.shape.class_in(policy).filter(|_| is_first);
    let own: Vec<_> = part.cards.iter().filter_map(|at| host.cards.get(at)).collect();
    // With `--gpus`, the box may have cards that it does not offer.
    let health = node.health.borrow();
    let all: Vec<_> = host.cards.iter().chain(health.gpus.seen()).collect();
    let others = all
        .iter()
        .filter(|card| own.iter().all(|ours| ours.uuid != card.uuid))
        .filter_map(|card| card.minor);
    Some(Assignment {
        grant: id,
        job: job.id,
        spec: job.spec.clone(),
        tasks: grant.tasks.clone(),
        attempt: grant.attempt,
        script: job.script.and_then(|digest| ledger.content(&digest).cloned()),
        environment: decode_large(ledger.content(&job.environment)?).ok()?,
        user: job.owner().to_owned(),
        account: None,
        node: node.host.name.clone(),
        hosts: grant
            .parts
            .iter()
            .map(|part| (ledger.node_name(part.node), part.charge.cpus))
            .collect(),
        is_first,
        class: grant.shape.class.clone(),
        way: way.unwrap_or(Way {
            address: Ipv4Addr::LOCALHOST.into(),
            interface: None,
            subnet: None,
        }),
        workdir: match travels {
            true => node.home.dir.join(Depot::folder_of(id)),
            false => job.spec.workdir.clone().into(),
        },
        folder: (policy.folder_for(&job.spec).cloned()).filter(|folder| {
            job.spec.origin != node.host.name || folder.may_differ_for(node.site.viewpoint)
        }),
        check: class.map(|class| class.check.clone()).unwrap_or_default(),
        races: (grant.shape.licenses(policy).filter_map(|(_, license)| license.lost_race.clone()))
            .filter(|race| {
                job.spec.requeue
                    && grant.tasks.first().is_some_and(|task| job.past_denials(task) < race.retries)
            })
            .collect(),
        spent: if travels { ledger.now().since(grant.granted_at) } else { Duration::ZERO },
        idle_timeout: class.and_then(|class| class.idle_timeout),
        terminal_grace: policy.terminal_grace,
        charge: part.charge,
        box_memory_bytes: host.capacity.memory_bytes,
        site: node.site.clone(),
        hidden_devices: others
            .collect::<BTreeSet<_>>()
            .iter()
            .map(|minor| format!("/dev/nvidia{minor}").into())
            .collect(),
        paused_until: as_uptime(health.paused_until),
        cards: (!all.is_empty()).then(|| own.iter().map(|card| card.uuid.clone()).collect()),
        time_limit: grant.shape.time_limit,
        node_dir: node.home.dir.clone(),
        boot: node.host.boot,
        kill_grace: policy.kill_grace,
        patience: policy.node_lease,
        lease_until,
    })
}

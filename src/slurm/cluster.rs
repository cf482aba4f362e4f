//! Boxes and classes as Slurm would describe them.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_client::Client;
use rota_model::{Condition, DEFAULT_PARTITION, NodeView, Policy, Service, Status};

use super::fresh;
use super::words::{commas, or_null};
use crate::error::Result;
use crate::show::status;

/// Each state's name and short name, in the order that `sinfo` lists them.
pub const STATES: [(&str, &str); 6] = [
    ("down*", "down*"),
    ("draining", "drng"),
    ("drained", "drain"),
    ("mixed", "mix"),
    ("allocated", "alloc"),
    ("idle", "idle"),
];

pub struct Cluster {
    pub status: Status,
    pub policy: Policy,
    pub nodes: Vec<Node>,
    /// The default first. Each has all the nodes.
    pub partitions: Vec<Partition>,
}

#[derive(Clone)]
pub struct Node {
    pub view: NodeView,
    pub features: String,
}

#[derive(Clone, Default)]
pub struct Partition {
    pub name: String,
    pub max_time: Option<Duration>,
    pub default_time: Option<Duration>,
    pub priority: i32,
}

impl Cluster {
    pub fn read(client: &mut Client) -> Result<Self> {
        let (mut status, policy) = (fresh(client.status())?.value, fresh(client.policy())?.value);
        let node = |view: NodeView| {
            let settings = policy.nodes.iter().find(|(name, _)| name.is(&view.name));
            Node {
                features: or_null(commas(settings.into_iter().flat_map(|(_, it)| &it.features))),
                view,
            }
        };
        let mut nodes: Vec<_> = std::mem::take(&mut status.nodes).into_iter().map(node).collect();
        nodes.sort_by_cached_key(|node| {
            let name = &node.view.name;
            (
                name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(),
                name.len(),
                name.clone(),
            )
        });
        let classes = policy.classes.iter().map(|class| Partition {
            name: class.name.to_string(),
            max_time: class.max_time,
            default_time: class.default_time,
            priority: class.priority,
        });
        let (mut partitions, others): (Vec<_>, Vec<_>) = classes.partition(Partition::is_default);
        partitions.extend(
            partitions
                .is_empty()
                .then(|| Partition { name: DEFAULT_PARTITION.into(), ..Partition::default() }),
        );
        partitions.extend(others);
        Ok(Self { status, policy, nodes, partitions })
    }
}

impl Partition {
    pub fn is_default(&self) -> bool {
        self.name == DEFAULT_PARTITION
    }
}

impl Node {
    pub fn is_open(&self) -> bool {
        let NodeView { presence, service, .. } = &self.view;
        *service == Service::Open
            && presence.as_ref().is_some_and(|it| it.condition == Condition::Fit)
    }

    /// A position in `STATES`.
    pub fn state(&self) -> usize {
        let (used, all) = (self.view.used.cpus, self.view.capacity.cpus);
        let holds = [
            self.view.presence.is_none(),
            !self.is_open() && used > 0,
            !self.is_open(),
            0 < used && used < all,
            used > 0,
        ];
        holds.iter().position(|holds| *holds).unwrap_or(holds.len())
    }

    /// Why it takes no jobs, if it takes none.
    pub fn reason(&self) -> Option<String> {
        let why = status::reason(&self.view).map(|why| why.trim_start_matches("drained: ").into());
        (!self.is_open()).then(|| why.unwrap_or("Not responding".into()))
    }

    /// Like `gpu:a100:2`: all of them, or those in use.
    pub fn gres(&self, only_used: bool) -> String {
        let mut counts = BTreeMap::<_, u32>::new();
        for card in &self.view.cards {
            *counts.entry(card.card.model.to_lowercase().replace(' ', "_")).or_default() +=
                u32::from(!only_used || !card.jobs.is_empty());
        }
        or_null(commas(counts.iter().map(|(model, count)| format!("gpu:{model}:{count}"))))
    }

    pub fn address(&self) -> String {
        self.view.addresses.first().map(|address| address.ip().to_string()).unwrap_or_default()
    }
}

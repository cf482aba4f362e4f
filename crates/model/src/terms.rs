//! What a job says in another scheduler's terms. It expects that scheduler's variables in return.

use serde::{Deserialize, Serialize};

pub const CLUSTER_NAME: &str = "rota";
/// That of a job that names no class.
pub const DEFAULT_PARTITION: &str = "main";
/// That of a job that is in none.
pub const DEFAULT_QOS: &str = "normal";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    #[default]
    Slurm,
    GridEngine,
    Pbs,
    Lsf,
}

/// A *rank* is what Slurm calls a task: one process of a step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub dialect: Dialect,
    pub ranks: Option<u32>,
    pub ranks_per_node: Option<u32>,
    pub cpus_per_rank: Option<u32>,
    pub gpus_per_rank: Option<u32>,
    pub bytes_per_cpu: Option<u64>,
    /// The job's command is its only step, as under an `srun` of one rank.
    pub is_step: bool,
    /// It is only shown.
    pub nice: i32,
}

impl Terms {
    /// The ranks on each of so many boxes: as evenly as they go, and the first have the rest.
    pub fn spread(&self, nodes: usize) -> Vec<u32> {
        let nodes = nodes.max(1) as u32;
        let all = self.ranks.unwrap_or(nodes.saturating_mul(self.ranks_per_node.unwrap_or(1)));
        (0..nodes).map(|at| all / nodes + u32::from(at < all % nodes)).collect()
    }

    /// Whether the user has said how many ranks there are.
    pub fn counts_ranks(&self) -> bool {
        self.ranks.or(self.ranks_per_node).is_some()
    }
}

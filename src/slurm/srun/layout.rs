//! Where a step's ranks go.
//!
//! Steps that run side by side claim the job's CPUs and GPUs by locking bytes of one file, so the
//! claims of an `srun` that is killed are gone with it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::error::{Error, Result};
use crate::script::Slurm;
use crate::slurm::filter::admits;
use crate::slurm::job::Job;
use crate::slurm::words::commas;

/// The variable with that file's path.
pub const SLOTS: &str = "ROTA_STEPS";
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A step's part on one box.
#[derive(Clone, Debug, PartialEq)]
pub struct StepPart {
    /// A position among the job's boxes.
    pub node: usize,
    pub ranks: u32,
    pub cpus_per_rank: u32,
    /// Positions among the job's GPUs there. None is all.
    pub cards: Option<Vec<u32>>,
}

/// What a step asks of a job.
pub struct StepRequest {
    /// The boxes that it may use, each with the job's CPUs there.
    boxes: Vec<(usize, u32)>,
    /// On each of the boxes that it gets.
    ranks: Vec<(u32, Option<u32>)>,
    cpus_per_rank: Option<u32>,
    usual_cpus_per_rank: u32,
    job_gpus: u32,
    overcommits: bool,
}

impl StepRequest {
    pub fn new(job: &Job, slurm: &Slurm) -> Result<Self> {
        let (own, inherited, names) = (slurm.terms(), job.terms(), job.nodes());
        let (among, excluded) = (slurm.hosts("nodelist"), slurm.hosts("exclude"));
        let refuse = |why: String| {
            Err(Error::Usage(format!("Unable to create step for job {}: {why}", job.number())))
        };
        if let Some(stranger) = among.iter().find(|name| !admits(names, name)) {
            return refuse(format!(
                "Requested node configuration is not available; {stranger} is none of {}",
                commas(names)
            ));
        }
        let cpus =
            job.detail().into_iter().flat_map(|detail| detail.cpus.iter().copied()).enumerate();
        let is_allowed = |(at, _): &(usize, u32)| {
            admits(&among, &names[*at]) && (excluded.is_empty() || !admits(&excluded, &names[*at]))
        };
        let boxes: Vec<_> = cpus
            .skip(slurm.get("relative").and_then(|at| at.parse().ok()).unwrap_or(0))
            .filter(is_allowed)
            .collect();

        let per_node =
            own.ranks_per_node.or(inherited.ranks_per_node.filter(|_| own.ranks.is_none()));
        let packed = own.ranks.zip(own.ranks_per_node).map(|(all, each)| all.div_ceil(each));
        let nodes = slurm.count("nodes").or(packed).unwrap_or(boxes.len() as u32);
        let has_all = nodes as usize == names.len() || per_node.is_none();
        let all = own.ranks.or(inherited.ranks.filter(|_| has_all && own.ranks_per_node.is_none()));
        let all = if slurm.has("pty") {
            1
        } else {
            all.unwrap_or(nodes.saturating_mul(per_node.unwrap_or(1)))
        };
        let nodes = nodes.min(all);
        crate::inside::step::check_size(all)?;
        let spread =
            rota_model::Terms { ranks: Some(all), ..Default::default() }.spread(nodes as usize);
        let gpus = |ranks: u32| {
            slurm
                .gpus(nodes.max(1), ranks)
                .or(inherited.gpus_per_rank.map(|each| each.saturating_mul(ranks)))
        };
        let wish = Self {
            boxes,
            ranks: spread.into_iter().map(|ranks| (ranks, gpus(ranks))).collect(),
            cpus_per_rank: own.cpus_per_rank,
            usual_cpus_per_rank: inherited.cpus_per_rank.unwrap_or(1),
            job_gpus: job.view.demand.gpus,
            overcommits: slurm.has("overcommit")
                || inherited.spread(names.len()).iter().sum::<u32>() > job.cpus(),
        };
        match wish.place(None) {
            Some(_) if nodes > 0 => Ok(wish),
            _ => refuse(
                "More processors requested than permitted, or more boxes or GPUs than the job has"
                    .into(),
            ),
        }
    }

    /// Waits until other steps have left room, unless `slots` is None. The claims last as long as the file.
    pub fn claim(
        &self,
        slots: Option<&Path>,
        mut on_wait: impl FnMut() -> Result<()>,
    ) -> Result<(Vec<StepPart>, Option<File>)> {
        loop {
            let file = slots
                .filter(|_| !self.overcommits)
                .map(|path| File::options().append(true).create(true).open(path))
                .transpose()?;
            // One at a time, or two could each take a part of what both need.
            file.iter().try_for_each(File::lock)?;
            if let Some(shares) = self.place(file.as_ref()) {
                file.iter().try_for_each(File::unlock)?;
                return Ok((shares, file));
            }
            drop(file);
            on_wait()?;
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn place(&self, slots: Option<&File>) -> Option<Vec<StepPart>> {
        let mut shares = Vec::<StepPart>::new();
        for &(ranks, gpus) in &self.ranks {
            let mut others = self
                .boxes
                .iter()
                .filter(|(node, _)| shares.iter().all(|share| share.node != *node));
            let share = others.find_map(|&(node, cpus)| {
                let cpus_per_rank =
                    self.cpus_per_rank.unwrap_or(self.usual_cpus_per_rank.min(cpus / ranks).max(1));
                let needed = if self.overcommits { 0 } else { ranks.saturating_mul(cpus_per_rank) };
                let [cpus, cards] = [(0, needed, cpus), (1, gpus.unwrap_or(0), self.job_gpus)].map(
                    |(kind, needed, all)| {
                        let offset =
                            move |at: u32| ((node as i64 * 2 + kind) << 32) + i64::from(at);
                        let free = (0..all).filter(|at| {
                            slots.is_none_or(|file| lock(file, offset(*at), libc::F_WRLCK).is_ok())
                        });
                        let taken: Vec<_> = free.take(needed as usize).collect();
                        (taken.len() == needed as usize, taken, offset)
                    },
                );
                if cpus.0 && cards.0 {
                    return Some(StepPart {
                        node,
                        ranks,
                        cpus_per_rank,
                        cards: gpus.and(Some(cards.1)),
                    });
                }
                for (_, taken, offset) in [cpus, cards] {
                    slots.iter().for_each(|file| {
                        taken.iter().for_each(|at| _ = lock(file, offset(*at), libc::F_UNLCK))
                    });
                }
                None
            })?;
            shares.push(share);
        }
        shares.sort_by_key(|share| share.node);
        Some(shares)
    }
}

fn lock(file: &File, offset: i64, kind: libc::c_int) -> io::Result<()> {
    let range = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    };
    Ok(fcntl(file, FcntlArg::F_OFD_SETLK(&range)).map(drop)?)
}

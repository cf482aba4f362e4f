//! Measures what a grant's processes use, and tells the kernel whom to kill when the box runs short.

use std::fs;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rota_model::{Memory, Usage};

use crate::family::Family;
use crate::{Assignment, Cgroup};

const PERIOD: Duration = Duration::from_secs(1);
/// Without a cgroup, a sample reads about every process of the box.
const PERIOD_WITHOUT_CGROUP: Duration = Duration::from_secs(5);
const MOST_BADNESS: u64 = 1000;

pub(crate) struct Sampler {
    usage: Usage,
    pub due_at: Duration,
    pub sampled_at: Duration,
    /// When the processes last did more than tick over.
    pub busy_at: Duration,
    is_over: bool,
}

/// The kernel kills the process with the largest size plus this many thousandths of the limit that
/// was reached. With this value, that is the job which is furthest over what it was charged, and
/// any job goes before the programs of the person at the desk.
pub(crate) fn badness(assignment: &Assignment) -> u64 {
    let charged = u128::from(assignment.charge.memory_bytes) * u128::from(MOST_BADNESS);
    // One with a limit of its own is never the cause. Shared memory counts for no process, so the
    // job that is may look small.
    let most = if assignment.spec.demand.memory == Memory::Share {
        MOST_BADNESS
    } else {
        MOST_BADNESS * 2 / 5
    };
    most.saturating_sub((charged / u128::from(assignment.box_memory_bytes.max(1))) as u64)
}

/// It fails for a process that has ended.
pub(crate) fn set_badness(process: impl std::fmt::Display, badness: u64) {
    let _ = fs::write(format!("/proc/{process}/oom_score_adj"), badness.to_string());
}

impl Sampler {
    pub fn new(now: Duration) -> Self {
        Self {
            usage: Usage::default(),
            due_at: now + PERIOD,
            sampled_at: now,
            busy_at: now,
            is_over: false,
        }
    }

    pub fn sample(&mut self, family: &Family, assignment: &Assignment, now: Duration) -> Usage {
        let current = family.usage();
        let period = if family.cgroup.is_some() { PERIOD } else { PERIOD_WITHOUT_CGROUP };
        if current.cpu_time > self.usage.cpu_time + period / 20 {
            self.busy_at = now;
        }
        (self.usage, self.sampled_at, self.due_at) =
            (self.usage.or_more(current), now, now + period);
        // The kernel sees processes, so one of many small ones would look harmless.
        let is_over = current.peak_bytes > assignment.charge.memory_bytes;
        if std::mem::replace(&mut self.is_over, is_over) || is_over {
            let processes = family.cgroup.iter().flat_map(Cgroup::processes);
            let sizes: Vec<_> =
                processes.filter_map(|pid| Some((pid, Family::resident_bytes(pid)?))).collect();
            let largest = sizes.iter().map(|(_, bytes)| *bytes).max().unwrap_or(0);
            let beside = if is_over { current.peak_bytes.saturating_sub(largest) } else { 0 };
            let more = beside.saturating_mul(MOST_BADNESS) / assignment.box_memory_bytes.max(1);
            sizes.iter().for_each(|(pid, _)| {
                set_badness(pid, MOST_BADNESS.min(badness(assignment) + more))
            });
        }
        self.usage
    }

    /// Once all processes are reaped. The kernel's count knows the peak of the largest, however
    /// brief, and the samples know that of their sum.
    pub fn total(&self) -> Usage {
        let reaped = getrusage(UsageWho::RUSAGE_CHILDREN).map(|reaped| Usage {
            cpu_time: Duration::from_micros(
                (reaped.user_time() + reaped.system_time()).num_microseconds().unsigned_abs(),
            ),
            peak_bytes: reaped.max_rss().unsigned_abs() << 10,
        });
        self.usage.or_more(reaped.unwrap_or_default())
    }
}

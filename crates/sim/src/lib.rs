//! A whole cluster in virtual time, with every fault drawn from one seed.
//!
//! The ledger, the planner and the agent are the real ones. Raft, the network and the keepers are
//! models that do all that the real ones are allowed to, and worse than they usually do.

mod audit;
mod consensus;
mod keeper;
mod node;
mod users;
mod world;

use std::time::Duration;

pub use audit::{Tally, Violation};
use world::World;

const TICK: Duration = Duration::from_millis(100);
const FAULTY_TICKS: u32 = 400;
/// Far more than the longest queue takes, pardons included.
const CALM_TICKS: u32 = 6000;

/// Checks the guarantees at every tick, and that all jobs end once the faults have.
pub fn run(seed: u64) -> Result<Tally, Violation> {
    let mut world = World::new(seed);
    for _ in 0..FAULTY_TICKS {
        world.strike();
        world.step()?;
    }
    world.calm_down();
    for _ in 0..CALM_TICKS {
        world.step()?;
        if world.is_idle() {
            return world.finish();
        }
    }
    Err(Violation(format!("no progress: {:?}", world.raft.truth().jobs().next())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(name: &str, default: u64) -> u64 {
        std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
    }

    #[test]
    fn seeds() {
        let (first, count) = (setting("ROTA_SEED", 1), setting("ROTA_SEEDS", 200));
        let mut total = Tally::new();
        for seed in first..first + count {
            let tally =
                run(seed).unwrap_or_else(|violation| panic!("seed {seed}: {}", violation.0));
            tally.into_iter().for_each(|(event, count)| *total.entry(event).or_default() += count);
        }
        println!("{count} seeds from {first} held, through {total:?}");
        // A simulation in which nothing goes wrong proves nothing.
        let faults = ["election", "freeze", "thaw", "expiry", "rerun", "refusal", "reboot", "void"];
        for event in faults.into_iter().chain([
            "range",
            "promise kept",
            "requeueing",
            "loan",
            "turn",
            "eviction",
            "probe failure",
        ]) {
            assert!(count < 100 || total.contains_key(event), "no {event} ever came about");
        }
    }

    #[test]
    fn a_seed_always_tells_the_same_story() {
        assert_eq!(run(7).unwrap(), run(7).unwrap());
    }
}

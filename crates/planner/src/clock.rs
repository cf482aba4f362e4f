use std::time::Duration;

use rota_model::Timestamp;

/// Clocks this close count as agreeing.
const TOLERANCE: Duration = Duration::from_secs(30);
/// The cluster's time is left alone while it is this close to the agreed one.
const DRIFT: Duration = Duration::from_millis(500);

/// The cluster's time: `counted`, which the leader has advanced by its monotonic clock, unless the
/// wall clocks of most voters agree on another. So one box that is set to 2037 poisons nothing.
pub fn agreed_time(counted: Timestamp, mut walls: Vec<Timestamp>, voters: usize) -> Timestamp {
    walls.sort_unstable();
    let majorities = walls.windows(voters / 2 + 1);
    let agreeing =
        majorities.filter(|clocks| clocks[clocks.len() - 1].since(clocks[0]) <= TOLERANCE);
    let distance = |time: &Timestamp| time.since(counted).max(counted.since(*time));
    let nearest = agreeing.map(|clocks| counted.clamp(clocks[0], clocks[clocks.len() - 1]));
    nearest.min_by_key(distance).filter(|time| distance(time) > DRIFT).unwrap_or(counted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(counted: u64, walls: &[u64], voters: usize) -> u64 {
        let walls = walls.iter().map(|seconds| Timestamp(seconds * 1000)).collect();
        agreed_time(Timestamp(counted * 1000), walls, voters).0 / 1000
    }

    #[test]
    fn time_jumps_only_with_a_majority() {
        assert_eq!(check(100, &[9000], 1), 9000);
        assert_eq!(check(100, &[9000], 3), 100);
        assert_eq!(check(100, &[9000, 100, 101], 3), 100);
        assert_eq!(check(100, &[9000, 5000, 7000], 3), 100);
        assert_eq!(check(100, &[9000, 5002, 5000], 3), 5000);
        assert_eq!(check(9000, &[9000, 5002, 5000], 3), 5002);
    }
}

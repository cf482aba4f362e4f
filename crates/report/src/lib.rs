//! Turns the ledger's sums, and replays, into figures and findings. No I/O and no clock.

mod comparison;
mod findings;
mod line;
mod summary;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use comparison::{Change, Comparison};
pub use line::Line;
use rota_model::units::format_duration;
pub use summary::{Lack, Point, Summary, Use, WEEKDAYS, WaitKind, Week};

/// None of nothing.
fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}

/// Only all is 100%, and only nothing is 0%.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        little if little > 0.0 && little <= 0.5 => "<1%".into(),
        99.5..99.999 => ">99%".into(),
        some => format!("{some:.0}%"),
    }
}

/// To two units at most, like `1.5s` or `3h20m`.
pub fn span(seconds: f64) -> String {
    let step = match seconds {
        ..0.05 => return "0s".into(),
        ..10.0 => return format!("{seconds:.1}s"),
        ..3600.0 => 1.0,
        ..86_400.0 => 60.0,
        _ => 3600.0,
    };
    format_duration(Duration::from_secs(((seconds / step).round() * step) as u64))
}

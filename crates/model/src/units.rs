//! Sizes and durations as batch users write them.

use std::time::Duration;

use crate::limits;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("not a size; write 512M, 4G or 1.5T (a bare number is MiB)")]
    Size,
    #[error(
        "not a duration; write 90s, 10m, 2h30m, 1d, or Slurm's 1-12:00:00 (a bare number is minutes)"
    )]
    Duration,
    #[error("longer than a century; write a shorter duration")]
    TooLong,
}

const SIZE_UNITS: [(&str, u64); 5] =
    [("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("B", 1)];
const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// Splits `1.5gb…` into 1.5 and `gb…`.
fn leading_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

/// Bytes. Every unit is binary, as in Slurm: `4G`, `4gb` and `4GiB` are the same.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = leading_number(&text).ok_or(UnitError::Size)?;
    let (letter, suffix) = unit.split_at_checked(1).unwrap_or(("M", unit));
    let known = SIZE_UNITS.iter().find(|(name, _)| *name == letter);
    match known.map(|(_, bytes)| (number * *bytes as f64).ceil()) {
        Some(bytes) if ["", "B", "IB"].contains(&suffix) && bytes < u64::MAX as f64 => {
            Ok(bytes as u64)
        }
        _ => Err(UnitError::Size),
    }
}

pub fn format_size(bytes: u64) -> String {
    match SIZE_UNITS.iter().find(|(_, unit)| bytes >= *unit) {
        Some((name, unit)) if bytes.is_multiple_of(*unit) => format!("{}{name}", bytes / unit),
        Some((name, unit)) => format!("{:.1}{name}", bytes as f64 / *unit as f64),
        None => "0".into(),
    }
}

/// Whole seconds, rounded up.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let text = text.trim().to_ascii_lowercase();
    let has_units = text.ends_with(|c: char| c.is_ascii_alphabetic());
    let seconds = if has_units { seconds_with_units(&text) } else { slurm_seconds(&text) };
    match seconds.ok_or(UnitError::Duration)?.ceil() as u64 {
        seconds @ ..=limits::DURATION_SECONDS => Ok(Duration::from_secs(seconds)),
        _ => Err(UnitError::TooLong),
    }
}

fn seconds_with_units(mut text: &str) -> Option<f64> {
    let mut total = 0.0;
    while !text.is_empty() {
        let (number, rest) = leading_number(text)?;
        let end = rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len());
        let unit = match &rest[..end] {
            "s" | "sec" | "secs" | "second" | "seconds" => 1,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => 7 * DAY,
            _ => return None,
        };
        total += number * unit as f64;
        text = rest[end..].trim_start();
    }
    Some(total)
}

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
fn slurm_seconds(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(d, rest)| (Some(d), rest));
    let fields: Vec<&str> = clock.split(':').collect();
    let units: &[u64] = match (days, fields.len()) {
        (_, 4..) => return None,
        (None, ..=2) => &[MINUTE, 1],
        _ => &[HOUR, MINUTE, 1],
    };
    let parts = fields.into_iter().zip(units).chain(days.zip(Some(&DAY)));
    parts.map(|(digits, unit)| Some(digits.parse::<u64>().ok()? as f64 * *unit as f64)).sum()
}

/// Like `1d2h3m4s`, without the parts that are zero.
pub fn format_duration(span: Duration) -> String {
    let mut left = span.as_secs();
    let mut text = String::new();
    for (name, unit) in [('d', DAY), ('h', HOUR), ('m', MINUTE), ('s', 1)] {
        if left >= unit {
            text += &format!("{}{name}", left / unit);
            left %= unit;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary() {
        for text in ["4G", "4gb", "4GiB", " 4 g ", "4096", "4096Mb", "0.00390625T"] {
            assert_eq!(parse_size(text), Ok(4 << 30), "{text}");
        }
        for text in ["", "G", "-1G", "4X", "4GG", "1,5G", "1e3", "4é", "99999999999T"] {
            assert_eq!(parse_size(text), Err(UnitError::Size), "{text}");
        }
        assert_eq!([0, 4 << 30, 1536 << 20].map(format_size), ["0", "4G", "1.5G"]);
    }

    #[test]
    fn durations_read_as_ours_and_as_slurms() {
        for (text, canonical) in [
            ("90s", "1m30s"),
            ("2H 30min", "2h30m"),
            ("1.5d", "1d12h"),
            ("10", "10m"),
            ("45:00", "45m"),
            ("80:00:00", "3d8h"),
            ("24:0:00", "1d"),
            ("0-2:00", "2h"),
            ("2-3", "2d3h"),
            ("1-12:00:01", "1d12h1s"),
            ("0-00:00:00", "0s"),
        ] {
            assert_eq!(parse_duration(text).map(format_duration).as_deref(), Ok(canonical));
        }
        for text in ["", "soon", "-5", "1h30", "1:2:3:4", "5ms", "1.5", "1-", "h"] {
            assert_eq!(parse_duration(text), Err(UnitError::Duration), "{text}");
        }
        assert_eq!(parse_duration("99999999999999999999d"), Err(UnitError::TooLong));
    }
}

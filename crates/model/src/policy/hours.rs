//! The times of the week at which a box takes jobs.

use std::ops::Range;
use std::str::FromStr;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: u32 = 24 * 60;

/// Like `Mon-Fri 18:00-08:00`, `Sat-Sun` or `22:00-06:00`. A night belongs to the day of its evening.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hours {
    text: String,
    /// In minutes from the start of Monday. The last may end in the next week.
    spans: Vec<Range<u32>>,
}

#[derive(Debug, thiserror::Error)]
#[error("write hours like \"Mon-Fri 18:00-08:00\", \"Sat-Sun\" or \"22:00-06:00\"")]
pub struct HoursError;

fn day(word: &str) -> Option<u32> {
    (0..).zip(DAYS).find(|(_, name)| word.len() >= 3 && name.starts_with(word)).map(|(day, _)| day)
}

fn minute(clock: &str) -> Option<u32> {
    let (hour, minute) = clock.split_once(':')?;
    let (hour, minute) =
        (u32::from(hour.parse::<u8>().ok()?), u32::from(minute.parse::<u8>().ok()?));
    Some(hour * 60 + minute).filter(|total| minute < 60 && *total <= DAY)
}

impl Hours {
    /// Monday is day 0.
    pub fn contains(&self, day: u32, minute: u32) -> bool {
        let now = day * DAY + minute;
        self.spans.iter().any(|span| span.contains(&now) || span.contains(&(now + 7 * DAY)))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn read(text: &str) -> Option<Vec<Range<u32>>> {
        let (days, clock) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [days, clock] => (days, clock),
            [clock] if clock.contains(':') => ("mon-sun", clock),
            [days] => (days, "0:00-24:00"),
            _ => return None,
        };
        let ((first, last), (from, until)) =
            (days.split_once('-').unwrap_or((days, days)), clock.split_once('-')?);
        let (first, last, from, until) = (day(first)?, day(last)?, minute(from)?, minute(until)?);
        let until = if until <= from { until + DAY } else { until };
        let days = (first..=first + (last + 7 - first) % 7).map(|day| day % 7 * DAY);
        Some(days.map(|midnight| midnight + from..midnight + until).collect())
    }
}

impl FromStr for Hours {
    type Err = HoursError;

    fn from_str(text: &str) -> Result<Self, HoursError> {
        let spans = Self::read(&text.to_lowercase().replace('\u{2013}', "-")).ok_or(HoursError)?;
        Ok(Self { text: text.into(), spans })
    }
}

#[test]
fn a_night_runs_into_the_next_day_and_week() {
    let hours: Hours = "Fri-Sun 18:00-8:00".parse().unwrap();
    let open = [(4, 18), (5, 7), (6, 23), (0, 7)];
    let closed = [(4, 7), (4, 17), (5, 8), (0, 8), (0, 18)];
    assert!(open.iter().all(|(day, hour)| hours.contains(*day, hour * 60)));
    assert!(!closed.iter().any(|(day, hour)| hours.contains(*day, hour * 60)));
    for text in ["", "weekends", "18-08", "25:00-26:00", "mon 1:00-2:00 x"] {
        assert!(text.parse::<Hours>().is_err(), "{text}");
    }
}

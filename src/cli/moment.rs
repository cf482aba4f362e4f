//! Times as people write them.

use crate::time::cluster_time;
use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, ToSpan, ZonedDateTime};
use rota_model::Moment;
use rota_model::units::parse_duration;

pub fn parse_moment(text: &str) -> Result<Moment, &'static str> {
    read(text, &ZonedDateTime::now())
        .ok_or("write a time like +2h, 18:00, tomorrow or 2027-03-01T09:00")
}

fn read(text: &str, now: &ZonedDateTime) -> Option<Moment> {
    let text = text.trim().to_ascii_lowercase();
    let at = |time: Timestamp| Moment::At(cluster_time(time));
    let local = |time: DateTime| {
        Some(at(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp()))
    };
    let tomorrow = now.date().checked_add(1.day()).ok()?;
    match text.strip_prefix("now").unwrap_or(&text) {
        "" if !text.is_empty() => return Some(Moment::In(Default::default())),
        "tomorrow" => return local(tomorrow.into()),
        rest if rest.starts_with('+') => return parse_duration(&rest[1..]).ok().map(Moment::In),
        _ => {}
    }
    // A bare number would read as an hour of the day.
    if text.contains(':') && !text.contains('-') {
        let zero = if text.find(':') == Some(1) { "0" } else { "" };
        let time: Time = format!("{zero}{text}").parse().ok()?;
        return local(if time > now.time() { now.date() } else { tomorrow }.to_datetime(time));
    }
    text.parse().map(at).ok().or_else(|| local(text.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_time_of_day_is_its_next_occurrence_in_the_local_zone() {
        let now: ZonedDateTime = "2027-03-01T12:00+01:00[+01:00]".parse().unwrap();
        for (text, utc) in [
            ("18:00", "2027-03-01T17:00Z"),
            ("9:30", "2027-03-02T08:30Z"),
            ("Tomorrow", "2027-03-01T23:00Z"),
            ("2027-04-01", "2027-03-31T23:00Z"),
            ("2027-04-01 09:00", "2027-04-01T08:00Z"),
            ("2027-04-01T09:00:00-05:00", "2027-04-01T14:00Z"),
        ] {
            assert_eq!(
                read(text, &now),
                Some(Moment::At(cluster_time(utc.parse().unwrap()))),
                "{text}"
            );
        }
        for text in ["+2h", "NOW+2hours"] {
            assert_eq!(read(text, &now), Some(Moment::In(Duration::from_hours(2))));
        }
        for text in ["", "18", "soon", "25:00", "2027-02-30", "+", "now-1h"] {
            assert_eq!(read(text, &now), None, "{text}");
        }
    }
}

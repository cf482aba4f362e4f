//! Times, sizes and users as Slurm writes and reads them.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::ZonedDateTime;
use nix::unistd::{Group, Uid, User};
use rota_model::units::parse_duration;
use rota_model::{Moment, Timestamp};

use crate::cli::parse_moment;
use crate::error::Result;
use crate::time::{cluster_time, zoned};

pub const NULL: &str = "(null)";
const STANDARD_TIME: &str = "%Y-%m-%dT%H:%M:%S";

static TIME_FORMAT: LazyLock<String> =
    LazyLock::new(|| std::env::var("SLURM_TIME_FORMAT").unwrap_or_default());

pub fn time(time: Option<Timestamp>, otherwise: &str) -> String {
    let Some(time) = time.map(zoned) else {
        return otherwise.into();
    };
    let form = match TIME_FORMAT.as_str() {
        "relative" => match (time.date() - ZonedDateTime::now().date()).get_days() {
            0 => "%H:%M:%S",
            -1 => "Ystday %H:%M",
            1 => "Tomorr %H:%M",
            2..=6 => "%a %H:%M",
            -365..=365 => "%-d %b %H:%M",
            _ => "%-d %b %Y",
        },
        form if form.contains('%') => form,
        _ => STANDARD_TIME,
    };
    jiff::fmt::strtime::format(form, &time)
        .unwrap_or_else(|_| time.strftime(STANDARD_TIME).to_string())
}

/// The line above a long listing.
pub fn heading() -> String {
    ZonedDateTime::now().strftime("%a %b %d %H:%M:%S %Y").to_string()
}

fn parts(span: Duration) -> [u64; 4] {
    let seconds = span.as_secs();
    [seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60]
}

/// Like `00:05:00` or `1-02:00:00`.
pub fn long_span(span: Duration) -> String {
    match parts(span) {
        [0, hours, minutes, seconds] => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        [days, hours, minutes, seconds] => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

/// Like `5:00` or `1:30:00`.
pub fn short_span(span: Duration) -> String {
    match parts(span) {
        [0, 0, minutes, seconds] => format!("{minutes}:{seconds:02}"),
        [0, hours, minutes, seconds] => format!("{hours}:{minutes:02}:{seconds:02}"),
        _ => long_span(span),
    }
}

/// Like `05:00.250`, below an hour.
pub fn cpu_span(span: Duration) -> String {
    match parts(span) {
        [0, 0, minutes, seconds] if span.as_millis() > 0 => {
            format!("{minutes:02}:{seconds:02}.{:03}", span.subsec_millis())
        }
        _ => long_span(span),
    }
}

pub fn mebibytes(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

/// In the largest unit that gives a whole number.
pub fn memory(bytes: u64) -> String {
    match mebibytes(bytes) {
        0 => "0".into(),
        amount if amount.is_multiple_of(1 << 20) => format!("{}T", amount >> 20),
        amount if amount.is_multiple_of(1 << 10) => format!("{}G", amount >> 10),
        amount => format!("{amount}M"),
    }
}

pub fn or_null(text: impl Into<String>) -> String {
    Some(text.into()).filter(|text| !text.is_empty()).unwrap_or_else(|| NULL.into())
}

pub fn commas(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// For `sacct -S` and `-E`, where a time of day is today's. None is now, by whatever clock.
pub fn parse_past(text: &str) -> Result<Option<Timestamp>, String> {
    let (text, now) = (crate::script::moment(&text.trim().to_lowercase()), ZonedDateTime::now());
    let wrong = || {
        "Invalid time specification; write one like 2027-03-01T09:00, 09:00 or now-2days".to_owned()
    };
    if let Some(ago) = text.strip_prefix("now-") {
        return Ok(Some(cluster_time(now.timestamp()) - parse_duration(ago).map_err(|_| wrong())?));
    }
    let is_time_of_day = text.contains(':') && !text.contains('-');
    let text = if is_time_of_day { format!("{}T{text:0>5}", now.date()) } else { text };
    Ok(match parse_moment(&text).map_err(|_| wrong())? {
        Moment::In(Duration::ZERO) => None,
        moment => Some(moment.seen_from(cluster_time(now.timestamp()))),
    })
}

/// Of users that are given by name or by number.
pub fn user_names(given: &[String]) -> Vec<String> {
    let by_number =
        |text: &String| Some(User::from_uid(Uid::from_raw(text.parse().ok()?)).ok()??.name);
    given.iter().map(|text| by_number(text).unwrap_or_else(|| text.clone())).collect()
}

/// A user's number, and their group's name and number, as this box has them.
pub fn identity(user: &str) -> [String; 3] {
    let user = User::from_name(user).ok().flatten();
    let group = user.as_ref().and_then(|user| Group::from_gid(user.gid).ok()?);
    let (uid, gid) = user.map_or((65_534, 65_534), |user| (user.uid.as_raw(), user.gid.as_raw()));
    [uid.to_string(), group.map_or("nogroup".into(), |group| group.name), gid.to_string()]
}

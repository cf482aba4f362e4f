//! The cluster's timestamps, and this box's calendar.

use std::sync::LazyLock;

use jiff::tz::{TimeZone, TimeZoneDatabase};
use rota_model::Timestamp;

/// Opening the database of zones takes as long as the rest of a command, and only `TZ` needs it.
pub static ZONE: LazyLock<TimeZone> =
    LazyLock::new(|| TimeZoneDatabase::none().try_system().unwrap_or_else(|_| TimeZone::system()));

pub fn local_time(time: Timestamp) -> String {
    zoned(time).strftime("%F %T %Z").to_string()
}

pub fn zoned(time: Timestamp) -> jiff::ZonedDateTime {
    to_jiff(time).to_zoned_datetime(ZONE.clone())
}

pub fn cluster_time(time: jiff::Timestamp) -> Timestamp {
    Timestamp(time.as_millisecond().try_into().unwrap_or(0))
}

pub fn to_jiff(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.0.cast_signed()).unwrap_or(jiff::Timestamp::MAX)
}

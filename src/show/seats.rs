//! Who holds each license's seats, and who waits.

use std::io::{self, Write};

use rota_model::api::Reading;
use rota_model::{LicenseView, SeatsView, counted};
use serde_json::{Value, json};

use super::{plain, table};

pub fn tables(reading: &Reading<Vec<SeatsView>>, out: &mut dyn Write) -> io::Result<()> {
    if reading.value.is_empty() {
        return writeln!(out, "The policy has no licenses.");
    }
    for (at, view) in reading.value.iter().enumerate() {
        let (license, mut rows) = (&view.license, rows(view));
        writeln!(out, "{}{}: {}", if at > 0 { "\n" } else { "" }, license.name, count(license))?;
        license
            .trouble
            .iter()
            .try_for_each(|trouble| writeln!(out, "None is given out, since {}", plain(trouble)))?;
        if rows.len() > 1 {
            rows[0].iter_mut().for_each(|title| title.make_ascii_uppercase());
            table::write(out, &rows)?;
        }
    }
    Ok(())
}

pub fn count(LicenseView { total, used, free, outside, .. }: &LicenseView) -> String {
    let total = total.map_or("any number of seats".into(), |total| counted(total, "seat"));
    let free = free.map(|free| format!(", {free} free for jobs")).unwrap_or_default();
    format!("{total}; {used} in jobs, {outside} outside rota{free}")
}

/// The fraction that is taken.
pub fn fill(LicenseView { total, used, outside, .. }: &LicenseView) -> f64 {
    total.map_or(0.0, |total| {
        ((f64::from(*used) + f64::from(*outside)) / f64::from(total.max(1))).min(1.0)
    })
}

/// The titles first.
pub fn rows(SeatsView { holders, waiting, .. }: &SeatsView) -> Vec<[String; 4]> {
    let held = holders.iter().map(|it| {
        [
            it.user.clone(),
            it.host.clone(),
            it.seats.to_string(),
            it.job.map_or("outside".into(), |job| job.to_string()),
        ]
    });
    let waits = waiting.iter().map(|(user, tasks, first)| {
        [
            user.clone(),
            "-".into(),
            "-".into(),
            format!("{} waiting, from job {first}", counted(*tasks, "task")),
        ]
    });
    [["User", "Host", "Seats", "Job"].map(String::from)]
        .into_iter()
        .chain(held)
        .chain(waits)
        .collect()
}

pub fn json(reading: &Reading<Vec<SeatsView>>, out: &mut dyn Write) -> io::Result<()> {
    let entries = reading.value.iter().map(|SeatsView { license, holders, waiting }| {
        let waiting = waiting.iter().map(
            |(user, tasks, first)| json!({ "user": user, "tasks": tasks, "first_job": first }),
        );
        let mut entry = json!(license);
        (entry["holders"], entry["waiting"], entry["stale"]) =
            (json!(holders), waiting.collect(), reading.stale.is_some().into());
        entry
    });
    writeln!(out, "{}", entries.collect::<Value>())
}

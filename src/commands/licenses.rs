use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use rota_model::api::Reading;
use rota_model::{Features, LicenseView, SeatsView, counted, limits};
use serde_json::{Value, json};

use super::{connect, read_input};
use crate::cli::{Form, LicensesCommand};
use crate::error::{Error, Result};
use crate::show::{self, notice, plain, table};

pub fn licenses(command: Option<LicensesCommand>, form: &Form) -> Result {
    match command {
        Some(LicensesCommand::Probe { file, form }) => probe(&file, &form),
        None => Ok(show::reading(&connect()?.licenses()?, form, tables, as_json)
            .map(|()| ExitCode::SUCCESS)?),
    }
}

fn probe(path: &Path, form: &Form) -> Result {
    let output = read_input(path, limits::PROBE_BYTES).map_err(|cause| Error::Unreadable {
        path: path.into(),
        cause,
        hint: "",
    })?;
    if output.len() > limits::PROBE_BYTES {
        return Err(Error::Usage(format!(
            "{} is over {} MiB; ask the server for fewer features",
            path.display(),
            limits::PROBE_BYTES >> 20
        )));
    }
    let features = rota_licenses::read(&output);
    match &features {
        _ if form.json => show::line(features.as_ref().map_or("error".into(), features_json))?,
        Ok(features) => {
            let head = ["FEATURE", "ISSUED", "IN USE", "RESERVED", "QUEUED"].map(String::from);
            let rows = features.iter().map(|(name, feature)| match feature {
                Some(it) => {
                    let issued = it.issued.map_or("any".into(), |count| count.to_string());
                    [
                        name.clone(),
                        issued,
                        it.in_use.to_string(),
                        it.reserved.to_string(),
                        it.queued.to_string(),
                    ]
                }
                None => [name, "error", "-", "-", "-"].map(String::from),
            });
            table::write(&mut io::stdout(), &[head].into_iter().chain(rows).collect::<Vec<_>>())?;
        }
        Err(_) => {}
    }
    Ok(features.map_or_else(
        |error| {
            notice(format_args!("{} has no license that can be read: {error}", path.display()));
            ExitCode::FAILURE
        },
        |_| ExitCode::SUCCESS,
    ))
}

fn features_json(features: &Features) -> Value {
    let entries = features.iter().map(|(name, feature)| {
        let entry = feature.as_ref().map_or("error".into(), |it| {
            let checkouts = it.checkouts.iter().map(|it| json!({ "user": it.user, "host": it.host, "count": it.count }));
            json!({
                "issued": it.issued, "in_use": it.in_use, "reserved": it.reserved, "queued": it.queued,
                "checkouts": checkouts.collect::<Vec<_>>(),
            })
        });
        (name.clone(), entry)
    });
    Value::Object(entries.collect())
}

fn tables(reading: &Reading<Vec<SeatsView>>, out: &mut dyn Write) -> io::Result<()> {
    if reading.value.is_empty() {
        return writeln!(out, "The policy has no licenses.");
    }
    for (at, SeatsView { license, holders, waiting }) in reading.value.iter().enumerate() {
        let LicenseView { name, total, used, free, outside, trouble } = license;
        let total = total.map_or("any number of seats".into(), |total| counted(total, "seat"));
        let free = free.map(|free| format!(", {free} free for jobs")).unwrap_or_default();
        writeln!(
            out,
            "{}{name}: {total}; {used} in jobs, {outside} outside rota{free}",
            if at > 0 { "\n" } else { "" }
        )?;
        trouble
            .iter()
            .try_for_each(|trouble| writeln!(out, "None is given out, since {}", plain(trouble)))?;
        let head = ["USER", "HOST", "SEATS", "JOB"].map(String::from);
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
        let rows: Vec<_> = [head].into_iter().chain(held).chain(waits).collect();
        if rows.len() > 1 {
            table::write(out, &rows)?;
        }
    }
    Ok(())
}

fn as_json(reading: &Reading<Vec<SeatsView>>, out: &mut dyn Write) -> io::Result<()> {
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

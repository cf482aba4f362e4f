use std::io;
use std::path::Path;
use std::process::ExitCode;

use rota_model::{Features, limits};
use serde_json::{Value, json};

use super::connect;
use crate::cli::{Form, LicensesCommand};
use crate::error::{Error, Result};
use crate::input::read_input;
use crate::show::{self, notice, seats, table};

pub fn licenses(command: Option<LicensesCommand>, form: &Form) -> Result {
    match command {
        Some(LicensesCommand::Probe { file, form }) => probe(&file, &form),
        None => Ok(show::reading(&connect()?.licenses()?, form, seats::tables, seats::json)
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

//! Listing jobs, for the command line and the API alike.

use std::io::{self, Write};
use std::time::Duration;

use rota_client::{Client, Listing};
use rota_model::JobView;
use rota_model::api::{Query, Reading};

use crate::error::Result;
use crate::show::{self, json};

pub fn query(all: bool, user: Option<String>) -> Query {
    Query {
        users: Vec::from_iter(user),
        ended_within: all.then_some(Duration::MAX),
        ..Query::default()
    }
}

pub fn as_json(client: &mut Client, query: Query, out: &mut dyn Write) -> Result<()> {
    let objects = list(client, query, |job| {
        serde_json::value::to_raw_value(&json::Job::of(&job.value, job.stale.is_some()))
    })?;
    Ok(json::write(
        out,
        &objects.into_iter().collect::<Result<Vec<_>, _>>().map_err(io::Error::from)?,
    )?)
}

/// In order of id.
pub fn list<T>(
    client: &mut Client,
    query: Query,
    convert: impl Fn(&Reading<JobView>) -> T,
) -> Result<Vec<T>> {
    let Listing { jobs, missing } = client.jobs_as(query, |job| Some(convert(&job)))?;
    show::warn_if_stale(&jobs);
    show::warn_if_missing(missing);
    Ok(jobs.value)
}

//! `sprio`.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use rota_model::api::Query;

use super::columns::{self, Field, Format};
use super::job::{self, Job};
use super::words::{self};
use super::{fresh, list, patient_client};
use crate::error::Result;
use crate::show::stdout;
use crate::slurm::filter::admits;
use crate::slurm::ids::parse_ids;

/// Show the priorities that waiting jobs have from their classes; `rota why` explains the rest
#[derive(Args)]
struct Sprio {
    #[arg(short = 'o', long)]
    format: Option<String>,
    #[arg(short, long)]
    jobs: Vec<String>,
    #[arg(short, long)]
    long: bool,
    #[arg(short = 'h', long)]
    noheader: bool,
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    #[arg(short = 'S', long, allow_hyphen_values = true)]
    sort: Option<String>,
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
}

const PRIORITY_FIELDS: &[Field<(Job, i64)>] = &[
    ('i', "", "JOBID", |(job, _)| job.number().to_string()),
    ('r', "", "PARTITION", |(job, _)| job.partition().into()),
    ('u', "", "USER", |(job, _)| job.view.user.clone()),
    ('n', "", "QOSNAME", |(job, _)| job.qos().into()),
    ('Y', "", "PRIORITY", |(_, priority)| priority.to_string()),
    ('y', "", "PRIORITY", |(_, priority)| {
        format!("{:.14}", *priority as f64 / f64::from(u32::MAX))
    }),
    ('Q', "", "QOS", |(_, priority)| priority.to_string()),
    ('S', "", "SITE", |_| "0".into()),
    ('A', "", "AGE", |_| "0".into()),
    ('F', "", "FAIRSHARE", |_| "0".into()),
    ('J', "", "JOBSIZE", |_| "0".into()),
    ('P', "", "PARTITION", |_| "0".into()),
    ('N', "", "NICE", |_| "0".into()),
];

pub fn sprio(words: &[OsString]) -> Result {
    let Sprio { format, jobs, long, noheader, partition, sort, user } = super::parse(words)?;
    let usual =
        if long { "%.15i %9r %.8u %.10Y %.10S %.10Q" } else { "%.15i %9r %.10Y %.10S %.10Q" };
    let (format, mut client) =
        (Format::short(format.as_deref().unwrap_or(usual), PRIORITY_FIELDS)?, patient_client());
    let targets = parse_ids(&jobs)?.iter().map(|id| id.target).collect();
    let (jobs, policy) = (
        list(&mut client, Query { targets, users: words::user_names(&user), ..Query::default() })?,
        fresh(client.policy())?.value,
    );
    let waiting = jobs.into_iter().filter(|job| {
        job.is_waiting() && job.eligible_at().is_some() && admits(&partition, job.partition())
    });
    let ranked = waiting.map(|job| {
        let priority = job::priority(&job.view, &policy);
        (job, priority)
    });
    let mut rows: Vec<_> = ranked.collect();
    columns::sort(&mut rows, sort.as_deref().unwrap_or_default(), PRIORITY_FIELDS)?;
    format.write(&mut stdout(), &rows, !noheader)?;
    Ok(ExitCode::SUCCESS)
}

//! What `sacct --parsable2` prints.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

use rota_model::units::{parse_duration, parse_size};
use rota_model::{Demand, Memory, Timestamp};

use crate::{Trace, TraceJob};

pub const SACCT_COMMAND: &str = "sacct -aXP -S 2027-01-01 -o JobID,User,Submit,Eligible,Start,End,Timelimit,Partition,AllocTRES";
const NEEDED: [&str; 4] = ["user", "submit", "start", "end"];

#[derive(Debug, thiserror::Error)]
pub enum SacctError {
    #[error("its first line names no column {0}; export with `{SACCT_COMMAND}`")]
    NoColumn(&'static str),
    #[error("it has no job that has run and ended; export with `{SACCT_COMMAND}`")]
    NoJobs,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Trace {
    /// It has no boxes.
    pub fn read_sacct(source: impl BufRead) -> Result<Self, SacctError> {
        let mut lines = source
            .split(b'\n')
            .map(|line| line.map(|line| String::from_utf8_lossy(&line).into_owned()));
        let head = lines.next().transpose()?.unwrap_or_default().to_lowercase();
        let names: Vec<_> = head.trim_start_matches('\u{feff}').trim().split('|').collect();
        NEEDED.into_iter().try_for_each(|name| {
            names.contains(&name).then_some(()).ok_or(SacctError::NoColumn(name))
        })?;
        let has_cpus = ["alloctres", "ncpus", "alloccpus"].iter().any(|name| names.contains(name));
        has_cpus.then_some(()).ok_or(SacctError::NoColumn("alloctres"))?;
        let mut trace = Self { is_in_seconds: true, ..Self::default() };
        for line in lines {
            let line = line?;
            let row: BTreeMap<_, _> = names.iter().copied().zip(line.trim().split('|')).collect();
            // Steps have no user.
            if row.get("user").is_some_and(|user| !user.is_empty()) {
                let record = record(&row).filter(|_| line.trim().split('|').count() == names.len());
                trace.skipped += usize::from(record.is_none());
                trace.jobs.extend(
                    record.map(|record| TraceJob { number: trace.jobs.len() as i64 + 1, ..record }),
                );
            }
        }
        trace.jobs.sort_by_key(|job| job.submit);
        if trace.jobs.is_empty() { Err(SacctError::NoJobs) } else { Ok(trace) }
    }
}

fn record(row: &BTreeMap<&str, &str>) -> Option<TraceJob> {
    let time = |name| {
        let time = row
            .get(name)?
            .parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .ok()?;
        time.timestamp().as_millisecond().try_into().ok().map(Timestamp)
    };
    let tres: BTreeMap<_, _> = row
        .get("alloctres")
        .into_iter()
        .flat_map(|list| list.split(','))
        .filter_map(|item| item.split_once('='))
        .collect();
    // None if it is there, and no count.
    let count = |key, columns: &[&str], usual| {
        tres.get(key)
            .or(columns.iter().find_map(|name| row.get(name)))
            .map_or(Some(usual), |text| text.parse::<u32>().ok())
    };
    let nodes = count("node", &["nnodes"], 1)?.max(1);
    let bytes = tres
        .get("mem")
        .or(row.get("reqmem"))
        .and_then(|text| parse_size(text).ok())
        .filter(|bytes| *bytes > 0);
    let licenses = tres.iter().filter_map(|(key, seats)| {
        Some((key.strip_prefix("license/")?.parse().ok()?, seats.parse().ok()?))
    });
    let demand = Demand {
        nodes,
        cpus: Some(count("cpu", &["ncpus", "alloccpus"], 1)?.div_ceil(nodes).max(1)),
        gpus: count("gres/gpu", &[], 0)?.div_ceil(nodes),
        memory: bytes.map_or(Memory::Share, |bytes| Memory::Bytes(bytes / u64::from(nodes))),
        licenses: licenses.collect(),
        ..Demand::default()
    };
    let (submit, start) = (time("eligible").or(time("submit"))?, time("start")?);
    let limit = row
        .get("timelimit")
        .and_then(|text| parse_duration(text).ok())
        .filter(|limit| !limit.is_zero());
    let run_time = time("end").filter(|end| *end >= start)?.since(start);
    Some(TraceJob {
        user: (*row.get("user")?).into(),
        class: row.get("partition").and_then(|name| name.parse().ok()),
        run_time: run_time.min(limit.unwrap_or(run_time)),
        waited: start.since(submit),
        submit,
        limit,
        demand,
        ..TraceJob::default()
    })
}

#[test]
fn jobs_are_read_by_their_columns_names() {
    let text = "\u{feff}JobID|User|Submit|Start|End|Timelimit|AllocTRES\r
7|ana|2027-01-01T00:00:00|2027-01-01T00:01:00|2027-01-01T01:01:00|1-00:00:00|cpu=8,gres/gpu=2,license/matlab=1,mem=4G,node=2\r
7.batch||2027-01-01T00:01:00|2027-01-01T00:01:00|2027-01-01T01:01:00||cpu=4\r
8|bo|2027-01-01T00:00:00|None|2027-01-01T00:00:09|UNLIMITED|\r\n";
    let Trace { jobs, skipped, .. } = Trace::read_sacct(text.as_bytes()).unwrap();
    assert_eq!(
        (jobs.len(), skipped, jobs[0].waited.as_secs(), jobs[0].run_time.as_secs()),
        (1, 1, 60, 3600)
    );
    assert_eq!(
        jobs[0].demand.to_string(),
        "4 CPUs, 2G of memory, 1 GPU on each of 2 boxes, matlab:1"
    );
    assert!(
        Trace::read_sacct(&b"JobID|State\n"[..])
            .unwrap_err()
            .to_string()
            .contains("no column user")
    );
}

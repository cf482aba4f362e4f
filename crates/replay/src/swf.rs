//! The Standard Workload Format of the Parallel Workloads Archive.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use rota_model::{Demand, Host, Memory, Resources, Timestamp, limits};

use crate::{Trace, TraceJob};

const FIELDS: usize = 18;
const LINE_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum SwfError {
    #[error("line {0} is not {FIELDS} numbers, as a record of the Standard Workload Format is")]
    Malformed(usize),
    #[error("job {0} appears twice; give each job a number of its own")]
    Twice(i64),
    #[error("the header does not say how large the machine is; add a line like `; MaxProcs: 128`")]
    NoSize,
    #[error("no job has a submit time, a run time, a limit and a width that the machine can meet")]
    NoJobs,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Trace {
    /// Its machine is one box, whose memory is not counted.
    pub fn read(mut source: impl BufRead) -> Result<Self, SwfError> {
        let (mut trace, mut bytes, mut records, mut cpus) =
            (Self { is_in_seconds: true, ..Self::default() }, Vec::new(), 0, 0);
        for number in 1.. {
            bytes.clear();
            if source.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches('\u{feff}').trim();
            if let Some(header) = line.strip_prefix(';') {
                cpus = machine_size(header).unwrap_or(cpus);
            } else if !line.is_empty() || bytes.len() as u64 == LINE_BYTES {
                trace.jobs.extend(TraceJob::new(fields(line).ok_or(SwfError::Malformed(number))?));
                records += 1;
            }
        }
        if cpus == 0 {
            return Err(SwfError::NoSize);
        }
        trace.boxes = vec![Host::imagined("box", Resources { cpus, ..Resources::default() })];
        trace.jobs.retain(|job| job.demand.least_cpus() <= cpus);
        trace.jobs.sort_unstable_by_key(|job| (job.submit, job.number));
        trace.skipped = records - trace.jobs.len();
        let mut numbers = BTreeSet::new();
        match trace.jobs.iter().find(|job| !numbers.insert(job.number)) {
            Some(job) => Err(SwfError::Twice(job.number)),
            None if trace.jobs.is_empty() => Err(SwfError::NoJobs),
            None => Ok(trace),
        }
    }

    /// Users get numbers, in the order of their first jobs.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (start, mut users) =
            (self.jobs.first().map_or(Timestamp(0), |job| job.submit), BTreeMap::new());
        let cpus: u32 = self.boxes.iter().map(|host| host.capacity.cpus).sum();
        writeln!(
            out,
            "; Version: 2.2\n; UnixStartTime: {}\n; MaxJobs: {}",
            start.0 / 1000,
            self.jobs.len()
        )?;
        writeln!(out, "; MaxNodes: {}\n; MaxProcs: {cpus}", self.boxes.len())?;
        for (number, job) in (1..).zip(&self.jobs) {
            let (next, cpus) = (users.len() + 1, job.demand.least_cpus());
            let (user, submit, wait) = (
                *users.entry(&job.user).or_insert(next),
                job.submit.since(start).as_secs(),
                job.waited.as_secs(),
            );
            let (time, limit) = (
                job.run_time.as_secs().max(1),
                job.limit.map_or(-1, |limit| limit.as_secs().cast_signed()),
            );
            let per_cpu = |bytes: u64| {
                (bytes >> 10).cast_signed() / i64::from(job.demand.cpus.unwrap_or(1).max(1))
            };
            let (used, asked) = (
                per_cpu(job.peak_bytes),
                if let Memory::Bytes(bytes) = job.demand.memory { per_cpu(bytes) } else { -1 },
            );
            writeln!(
                out,
                "{number} {submit} {wait} {time} {cpus} -1 {used} {cpus} {limit} {asked} -1 {user} -1 -1 -1 -1 -1 -1"
            )?;
        }
        out.flush()
    }
}

fn machine_size(header: &str) -> Option<u32> {
    let (_, value) =
        header.split_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case("MaxProcs"))?;
    value.split_whitespace().next()?.parse().ok()
}

/// Some logs have fractions, in fields that a replay does not use.
fn fields(line: &str) -> Option<[i64; FIELDS]> {
    let numbers =
        line.split_whitespace().map(|word| word.parse::<f64>().ok().map(|number| number as i64));
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl TraceJob {
    fn new(fields: [i64; FIELDS]) -> Option<Self> {
        let [number, submit, waited, ran, allocated, _, _, requested, limit, _, _, user, ..] =
            fields;
        let span = |seconds: i64| {
            u64::try_from(seconds)
                .ok()
                .map(|it| Duration::from_secs(it.min(limits::DURATION_SECONDS)))
        };
        let cpus = (if requested > 0 { requested } else { allocated })
            .try_into()
            .ok()
            .filter(|cpus| *cpus > 0)?;
        Some(Self {
            number,
            user: user.to_string().into(),
            submit: Timestamp(0) + span(submit)?,
            run_time: span(ran.min(limit)).filter(|time| !time.is_zero())?,
            limit: span(limit),
            demand: Demand { cpus: Some(cpus), ..Demand::default() },
            waited: span(waited).unwrap_or_default(),
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REST: &str = "-1 -1 -1 -1 -1 -1";

    #[test]
    fn only_jobs_that_ran_and_fit_are_kept() {
        let text = format!(
            "\u{feff}; MaxProcs: 4 (of 8)\r\n\r\n\
             2 5 0 90 3 1.5 -1 -1 60 -1 1 7 {REST}\r\n\
             1 5 0 10 3 -1 -1 2 60 -1 1 7 {REST}\n\
             3 6 0 10 5 -1 -1 5 60 -1 1 7 {REST}\n\
             4 7 0 10 1 -1 -1 1 -1 -1 1 7 {REST}\n\
             5 8 0 0 1 -1 -1 1 60 -1 5 7 {REST}"
        );
        let trace = Trace::read(text.as_bytes()).unwrap();
        let jobs: Vec<_> = trace
            .jobs
            .iter()
            .map(|job| (job.number, job.demand.least_cpus(), job.run_time.as_secs()))
            .collect();
        assert_eq!(
            (trace.boxes[0].capacity.cpus, trace.skipped, jobs),
            (4, 3, vec![(1, 2, 10), (2, 3, 60)])
        );
    }

    #[test]
    fn what_is_no_log_is_refused() {
        let job = format!("1 5 0 10 1 -1 -1 1 60 -1 1 7 {REST}\n");
        for (text, expected) in [
            (job.clone(), "MaxProcs"),
            ("; MaxProcs: 4\n1 2 3\n".into(), "line 2"),
            ("; MaxProcs: 4\n".into(), "no job"),
            (format!("; MaxProcs: 4\n{job}{job}"), "twice"),
        ] {
            assert!(Trace::read(text.as_bytes()).unwrap_err().to_string().contains(expected));
        }
    }
}

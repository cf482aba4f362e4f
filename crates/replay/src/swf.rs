//! The Standard Workload Format of the Parallel Workloads Archive.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};

use rota_model::{Worth, limits};

const FIELDS: usize = 18;
const LINE_BYTES: u64 = 64 << 10;

#[derive(Debug, Default)]
pub struct Trace {
    pub cpus: u32,
    /// In order of arrival.
    pub jobs: Vec<Record>,
    /// The records without a submit time, a run time or a limit, and those too wide for the machine.
    pub skipped: usize,
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub number: i64,
    pub submit: u64,
    /// No more than the limit.
    pub run_time: u64,
    pub limit: u64,
    pub cpus: u32,
    pub user: i64,
    /// A log has none.
    pub worth: Option<Worth>,
}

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
    pub fn read(mut source: impl BufRead) -> Result<Self, SwfError> {
        let (mut trace, mut bytes, mut records) = (Self::default(), Vec::new(), 0);
        for number in 1.. {
            bytes.clear();
            if source.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches('\u{feff}').trim();
            if let Some(header) = line.strip_prefix(';') {
                trace.cpus = machine_size(header).unwrap_or(trace.cpus);
            } else if !line.is_empty() || bytes.len() as u64 == LINE_BYTES {
                trace.jobs.extend(Record::new(fields(line).ok_or(SwfError::Malformed(number))?));
                records += 1;
            }
        }
        if trace.cpus == 0 {
            return Err(SwfError::NoSize);
        }
        trace.jobs.retain(|job| job.cpus <= trace.cpus);
        trace.jobs.sort_unstable_by_key(|job| (job.submit, job.number));
        trace.skipped = records - trace.jobs.len();
        let mut numbers = BTreeSet::new();
        match trace.jobs.iter().find(|job| !numbers.insert(job.number)) {
            Some(job) => Err(SwfError::Twice(job.number)),
            None if trace.jobs.is_empty() => Err(SwfError::NoJobs),
            None => Ok(trace),
        }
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

impl Record {
    fn new(fields: [i64; FIELDS]) -> Option<Self> {
        let [number, submit, _, ran, allocated, _, _, requested, limit, _, _, user, ..] = fields;
        let seconds =
            |value: i64| u64::try_from(value).ok().map(|value| value.min(limits::DURATION_SECONDS));
        let record = Self {
            number,
            submit: seconds(submit)?,
            run_time: seconds(ran.min(limit))?,
            limit: seconds(limit)?,
            cpus: (if requested > 0 { requested } else { allocated }).try_into().ok()?,
            user,
            worth: None,
        };
        (record.run_time > 0 && record.cpus > 0).then_some(record)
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
        let jobs: Vec<_> =
            trace.jobs.iter().map(|job| (job.number, job.cpus, job.run_time)).collect();
        assert_eq!((trace.cpus, trace.skipped, jobs), (4, 3, vec![(1, 2, 10), (2, 3, 60)]));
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

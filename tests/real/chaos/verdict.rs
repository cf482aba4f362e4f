//! Judges a run by what its clients were told and what its tasks wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use porcupine_rs::{Model, Operation, check_operations};
use serde_json::{Value, json};

use super::SEATS;
use super::clients::{Call, Deed, Told};

#[derive(Clone)]
pub struct Evidence {
    pub calls: Vec<Call>,
    /// What `rota jobs --all --json` said at the end.
    pub jobs: Vec<Value>,
    pub log: String,
}

/// Where one attempt's lines lie in the log.
struct Attempt {
    first: usize,
    last: usize,
    seats: usize,
    has_ended: bool,
}

/// By job name, index and attempt.
type Attempts<'a> = BTreeMap<&'a str, BTreeMap<&'a str, BTreeMap<u64, Attempt>>>;

macro_rules! ensure {
    ($holds:expr, $($violation:tt)*) => {
        if !$holds {
            return Err(format!($($violation)*));
        }
    };
}

impl Evidence {
    /// If the faults `were_gentle`, no task may have been disturbed.
    pub fn judge(&self, were_gentle: bool) -> Result<String, String> {
        let attempts = self.attempts()?;
        check_seats(&attempts)?;
        self.check_submits(&attempts)?;
        for job in &self.jobs {
            check_results(job, &attempts, were_gentle)?;
        }
        ensure!(self.is_linearizable(), "the clients' history is not linearizable");
        let tasks = || attempts.values().flat_map(BTreeMap::values);
        let reruns = tasks().filter(|attempts| attempts.len() > 1).count();
        let (calls, jobs, tasks) = (self.calls.len(), self.jobs.len(), tasks().count());
        Ok(format!("{calls} calls, {jobs} jobs, {tasks} tasks, {reruns} run again; all held"))
    }

    fn attempts(&self) -> Result<Attempts<'_>, String> {
        let mut all = Attempts::new();
        for (at, line) in self.log.lines().enumerate() {
            let [event, name, index, number, seats] =
                line.split([' ', '.']).collect::<Vec<_>>()[..]
            else {
                return Err(format!("a task wrote {line:?}"));
            };
            let (number, seats) = (number.parse().unwrap(), seats.parse().unwrap());
            let task = all.entry(name).or_default().entry(index).or_default();
            ensure!(
                task.keys().all(|other| *other <= number),
                "{line}: ran beside a later attempt"
            );
            ensure!(event != "began" || !task.contains_key(&number), "{line}: began twice");
            let attempt = task.entry(number).or_insert(Attempt {
                first: at,
                last: at,
                seats,
                has_ended: false,
            });
            (attempt.last, attempt.has_ended) = (at, event == "ended");
        }
        Ok(all)
    }

    fn check_submits(&self, attempts: &Attempts<'_>) -> Result<(), String> {
        let mut ids = BTreeMap::<&str, Vec<u64>>::new();
        for job in &self.jobs {
            ids.entry(job["name"].as_str().unwrap()).or_default().push(job["id"].as_u64().unwrap());
        }
        for call in &self.calls {
            let Deed::Submit { name, requeue, told } = &call.deed else { continue };
            let ids = ids.remove(name.as_str()).unwrap_or_default();
            let is_as_told = match told {
                Told::Done(id) => ids == [*id],
                Told::NotDone => ids.is_empty(),
                Told::Unknown => ids.len() <= 1,
            };
            ensure!(
                is_as_told,
                "the submit of {name} was told {told:?}, and made the jobs {ids:?}"
            );
            let runs = attempts
                .get(name.as_str())
                .into_iter()
                .flat_map(BTreeMap::values)
                .flatten()
                .count();
            ensure!(*requeue || runs <= 1, "{name} ran {runs} times despite --no-requeue");
            ensure!(runs == 0 || !ids.is_empty(), "{name} ran, and is no job");
        }
        Ok(())
    }

    fn is_linearizable(&self) -> bool {
        let read: BTreeSet<u64> = (self.calls.iter())
            .filter_map(|call| if let Deed::Read(value) = call.deed { Some(value) } else { None })
            .collect();
        let operations = self.calls.iter().filter_map(|Call { span, deed }| {
            let end = match deed {
                Deed::Read(_)
                | Deed::Write(_, Told::Done(()))
                | Deed::Submit { told: Told::Done(_), .. } => span.end,
                // It may take effect at any later time. If nobody saw it, it may as well never have.
                Deed::Write(value, Told::Unknown) if read.contains(value) => {
                    Duration::from_secs(1 << 30)
                }
                _ => return None,
            };
            let [call_time, return_time] = [span.start, end].map(|time| time.as_nanos() as i64);
            Some(Operation::<Cluster> {
                client_id: None,
                call_time,
                return_time,
                op: deed.clone(),
                metadata: None,
            })
        });
        check_operations(&operations.collect::<Vec<_>>())
    }
}

fn check_seats(attempts: &Attempts<'_>) -> Result<(), String> {
    let all = attempts.values().flat_map(BTreeMap::values).flat_map(BTreeMap::values);
    let mut changes: Vec<_> =
        all.flat_map(|a| [(a.first, false, a.seats), (a.last, true, a.seats)]).collect();
    changes.sort_unstable();
    let mut used = 0;
    for (at, is_end, seats) in changes {
        used = if is_end { used - seats } else { used + seats };
        ensure!(used <= SEATS, "{used} seats were in use at line {}", at + 1);
    }
    Ok(())
}

fn check_results(job: &Value, attempts: &Attempts<'_>, were_gentle: bool) -> Result<(), String> {
    let tasks = attempts.get(job["name"].as_str().unwrap());
    let tasks = || tasks.into_iter().flat_map(BTreeMap::values);
    let is_lost = job["state"] == "lost";
    let is_undisturbed = job["attempts"] == 1 && !is_lost && tasks().all(|task| task.len() == 1);
    ensure!(is_undisturbed || !were_gentle, "this job was disturbed: {job}");
    let ended = tasks().filter_map(BTreeMap::last_key_value).filter(|(_, last)| last.has_ended);
    let ended: Vec<u64> = ended.map(|(number, _)| *number).collect();
    let is_true = match job["tasks"]["completed"].as_u64() {
        Some(completed) => {
            ended.len() as u64 >= completed && (is_lost || job["state"] == "completed")
        }
        None => {
            is_lost
                || (job["exit_code"] == job["attempts"] && json!(ended) == json!([job["attempts"]]))
        }
    };
    ensure!(is_true, "the last attempts that ended were {ended:?}, and the record is {job}");
    Ok(())
}

/// The register, and the last job id.
#[derive(Clone, Debug)]
struct Cluster;

impl Model for Cluster {
    type State = (u64, u64);
    type Op = Deed;
    type Metadata = ();

    fn init() -> (u64, u64) {
        (0, 0)
    }

    fn step(&(register, last_id): &(u64, u64), deed: &Deed) -> (bool, (u64, u64)) {
        match *deed {
            Deed::Submit { told: Told::Done(id), .. } => (id > last_id, (register, id)),
            Deed::Submit { .. } => (true, (register, last_id)),
            Deed::Write(value, _) => (true, (value, last_id)),
            Deed::Read(value) => (value == register, (register, last_id)),
        }
    }
}

#[test]
fn each_kind_of_violation_is_caught() {
    let submit =
        |name: &str, id| Deed::Submit { name: name.into(), requeue: true, told: Told::Done(id) };
    let deeds = [submit("a", 1), submit("b", 2), Deed::Write(5, Told::Done(())), Deed::Read(5)];
    let span = |at: u64| Duration::from_secs(at * 2)..Duration::from_secs(at * 2 + 1);
    let job = |id, name, attempts| json!({ "id": id, "name": name, "state": "failed", "exit_code": attempts, "attempts": attempts });
    let good = Evidence {
        calls: (0..).zip(deeds).map(|(at, deed)| Call { span: span(at), deed }).collect(),
        jobs: vec![job(1, "a", 1), job(2, "b", 2)],
        log: "began a.0 1 1\nbegan b.0 1 1\nbegan b.0 2 1\nended b.0 2 1\nended a.0 1 1\n".into(),
    };
    good.judge(false).unwrap();
    assert!(good.judge(true).unwrap_err().contains("disturbed"));
    let check = |violation: &str, plant: &dyn Fn(&mut Evidence)| {
        let mut evidence = good.clone();
        plant(&mut evidence);
        let found = evidence.judge(false).unwrap_err();
        assert!(found.contains(violation), "{found}");
    };
    check("made the jobs []", &|evidence| drop(evidence.jobs.pop()));
    check("made the jobs [1, 3]", &|evidence| evidence.jobs.push(job(3, "a", 1)));
    check("beside a later attempt", &|evidence| evidence.log += "tick b.0 1 1\n");
    check("began twice", &|evidence| evidence.log += "began a.0 1 1\n");
    check("3 seats", &|evidence| evidence.log = evidence.log.replace("a.0 1 1", "a.0 1 2"));
    check("the record is", &|evidence| evidence.jobs[1] = job(2, "b", 1));
    check("not linearizable", &|evidence| evidence.calls[3].deed = Deed::Read(0));
    check("not linearizable", &|evidence| evidence.calls[0].span = span(9));
}

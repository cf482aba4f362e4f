//! `rota demo`: three real nodes, real jobs, and a real SIGKILL.

mod evidence;
mod lab;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rota_model::api::Submission;
use rota_model::{Changes, Io, JobId, JobState, OutputPattern, Policy};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::evidence::Evidence;
use self::lab::{Lab, NODES, Place};
use crate::draft::submission;
use crate::error::{Error, Result};
use crate::show::{self, line};

const SEATS: u32 = 2;
const LOG: &str = "jobs.log";
const PATIENCE: Duration = Duration::from_secs(60);

struct Work {
    name: &'static str,
    tasks: u32,
    seats: u32,
    seconds: &'static str,
}

const MIX: [Work; 3] = [
    Work { name: "solve", tasks: 8, seats: 1, seconds: "0.5" },
    Work { name: "fit", tasks: 2, seats: 2, seconds: "0.3" },
    Work { name: "plot", tasks: 200, seats: 0, seconds: "0.02" },
];
const PROBE: Work = Work { name: "probe", tasks: 1, seats: 0, seconds: "0" };

pub fn demo(keep: bool) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let lab = Lab::new()?;
    let (place, lab) = (lab.place(), Arc::new(Mutex::new(lab)));
    let on_signal = lab.clone();
    let interrupted = thread::spawn(move || {
        let signal = signals.forever().next().unwrap_or(SIGTERM);
        // Held until the exit, so that no node is started again.
        let mut lab = on_signal.lock();
        std::process::exit(if lab.close().is_ok() && keep { 0 } else { 128 + signal })
    });
    let shown = show(&place, &lab);
    if keep && shown.is_ok() {
        line(format_args!("\nThe nodes stay up until Ctrl-C. In another terminal:\n"))?;
        line(format_args!("  export ROTA_DIR={}", place.dir(NODES[0]).display()))?;
        line(format_args!("  {} status", std::env::current_exe()?.display()))?;
        let _ = interrupted.join();
    }
    lab.lock().close()?;
    shown
}

fn show(place: &Place, lab: &Mutex<Lab>) -> Result<()> {
    line(format_args!("Starting three nodes of 2 CPUs each in {}", place.root().display()))?;
    lab.lock().start(NODES[0], None)?;
    let invitation =
        until("the first node", || place.client(NODES[0]).ok()?.invite(PATIENCE).ok())?;
    for node in &NODES[1..] {
        lab.lock().start(node, Some(&invitation))?;
    }
    let leader = until("three voters", || {
        let status = place.client(NODES[0]).ok()?.status().ok()?.value;
        status.leader.filter(|_| {
            status
                .nodes
                .iter()
                .filter(|node| show::status::state(node) == "up" && node.voter)
                .count()
                == 3
        })
    })?;
    let policy = Policy::try_from(format!("[licenses.matlab]\ntotal = {SEATS}\n"));
    place
        .client(&leader)?
        .set_policy(policy.map_err(|error| Error::Demo(error.to_string()))?, false)?;
    line(format_args!(
        "All three vote, and {leader} leads. The policy has {SEATS} matlab seats.\n"
    ))?;

    let mut jobs = Vec::new();
    for (work, node) in MIX.iter().zip(NODES) {
        let (job, Work { name, tasks, seats, .. }) = (submit(place, node, work)?, work);
        let needs = if *seats == 0 { "no seat".into() } else { format!("matlab:{seats} each") };
        line(format_args!("Submitted to {node}: job {job}, {name}, {tasks} tasks with {needs}"))?;
        jobs.push(job);
    }
    let evidence = || Evidence::read(&place.root().join(LOG));
    let running =
        until("jobs to start", || Some(evidence().running()).filter(|count| *count >= 4))?;
    lab.lock().kill(&leader)?;
    let killed_at = Instant::now();
    line(format_args!("\nKilled {leader} with SIGKILL while {running} tasks were running."))?;

    let survivor = if leader == NODES[0] { NODES[1] } else { NODES[0] };
    jobs.push(submit(place, survivor, &PROBE)?);
    let seconds = killed_at.elapsed().as_secs_f64();
    let heir = place.client(survivor)?.status()?.value.leader.unwrap_or_default();
    line(format_args!("{seconds:.2} s later {heir} leads, and has taken a new job."))?;
    lab.lock().start(&leader, None)?;
    line(format_args!("Restarted {leader}, which reports the tasks that ran on without it.\n"))?;

    for job in jobs {
        let state = || Some(place.client(survivor).ok()?.job(job.into()).ok()?.value.state);
        match until("the jobs", || state().filter(|state| state.is_final()))? {
            JobState::Completed => {}
            state => return Err(Error::Demo(format!("job {job} ended as {state}"))),
        }
    }
    let works = MIX.iter().chain([&PROBE]);
    let tasks: Vec<_> =
        works.flat_map(|work| (1..=work.tasks).map(|n| format!("{}-{n}", work.name))).collect();
    line("Each task wrote a line as it began and as it ended. Those lines show:")?;
    evidence().check(&tasks, SEATS).map_err(Error::Demo)?.into_iter().try_for_each(line)?;
    Ok(())
}

/// An array's tasks append to a shared file, so its order of lines is the order of events.
fn submit(place: &Place, node: &str, work: &Work) -> Result<JobId> {
    let Work { name, tasks, seats, seconds } = *work;
    let say = |event| format!("echo {event} {name}-$ROTA_TASK_ID {seats} $ROTA_NODE");
    let script = format!("{}; sleep {seconds}; {}", say("began"), say("ended"));
    let license = "matlab".parse().ok().filter(|_| seats > 0).map(|name| (name, seats));
    let needs = Changes {
        name: Some(name.into()),
        licenses: Some(license.into_iter().collect()),
        ..Changes::default()
    };
    let output = OutputPattern::new(LOG.into()).map_err(|error| Error::Demo(error.to_string()))?;
    let command = ["sh", "-c", &script].map(Into::into).into();
    let mut submission: Submission = submission(command, Io::Files { output, error: None }, None)?;
    needs.apply_to(&mut submission.spec);
    submission.spec.workdir = place.root().into();
    submission.spec.array = format!("1-{tasks}").parse().ok();
    Ok(place.client(node)?.submit(submission)?)
}

fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(found) = probe() {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(10));
    }
    Err(Error::Demo(format!("gave up waiting for {what}")))
}

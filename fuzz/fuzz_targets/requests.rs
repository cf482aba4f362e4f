//! Whatever a local user may send to a node, through the ledger and the planner.
#![no_main]

use rota_ledger::testing::{Lab, job};
use rota_ledger::{Action, NewJob};
use rota_model::NodeId;
use rota_model::api::{Request, Write};
use rota_planner::{Cluster, Reasons, plan};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Request::Write { write, .. }) = rota_format::decode(bytes) else { return };
    let action = match write {
        Write::Submit(submission) => {
            Action::Submit(NewJob { spec: submission.spec.into(), ..job("") })
        }
        Write::Control(verb, targets) => Action::Control(verb, targets),
        Write::Edit(job, changes) => Action::Edit { job, changes, settled: Vec::new() },
        Write::SetReservation(name, reservation) => Action::SetReservation(name, reservation),
        Write::Step(target, news) => Action::Step(target, news),
        Write::Jump(job, reason) => Action::Jump(job, reason),
        Write::SetPolicy(policy) => Action::SetPolicy(policy),
        Write::AmendPolicy { seen, policy } => Action::AmendPolicy { seen, policy },
        Write::SetService { node, service } => Action::SetService { node, service },
        Write::Revoke(secrets) => Action::Revoke(secrets),
    };
    let mut lab = Lab::new(&[2, 4]);
    lab.submit("array=1-9:2");
    let _ = lab.ask("root", action);
    let cluster = Cluster { ready: [NodeId(1), NodeId(2)].into(), voters: 1, ..Cluster::default() };
    plan(&mut lab.ledger, &cluster);
    let reasons = Reasons::new(&lab.ledger, &cluster, lab.now);
    for job in lab.ledger.jobs() {
        let _ = (reasons.of(job, None), reasons.outlook(job, None));
        let _ = (job.tally(), job.spec.array.as_ref().map(ToString::to_string));
    }
});

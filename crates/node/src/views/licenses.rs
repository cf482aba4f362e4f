use std::collections::BTreeMap;

use rota_ledger::{Ledger, Meter};
use rota_model::{Counting, LicenseView, Name, SeatHolder, SeatsView};

pub(crate) fn license(ledger: &Ledger, name: &Name) -> LicenseView {
    let meter = Meter::Cluster(name.clone());
    let is_limited = ledger.capacity(&meter) < u32::MAX.into();
    LicenseView {
        name: name.clone(),
        total: is_limited.then(|| ledger.capacity(&meter) as u32),
        used: ledger.granted(&meter) as u32,
        free: is_limited.then(|| ledger.free(&meter) as u32),
        outside: ledger.census(name).map_or(0, |census| census.outside),
        trouble: ledger.seat_trouble(name),
    }
}

pub(crate) fn seats(ledger: &Ledger) -> Vec<SeatsView> {
    let view = |(name, count): (&Name, Counting)| {
        let inside =
            ledger.grants().filter(|(_, grant)| !grant.is_spent).filter_map(|(_, grant)| {
                let asked = *grant.shape.demand.licenses.get(name)?;
                let (user, host) = (grant.shape.user.to_string(), ledger.node_name(grant.node));
                Some(SeatHolder {
                    user,
                    host,
                    seats: if count == Counting::Job { asked } else { 1 },
                    job: Some(grant.job),
                })
            });
        let outside = ledger.census(name).into_iter().flat_map(|census| census.outsiders.clone());
        let outside = outside.map(|it| SeatHolder {
            user: it.user,
            host: it.host,
            seats: it.count,
            job: None,
        });
        let mut waiting = BTreeMap::new();
        let queues = ledger.queues().filter(|(shape, _)| shape.demand.licenses.contains_key(name));
        let queued = queues.flat_map(|(_, queue)| queue).filter_map(|(_, id)| ledger.job(*id));
        let booked = ledger
            .bookings()
            .map(|(job, _)| job)
            .filter(|job| job.shape.demand.licenses.contains_key(name));
        for job in queued.map(|job| &**job).chain(booked) {
            let (tasks, first) = waiting.entry(job.owner()).or_insert((0, job.id));
            (*tasks, *first) = (*tasks + u64::from(job.ready().len()), job.id.min(*first));
        }
        let waiting = waiting
            .into_iter()
            .map(|(user, (tasks, first))| (user.to_owned(), tasks, first))
            .collect();
        SeatsView {
            license: license(ledger, name),
            holders: inside.chain(outside).collect(),
            waiting,
        }
    };
    ledger.policy().licenses.iter().map(|(name, license)| view((name, license.count))).collect()
}

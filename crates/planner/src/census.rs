//! Tells a license server's checkouts that are jobs' from those that are not.
//!
//! The ledger counts every grant, seen at the server or not. So only the others may be added.

use std::collections::BTreeMap;

use rota_ledger::{Census, Ledger};
use rota_model::{Checkout, Counting, Feature, Name};

/// Of the outsiders that no job could share a seat with.
const STRANGERS_SHOWN: usize = 50;
const MOST_OUTSIDERS: usize = 2000;

/// The probe ran between the two states of the ledger, so it may have seen the grants of either.
pub fn census(
    license: &Name,
    reading: Result<&Feature, String>,
    [before, after]: [&Ledger; 2],
) -> Census {
    let last = after.census(license).map(|last| Census::clone(last)).unwrap_or_default();
    let feature = match reading {
        Ok(feature) => feature,
        Err(trouble) => return Census { trouble: Some(trouble), ..last },
    };
    let count = after.policy().licenses.get(license).map(|it| it.count).unwrap_or_default();
    let grants = before.grants().chain(after.grants()).filter(|(_, grant)| !grant.is_spent);
    let mut unseen: BTreeMap<_, _> = grants
        .filter_map(|(id, grant)| {
            let seats = grant.shape.demand.licenses.get(license)?;
            Some((id, (grant, if count == Counting::Job { *seats } else { u32::MAX })))
        })
        .collect();

    let (mut known, mut outsiders, mut ours) = (last.outsiders, Vec::new(), 0u32);
    for checkout in &feature.checkouts {
        // What was somebody's before a job of theirs started on that box is still not the job's.
        if let Some(at) = known.iter().position(|it| it == checkout) {
            outsiders.push(known.swap_remove(at));
            continue;
        }
        let mut left = checkout.count;
        for (grant, seats) in unseen.values_mut() {
            let mut hosts = grant.parts.iter().filter_map(|part| after.member(part.node));
            if checkout.user.eq_ignore_ascii_case(&grant.shape.user)
                && hosts.any(|it| it.host.answers_to(&checkout.host))
            {
                let matched = left.min(*seats);
                (left, *seats) = (left - matched, *seats - matched);
            }
        }
        ours = ours.saturating_add(checkout.count - left);
        outsiders.extend((left > 0).then(|| Checkout { count: left, ..checkout.clone() }));
    }
    let is_stranger = |it: &Checkout| {
        !after.accounts().any(|(user, _)| it.user.eq_ignore_ascii_case(user))
            && !after.members().any(|(_, member)| member.host.answers_to(&it.host))
    };
    outsiders.sort_by_cached_key(is_stranger);
    outsiders.truncate(
        MOST_OUTSIDERS.min(outsiders.partition_point(|it| !is_stranger(it)) + STRANGERS_SHOWN),
    );
    Census {
        issued: feature.issued,
        outside: feature.in_use.saturating_sub(ours),
        outsiders,
        trouble: None,
    }
}

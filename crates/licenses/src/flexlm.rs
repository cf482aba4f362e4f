//! `lmutil lmstat -a`.

use std::collections::BTreeSet;

use rota_model::{Checkout, Feature, Features};

use crate::{add_pool, leading_number};

pub(crate) fn read(text: &str) -> Features {
    let (mut features, mut current) = (Features::new(), None);
    let (mut servers, mut is_repeat) = (BTreeSet::new(), false);
    for line in text.lines().map(str::trim) {
        // Two license files can name one server.
        if let Some(server) = line.strip_prefix("License server status:") {
            (is_repeat, current) = (!servers.insert(server), None);
        } else if is_repeat {
            continue;
        } else if let Some(heading) = line.strip_prefix("Users of ") {
            current = open(&mut features, heading);
        } else if let Some((name, has_no_total)) = current
            && let Some(Some(feature)) = features.get_mut(name)
        {
            take(feature, line, has_no_total);
        }
    }
    features
}

/// `X:  (Total of 6 licenses issued;  Total of 4 licenses in use)`. Returns the feature that the
/// next lines are about, and whether those must be added up for want of a total.
fn open<'a>(features: &mut Features, heading: &'a str) -> Option<(&'a str, bool)> {
    let (name, totals) = heading.split_once(": ")?;
    let name = name.trim().trim_matches('"');
    let mut counts = totals.split("Total of").skip(1).map(leading_number);
    let (issued, in_use) = match (counts.next().flatten(), counts.next().flatten()) {
        (Some(issued), in_use) if in_use.is_some() || totals.contains("available") => {
            (Some(issued), in_use)
        }
        _ if totals.trim_start().to_lowercase().starts_with("(uncounted") => (None, None),
        _ => {
            features.entry(name.into()).or_default();
            return None;
        }
    };
    add_pool(features, name, issued, in_use.unwrap_or(0));
    Some((name, in_use.is_none()))
}

fn take(feature: &mut Feature, line: &str, has_no_total: bool) -> Option<()> {
    let mut words = line.split_whitespace();
    let (first, second) = (words.next()?, words.next()?);
    if second.starts_with("RESERVATION") {
        feature.reserved = feature.reserved.saturating_add(first.parse().ok()?);
    } else if let Some((_, count)) = line.rsplit_once(" queued for ") {
        feature.queued = feature.queued.saturating_add(leading_number(count)?);
    } else {
        // `ana ash /dev/pts/3 (v50) (keys/27000 301), start Mon 3/9 22:07, 4 licenses, PID: 48211`
        let (who, since) = line.rsplit_once("), start ")?;
        let mut clauses = since.split(',');
        let handle = format!("{} {}", who.rsplit_once('(')?.1, clauses.next()?.split(" (").next()?);
        let count = clauses
            .find(|clause| clause.contains(" license"))
            .and_then(leading_number)
            .unwrap_or(1);
        feature.in_use = feature.in_use.saturating_add(if has_no_total { count } else { 0 });
        feature.checkouts.push(Checkout { user: first.into(), host: second.into(), count, handle });
    }
    Some(())
}

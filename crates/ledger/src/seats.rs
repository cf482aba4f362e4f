//! Seats that several tasks share, and seats that are taken outside rota.
//!
//! A seat's meter measures all that its holder would have to leave to others. So one more task of a
//! holder fits whenever the first does, and the fit test needs to know nothing of sharing.

use std::sync::Arc;

use rota_model::{Checkout, GrantId, Name, Timestamp};
use serde::{Deserialize, Serialize};

use crate::index::MeterBook;
use crate::{Ledger, Meter};

/// What the ledger knows of a license's server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    /// None if it is uncounted.
    pub issued: Option<u32>,
    /// The seats that are in use, and not by a job.
    pub outside: u32,
    /// Some of those: all that a job could share, and a few more to show.
    pub outsiders: Vec<Checkout>,
    /// Why the last probe failed. The rest is then from before.
    pub trouble: Option<String>,
}

impl Meter {
    /// The license, or the cluster's resource, that it counts.
    pub fn counts(&self) -> Option<&Name> {
        match self {
            Self::Cluster(name) | Self::Seat(name, ..) => Some(name),
            _ => None,
        }
    }

    /// Whether each holder of `other` takes one of what this measures.
    pub(crate) fn is_rival_of(&self, other: &Self) -> bool {
        self != other && self.is_of_a_kind_with(other)
    }

    fn is_of_a_kind_with(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Seat(name, ..)) => self.counts() == Some(name),
            (Self::Tenancy(name, node, _), Self::Tenancy(its, at, _)) => (name, node) == (its, at),
            _ => false,
        }
    }
}

impl Ledger {
    /// None until its probe has first run, and for a license without one.
    pub fn census(&self, license: &Name) -> Option<&Arc<Census>> {
        self.state.censuses.get(license)
    }

    /// After a lost race, when seats are next given out.
    pub fn seats_paused_until(&self, license: &Name) -> Option<Timestamp> {
        self.state.seat_pauses.get(license).copied().filter(|until| self.now() < *until)
    }

    /// Why none of a license's seats is given out, if none is.
    pub fn seat_trouble(&self, license: &Name) -> Option<String> {
        let has_probe = self.policy().licenses.get(license)?.probe.is_some();
        match self.census(license) {
            _ if self.seats_paused_until(license).is_some() => {
                Some("a job has just lost the race for one".into())
            }
            Some(census) => {
                census.trouble.as_ref().map(|trouble| format!("its probe fails: {trouble}"))
            }
            None => has_probe.then(|| "its probe has not answered yet".into()),
        }
    }

    pub(crate) fn seats(&self, name: &Name) -> u64 {
        // A server that has none for now is no reason to refuse a job.
        let issued =
            self.census(name).and_then(|census| census.issued).filter(|issued| *issued > 0);
        self.policy().total(name).min(issued.unwrap_or(u32::MAX)).into()
    }

    /// How much of a meter's capacity is not rota's to give.
    pub(crate) fn withheld(&self, meter: &Meter) -> u64 {
        let Some((name, license)) =
            meter.counts().and_then(|it| self.policy().licenses.get_key_value(it))
        else {
            return 0;
        };
        let capacity = self.seats(name);
        match self.census(name) {
            _ if self.seats_paused_until(name).is_some() => capacity,
            _ if license.probe.is_none() => 0,
            Some(census) if census.trouble.is_none() => {
                let others = census.outside.saturating_sub(self.is_held_outside(meter).into());
                let left = census
                    .issued
                    .unwrap_or(u32::MAX)
                    .saturating_sub(others)
                    .saturating_sub(license.keep_free);
                // Sharing a seat takes nothing from the desktops.
                let needed = if self.is_held(meter) { self.granted(meter) + 1 } else { 0 };
                capacity.saturating_sub(needed.max(left.into()))
            }
            _ => capacity,
        }
    }

    /// Whether this is a seat that its user has already, as at their desk.
    pub(crate) fn is_held_outside(&self, meter: &Meter) -> bool {
        let Meter::Seat(name, user, node) = meter else { return false };
        let is_there = |host: &str| {
            node.is_none_or(|node| self.member(node).is_some_and(|it| it.host.answers_to(host)))
        };
        let mut outsiders = self.census(name).into_iter().flat_map(|census| &census.outsiders);
        outsiders.any(|it| it.user.eq_ignore_ascii_case(user) && is_there(&it.host))
    }

    /// Whether a task with this claim would take no further seat.
    pub fn is_held(&self, meter: &Meter) -> bool {
        matches!(meter, Meter::Seat(..))
            && (self.index.gauges.get(meter).is_some_and(|it| it.used > 0)
                || self.is_held_outside(meter))
    }

    /// The gauge whose amounts count as they stand.
    pub(crate) fn gauge(&self, meter: &Meter) -> Option<&MeterBook> {
        match meter {
            Meter::Seat(name, ..) => self.index.gauges.get(&Meter::Cluster(name.clone())),
            Meter::Tenancy(..) => None,
            _ => self.index.gauges.get(meter),
        }
    }

    /// The gauges of the other holders, each of which counts as one while it has anything on it.
    pub(crate) fn rivals(&self, meter: &Meter) -> Vec<(&Meter, &MeterBook)> {
        let first = match meter {
            Meter::Cluster(name) | Meter::Seat(name, ..) if self.policy().is_shared(name) => {
                Meter::Seat(name.clone(), "".into(), None)
            }
            Meter::Tenancy(name, node, _) => Meter::Tenancy(name.clone(), *node, "".into()),
            _ => return Vec::new(),
        };
        let kin = self
            .index
            .gauges
            .range(first..)
            .take_while(|(other, _)| meter.is_of_a_kind_with(other));
        kin.filter(|(other, _)| *other != meter && !self.is_held_outside(other)).collect()
    }

    /// Each set of grants whose end would free some of a meter, and how much.
    pub fn stakes(&self, meter: &Meter) -> Vec<(Vec<GrantId>, u64)> {
        let own = self.gauge(meter).into_iter().flat_map(|gauge| &gauge.running);
        let shared = self.rivals(meter).into_iter().filter(|(_, gauge)| gauge.used > 0);
        let shared =
            shared.map(|(_, gauge)| (gauge.running.keys().map(|(_, id)| *id).collect(), 1));
        own.map(|((_, id), amount)| (vec![*id], *amount)).chain(shared).collect()
    }
}

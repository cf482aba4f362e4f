//! A new policy or reservation, and what it means for the jobs that are there already.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rota_model::api::Effects;
use rota_model::{Cause, Name, Policy, Refusal, Reservation, limits};

use crate::index::Index;
use crate::{Grant, Ledger, Shape};

impl Ledger {
    pub(super) fn set_policy(&mut self, policy: &Policy) -> Effects {
        let mut effects = Effects::default();
        effects.voided = self.rebook_after(&Cause::Policy, |ledger| {
            let before = ledger.clone();
            ledger.state.policy = Arc::new(policy.clone());
            // What another probe has found says nothing.
            for name in before.state.censuses.keys() {
                let source = |policy: &Policy| {
                    policy.licenses.get(name)?.probe.clone().map(|it| (it.command, it.feature))
                };
                if source(policy) != source(before.policy()) {
                    ledger.state.censuses.remove(name);
                }
            }
            ledger.reclassify(&before, &mut effects);
            ledger.index = Index::of(&ledger.state);
        });
        effects
    }

    fn reclassify(&mut self, before: &Self, effects: &mut Effects) {
        // For each change of shape: one copy of the new, and whether each of the two is feasible.
        let mut seen = BTreeMap::new();
        for job in before.jobs() {
            let mut shape = job.shape.remade(&job.spec, self.policy());
            if job.queued.is_empty() {
                shape.time_limit = job.shape.time_limit;
            }
            let (shape, was_feasible, is_feasible) =
                &*seen.entry((&job.shape, Arc::new(shape))).or_insert_with_key(|(old, new)| {
                    (
                        new.clone(),
                        before.check_feasible(old).is_ok(),
                        self.check_feasible(new).is_ok(),
                    )
                });
            let samples = [
                (&mut effects.reclassified, shape.class != job.shape.class),
                (&mut effects.retimed, shape.time_limit != job.shape.time_limit),
                (&mut effects.stranded, *was_feasible && !is_feasible),
                (&mut effects.freed, !was_feasible && *is_feasible),
            ];
            let affected = samples.into_iter().filter(|(_, is)| *is && !job.queued.is_empty());
            affected.for_each(|(sample, _)| sample.add(job.id));
            if *shape == job.shape {
                continue;
            }
            // What runs counts toward the limits of its new class, and keeps its time limit.
            for id in &job.grants {
                if let Some(grant) = self.state.grants.get_mut(id).map(Arc::make_mut) {
                    grant.shape = Arc::new(Shape {
                        class: shape.class.clone(),
                        ..Shape::clone(&grant.shape)
                    });
                }
            }
            if let Some(job) = self.state.jobs.get_mut(&job.id).map(Arc::make_mut) {
                job.shape = shape.clone();
            }
        }
    }

    pub(super) fn set_reservation(
        &mut self,
        name: &Name,
        reservation: Option<&Reservation>,
    ) -> Result<Effects, Refusal> {
        let mut kept: imbl::OrdMap<_, _> =
            self.reservations().map(|(name, it)| (name.clone(), Arc::new(it.clone()))).collect();
        let mut effects = Effects::default();
        let Some(reservation) = reservation else {
            let text =
                format!("there is no reservation {name}; `rota reservation list` shows them");
            Refusal::invalid_unless(kept.remove(name).is_some(), &text)?;
            self.state.reservations = kept;
            return Ok(effects);
        };
        self.check_reservation(reservation)?;
        let overlaps = |other: &Reservation| {
            let has_box = self
                .named_members()
                .any(|(_, it)| reservation.covers(&it.host.name) && other.covers(&it.host.name));
            let meets =
                |a: &Range<_>| other.windows.iter().any(|b| a.start < b.end && b.start < a.end);
            has_box
                && !other.users.is_empty()
                && !reservation.users.is_empty()
                && reservation.windows.iter().any(meets)
        };
        if let Some((other, _)) =
            self.reservations().find(|(other, it)| *other != name && overlaps(it))
        {
            return Err(Refusal::Invalid(format!(
                "the reservation {other} has some of these boxes then; choose other boxes or another time"
            )));
        }
        kept.insert(name.clone(), Arc::new(reservation.clone()));
        Refusal::invalid_unless(
            kept.len() <= limits::RESERVATIONS,
            "there are too many reservations; remove one",
        )?;
        effects.voided = self.rebook_after(&Cause::Reservation(name.clone()), |ledger| {
            ledger.state.reservations = kept;
        });
        let begins = reservation.windows_from(self.now())[0].start;
        let intrudes = |grant: &&Grant| {
            let on_box = |node| reservation.covers(&self.node_name(node));
            grant.until > begins
                && !reservation.admits(&grant.shape.user, &grant.shape.groups)
                && (grant.parts.iter().any(|part| on_box(part.node))
                    || reservation
                        .licenses
                        .keys()
                        .any(|name| grant.shape.demand.licenses.contains_key(name)))
        };
        let jobs = self.grants().map(|(_, grant)| grant).filter(intrudes).map(|grant| grant.job);
        jobs.collect::<BTreeSet<_>>().into_iter().for_each(|job| effects.intruding.add(job));
        Ok(effects)
    }

    fn check_reservation(&self, reservation: &Reservation) -> Result<(), Refusal> {
        let is_over = reservation.windows_from(self.now()).is_empty();
        Refusal::invalid_unless(!is_over, "that time is past; give a later --begin")?;
        for node in reservation.nodes.iter().flatten() {
            self.member_named(node).ok_or_else(|| Refusal::NoSuchNode(node.to_string()))?;
        }
        self.check_licenses(&reservation.licenses)
    }
}

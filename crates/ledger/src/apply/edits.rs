//! `rota edit`.

use std::sync::Arc;

use rota_model::{Cause, Changes, GrantId, JobId, JobSpec, Moment, Refusal};

use crate::{Awaited, Caller, ENDLESS, Grant, Job, Ledger, Meter, SetAside, Shape, Timeline};

impl Ledger {
    pub(super) fn edit(
        &mut self,
        caller: &Caller,
        id: JobId,
        changes: &Changes,
        settled: &[Awaited],
    ) -> Result<(), Refusal> {
        let old = self.editable(caller, id, changes)?.clone();
        let (now, mut spec) = (self.now(), JobSpec::clone(&old.spec));
        let begin = changes.begin.map(|begin| begin.seen_from(now));
        Changes { begin: begin.map(Moment::At), ..changes.clone() }.apply_to(&mut spec);
        spec.check()?;
        let shape = Arc::new(old.shape.remade(&spec, self.policy()));
        self.check_admissible(&spec, &shape)?;
        let mut job = Job { spec: Arc::new(spec), shape, booking: None, ..Job::clone(&old) };
        begin.into_iter().for_each(|begin| job.begin_at(begin, now));
        if changes.after.is_some() {
            job.await_all(self.awaited_by(&job, settled)?);
            Refusal::invalid_unless(
                job.queued == old.queued,
                "that dependency can never be met; see `rota job` for how the other job ended",
            )?;
        }

        // The last checks need the changes to be made, so they are made on a copy.
        let mut next = self.clone();
        next.state.storage.reweigh(&old, &job)?;
        next.change_job(id, |stored| stored.clone_from(&job));
        if job.shape.class != old.shape.class {
            next.check_queue_room(&job.shape, 0)?;
        }
        old.booking.iter().for_each(|booking| _ = next.rebook(id, booking, &Cause::Withdrawn));
        if changes.time_limit.is_some() {
            old.grants.iter().try_for_each(|grant| next.extend(*grant, &job))?;
        }
        *self = next;
        Ok(())
    }

    fn editable(
        &self,
        caller: &Caller,
        id: JobId,
        changes: &Changes,
    ) -> Result<&Arc<Job>, Refusal> {
        let ensure = Refusal::invalid_unless;
        let job = self.job(id).ok_or_else(|| match self.has_issued(id) {
            true => Refusal::Invalid(format!("job {id} has ended; submit it again")),
            false => Refusal::NoSuchJob(id.into()),
        })?;
        job.check_access(caller)?;
        let Changes { time_limit, throttle, account, comment, .. } = changes.clone();
        ensure(job.id == id, &format!("this is a task of the array {}; edit the array", job.id))?;
        ensure(throttle.is_none() || job.spec.array.is_some(), "only an array has a throttle")?;
        ensure(
            !job.queued.is_empty()
                || *changes
                    == Changes { time_limit, throttle, account, comment, ..Changes::default() },
            "the job is running, so only its time limit and its labels can change",
        )?;
        // The name may be part of the path of its output.
        ensure(
            changes.name.is_none() || job.past.started_at.is_none(),
            "a job that has run keeps its name",
        )?;
        Ok(job)
    }

    /// Gives a running task the job's new time limit, if that is longer.
    fn extend(&mut self, id: GrantId, job: &Job) -> Result<(), Refusal> {
        let old = self.grant(id).ok_or(Refusal::Outdated)?.clone();
        let (time_limit, class) = (job.shape.time_limit, job.shape.class.clone());
        let ends = [old.shape.time_limit, time_limit]
            .map(|limit| old.granted_at + old.suspended_for + limit.unwrap_or(ENDLESS));
        if ends[1] <= ends[0] {
            let is_harmless = ends[1] == ends[0] || !job.queued.is_empty();
            return Refusal::invalid_unless(
                is_harmless,
                "a running job's time limit can only grow",
            );
        }
        let shape = Arc::new(Shape { time_limit, class, ..Shape::clone(&old.shape) });
        let until = old.granted_at + old.suspended_for + shape.length(self.policy());
        self.index.set_grant(id, &old, false, &self.state.policy);
        let grant = Grant { shape, until, extensions: old.extensions.saturating_add(1), ..old };
        let obstacle = match ends[0] <= self.now() {
            _ if grant.suspension.is_some() || grant.requeueing.is_some() => {
                Some("it is giving way just now; try again when it runs".into())
            }
            true => Some("its time is up already".into()),
            false => self.obstacle_to(&grant),
        };
        if let Some(obstacle) = obstacle {
            return Err(Refusal::CannotExtend { job: job.id, obstacle });
        }
        self.index.set_grant(id, &grant, true, &self.state.policy);
        self.state.grants.insert(id, Arc::new(grant));
        Ok(())
    }

    /// The grant must be on no meter.
    fn obstacle_to(&self, grant: &Grant) -> Option<String> {
        let (shape, now) = (&grant.shape, self.now());
        let length = grant.until.since(now);
        let timeline = Timeline::new(self);
        let mut claims = shape.claims(&grant.parts, self.policy());
        if let Some((meter, _)) =
            claims.find(|claim| timeline.first_fit(claim, now, length, &[]) != Some(now))
        {
            return Some(match (self.booked_on(&meter).next(), meter) {
                (Some(job), _) => format!("what it holds is booked for job {job}"),
                (None, Meter::Limit { rule, .. }) => {
                    format!("it would exceed {}", self.policy().limits[rule])
                }
                (None, _) => "more is in use than the cluster now has".into(),
            });
        }
        let mut closed =
            self.reservations().filter(|(_, it)| !it.admits(&shape.user, &shape.groups));
        let (name, _) = closed.find(|(_, reservation)| {
            !self.fits(shape, &grant.parts, now, length, &[SetAside::reserved(self, reservation)])
        })?;
        Some(format!("it would run into the reservation {name}"))
    }
}

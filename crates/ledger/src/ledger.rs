use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use rota_model::{
    Blob, Contact, Digest, GrantId, InvitationView, JobId, JobState, Name, NodeId, Notice, Policy,
    Progress, Release, Reservation, Roster, Service, Tally, Timestamp, limits,
};
use serde::{Deserialize, Serialize};

use crate::annals::Annals;
use crate::apply::News;
use crate::index::Index;
use crate::replies::Replies;
use crate::storage::Storage;
use crate::{
    Account, Action, Booking, Census, Charter, Command, Finished, Grant, Job, Member, Queue, Shape,
};

/// Cloning takes constant time, so readers, snapshots and the planner each work on a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "State", into = "State")]
pub struct Ledger {
    pub(crate) state: State,
    pub(crate) index: Index,
    /// Jobs that finished in the batch being applied.
    pub(crate) retired: Vec<Finished>,
    /// Empty between commands.
    pub(crate) news: VecDeque<News>,
    pub(crate) skips_annals: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub now: Timestamp,
    pub age: Duration,
    /// The newest version that every member has reached. An older one could not read the log.
    pub release: Option<Release>,
    pub counters: Counters,
    pub charter: Option<Charter>,
    pub policy: Arc<Policy>,
    pub members: OrdMap<NodeId, Arc<Member>>,
    /// The names of nodes that are gone, which jobs' records still mention.
    pub former: OrdMap<NodeId, String>,
    /// By the hash of each one's secret.
    pub invitations: OrdMap<Digest, InvitationView>,
    pub jobs: OrdMap<JobId, Arc<Job>>,
    pub grants: OrdMap<GrantId, Arc<Grant>>,
    pub reservations: OrdMap<Name, Arc<Reservation>>,
    pub censuses: OrdMap<Name, Arc<Census>>,
    /// Until when each license is not given out, after a lost race.
    pub seat_pauses: OrdMap<Name, Timestamp>,
    pub accounts: OrdMap<Arc<str>, Arc<Account>>,
    pub notices: OrdMap<u64, Notice>,
    pub storage: Storage,
    pub replies: Replies,
    pub annals: Annals,
}

/// How many of each there have been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub job_ids: u64,
    pub finished_jobs: u64,
    pub grants: u64,
    pub nodes: u64,
    pub notices: u64,
    pub rosters: u64,
    pub suspicions: u64,
}

impl State {
    /// A loop of submits often gives the same spec again and again, with others' jobs in between.
    pub fn share_spec(&self, new: &mut Job) {
        let mut latest = self.jobs.values().rev().take(16);
        if let Some(twin) = latest.find(|job| job.spec == new.spec) {
            new.spec = twin.spec.clone();
        }
    }
}

impl From<State> for Ledger {
    fn from(mut state: State) -> Self {
        // What jobs had shared, they have read one by one.
        let mut shapes = BTreeSet::<Arc<Shape>>::new();
        for (id, mut job) in std::mem::take(&mut state.jobs) {
            if let Some(job) = Arc::get_mut(&mut job) {
                state.share_spec(job);
                match shapes.get(&job.shape) {
                    Some(known) => job.shape = known.clone(),
                    None => _ = shapes.insert(job.shape.clone()),
                }
            }
            state.jobs.insert(id, job);
        }
        Self { index: Index::of(&state), state, ..Self::default() }
    }
}

impl From<Ledger> for State {
    fn from(ledger: Ledger) -> Self {
        ledger.state
    }
}

impl Ledger {
    /// The time of the latest batch.
    pub fn now(&self) -> Timestamp {
        self.state.now
    }

    /// See [`Batch::age`](crate::Batch::age).
    pub fn age(&self) -> Duration {
        self.state.age
    }

    pub fn charter(&self) -> Option<&Charter> {
        self.state.charter.as_ref()
    }

    pub fn policy(&self) -> &Policy {
        &self.state.policy
    }

    /// For `Arc::ptr_eq`, which tells a new policy at no cost.
    pub fn shared_policy(&self) -> &Arc<Policy> {
        &self.state.policy
    }

    pub fn members(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.state.members.iter().map(|(id, member)| (*id, &**member))
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.state.members.get(&id).map(|member| &**member)
    }

    pub fn node_name(&self, id: NodeId) -> String {
        let name = self.member(id).map(|member| &member.host.name).or(self.state.former.get(&id));
        name.map_or_else(|| format!("node-{id}"), String::clone)
    }

    /// The members but those that have been replaced.
    pub fn named_members(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members().filter(|(_, member)| member.service != Service::Replaced)
    }

    pub fn member_named(&self, name: &str) -> Option<(NodeId, &Member)> {
        self.named_members().find(|(_, member)| member.host.name.eq_ignore_ascii_case(name))
    }

    /// The boxes that could run a job, now or once they are up and open.
    pub fn boxes_for<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = NodeId> {
        let fits = |member: &Member| job.shape.offer(&member.host, self.policy()).is_ok();
        let staying = self.members().filter(move |(_, member)| !member.is_going() && fits(member));
        staying.map(|(id, _)| id).filter(|id| !job.shape.shunned.contains(id))
    }

    pub fn roster_version(&self) -> u64 {
        self.state.counters.rosters
    }

    pub fn roster(&self) -> Roster {
        let nodes = self.named_members().map(|(id, Member { key, host, .. })| {
            let (name, addresses) = (host.name.clone(), host.addresses.clone());
            (id, Contact { name, key: *key, addresses, life: host.life })
        });
        Roster { version: self.roster_version(), nodes: nodes.collect() }
    }

    pub fn is_invited(&self, invitation: &Digest, now: Timestamp) -> bool {
        self.state.invitations.get(invitation).is_some_and(|it| now < it.expires_at)
    }

    pub fn invitations(&self, now: Timestamp) -> impl Iterator<Item = &InvitationView> {
        self.state.invitations.values().filter(move |it| now < it.expires_at)
    }

    /// The unfinished jobs, oldest first.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.state.jobs.values()
    }

    /// The unfinished job that has this id, or reserved it for a task.
    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.state.jobs.get_prev(&id).map(|(_, job)| job).filter(|job| job.covers(id))
    }

    /// The unfinished jobs that are new or have changed, or whose grants have.
    pub fn jobs_changed_since(&self, earlier: &Self) -> Vec<Arc<Job>> {
        fn newer<'a, K, V>(item: DiffItem<'_, 'a, K, V>) -> Option<&'a V> {
            match item {
                DiffItem::Add(_, new) | DiffItem::Update { new: (_, new), .. } => Some(new),
                DiffItem::Remove(..) => None,
            }
        }
        let jobs = earlier.state.jobs.diff(&self.state.jobs).filter_map(newer).map(|job| job.id);
        let ids: BTreeSet<_> = jobs
            .chain(
                earlier
                    .state
                    .grants
                    .diff(&self.state.grants)
                    .filter_map(newer)
                    .map(|grant| grant.job),
            )
            .collect();
        ids.into_iter().filter_map(|id| self.job(id).cloned()).collect()
    }

    pub fn job_count(&self) -> usize {
        self.state.jobs.len()
    }

    pub fn last_job_id(&self) -> JobId {
        JobId(self.state.counters.job_ids)
    }

    /// Whether a job has or had this id, or a recovery skipped it.
    pub fn has_issued(&self, id: JobId) -> bool {
        (1..=self.state.counters.job_ids).contains(&id.0)
    }

    /// The serial of the job that finished last.
    pub fn finished_jobs(&self) -> u64 {
        self.state.counters.finished_jobs
    }

    /// The startable jobs that are not booked, user by user. Of a user who has very many shapes it
    /// gives the smallest, and the others come into view as those start.
    pub fn queues(&self) -> impl Iterator<Item = (&Arc<Shape>, &Queue)> {
        self.index.queues.values().flat_map(|own| own.iter().take(limits::SHAPES_PER_USER))
    }

    pub fn queue(&self, shape: &Shape) -> Option<&Queue> {
        self.index.queues.get(&shape.user)?.get(shape)
    }

    /// By their start.
    pub fn bookings(&self) -> impl Iterator<Item = (&Job, &Arc<Booking>)> {
        let jobs = self.index.bookings.iter().filter_map(|(_, id)| self.state.jobs.get(id));
        jobs.filter_map(|job| Some((&**job, job.booking.as_ref()?)))
    }

    /// The suspended grants that are to resume, by when.
    pub fn returns(&self) -> impl Iterator<Item = (Timestamp, GrantId)> {
        self.index.returns.iter().copied()
    }

    /// The waiting jobs that will expire, by when.
    pub fn expiries(&self) -> impl Iterator<Item = (Timestamp, JobId)> {
        self.index.expiries.iter().copied()
    }

    /// When the next of the jobs that may not begin yet may.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.index.alarms.get_min().map(|(at, _)| *at)
    }

    /// Those that are not over.
    pub fn reservations(&self) -> impl Iterator<Item = (&Name, &Reservation)> {
        let all = self.state.reservations.iter().map(|(name, reservation)| (name, &**reservation));
        all.filter(|(_, reservation)| !reservation.windows_from(self.now()).is_empty())
    }

    /// Everybody who has ever submitted a job has one.
    pub fn accounts(&self) -> impl Iterator<Item = (&str, &Account)> {
        self.state.accounts.iter().map(|(user, account)| (&**user, &**account))
    }

    pub fn account(&self, user: &str) -> Option<&Arc<Account>> {
        self.state.accounts.get(user)
    }

    pub fn grant(&self, id: GrantId) -> Option<&Grant> {
        self.state.grants.get(&id).map(|grant| &**grant)
    }

    pub fn grants(&self) -> impl Iterator<Item = (GrantId, &Grant)> {
        self.state.grants.iter().map(|(id, grant)| (*id, &**grant))
    }

    pub fn last_grant_id(&self) -> GrantId {
        GrantId(self.state.counters.grants)
    }

    pub fn grants_after(&self, known: GrantId) -> impl Iterator<Item = (GrantId, &Grant)> {
        self.state.grants.range(GrantId(known.0 + 1)..).map(|(id, grant)| (*id, &**grant))
    }

    /// Whether this grant has been made, and the node has no more to do with it.
    pub fn has_released(&self, id: GrantId, node: NodeId) -> bool {
        id.0 <= self.state.counters.grants
            && self.grant(id).is_none_or(|it| it.boot_of(node).is_none())
    }

    /// Those for which the node runs a keeper.
    pub fn grants_on(&self, node: NodeId) -> impl Iterator<Item = (GrantId, &Grant)> {
        let ids = self.index.grants.range((node, GrantId(0))..=(node, GrantId(u64::MAX)));
        ids.filter_map(|(_, id)| Some((*id, self.grant(*id)?)))
    }

    pub fn grants_of<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Grant> {
        job.grants.iter().filter_map(|id| self.grant(*id))
    }

    /// Those that hold this task, or with None any.
    pub fn grants_for<'a>(
        &'a self,
        job: &'a Job,
        task: Option<u32>,
    ) -> impl Iterator<Item = (GrantId, &'a Grant)> {
        let all = job.grants.iter().filter_map(|id| Some((*id, self.grant(*id)?)));
        all.filter(move |(_, grant)| task.is_none_or(|task| grant.tasks.contains(task)))
    }

    /// As the job's own, with the tasks that are suspended told from those that run.
    pub fn tally(&self, job: &Job) -> Tally {
        let (mut tally, suspended) =
            (job.tally(), self.grants_of(job).filter(|it| it.is_suspended()).count() as u32);
        tally.entry(JobState::Running).and_modify(|running| *running -= suspended);
        tally.insert(JobState::Suspended, suspended);
        tally.retain(|_, count| *count > 0);
        tally
    }

    /// Each user's unfinished tasks. It does not take longer for a longer queue.
    pub fn tallies(&self) -> BTreeMap<&str, Tally> {
        let mut tallies = BTreeMap::<_, Tally>::new();
        let idle = self.index.idle.iter().map(|(shape, tasks)| {
            let tasks = tasks.map(|count| count.try_into().unwrap_or(u32::MAX));
            (&*shape.user, [JobState::Pending, JobState::Held].into_iter().zip(tasks).collect())
        });
        let busy: BTreeSet<_> = self.grants().map(|(_, grant)| grant.job).collect();
        let busy = busy
            .into_iter()
            .filter_map(|id| self.job(id))
            .map(|job| (job.owner(), self.tally(job)));
        for (user, tally) in idle.chain(busy) {
            for (state, count) in
                tally.into_iter().filter(|(state, count)| !state.is_final() && *count > 0)
            {
                let sum = tallies.entry(user).or_default().entry(state).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        tallies
    }

    /// Whether a node that is going must stay for its jobs.
    pub fn is_busy(&self, node: NodeId) -> bool {
        self.grants_on(node).next().is_some()
    }

    /// What its boxes would report if a grant's tasks ended now, as `progress` says.
    pub fn reports_of_end(&self, id: GrantId, progress: &Progress) -> Vec<Command> {
        let report = |(node, _)| {
            let life = self.member(node)?.host.life;
            Some(Command::Report { node, life, grant: id, progress: progress.clone() })
        };
        self.grant(id).into_iter().flat_map(Grant::keepers).filter_map(report).collect()
    }

    pub fn content(&self, digest: &Digest) -> Option<&Blob> {
        self.state.storage.content(digest)
    }

    /// Takes out of a submission the script and environment that are here already.
    pub fn strip_known_contents(&self, command: &mut Command) {
        if let Command::Request { action: Action::Submit(new), .. } = command {
            let contents = new.script.iter_mut().chain([&mut new.environment]);
            for content in contents.filter(|content| self.content(&content.digest).is_some()) {
                content.bytes = None;
            }
        }
    }
}

//! Notices wait in the ledger until a leader has sent them, so a change of leader loses none.

use rota_model::{Event, JobState, Notice, limits};

use crate::{Job, Ledger};

impl Ledger {
    /// For a job that has just started for the first time, or ended.
    pub(super) fn announce_job(&mut self, job: &Job) {
        let state = job.state();
        let event = match state {
            _ if !state.is_final() => Event::Start,
            JobState::Completed | JobState::Cancelled => Event::End,
            _ => Event::Fail,
        };
        let mail = job.spec.mail.as_ref().filter(|mail| event.is_in(&mail.events));
        let is_wanted = mail.is_some() || event.is_in(&self.policy().notices.on);
        if !is_wanted || self.state.notices.len() >= limits::NOTICES {
            return;
        }
        let notice = Notice {
            event,
            job: job.id,
            name: job.spec.name.clone(),
            user: job.owner().to_owned(),
            state,
            exit: job.worst_ending().filter(|_| state.is_final()).and_then(|end| end.result.exit),
            node: job.past.last_grant.map(|(_, node)| self.node_name(node)),
            to: mail.map(|mail| mail.to.clone().unwrap_or_else(|| job.owner().to_owned())),
        };
        self.state.counters.notices += 1;
        self.state.notices.insert(self.state.counters.notices, notice);
    }

    pub(super) fn forget_notices(&mut self, through: u64) {
        while let Some(&(serial, _)) =
            self.state.notices.get_min().filter(|(serial, _)| *serial <= through)
        {
            self.state.notices.remove(&serial);
        }
    }

    /// Oldest first.
    pub fn notices(&self) -> impl Iterator<Item = (u64, &Notice)> {
        self.state.notices.iter().map(|(serial, notice)| (*serial, notice))
    }
}

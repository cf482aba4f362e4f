//! What unfinished jobs keep in every node's memory, and who answers for it.

use imbl::OrdMap;
use rota_model::units::format_size;
use rota_model::{Blob, Digest, Refusal, limits};
use serde::{Deserialize, Serialize};

use crate::{Content, Job};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Storage {
    /// Scripts and environments, each stored once.
    contents: OrdMap<Digest, Stored>,
    users: OrdMap<String, Share>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stored {
    bytes: Blob,
    jobs: u64,
    /// The first to bring it.
    user: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Share {
    jobs: u64,
    bytes: u64,
}

impl Storage {
    pub fn content(&self, digest: &Digest) -> Option<&Blob> {
        self.contents.get(digest).map(|stored| &stored.bytes)
    }

    pub fn can_retain(&self, content: &Content) -> bool {
        content.bytes.is_some() || self.contents.contains_key(&content.digest)
    }

    pub fn check_room(&self, user: &str) -> Result<(), Refusal> {
        match self.users.get(user) {
            Some(share) if share.jobs >= limits::JOBS_PER_USER => {
                Err(Refusal::QueueFull(format!("{} jobs", limits::JOBS_PER_USER)))
            }
            Some(share) if share.bytes >= limits::BYTES_PER_USER => {
                let limit = format_size(limits::BYTES_PER_USER);
                Err(Refusal::QueueFull(format!("{limit} of scripts, environments and commands")))
            }
            _ => Ok(()),
        }
    }

    /// `supply` gives the contents that are not here yet.
    pub fn add(&mut self, job: &Job, supply: impl Fn(&Digest) -> Option<Blob>) {
        let share = self.users.entry(job.owner().to_owned()).or_default();
        share.jobs += 1;
        share.bytes += job.spec.weight_bytes();
        for digest in job.contents() {
            if let Some(stored) = self.contents.get_mut(digest) {
                stored.jobs += 1;
            } else if let Some(bytes) = supply(digest) {
                share.bytes += bytes.len() as u64;
                self.contents
                    .insert(*digest, Stored { bytes, jobs: 1, user: job.owner().to_owned() });
            }
        }
    }

    pub fn reweigh(&mut self, old: &Job, new: &Job) -> Result<(), Refusal> {
        let [before, after] = [old, new].map(|job| job.spec.weight_bytes());
        if after > before {
            self.check_room(new.owner())?;
        }
        let share = self.users.entry(new.owner().to_owned()).or_default();
        share.bytes = (share.bytes + after).saturating_sub(before);
        Ok(())
    }

    pub fn remove(&mut self, job: &Job) {
        for digest in job.contents() {
            if let Some(stored) = self.contents.get_mut(digest).filter(|stored| stored.jobs > 1) {
                stored.jobs -= 1;
            } else if let Some(Stored { bytes, user, .. }) = self.contents.remove(digest) {
                self.refund(&user, Share { jobs: 0, bytes: bytes.len() as u64 });
            }
        }
        self.refund(job.owner(), Share { jobs: 1, bytes: job.spec.weight_bytes() });
    }

    fn refund(&mut self, user: &str, Share { jobs, bytes }: Share) {
        let Some(share) = self.users.get_mut(user) else { return };
        share.jobs = share.jobs.saturating_sub(jobs);
        share.bytes = share.bytes.saturating_sub(bytes);
        if *share == Share::default() {
            self.users.remove(user);
        }
    }
}

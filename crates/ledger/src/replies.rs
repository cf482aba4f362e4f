use std::time::Duration;

use imbl::{OrdMap, Vector};
use rota_model::api::Outcome;
use rota_model::{Refusal, RequestId};
use serde::{Deserialize, Serialize};

use crate::Verdict;

/// Several times as long as any client retries.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// The most that one step of the cluster's time counts for, so that a jump forgets nothing.
const LONGEST_STEP: Duration = Duration::from_secs(10);

/// The replies to recent requests: a retry gets the first reply and does nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replies {
    age_ms: u64,
    by_request: OrdMap<RequestId, Result<Outcome, Box<Refusal>>>,
    by_age_ms: Vector<(u64, RequestId)>,
}

impl Replies {
    pub fn get(&self, id: &RequestId) -> Option<Verdict> {
        self.by_request.get(id).map(|reply| reply.clone().map_err(|refusal| *refusal))
    }

    pub fn insert(&mut self, id: RequestId, verdict: &Verdict) {
        self.by_request.insert(id, verdict.clone().map_err(Box::new));
        self.by_age_ms.push_back((self.age_ms, id));
    }

    pub fn advance(&mut self, step: Duration) {
        self.age_ms += step.min(LONGEST_STEP).as_millis() as u64;
        while let Some(&(born_ms, id)) = self.by_age_ms.front()
            && Duration::from_millis(self.age_ms - born_ms) > KEPT_FOR
        {
            self.by_age_ms.pop_front();
            self.by_request.remove(&id);
        }
    }
}

use std::time::Duration;

use imbl::{OrdMap, Vector};
use rota_model::api::Outcome;
use rota_model::{Refusal, RequestId};
use serde::{Deserialize, Serialize};

use crate::Verdict;

/// Several times as long as any client retries.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// The replies to recent requests: a retry gets the first reply and does nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replies {
    by_request: OrdMap<RequestId, Result<Outcome, Box<Refusal>>>,
    by_age: Vector<(Duration, RequestId)>,
}

impl Replies {
    pub fn get(&self, id: &RequestId) -> Option<Verdict> {
        self.by_request.get(id).map(|reply| reply.clone().map_err(|refusal| *refusal))
    }

    pub fn insert(&mut self, id: RequestId, verdict: &Verdict, age: Duration) {
        self.by_request.insert(id, verdict.clone().map_err(Box::new));
        self.by_age.push_back((age, id));
    }

    pub fn forget_old(&mut self, age: Duration) {
        while let Some(&(born, id)) = self.by_age.front()
            && age.saturating_sub(born) > KEPT_FOR
        {
            self.by_age.pop_front();
            self.by_request.remove(&id);
        }
    }
}

use imbl::OrdMap;
use rota_model::{Blob, Digest};
use serde::{Deserialize, Serialize};

use crate::Content;

/// Scripts and environments, each stored once, for as long as an unfinished job uses it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contents(OrdMap<Digest, Stored>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stored {
    bytes: Blob,
    users: u64,
}

impl Contents {
    pub fn get(&self, digest: &Digest) -> Option<&Blob> {
        self.0.get(digest).map(|stored| &stored.bytes)
    }

    pub fn can_retain(&self, content: &Content) -> bool {
        content.bytes.is_some() || self.0.contains_key(&content.digest)
    }

    pub fn retain(&mut self, content: &Content) {
        if let Some(stored) = self.0.get_mut(&content.digest) {
            stored.users += 1;
        } else if let Some(bytes) = &content.bytes {
            self.0.insert(content.digest, Stored { bytes: bytes.clone(), users: 1 });
        }
    }

    pub fn release(&mut self, digest: &Digest) {
        match self.0.get_mut(digest) {
            Some(stored) if stored.users > 1 => stored.users -= 1,
            _ => drop(self.0.remove(digest)),
        }
    }
}

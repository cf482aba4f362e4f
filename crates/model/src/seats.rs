//! What a license server says.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// By name. None is one that the server cannot tell of.
pub type Features = BTreeMap<String, Option<Feature>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feature {
    /// None if it is uncounted, which a site's own command must say in so many words.
    #[serde(deserialize_with = "Option::deserialize")]
    pub issued: Option<u32>,
    /// The server's own figure, which is surer than its lines.
    pub in_use: u32,
    /// Part of `in_use`.
    #[serde(default)]
    pub reserved: u32,
    #[serde(default)]
    pub queued: u32,
    #[serde(default)]
    pub checkouts: Vec<Checkout>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    pub user: String,
    pub host: String,
    pub count: u32,
    /// Tells it from a later one of the same user on the same host.
    #[serde(default)]
    pub handle: String,
}

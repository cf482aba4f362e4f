//! Who is who on this box. Users match across boxes by name, never by number.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use nix::unistd::{Gid, Group, Uid, User};
use parking_lot::Mutex;
use rota_keeper::Account;
use rota_ledger::Caller;
use rota_model::api::Failure;
use rota_model::{Policy, Refusal, Trust};

use crate::blocking;
use crate::node::Node;

/// Spares a directory service a burst of jobs, and is too short to hide an administrator's change.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Accounts {
    names: Cache<u32, Option<String>>,
    accounts: Cache<String, Option<Account>>,
    groups: Cache<String, Vec<String>>,
}

#[derive(Default)]
struct Cache<K, V>(Mutex<BTreeMap<K, (Instant, V)>>);

impl<K: Ord + Clone + Send + 'static, V: Clone + Send + 'static> Cache<K, V> {
    async fn get(&self, key: K, find: fn(K) -> io::Result<V>) -> io::Result<V> {
        if let Some((_, value)) = self.0.lock().get(&key).filter(|(at, _)| at.elapsed() < FRESH_FOR)
        {
            return Ok(value.clone());
        }
        let wanted = key.clone();
        let value = blocking(move || find(wanted)).await?;
        self.0.lock().insert(key, (Instant::now(), value.clone()));
        Ok(value)
    }
}

fn name_of(uid: u32) -> io::Result<Option<String>> {
    Ok(User::from_uid(Uid::from_raw(uid))?.map(|user| user.name))
}

fn groups_of(user: String) -> io::Result<Vec<String>> {
    let numbers = Account::find(&user)?.into_iter().flat_map(|account| account.groups);
    let mut names: Vec<_> =
        numbers.filter_map(|gid| Some(Group::from_gid(Gid::from_raw(gid)).ok()??.name)).collect();
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn own_trust() -> io::Result<Trust> {
    let uid = Uid::effective();
    if uid.is_root() {
        return Ok(Trust::Root);
    }
    // A container may run under a number that has no name.
    Ok(Trust::User(name_of(uid.as_raw())?.unwrap_or_else(|| uid.to_string())))
}

/// Whoever is at the other end of a client's socket.
pub(crate) struct Visitor {
    pub user: String,
    /// Root, or the owner of a one-user cluster.
    pub runs_cluster: bool,
}

impl Node {
    pub async fn identify(&self, uid: u32) -> Result<Visitor, Failure> {
        let runs_cluster = uid == Uid::effective().as_raw();
        let user = match &self.trust {
            Trust::User(owner) if runs_cluster => owner.clone(),
            Trust::User(owner) => return Err(Refusal::PrivateCluster(owner.clone()).into()),
            Trust::Root => match self.accounts.names.get(uid, name_of).await {
                Ok(Some(name)) => name,
                Ok(None) => {
                    let text = format!("user number {uid} has no name on this box; add an account");
                    return Err(Refusal::Invalid(text).into());
                }
                Err(error) => {
                    return Err(Failure::Unavailable(format!(
                        "cannot look up user {uid}: {error}"
                    )));
                }
            },
        };
        Ok(Visitor { user, runs_cluster })
    }

    pub async fn caller(&self, visitor: &Visitor, policy: &Policy) -> Caller {
        let Visitor { user, runs_cluster } = visitor;
        let groups = match !runs_cluster && policy.admins.iter().any(|admin| admin.starts_with('@'))
        {
            true => self.groups(user).await.unwrap_or_default(),
            false => Vec::new(),
        };
        let is_admin = *runs_cluster || policy.makes_admin(user, &groups);
        Caller { user: user.clone(), groups, is_admin }
    }

    pub async fn groups(&self, user: &str) -> Result<Vec<String>, Failure> {
        let groups = self.accounts.groups.get(user.into(), groups_of).await;
        groups.map_err(|error| {
            Failure::Unavailable(format!("cannot look up the groups of {user}: {error}"))
        })
    }

    /// Whom to become for `user`'s work: None in a one-user cluster. `NotFound` for a stranger.
    pub async fn account(&self, user: &str) -> io::Result<Option<Account>> {
        if self.trust != Trust::Root {
            return Ok(None);
        }
        let account = self.accounts.accounts.get(user.into(), |user| Account::find(&user)).await?;
        account.map(Some).ok_or_else(|| {
            let text = format!("{} has no user {user}; add the account there", self.host.name);
            io::Error::new(io::ErrorKind::NotFound, text)
        })
    }
}

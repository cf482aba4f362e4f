//! From whatever a folder holds to an identity that may speak, and a store that belongs to it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use rota_format::file::{Fault, FileError};
use rota_keeper::Work;
use rota_ledger::{Charter, Ledger};
use rota_model::{Blob, Host, Roster};
use rota_store::{LogStore, Machine};
use rota_transport::{Authority, Credentials, Expulsion, Invitation, NodeKey, random};

use crate::home::{Birthmark, Home, Identity, Stage};
use crate::join::{self, Admission};
use crate::{NodeError, Options, accounts, blocking, host};

/// What a start does about the folder's past.
pub(crate) enum Course<'a> {
    Found,
    Join(&'a Invitation),
    Resume(Box<Identity>),
}

/// With an invitation, a node whose identity is damaged starts over like one that has none.
pub(crate) fn saved_identity(
    options: &Options,
    home: &Home,
) -> Result<Option<Identity>, NodeError> {
    match home.identity() {
        Err(FileError { fault: Fault::Damaged(_) | Fault::Undecodable(_), .. }) => {
            match options.join {
                Some(_) => Ok(None),
                None => Err(NodeError::FolderIncomplete(home.dir.clone())),
            }
        }
        saved => Ok(saved?),
    }
}

/// Changes nothing.
pub(crate) fn choose_course<'a>(
    options: &'a Options,
    home: &Home,
    saved: Option<Identity>,
) -> Result<Course<'a>, NodeError> {
    let dir = home.dir.clone();
    let join = options.join.as_ref().map(Course::Join);
    let Some(saved) = saved else {
        return join
            .or(home.birthmark().is_none().then_some(Course::Found))
            .ok_or(NodeError::FolderIncomplete(dir));
    };
    if saved.trust != accounts::own_trust()? {
        return Err(NodeError::OtherUser(saved.trust));
    }
    let is_copy = home.birthmark().is_some_and(|mark| !mark.matches(saved.birthmark));
    let is_alone = home.roster().is_some_and(|roster| roster.nodes.len() <= 1);
    let expulsion = match saved.stage {
        Stage::Expelled(expulsion) => Some(expulsion),
        Stage::Member | Stage::Forgetful if is_copy && !is_alone => Some(Expulsion::Copied),
        _ => None,
    };
    if let Some(expulsion) = expulsion {
        return join.ok_or(NodeError::expelled(expulsion));
    }
    let authority = saved.credentials.authority();
    match &options.join {
        Some(invitation) if invitation.predecessors.contains(&authority) => {
            Ok(Course::Join(invitation))
        }
        Some(Invitation { authority: other, .. })
            if *other != authority && !saved.predecessors.contains(other) =>
        {
            match (is_alone, options.abandon) {
                (true, true) => join.ok_or(NodeError::OwnCluster(dir)),
                (true, false) => Err(NodeError::OwnCluster(dir)),
                (false, _) => Err(NodeError::OtherCluster(dir)),
            }
        }
        _ => Ok(Course::Resume(Box::new(saved))),
    }
}

/// Returns with the identity saved, and the store and the roster fit for it.
pub(crate) async fn enroll(
    course: Course<'_>,
    options: &Options,
    home: &Arc<Home>,
    (host, listen): (&Host, SocketAddr),
) -> Result<(Identity, LogStore, Machine), NodeError> {
    let trust = accounts::own_trust()?;
    let newborn = |id, credentials, pass, predecessors, stage| Identity {
        id,
        name: host.name.clone(),
        listen,
        trust: trust.clone(),
        credentials,
        pass,
        predecessors,
        lives: host.life.number,
        birthmark: Birthmark::default(),
        stage,
    };
    let admitted = |admission: Admission, pass, is_heir| {
        let Admission { id, credentials, predecessors, roster } = admission;
        let identity = newborn(id, credentials, pass, predecessors, Stage::Admitted { is_heir });
        home.save_identity(&identity).and_then(|()| home.save_roster(&roster)).map(|()| identity)
    };
    let pass = Blob::from(&random::<16>()[..]);
    let mut identity = match course {
        Course::Resume(saved) => *saved,
        Course::Join(invitation) => {
            let admission = join::apply(invitation, &trust, host, &pass, options.replace).await?;
            admitted(admission, pass, false)?
        }
        Course::Found => {
            let authority = Authority::generate()?;
            let credentials = Credentials::of_founder(&authority, NodeKey::generate()?)?;
            let charter = Charter {
                trust: trust.clone(),
                authority_key: authority.key(),
                predecessors: Vec::new(),
            };
            let identity =
                newborn(Ledger::FOUNDER, credentials, pass, Vec::new(), Stage::Founding(charter));
            home.save_identity(&identity)?;
            identity
        }
    };
    let (log, machine) = loop {
        let loss = match open_store(home, &identity).await? {
            Ok(store) => break store,
            Err(loss) => loss,
        };
        let mut others = home.roster().unwrap_or_default().nodes;
        others.remove(&identity.id);
        let invited = options.join.iter().flat_map(|invitation| invitation.addresses.clone());
        let known = others.into_values().flat_map(|contact| contact.addresses);
        let addresses: BTreeSet<_> = known
            .chain(invited)
            .chain(options.peers.clone())
            .filter(|address| !host.addresses.contains(address))
            .collect();
        if addresses.is_empty() || !matches!(identity.stage, Stage::Member | Stage::Forgetful) {
            return Err(NodeError::Damaged(loss));
        }
        tracing::warn!("{loss}; this node will get a new id, and a new copy from the others");
        host::tell_systemd_of_start();
        let invitation = Invitation {
            addresses: addresses.into_iter().collect(),
            authority: identity.credentials.authority(),
            secret: identity.pass.clone(),
            predecessors: Vec::new(),
        };
        identity =
            admitted(join::apply_as_heir(&invitation, &trust, host).await?, identity.pass, true)?;
    };
    if matches!(identity.stage, Stage::Admitted { .. }) {
        identity.stage = Stage::Member;
    }
    (identity.listen, identity.lives) = (listen, host.life.number);
    identity.birthmark = home.birthmark().unwrap_or_default();
    home.save_identity(&identity)?;
    Ok((identity, log, machine))
}

/// The inner error says what has been lost.
async fn open_store(
    home: &Home,
    identity: &Identity,
) -> Result<Result<(LogStore, Machine), String>, NodeError> {
    match &identity.stage {
        Stage::Forgetful => return Ok(Err("the log has lost entries".into())),
        Stage::Admitted { is_heir } => {
            rota_store::set_aside(&home.dir, *is_heir)?;
            rota_store::create(&home.dir)?;
            if !is_heir {
                Work::open(&home.dir)?.clear().await?;
            }
        }
        Stage::Founding(charter) => {
            if charter.predecessors.is_empty() {
                rota_store::create(&home.dir)?;
            }
            home.save_roster(&Roster::default())?;
        }
        Stage::Member | Stage::Expelled(_) => {}
    }
    let dir = home.dir.clone();
    match blocking(move || rota_store::open(&dir)).await {
        Err(error) if error.is_loss() => Ok(Err(error.to_string())),
        opened => Ok(Ok(opened?)),
    }
}

/// Makes the node found a new cluster at its next start, which the old members cannot talk to.
pub(crate) fn secede(identity: &mut Identity) -> Result<(), NodeError> {
    let authority = Authority::generate()?;
    identity.predecessors.push(identity.credentials.authority());
    identity.credentials = Credentials::of_founder(&authority, identity.credentials.key.clone())?;
    identity.stage = Stage::Founding(Charter {
        trust: identity.trust.clone(),
        authority_key: authority.key(),
        predecessors: identity.predecessors.clone(),
    });
    Ok(())
}

/// A forced recovery of a node that is not running, which its next start completes.
pub fn recover_stopped(dir: &Path) -> Result<(), NodeError> {
    let home = Home::claim(dir)?;
    let recovered = home.amend(|identity| {
        rota_store::open(&home.dir)?;
        secede(identity)
    });
    home.leave();
    recovered
}

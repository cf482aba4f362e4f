//! A daemon's life: founding, joining or resuming, then its tasks, then a clean stop.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_keeper::{Work, Zygote};
use rota_ledger::{Charter, Command, Ledger};
use rota_model::{Host, Roster, Trust, check_node_name};
use rota_transport::{
    Authority, Calls, Credentials, Invitation, Network, NodeKey, key_digest, sha256,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::accounts::{self, Accounts};
use crate::archive::{self, Archive};
use crate::home::{Home, Identity};
use crate::leader::{self, Contacts};
use crate::node::{Node, changed};
use crate::{
    DEFAULT_PORT, NodeError, blocking, clients, consensus, executor, host, join, lease, peers,
};

/// A name or an address that is left out stays what it was. The rest is detected at each start.
#[derive(Debug)]
pub struct Options {
    pub dir: PathBuf,
    pub listen: Option<SocketAddr>,
    pub name: Option<String>,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub join: Option<Invitation>,
}

/// Runs a node until SIGTERM or SIGINT. Its jobs go on.
pub fn run(options: &Options) -> Result<(), NodeError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let home = Arc::new(Home::claim(&options.dir)?);
    let outcome = runtime.block_on(serve(options, &home));
    // A thread may be stuck on a hung mount.
    runtime.shutdown_timeout(Duration::from_secs(1));
    home.leave();
    outcome
}

async fn serve(options: &Options, home: &Arc<Home>) -> Result<(), NodeError> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let (node, mut tasks) = tokio::select! {
        started = start(options, home) => started?,
        () = &mut stop => return Ok(()),
    };
    tokio::select! {
        Some(Ok(Err(error))) = tasks.join_next() => return Err(error),
        () = stop => {}
    }
    tracing::info!("stopping; running jobs go on");
    leader::hand_over(&node).await;
    node.network.close().await;
    Ok(())
}

type Tasks = JoinSet<Result<Infallible, NodeError>>;

async fn start(options: &Options, home: &Arc<Home>) -> Result<(Arc<Node>, Tasks), NodeError> {
    let saved = home.identity()?;
    check_resumable(options, home, saved.as_ref())?;
    let default_listen = (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into();
    let address = options.listen.or(saved.as_ref().map(|s| s.listen)).unwrap_or(default_listen);
    let socket =
        rota_transport::bind(address).map_err(|cause| NodeError::Listen { address, cause })?;
    let listen = socket.local_addr()?;
    let name = options.name.clone().or(saved.as_ref().map(|saved| saved.name.clone()));
    let host = Host {
        name: name.map_or_else(host::name, Ok)?,
        addresses: host::addresses(listen)?,
        capacity: host::capacity(options.cpus, options.memory_bytes)?,
        boot: host::boot()?,
    };
    check_node_name(&host.name)?;
    // From here on a client waits for the node, instead of finding none.
    let listener = home.listen()?.try_into()?;

    let identity = match saved {
        Some(saved) => saved,
        None => enroll(options, home, &host, listen).await?,
    };
    let (network, calls) = Network::start(socket, &identity.credentials, home.roster()?)?;
    let (node, mut tasks) = assemble(home, &identity, host, network, calls).await?;
    if let Some(charter) = identity.charter.clone() {
        found(&node, charter, &identity.credentials.key).await?;
    }
    let settled =
        Identity { name: node.host.name.clone(), listen, charter: None, ..identity.clone() };
    if settled != identity {
        home.save_identity(&settled)?;
    }

    let (confirm, confirmations) = mpsc::channel(1);
    tasks.spawn(lease::renew(node.clone(), confirm));
    tasks.spawn(executor::run(node.clone(), confirmations));
    tasks.spawn(clients::serve(node.clone(), listener));
    let Host { name, capacity, .. } = &node.host;
    let dir = node.dir.display();
    tracing::info!(node = %node.id, %dir, "{name} is up on {listen} with {capacity}");
    Ok((node, tasks))
}

fn check_resumable(
    options: &Options,
    home: &Home,
    saved: Option<&Identity>,
) -> Result<(), NodeError> {
    let (dir, has_store) = (home.dir.clone(), rota_store::exists(&home.dir));
    let Some(saved) = saved else {
        return if rota_store::is_used(&dir) {
            Err(NodeError::FolderIncomplete(dir))
        } else {
            Ok(())
        };
    };
    let authority = sha256(&saved.credentials.authority_certificate);
    match &options.join {
        _ if !has_store => Err(NodeError::FolderIncomplete(dir)),
        _ if saved.trust != accounts::own_trust()? => {
            Err(NodeError::OtherUser(saved.trust.clone()))
        }
        Some(invitation) if invitation.authority != authority => Err(NodeError::OtherCluster(dir)),
        _ => Ok(()),
    }
}

/// Makes this folder a node, of a new cluster or of the one that invited it.
async fn enroll(
    options: &Options,
    home: &Home,
    host: &Host,
    listen: SocketAddr,
) -> Result<Identity, NodeError> {
    let trust = accounts::own_trust()?;
    let (id, credentials, roster, charter) = match &options.join {
        Some(invitation) => {
            let (id, credentials, roster) = join::apply(invitation, &trust, host).await?;
            (id, credentials, roster, None)
        }
        None => {
            let (credentials, charter) = new_cluster(&trust)?;
            (Ledger::FOUNDER, credentials, Roster::default(), Some(charter))
        }
    };
    let identity = Identity { id, name: host.name.clone(), listen, trust, credentials, charter };
    // The identity comes last, so an identity without a store always means a loss.
    rota_store::create(&home.dir)?;
    home.save_roster(&roster)?;
    home.save_identity(&identity)?;
    Ok(identity)
}

fn new_cluster(trust: &Trust) -> Result<(Credentials, Charter), NodeError> {
    let (authority, key) = (Authority::generate()?, NodeKey::generate()?);
    let credentials = Credentials {
        certificate: authority.certify(&key.public)?,
        authority_certificate: authority.own_certificate()?,
        key,
    };
    Ok((credentials, Charter { trust: trust.clone(), authority_key: authority.key() }))
}

/// Each step is harmless if an earlier start got that far.
async fn found(node: &Node, charter: Charter, key: &NodeKey) -> Result<(), NodeError> {
    let initialized = node.raft.initialize(BTreeSet::from([node.id])).await;
    if let Some(fatal) = initialized.err().and_then(|error| error.into_fatal()) {
        return Err(Box::new(fatal).into());
    }
    let key = key_digest(&key.public);
    let _ = node.insist(&Command::Found { charter, key, host: node.host.clone() }).await;
    tracing::info!("started a new cluster; `rota invite` lets other boxes join it");
    Ok(())
}

/// Starts the tasks that make this node a member of the Raft group.
async fn assemble(
    home: &Arc<Home>,
    identity: &Identity,
    host: Host,
    network: Arc<Network>,
    calls: Calls,
) -> Result<(Arc<Node>, Tasks), NodeError> {
    let zygote = Zygote::default();
    // Each waiting client and each running job holds a descriptor.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).map_err(std::io::Error::from)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).map_err(std::io::Error::from)?;

    let dir = home.dir.clone();
    let (log, machine) = blocking(move || rota_store::open(&dir)).await?;
    let (replica, history, snapshot_due) =
        (machine.replica(), machine.history(), machine.snapshot_due());
    let contacts = Arc::new(Contacts::default());
    let raft =
        consensus::start(identity.id, network.clone(), contacts.clone(), log, machine).await?;
    let node = Arc::new(Node {
        id: identity.id,
        dir: home.dir.clone(),
        host,
        trust: identity.trust.clone(),
        authority_certificate: identity.credentials.authority_certificate.clone(),
        raft,
        replica,
        archive: Archive::new(history),
        network,
        leader: watch::Sender::default(),
        office: watch::Sender::default(),
        contacts,
        fit: watch::Sender::default(),
        accounts: Accounts::default(),
        work: Work::open(&home.dir)?,
        zygote: Mutex::new(zygote),
        marked: watch::Sender::default(),
    });
    let mut tasks = Tasks::new();
    tasks.spawn(consensus::follow(node.clone()));
    tasks.spawn(consensus::take_snapshots(node.clone(), snapshot_due));
    tasks.spawn(peers::serve(node.clone(), calls));
    tasks.spawn(leader::lead_when_elected(node.clone()));
    tasks.spawn(archive::maintain(node.clone()));
    tasks.spawn(keep_roster(node.clone(), home.clone()));
    Ok((node, tasks))
}

/// The network gets each new roster from the ledger or from a peer, and the disk from the network.
async fn keep_roster(node: Arc<Node>, home: Arc<Home>) -> Result<Infallible, NodeError> {
    let mut roster = node.network.roster();
    loop {
        let known = roster.borrow().version;
        let newer = node.until(|ledger| (ledger.roster_version() > known).then(|| ledger.roster()));
        tokio::select! {
            newer = newer => node.network.offer_roster(newer),
            () = changed(&mut roster) => {
                let (home, roster) = (home.clone(), roster.borrow().clone());
                blocking(move || home.save_roster(&roster)).await?;
            }
        }
    }
}

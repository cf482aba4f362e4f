//! A daemon's life: its start, its tasks, and its stop.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use rota_keeper::{Cgroup, Site, Work, Zygote};
use rota_ledger::{Charter, Command, Newcomer};
use rota_model::{Host, Life, Release, check_node_name};
use rota_transport::{Invitation, Network, key_digest, random, sha256};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;

use crate::accounts::Accounts;
use crate::archive::{self, Archive};
use crate::enroll::{self, Course};
use crate::gpus::Probe;
use crate::health::Health;
use crate::home::{Home, Identity, Stage};
use crate::leader::{self, Contacts};
use crate::luggage::{self, Depot};
use crate::node::Node;
use crate::{
    DEFAULT_PORT, NodeError, checks, clients, consensus, departure, discovery, executor, gpus,
    health, host, lease, load, logind, peers,
};

/// A name or an address that is left out stays what it was. The rest is detected at each start.
#[derive(Debug)]
pub struct Options {
    pub dir: PathBuf,
    pub listen: Option<SocketAddr>,
    pub name: Option<String>,
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// Where the jobs' temporary folders go.
    pub scratch: Option<PathBuf>,
    pub join: Option<Invitation>,
    /// Whether to join in place of a member of the same name that is down.
    pub replace: bool,
    /// Whether to join even though the folder has a cluster of one.
    pub abandon: bool,
    /// Where other members may be, besides their known addresses.
    pub peers: Vec<SocketAddr>,
}

enum End {
    Stop,
    /// The node's identity has changed.
    StartOver,
}

type Tasks = JoinSet<Result<Infallible, NodeError>>;

/// Runs a node until SIGTERM or SIGINT. Its jobs go on.
pub fn run(options: &Options) -> Result<(), NodeError> {
    let home = Arc::new(Home::claim(&options.dir)?);
    let site = host::site(&home.dir, options.scratch.as_deref())?;
    #[cfg(target_env = "gnu")]
    return_large_blocks();
    let zygote = Arc::new(Mutex::new(Zygote::new(site.tree.clone())));
    // Each waiting client and each running job holds a descriptor.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).map_err(std::io::Error::from)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).map_err(std::io::Error::from)?;
    loop {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let end = runtime.block_on(serve(options, &home, (&site, zygote.clone())));
        if !matches!(end, Ok(End::StartOver)) {
            // A thread may be stuck on a hung mount.
            runtime.shutdown_timeout(Duration::from_secs(1));
            home.leave();
            site.tree.iter().for_each(Cgroup::remove_if_empty);
            return end.map(drop);
        }
    }
}

/// glibc would raise these limits to a snapshot's size, and then keep that much for each thread.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
fn return_large_blocks() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
    for limit in [M_MMAP_THRESHOLD, M_TRIM_THRESHOLD] {
        // SAFETY: it takes only numbers, and locks what it changes.
        unsafe { mallopt(limit, 2 << 20) };
    }
}

/// Founds or joins as `run` would, and returns. A later `run` needs no invitation.
pub fn found_or_join(options: &Options) -> Result<(), NodeError> {
    let home = Arc::new(Home::claim(&options.dir)?);
    let enroll = async {
        let site = host::site(&home.dir, options.scratch.as_deref())?;
        site.tree.iter().for_each(Cgroup::remove_if_empty);
        let (course, socket, host) = look_around(options, &home, &site)?;
        if !matches!(course, Course::Resume(_)) {
            enroll::enroll(course, options, &home, (&host, socket.local_addr()?)).await?;
        }
        Ok(())
    };
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(enroll);
    home.leave();
    outcome
}

async fn serve(
    options: &Options,
    home: &Arc<Home>,
    keeping: (&Site, Arc<Mutex<Zygote>>),
) -> Result<End, NodeError> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let (node, mut tasks) = tokio::select! {
        started = start(options, home, keeping) => started?,
        () = &mut stop => return Ok(End::Stop),
    };
    let end = tokio::select! {
        Some(Ok(Err(error))) = tasks.join_next() => Err(error),
        () = node.start_over.notified() => Ok(End::StartOver),
        () = stop => {
            tracing::info!("stopping; running jobs go on");
            departure::hand_over(&node).await;
            Ok(End::Stop)
        }
    };
    node.network.close().await;
    end
}

async fn start(
    options: &Options,
    home: &Arc<Home>,
    (site, zygote): (&Site, Arc<Mutex<Zygote>>),
) -> Result<(Arc<Node>, Tasks), NodeError> {
    let (course, socket, host) = look_around(options, home, site)?;
    let listen = socket.local_addr()?;

    // A client waits for a new node instead of finding none. A used one may wait long to heal.
    let listener = (!matches!(course, Course::Resume(_))).then(|| home.listen()).transpose()?;
    let (identity, log, machine) = enroll::enroll(course, options, home, (&host, listen)).await?;
    let listener = listener.map_or_else(|| home.listen(), Ok)?.try_into()?;
    host::tell_systemd_of_start();
    let Identity { id, credentials, .. } = &identity;
    if matches!(identity.stage, Stage::Founding(_)) {
        log.seize(*id).await?;
    }

    let (probe, gpus) = Probe::start().await;
    let last_index = log.last_index();
    let roster = home.roster().unwrap_or_default();
    let (network, calls) = Network::start(socket, (*id, host.life), credentials, roster)?;
    let (replica, history, snapshot_due) =
        (machine.replica(), machine.history(), machine.snapshot_due());
    let contacts = Arc::new(Contacts::default());
    let node = Arc::new(Node {
        id: *id,
        home: home.clone(),
        host,
        listen,
        trust: identity.trust.clone(),
        authority_certificate: credentials.authority_certificate.clone(),
        raft: consensus::start(*id, network.clone(), contacts.clone(), log, machine).await?,
        replica,
        archive: Archive::new(history),
        network,
        leader: watch::Sender::default(),
        doubt: Notify::new(),
        office: watch::Sender::default(),
        contacts,
        health: watch::Sender::new(Health {
            gpus,
            paused_until: home.pause(),
            ..Health::default()
        }),
        accounts: Accounts::default(),
        most_gpus: options.gpus,
        site: site.clone(),
        work: Work::open(&home.dir)?,
        depot: Depot::default(),
        zygote,
        marked: watch::Sender::default(),
        start_over: Notify::new(),
    });
    let mut tasks = Tasks::new();
    tasks.spawn(consensus::follow(node.clone(), last_index));
    tasks.spawn(consensus::take_snapshots(node.clone(), snapshot_due));
    tasks.spawn(consensus::outlive_leaders(node.clone()));
    tasks.spawn(peers::serve(node.clone(), calls));
    tasks.spawn(leader::lead_when_elected(node.clone()));
    tasks.spawn(archive::maintain(node.clone()));
    tasks.spawn(discovery::keep_roster(node.clone()));
    if let Stage::Founding(charter) = &identity.stage {
        tokio::select! {
            founded = found(&node, charter.clone(), &identity) => founded?,
            Some(Ok(Err(error))) = tasks.join_next() => return Err(error),
        }
    }

    let (confirm, confirmations) = mpsc::channel(1);
    let invited = options.join.iter().flat_map(|invitation| &invitation.addresses);
    tasks.spawn(discovery::find_peers(
        node.clone(),
        invited.chain(&options.peers).copied().collect(),
    ));
    tasks.spawn(departure::heed_expulsion(node.clone()));
    tasks.spawn(health::watch_disk(node.clone()));
    tasks.spawn(load::watch(node.clone()));
    tasks.spawn(checks::watch(node.clone()));
    tasks.spawn(gpus::watch(node.clone(), probe));
    tasks.spawn(logind::keep_awake(node.clone()));
    tasks.spawn(logind::heed(node.clone()));
    tasks.spawn(lease::renew(node.clone(), confirm));
    tasks.spawn(executor::run(node.clone(), confirmations));
    tasks.spawn(luggage::sweep(node.clone()));
    tasks.spawn(clients::serve(node.clone(), listener));
    let Host { name, capacity, .. } = &node.host;
    let dir = home.dir.display();
    tracing::info!(node = %node.id, %dir, "{name} is up on {listen} with {capacity}");
    Ok((node, tasks))
}

/// Changes nothing in the folder.
fn look_around<'a>(
    options: &'a Options,
    home: &Home,
    site: &Site,
) -> Result<(Course<'a>, UdpSocket, Host), NodeError> {
    let saved = enroll::saved_identity(options, home)?;
    let course = enroll::choose_course(options, home, saved.clone())?;
    let default_listen = (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into();
    let address = options.listen.or(saved.as_ref().map(|s| s.listen)).unwrap_or(default_listen);
    let socket =
        rota_transport::bind(address).map_err(|cause| match host::user_of_port(address) {
            Some(user) => NodeError::PortTaken { address, user },
            None => NodeError::Listen { address, cause },
        })?;
    let host = describe_host(options, saved, socket.local_addr()?, site)?;
    Ok((course, socket, host))
}

fn describe_host(
    options: &Options,
    saved: Option<Identity>,
    listen: SocketAddr,
    site: &Site,
) -> Result<Host, NodeError> {
    let lives = saved.as_ref().map_or(0, |saved| saved.lives);
    let name =
        options.name.clone().or(saved.map(|saved| saved.name)).map_or_else(host::name, Ok)?;
    check_node_name(&name)?;
    Ok(Host {
        name,
        hostname: host::name()?,
        addresses: host::addresses(listen)?,
        capacity: host::capacity(options.cpus, options.memory_bytes)?,
        cards: Vec::new(),
        boot: host::boot()?,
        life: Life { number: lives + 1, nonce: u64::from_le_bytes(random()) },
        release: Release::default(),
        lacks: host::lacks(site),
    })
}

/// Harmless if an earlier start got this far.
async fn found(node: &Node, charter: Charter, identity: &Identity) -> Result<(), NodeError> {
    let (key, pass) = (key_digest(&identity.credentials.key.public), sha256(&identity.pass));
    let newcomer = Newcomer { key, pass, host: node.host.clone() };
    let _ = node.insist(&Command::Found { charter, node: node.id, newcomer }).await;
    tracing::info!("started a new cluster; `rota invite` lets other boxes join it");
    node.enter(Stage::Member).await
}

//! What this box is and has.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use nix::unistd::{AccessFlags, User, access};
use procfs::process::Process;
use procfs::{Current, Meminfo};
use rota_keeper::{Cgroup, Site, Way};
use rota_model::{BootId, Lack, Resources, Timestamp};

use crate::NodeError;
use crate::mail::sendmail;

/// `rota` on a telephone's keys.
pub const DEFAULT_PORT: u16 = 7682;
const MOST_ADDRESSES: usize = 8;
const MOST_KEPT_BACK_BYTES: u64 = 2 << 30;

fn undetected<E: ToString>(what: &'static str) -> impl FnOnce(E) -> NodeError {
    move |cause| NodeError::Detect { what, cause: cause.to_string() }
}

pub(crate) fn wall_clock() -> Timestamp {
    Timestamp::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Without its domain.
pub(crate) fn name() -> Result<String, NodeError> {
    let name = nix::unistd::gethostname().map_err(undetected("name"))?;
    Ok(name.to_string_lossy().split('.').next().unwrap_or_default().into())
}

pub(crate) fn capacity(
    cpus: Option<u32>,
    memory_bytes: Option<u64>,
) -> Result<Resources, NodeError> {
    let found_cpus = std::thread::available_parallelism().map_err(undetected("CPUs"))?.get();
    let found_bytes = Meminfo::current().map_err(undetected("memory"))?.mem_total;
    // The system and the desktop need some. Whole MiB hide the kernel's variation between boots.
    let usable_bytes = (found_bytes - MOST_KEPT_BACK_BYTES.min(found_bytes / 10)) >> 20 << 20;
    Ok(Resources {
        cpus: cpus.unwrap_or(found_cpus.try_into().unwrap_or(u32::MAX)),
        memory_bytes: memory_bytes.unwrap_or(usable_bytes),
        gpus: 0,
    })
}

pub(crate) fn site(node_dir: &Path, scratch: Option<&Path>) -> Result<Site, NodeError> {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    let scratch = scratch.map_or_else(std::env::temp_dir, Path::to_owned);
    let usable =
        scratch.canonicalize().and_then(|dir| Ok(access(&dir, AccessFlags::W_OK).map(|()| dir)?));
    let usable = usable.map_err(|cause| NodeError::Scratch { path: scratch, cause })?;
    let (folder, me) = (node_dir.metadata()?, Process::myself().and_then(|me| me.status()));
    Ok(Site {
        tree: Cgroup::tree(&format!("rota-{}-{}", folder.dev(), folder.ino())),
        scratch: usable,
        viewpoint: rota_files::viewpoint()?,
        program: std::env::current_exe()?,
        has_namespaces: me.is_ok_and(|status| status.capeff & CAP_SYS_ADMIN != 0),
    })
}

pub(crate) fn lacks(site: &Site) -> BTreeSet<Lack> {
    let abilities = [
        (Lack::MemoryLimits, site.tree.is_some()),
        (Lack::CpuLimits, site.tree.as_ref().is_some_and(Cgroup::limits_cpus)),
        (Lack::Mail, sendmail().is_some()),
        (Lack::Namespaces, site.has_namespaces),
    ];
    abilities.into_iter().filter(|(_, has)| !has).map(|(lack, _)| lack).collect()
}

pub(crate) fn boot() -> Result<BootId, NodeError> {
    rota_files::boot_id().map_err(undetected("boot id"))
}

pub(crate) fn user_of_port(address: SocketAddr) -> Option<String> {
    let mut sockets =
        [procfs::net::udp, procfs::net::udp6].into_iter().flat_map(|list| list()).flatten();
    let overlaps =
        |ip: IpAddr| ip == address.ip() || ip.is_unspecified() || address.ip().is_unspecified();
    let socket = sockets
        .find(|it| it.local_address.port() == address.port() && overlaps(it.local_address.ip()))?;
    Some(User::from_uid(socket.uid.into()).ok()??.name)
}

/// So that `systemctl restart` returns when commands can reach the node, or when that may take long.
pub(crate) fn tell_systemd_of_start() {
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
}

/// How `peers` reach this box. None if there are none.
pub(crate) fn way_to(peers: &[SocketAddr], listen: SocketAddr) -> Option<Way> {
    let peer = peers.first()?;
    // Connecting a UDP socket sends nothing, and chooses the route.
    let probe = UdpSocket::bind((listen.ip(), 0)).ok()?;
    probe.connect(peer).ok()?;
    let address = probe.local_addr().ok()?.ip().to_canonical();
    let is_ours = |ip: IpAddr| ip == address || (ip.is_loopback() && address.is_loopback());
    let own =
        nix::ifaddrs::getifaddrs().ok()?.find(|it| it.address.and_then(ip_of).is_some_and(is_ours));
    let subnet = match (address, own.as_ref().and_then(|it| ip_of(it.netmask?))) {
        (IpAddr::V4(ip), Some(IpAddr::V4(mask))) => {
            let is_near = |peer: &SocketAddr| matches!(peer.ip().to_canonical(), IpAddr::V4(it) if it & mask == ip & mask);
            peers
                .iter()
                .all(is_near)
                .then(|| format!("{}/{}", ip & mask, mask.to_bits().count_ones()))
        }
        _ => None,
    };
    Some(Way { address, interface: own.map(|it| it.interface_name), subnet })
}

fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    let v6 = address.as_sockaddr_in6().map(|v6| v6.ip().into());
    address.as_sockaddr_in().map(|v4| v4.ip().into()).or(v6)
}

/// Where peers can reach a socket that is bound to `listen`.
pub(crate) fn addresses(listen: SocketAddr) -> Result<Vec<SocketAddr>, NodeError> {
    if !listen.ip().is_unspecified() {
        return Ok(vec![listen]);
    }
    let interfaces = nix::ifaddrs::getifaddrs().map_err(undetected("addresses"))?;
    let up = interfaces.filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP));
    let ips = up.filter_map(|interface| ip_of(interface.address?)).filter(|ip| match ip {
        IpAddr::V4(_) => true,
        IpAddr::V6(ip) => listen.is_ipv6() && !ip.is_unicast_link_local(),
    });
    let (loopback, outer): (Vec<_>, Vec<_>) = ips.partition(IpAddr::is_loopback);
    let ips = if outer.is_empty() { loopback } else { outer };
    Ok(ips.into_iter().take(MOST_ADDRESSES).map(|ip| (ip, listen.port()).into()).collect())
}

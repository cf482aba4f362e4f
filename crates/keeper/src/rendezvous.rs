//! How a job's processes find one another: a port for PyTorch, and hosts and a launcher for MPI.

use std::ffi::CString;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use crate::Assignment;
use crate::environment::variable;

/// A link to rota under this name acts as `rsh` does, inside the job.
pub const RSH: &str = "rota-rsh";
/// In the job's temporary folder.
pub(crate) const FOLDER: &str = ".rota";
/// Below those that the kernel hands out, and PyTorch's own defaults.
const PORTS: Range<u16> = 20_000..29_000;
const PORT_TRIES: u64 = 500;

pub(crate) struct Rendezvous {
    pub variables: Vec<CString>,
    /// While this is open, no other job on the box is given the port.
    _claim: Option<UnixDatagram>,
}

impl Rendezvous {
    /// `folder` is the job's temporary one.
    pub fn new(assignment: &Assignment, folder: &Path) -> io::Result<Self> {
        let mut variables = Vec::new();
        let (port, claim) =
            assignment.is_first.then(|| claim_port(assignment.grant.0)).flatten().unzip();
        // torchrun reads its options under the second name.
        for prefix in ["", "PET_"].into_iter().filter(|_| assignment.is_first) {
            variables.push(variable(
                &format!("{prefix}MASTER_ADDR"),
                assignment.way.address.to_string(),
            ));
            variables.extend(
                port.map(|port| variable(&format!("{prefix}MASTER_PORT"), port.to_string())),
            );
        }
        if assignment.is_first && assignment.hosts.len() > 1 {
            variables.extend(for_mpirun(assignment, &folder.join(FOLDER))?);
        } else if assignment.is_first && assignment.charge.cpus > 1 {
            let (folder, slots) = (folder.join(FOLDER), slots(assignment, 0));
            fs::create_dir(&folder)?;
            fs::write(folder.join("mpich"), format!("localhost:{slots}\n"))?;
            variables.push(variable("HYDRA_HOST_FILE", folder.join("mpich")));
        }
        Ok(Self { variables, _claim: claim })
    }
}

fn claim_port(seed: u64) -> Option<(u16, UnixDatagram)> {
    let ports = (0..PORT_TRIES)
        .map(|n| PORTS.start + (seed.wrapping_add(n * 17) % PORTS.len() as u64) as u16);
    ports.into_iter().find_map(|port| {
        let name = SocketAddr::from_abstract_name(format!("rota-port-{port}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).ok().map(|_| (port, claim))
    })
}

/// On the box at this position: a rank for each CPU, unless the job has counted its ranks.
fn slots(Assignment { spec, hosts, .. }: &Assignment, at: usize) -> u32 {
    let terms = spec.terms.as_ref().filter(|terms| terms.counts_ranks());
    let ranks = terms.map(|terms| terms.spread(hosts.len())).filter(|ranks| *ranks != [1]);
    ranks.map_or(hosts[at].1, |ranks| ranks[at])
}

fn for_mpirun(assignment: &Assignment, folder: &Path) -> io::Result<Vec<CString>> {
    fs::create_dir(folder)?;
    let rsh = folder.join(RSH);
    symlink(&assignment.site.program, &rsh)?;
    let hosts = |name: &str, between: &str| {
        let lines = assignment
            .hosts
            .iter()
            .enumerate()
            .map(|(at, (host, _))| format!("{host}{between}{}\n", slots(assignment, at)));
        fs::write(folder.join(name), lines.collect::<String>()).map(|()| folder.join(name))
    };
    let (for_open_mpi, for_mpich) = (hosts("open-mpi", " slots=")?, hosts("mpich", ":")?);
    Ok(vec![
        variable("OMPI_MCA_orte_default_hostfile", &for_open_mpi),
        variable("OMPI_MCA_orte_keep_fqdn_hostnames", "1"),
        variable("PRTE_MCA_prte_keep_fqdn_hostnames", "1"),
        variable("OMPI_MCA_plm_rsh_agent", &rsh),
        variable("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
        variable("PRTE_MCA_prte_default_hostfile", &for_open_mpi),
        variable("PRTE_MCA_plm_ssh_agent", &rsh),
        variable("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
        variable("HYDRA_HOST_FILE", for_mpich),
        // Each rank then has its own box's cards and folders, and the rest through the launcher.
        variable("HYDRA_ENV", "none"),
        variable("HYDRA_LAUNCHER", "rsh"),
        variable("HYDRA_LAUNCHER_EXEC", rsh),
    ])
}

/// What the user may set otherwise.
pub(crate) fn defaults(assignment: &Assignment) -> Vec<CString> {
    // Or each job's first rank would be pinned to the box's first core.
    let mut defaults = vec![
        variable("OMPI_MCA_hwloc_base_binding_policy", "none"),
        variable("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ];
    if assignment.spec.terms.is_some() {
        // Or the variables of another scheduler would have them call on that one.
        let names = ["OMPI_MCA_ras", "OMPI_MCA_plm", "PRTE_MCA_ras", "PRTE_MCA_plm"];
        defaults.extend(names.map(|name| variable(name, "^slurm")));
        defaults.extend([variable("HYDRA_RMK", "user"), variable("HYDRA_LAUNCHER", "fork")]);
    }
    if assignment.hosts.len() == 1 {
        let names = ["OMPI_MCA_orte_set_default_slots", "PRTE_MCA_prte_set_default_slots"];
        defaults.extend(names.map(|name| variable(name, slots(assignment, 0).to_string())));
    }
    if let Some(subnet) = &assignment.way.subnet {
        // Or it would also try Docker's bridge, which has the same address on every box.
        let names = [
            "OMPI_MCA_btl_tcp_if_include",
            "OMPI_MCA_oob_tcp_if_include",
            "PRTE_MCA_prte_if_include",
        ];
        defaults.extend(names.map(|name| variable(name, subnet)));
        // Nodes on one machine would share the names of their shared memory.
        let is_one_machine = assignment.way.address.is_loopback();
        defaults.extend(is_one_machine.then(|| variable("OMPI_MCA_btl", "self,tcp")));
    }
    defaults
}

/// Left to themselves, these go by the host's name, which Debian and Ubuntu resolve to loopback.
pub(crate) fn interface(assignment: &Assignment) -> impl Iterator<Item = CString> {
    let names = ["HYDRA_IFACE", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"];
    assignment
        .way
        .interface
        .iter()
        .flat_map(move |interface| names.map(|name| variable(name, interface)))
}

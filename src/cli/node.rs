//! The commands that start nodes and look after them.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use rota_model::units::{parse_duration, parse_size};
use tracing_subscriber::filter::{LevelFilter, Targets};

#[derive(Subcommand)]
pub enum ServiceCommand {
    /// Start or join a cluster, and have systemd keep this box's node running
    #[command(after_help = "\
Examples:
  sudo rota service install           Start a cluster for all users
  sudo rota service install --join -  Join, and paste what `rota invite` printed on a member
  rota service install --cpus 6       A cluster for you alone

Run it again to change the options. Running jobs go on.")]
    Install(Box<Up>),
    /// Stop this box's node, and remove its unit; its folder stays
    Remove,
}

#[derive(Args)]
pub struct Invite {
    /// How long it can be used
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    pub expires: Duration,
    /// List those that can still be used
    #[arg(long, conflicts_with_all = ["expires", "revoke"])]
    pub list: bool,
    /// Withdraw the one with this id, or `all`; boxes that have joined stay
    #[arg(long, value_name = "ID", conflicts_with = "expires")]
    pub revoke: Option<String>,
}

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Start no more jobs on a box; those that run there go on
    #[command(after_help = "Example:\n  rota node drain ash --reason 'new disk on Friday'")]
    Drain {
        name: String,
        /// Shown by `rota status`
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Take this box back for a while: its jobs are frozen, and no more start
    #[command(
        after_help = "Examples:\n  rota node pause\n  rota node pause --for 2h\n\nThis needs no quorum."
    )]
    Pause {
        /// [default: until `rota node unpause`]
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
        span: Option<Duration>,
    },
    /// End this box's pause
    Unpause,
    /// Undo a drain, or a removal that is not over yet
    #[command(after_help = "Example:\n  rota node resume ash")]
    Resume { name: String },
    /// Remove a box from the cluster, once its jobs have ended or their leases have run out
    #[command(after_help = "Examples:\n  rota node remove ash\n  rota node remove ash --now")]
    Remove {
        name: String,
        /// Requeue its jobs at once. If the box is out of touch, be sure that it is off
        #[arg(long)]
        now: bool,
    },
}

#[derive(Args)]
pub struct Up {
    /// The node's folder [default: $ROTA_DIR, /var/lib/rota for root, or in ~/.local/state/rota]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// The UDP address for other nodes [default: as before, or 0.0.0.0:7682]
    #[arg(long, value_name = "IP:PORT", value_parser = parse_listen)]
    pub listen: Option<SocketAddr>,
    /// The node's name [default: as before, or the host name]
    #[arg(long)]
    pub name: Option<String>,
    /// CPUs for jobs; with 0 the node only votes and takes submissions [default: all]
    #[arg(long, value_name = "N")]
    pub cpus: Option<u32>,
    /// Memory for jobs [default: all but 10% or 2G, whichever is less]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub mem: Option<u64>,
    /// Give jobs only the first so many of the NVIDIA GPUs [default: all]
    #[arg(long, value_name = "N")]
    pub gpus: Option<u32>,
    /// Where each job gets its temporary folder [default: $TMPDIR, or /tmp]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
    /// Join the cluster that printed this; - reads it from standard input
    #[arg(long, value_name = "INVITATION")]
    pub join: Option<String>,
    /// Join in place of the node of this name, which is down, as after a reinstall
    #[arg(long, requires = "join")]
    pub replace: bool,
    /// Give up the queue, history and policy of this box's own cluster of one, in order to join
    #[arg(long, requires = "join")]
    pub abandon: bool,
    /// Where another member is now, if all addresses have changed and it is not on this LAN
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_peer)]
    pub peer: Vec<SocketAddr>,
    /// Serve Prometheus text at /metrics, to whoever can reach this address
    #[arg(long, value_name = "IP:PORT")]
    pub metrics: Option<SocketAddr>,
    /// error, warn, info, debug or trace; or by module, like rota=info,openraft=debug
    #[arg(long, value_name = "LEVEL", env = "ROTA_LOG", default_value = "info", value_parser = parse_log_level)]
    pub log_level: Targets,
}

fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let without_port = |_| text.parse::<IpAddr>().map(|ip| (ip, rota_node::DEFAULT_PORT).into());
    text.parse().or_else(without_port).map_err(|_| "write an address and a port, like 0.0.0.0:7682")
}

fn parse_peer(text: &str) -> Result<SocketAddr, &'static str> {
    let found =
        text.to_socket_addrs().or_else(|_| (text, rota_node::DEFAULT_PORT).to_socket_addrs());
    let address = found.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    address.ok_or("write a known host name or an address, like box2 or 192.0.2.7:7682")
}

/// A bare level leaves the libraries silent: openraft logs each missed heartbeat as an error.
fn parse_log_level(text: &str) -> Result<Targets, &'static str> {
    let level = text.parse::<LevelFilter>().map(|level| Targets::new().with_target("rota", level));
    let by_module = || text.parse().ok().filter(|_| text.contains('='));
    level.ok().or_else(by_module).ok_or("write error, warn, info, debug or trace")
}

//! A port on this box that leads to a server inside a job.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use nix::unistd::{Uid, gethostname};
use procfs::net;
use rota_client::{Client, ClientError, Event, Session};
use rota_model::session::{Door, Spot};

use super::{find, own_name};
use crate::cli::Forward;
use crate::error::{Error, Result};
use crate::own::connect;
use crate::show::{self, notice};

const POLL_PERIOD: Duration = Duration::from_millis(200);
const POLLS_BEFORE_NOTICE: u32 = 10;

pub fn forward(Forward { which, port, local }: Forward) -> Result {
    let mut client = connect()?;
    let spot = find(&mut client, which)?;
    let server = find_server(&mut client, &spot, port)?;
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = local.map_or_else(|| bind(server.port()).or_else(|_| bind(0)), bind);
    let listener = listener.map_err(|error| {
        Error::Usage(format!("cannot listen on that port here: {error}; leave out --local"))
    })?;
    let (here, port, target) = (listener.local_addr()?, server.port(), spot.target);
    show::line(format_args!("{here} leads to port {port} of job {target}. On your laptop, run"))?;
    let host = gethostname().map_err(io::Error::from)?;
    show::line(format_args!("  ssh -N -L {port}:{here} {}@{}", own_name(), host.display()))?;
    show::line(format_args!("and open http://127.0.0.1:{port}"))?;

    thread::spawn(move || {
        for connection in listener.incoming() {
            let Ok(connection) = connection else {
                thread::sleep(POLL_PERIOD);
                continue;
            };
            if !is_mine(&connection) {
                notice("turned away a connection of another user");
                continue;
            }
            let spot = spot.clone();
            thread::spawn(move || {
                match pass(&connection, &spot, server) {
                    // A browser hangs up when it likes.
                    Ok(()) | Err(Error::Client(ClientError::Output(_))) => {}
                    Err(error) => notice(error),
                }
                connection.shutdown(Shutdown::Both)
            });
        }
    });
    notice(show::story::story(&client.wait(target, |_| {})?));
    Ok(ExitCode::SUCCESS)
}

/// A port that is named may belong to a container, or to a server that is yet to start.
fn find_server(client: &mut Client, spot: &Spot, port: Option<u16>) -> Result<SocketAddr> {
    for polls in 0.. {
        let listeners = client.listeners(spot.clone())?.into_iter();
        let found = listeners
            .filter(|it| port.is_none_or(|port| port == it.port()))
            .min_by_key(|it| (it.port(), it.ip()));
        if let Some(mut server) = found.or(port.map(|port| (Ipv4Addr::LOCALHOST, port).into())) {
            server.set_ip(match server.ip() {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
                ip => ip,
            });
            return Ok(server);
        }
        if client.job(spot.target)?.value.state.is_final() {
            break;
        }
        if polls == POLLS_BEFORE_NOTICE {
            notice(format_args!("waiting for job {} to listen on a port", spot.target));
        }
        thread::sleep(POLL_PERIOD);
    }
    Err(Error::Usage(format!(
        "job {} has ended without listening on a port; see `rota logs`",
        spot.target
    )))
}

/// Every user of this box can connect, and the kernel knows whose socket is at the other end.
fn is_mine(connection: &TcpStream) -> bool {
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let ends = connection.peer_addr().ok().zip(connection.local_addr().ok());
    let mut sockets = [net::tcp, net::tcp6].into_iter().flat_map(|list| list()).flatten();
    // One that is closed already has no inode, and shows as root's.
    sockets.any(|it| {
        Some((plain(it.local_address), plain(it.remote_address))) == ends
            && it.inode != 0
            && it.uid == Uid::effective().as_raw()
    })
}

fn pass(mut connection: &TcpStream, spot: &Spot, server: SocketAddr) -> Result<()> {
    connection.set_nodelay(true)?;
    let (session, input) = (Session::default(), connection.try_clone()?);
    let feeder = session.clone();
    thread::spawn(move || {
        feeder.feed(input);
        feeder.end_input();
    });
    connect()?.attach(spot, Door::Port(server), &session, &mut |event| match event {
        Event::Bytes(_, []) => connection.shutdown(Shutdown::Write),
        Event::Bytes(_, bytes) => connection.write_all(bytes),
        Event::Welcome(_) => Ok(()),
    })?;
    Ok(())
}

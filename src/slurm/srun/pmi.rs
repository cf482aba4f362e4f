//! Version 1 of the Process Management Interface, through which MPICH's ranks find one another.
//!
//! A rank proves who it is by a random number, which only its own variables have.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rota_client::Client;

use crate::error::Result;

const LINE_BYTES: u64 = 4096;
const GREETING_TIME: Duration = Duration::from_secs(2);

pub struct Server {
    address: SocketAddr,
    world: Arc<World>,
}

struct World {
    /// By rank.
    secrets: Vec<u32>,
    values: Mutex<BTreeMap<String, String>>,
    barrier: Barrier,
    is_in_use: AtomicBool,
}

impl Server {
    /// `spread` has the number of ranks on each box.
    pub fn start(client: &mut Client, spread: &[u32]) -> Result<Self> {
        let status = client.status()?.value;
        let own = status
            .nodes
            .iter()
            .filter(|node| node.name == status.node)
            .flat_map(|node| &node.addresses);
        // MPICH reads only this family.
        let ip =
            own.map(SocketAddr::ip).find(|ip| ip.is_ipv4()).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let listener = TcpListener::bind((ip, 0))?;
        let secrets = (0..spread.iter().sum())
            .map(|_: u32| getrandom::u32().map(|bits| bits >> 1))
            .collect::<Result<Vec<_>, _>>();
        let secrets = secrets.map_err(|error| io::Error::other(error.to_string()))?;
        let blocks: String =
            spread.iter().enumerate().map(|(node, ranks)| format!(",({node},1,{ranks})")).collect();
        let world = Arc::new(World {
            values: Mutex::new(
                [("PMI_process_mapping".into(), format!("(vector{blocks})"))].into(),
            ),
            barrier: Barrier::new(secrets.len()),
            is_in_use: AtomicBool::new(false),
            secrets,
        });
        let server = Self { address: listener.local_addr()?, world: world.clone() };
        thread::spawn(move || {
            for line in listener.incoming().flatten().filter_map(|socket| world.greet(socket).ok())
            {
                let world = world.clone();
                thread::spawn(move || world.serve(line));
            }
        });
        Ok(server)
    }

    pub fn variables(&self, rank: u32) -> [(&'static str, String); 2] {
        [
            ("PMI_PORT", self.address.to_string()),
            ("PMI_ID", self.world.secrets[rank as usize].to_string()),
        ]
    }

    pub fn is_in_use(&self) -> bool {
        self.world.is_in_use.load(Relaxed)
    }
}

/// Its fields, from a line like `cmd=get key=a`.
fn hear(line: &mut BufReader<TcpStream>) -> io::Result<BTreeMap<String, String>> {
    let mut text = String::new();
    line.take(LINE_BYTES).read_line(&mut text)?;
    text.ends_with('\n').then_some(()).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(text
        .split_whitespace()
        .filter_map(|word| word.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect())
}

impl World {
    fn greet(&self, socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(GREETING_TIME))?;
        let mut line = BufReader::new(socket);
        let secret = hear(&mut line)?.get("pmiid").and_then(|text| text.parse().ok());
        let rank = self
            .secrets
            .iter()
            .position(|known| Some(*known) == secret)
            .ok_or(io::ErrorKind::PermissionDenied)?;
        self.is_in_use.store(true, Relaxed);
        line.get_ref().set_read_timeout(None)?;
        let answer = format!(
            "cmd=initack\ncmd=set size={}\ncmd=set rank={rank}\ncmd=set debug=0\n",
            self.secrets.len()
        );
        line.get_mut().write_all(answer.as_bytes()).map(|()| line)
    }

    fn serve(&self, mut line: BufReader<TcpStream>) -> io::Result<()> {
        loop {
            let request = hear(&mut line)?;
            let field = |name: &str| request.get(name).map_or("", String::as_str);
            let values = || self.values.lock();
            let answer = match field("cmd") {
                "init" => format!(
                    "response_to_init pmi_version=1 pmi_subversion=1 rc={}",
                    -i8::from(field("pmi_version") != "1")
                ),
                "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
                "get_appnum" => "appnum appnum=0".into(),
                "get_my_kvsname" => format!("my_kvsname kvsname=rota_{}", std::process::id()),
                "get_universe_size" => format!("universe_size size={}", self.secrets.len()),
                "put" => {
                    values().insert(field("key").into(), field("value").into());
                    "put_result rc=0 msg=success".into()
                }
                "get" => match values().get(field("key")) {
                    Some(value) => format!("get_result rc=0 msg=success value={value}"),
                    None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
                },
                "barrier_in" => (self.barrier.wait(), "barrier_out".into()).1,
                "finalize" => "finalize_ack".into(),
                // After `abort` the rank exits, and so ends the step.
                _ => return Ok(()),
            };
            line.get_mut().write_all(format!("cmd={answer}\n").as_bytes())?;
        }
    }
}

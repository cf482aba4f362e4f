//! The demonstration's node processes and their folder.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use rota_client::{Client, ClientError};
use rota_model::api::Query;
use rota_model::api::Verb;
use tempfile::TempDir;

pub const NODES: [&str; 3] = ["ash", "birch", "cedar"];

pub struct Lab {
    place: Place,
    folder: Option<TempDir>,
    nodes: BTreeMap<String, Child>,
}

#[derive(Clone)]
pub struct Place(PathBuf);

impl Place {
    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn dir(&self, node: &str) -> PathBuf {
        self.0.join(node)
    }

    pub fn client(&self, node: &str) -> Result<Client, ClientError> {
        Client::connect(self.dir(node))
    }
}

impl Lab {
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("rota-demo-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        Ok(Self {
            place: Place(folder.path().into()),
            folder: Some(folder),
            nodes: BTreeMap::new(),
        })
    }

    pub fn place(&self) -> Place {
        self.place.clone()
    }

    #[expect(unsafe_code)]
    pub fn start(&mut self, name: &str, invitation: Option<&str>) -> io::Result<()> {
        let dir = self.place.dir(name);
        let log = File::options().create(true).append(true).open(dir.with_extension("log"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["up", "--name", name, "--cpus", "2", "--mem", "2G", "--dir"]).arg(&dir);
        // A node that resumes keeps the port that it was given.
        if !dir.exists() {
            command.args(["--listen", "127.0.0.1:0"]).args(invitation.map(|_| "--join=-"));
        }
        // Ctrl-C must not reach the nodes before `close` has used them.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).process_group(0);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        self.nodes.insert(name.into(), child);
        stdin.zip(invitation).map_or(Ok(()), |(mut stdin, text)| writeln!(stdin, "{text}"))
    }

    pub fn kill(&mut self, name: &str) -> io::Result<()> {
        self.nodes.remove(name).map_or(Ok(()), |mut child| child.kill().and(child.wait()).map(drop))
    }

    /// Jobs would outlive their nodes, so they go first.
    pub fn close(&mut self) -> io::Result<()> {
        if let Some(mut client) = self.nodes.keys().find_map(|node| self.place.client(node).ok()) {
            let _ = cancel_all(&mut client);
        }
        NODES.into_iter().try_for_each(|node| self.kill(node))?;
        self.folder.take().map_or(Ok(()), TempDir::close)
    }
}

fn cancel_all(client: &mut Client) -> Result<(), ClientError> {
    for _ in 0..50 {
        let jobs: Vec<_> =
            client.jobs(Query::default())?.jobs.value.iter().map(|job| job.target).collect();
        if jobs.is_empty() {
            break;
        }
        client.control(Verb::Cancel, jobs)?;
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

//! Docker's daemon starts containers outside the job. So a job's `DOCKER_HOST` leads to a relay in
//! its runner, which gives each new container the job's limits, its cards and a label. The relay
//! runs as the user, and can do nothing that they could not.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rota_format::SocketDir;
use rota_model::{Environment, Memory};
use serde_json::{Value, json};

use crate::Assignment;
use crate::cell::Cell;

const USUAL_SOCKET: &str = "/var/run/docker.sock";
/// In the temporary folder, where `rm *` leaves them.
const SOCKET: &str = ".docker.sock";
const WAS_USED: &str = ".docker.used";
const LABEL: &str = "rota.keeper";
const HEAD_BYTES: u64 = 1 << 20;
const BODY_BYTES: u64 = 16 << 20;
const ANSWER_TIME: Duration = Duration::from_secs(20);

/// The socket of the Docker daemon on this box that the job would use.
pub(crate) fn daemon_of(environment: &Environment) -> Option<PathBuf> {
    let host = environment.get("DOCKER_HOST").filter(|host| !host.is_empty());
    let named = host.map_or(Some(USUAL_SOCKET.as_bytes()), |host| host.strip_prefix(b"unix://"))?;
    // A job that a job has submitted has its parent's relay there.
    let path = Some(Path::new(OsStr::from_bytes(named))).filter(|path| !path.ends_with(SOCKET));
    // Root looks only at the usual place, since a user's path may hang.
    let is_there = host.is_some() || Path::new(USUAL_SOCKET).exists();
    (is_there && environment.get("DOCKER_CONTEXT").is_none())
        .then(|| path.unwrap_or(Path::new(USUAL_SOCKET)).into())
}

struct Relay {
    daemon: PathBuf,
    folder: PathBuf,
    mark: String,
    cgroup: Option<PathBuf>,
    cpus: u32,
    memory_bytes: Option<u64>,
    cards: Option<Vec<String>>,
}

/// Serves until the process ends. Returns the value for `DOCKER_HOST`.
pub(crate) fn relay(
    daemon: &Path,
    assignment: &Assignment,
    cell: &Cell,
    mark: String,
) -> io::Result<String> {
    let socket = cell.temporary.join(SOCKET);
    // The folder's path may be too long for a socket's address. Then only Docker fails.
    let listener = UnixListener::bind(SocketDir::open(&cell.temporary)?.address(SOCKET))?;
    let relay = Arc::new(Relay {
        daemon: daemon.into(),
        folder: cell.temporary.clone(),
        mark,
        cgroup: cell.cgroup.as_ref().map(|cgroup| cgroup.name().into()),
        cpus: assignment.charge.cpus,
        memory_bytes: (assignment.spec.demand.memory != Memory::Share)
            .then_some(assignment.charge.memory_bytes),
        cards: assignment.cards.clone(),
    });
    thread::Builder::new().spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let relay = relay.clone();
            let _ = thread::Builder::new()
                .spawn(move || relay.serve(&client).or_else(|error| complain(&client, &error)));
        }
    })?;
    Ok(format!("unix://{}", socket.display()))
}

fn complain(mut client: &UnixStream, error: &io::Error) -> io::Result<()> {
    let body = json!({ "message": format!("rota cannot pass this on to Docker: {error}") });
    write!(client, "HTTP/1.0 502 Bad Gateway\r\nContent-Type: application/json\r\n\r\n{body}")
}

impl Relay {
    /// One request. The daemon is asked to close after it, so no other can slip by unread.
    fn serve(&self, client: &UnixStream) -> io::Result<()> {
        let (mut from_client, mut daemon) =
            (BufReader::new(client), UnixStream::connect(&self.daemon)?);
        let lines = (&mut from_client).take(HEAD_BYTES).lines();
        let mut head = lines
            .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
            .collect::<io::Result<Vec<_>>>()?;
        let path =
            head.first().and_then(|line| line.strip_prefix("POST ")?.split(['?', ' ']).next());
        let mut body = Vec::new();
        if path.is_some_and(|path| path.ends_with("/containers/create")) {
            let length =
                take_header(&mut head, "content-length").and_then(|text| text.parse::<u64>().ok());
            let length =
                length.filter(|length| *length <= BODY_BYTES).ok_or(io::ErrorKind::InvalidData)?;
            let mut container = serde_json::from_reader((&mut from_client).take(length))?;
            self.confine(&mut container, &ask(&self.daemon, "GET /info")?)
                .ok_or(io::ErrorKind::InvalidData)?;
            fs::write(self.folder.join(WAS_USED), "")?;
            body = container.to_string().into_bytes();
            head.push(format!("Content-Length: {}", body.len()));
        }
        let upgrade = take_header(&mut head, "connection")
            .filter(|value| value.to_lowercase().contains("upgrade"));
        head.push(format!("Connection: {}\r\n\r\n", upgrade.as_deref().unwrap_or("close")));
        daemon.write_all(&[head.join("\r\n").as_bytes(), &body].concat())?;
        thread::scope(|scope| {
            scope.spawn(|| pass(from_client, &daemon));
            pass(&daemon, client);
        });
        Ok(())
    }

    /// None if the request does not have the form that Docker's API gives it.
    fn confine(&self, container: &mut Value, info: &Value) -> Option<()> {
        let container = container.as_object_mut()?;
        member(container, "Labels", json!({}))
            .as_object_mut()?
            .insert(LABEL.into(), self.mark.as_str().into());
        if let Some(cards) = &self.cards {
            let list = cards.join(",");
            let visible =
                format!("NVIDIA_VISIBLE_DEVICES={}", if cards.is_empty() { "void" } else { &list });
            // Of two values for a variable, the later holds.
            let variables = member(container, "Env", json!([])).as_array_mut()?;
            variables.extend([visible, format!("CUDA_VISIBLE_DEVICES={list}")].map(Value::from));
        }
        let host = member(container, "HostConfig", json!({})).as_object_mut()?;
        if let Some(cards) = &self.cards {
            let requests = member(host, "DeviceRequests", json!([])).as_array_mut()?;
            let is_for_gpus = |request: &mut Value| {
                request.to_string().contains("gpu") || request["Driver"] == "nvidia"
            };
            let wanted = requests.extract_if(.., is_for_gpus).count() > 0 && !cards.is_empty();
            requests
                .extend(wanted.then(|| json!({ "DeviceIDs": cards, "Capabilities": [["gpu"]] })));
        }
        let is_rootless = info["SecurityOptions"].to_string().contains("rootless");
        if let Some(cgroup) =
            self.cgroup.as_ref().filter(|_| info["CgroupDriver"] == "cgroupfs" && !is_rootless)
        {
            host.insert("CgroupParent".into(), json!(cgroup));
        } else if let Some(most) = self.memory_bytes.filter(|_| info["MemoryLimit"] == true) {
            // With systemd's driver a container can only go into a slice, so it gets a limit of its own.
            let bytes = host
                .get("Memory")
                .and_then(Value::as_u64)
                .filter(|own| (1..most).contains(own))
                .unwrap_or(most);
            host.extend(["Memory", "MemorySwap"].map(|key| (key.into(), bytes.into())));
        }
        let has_quota = ["NanoCpus", "CpuQuota", "CpuPeriod"]
            .iter()
            .any(|key| host.get(*key).and_then(Value::as_u64) > Some(0));
        if let Some(present) =
            info["NCPU"].as_u64().filter(|_| !has_quota && info["CpuCfsQuota"] == true)
        {
            host.insert("NanoCpus".into(), (present.min(self.cpus.into()) * 1_000_000_000).into());
        }
        Some(())
    }
}

fn member<'a>(
    object: &'a mut serde_json::Map<String, Value>,
    key: &str,
    empty: Value,
) -> &'a mut Value {
    let value = object.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    value
}

fn take_header(head: &mut Vec<String>, name: &str) -> Option<String> {
    let is_it = |line: &mut String| {
        line.split_once(':').is_some_and(|(key, _)| key.eq_ignore_ascii_case(name))
    };
    let line = head.extract_if(.., is_it).last()?;
    Some(line.split_once(':')?.1.trim().into())
}

fn pass(mut from: impl Read, mut to: &UnixStream) {
    let _ = io::copy(&mut from, &mut to);
    let _ = to.shutdown(Shutdown::Write);
}

/// Under HTTP/1.0 the body of the answer is simply all that follows its head.
fn ask(daemon: &Path, request: &str) -> io::Result<Value> {
    let mut socket = UnixStream::connect(daemon)?;
    socket.set_read_timeout(Some(ANSWER_TIME))?;
    write!(socket, "{request} HTTP/1.0\r\nHost: docker\r\n\r\n")?;
    let answer = io::read_to_string(socket.take(BODY_BYTES))?;
    Ok(answer
        .split_once("\r\n\r\n")
        .and_then(|(_, body)| serde_json::from_str(body).ok())
        .unwrap_or_default())
}

pub(crate) fn is_own_file(name: &OsStr) -> bool {
    name == SOCKET || name == WAS_USED
}

pub(crate) fn was_used(cell: &Cell) -> bool {
    cell.temporary.join(WAS_USED).symlink_metadata().is_ok()
}

/// Through the daemon, or it would restart those that asked for that.
pub(crate) fn stop_containers(daemon: &Path, mark: &str) -> io::Result<()> {
    let filter = format!("%7B%22label%22:%5B%22{LABEL}={mark}%22%5D%7D");
    let containers = ask(daemon, &format!("GET /containers/json?filters={filter}"))?;
    let mut ids = containers
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|container| container["Id"].as_str());
    ids.try_for_each(|id| ask(daemon, &format!("POST /containers/{id}/stop?t=0")).map(drop))
}

#[test]
fn a_container_gets_only_the_jobs_cards_and_under_systemd_a_limit_of_its_own() {
    let (daemon, folder, mark) = Default::default();
    let cards = Some(vec!["GPU-1".into()]);
    let relay = Relay {
        daemon,
        folder,
        mark,
        cgroup: Some("/job".into()),
        cpus: 2,
        memory_bytes: Some(64),
        cards,
    };
    let all = json!([{ "Count": -1, "Capabilities": [["gpu"]] }]);
    let mut container =
        json!({ "Env": null, "HostConfig": { "Memory": 99, "DeviceRequests": all } });
    let info =
        json!({ "CgroupDriver": "systemd", "MemoryLimit": true, "CpuCfsQuota": true, "NCPU": 8 });
    relay.confine(&mut container, &info).unwrap();
    let own = json!([{ "DeviceIDs": ["GPU-1"], "Capabilities": [["gpu"]] }]);
    let host =
        json!({ "Memory": 64, "MemorySwap": 64, "NanoCpus": 2_000_000_000, "DeviceRequests": own });
    assert_eq!(
        (&container["HostConfig"], &container["Env"][0]),
        (&host, &json!("NVIDIA_VISIBLE_DEVICES=GPU-1"))
    );
}

//! Forwarded ports, and ssh into a job.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};

use crate::lab::{GATE, Lab};
use crate::run::{Run, finish, must_skip};
use crate::users::{OTHER, OWNER, by};

/// With the address that it listens on.
fn forward(lab: &Lab, mut command: Command) -> (Child, String) {
    let log = File::create(lab.path("forward")).unwrap();
    let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    crate::run::until("the ssh line", || lab.read("forward").contains("and open"));
    let said = lab.read("forward");
    let line = said.lines().find_map(|line| line.strip_prefix("  ssh -N -L ")).unwrap();
    (child, line.split_once(':').unwrap().1.split(' ').next().unwrap().into())
}

/// One request on a connection that stays open. Returns the body.
fn get(connection: &TcpStream, path: &str) -> String {
    write!(&*connection, "GET {path}?token=secret HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").unwrap();
    let mut answer = BufReader::new(connection);
    let head: Vec<_> =
        (&mut answer).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
    std::io::read_to_string(answer.take(length.parse().unwrap())).unwrap()
}

#[test]
fn one_connection_to_jupyter_outlives_the_leader_and_the_daemons() {
    if must_skip("the test of Jupyter", &["jupyter-server"]) {
        return;
    }
    let lab = Lab::of(3);
    let leader = lab.leader(1);
    let [desk, far] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    let text: String = (0..400_000).map(|n| format!("{n}\n")).collect();
    lab.write("data.txt", &text);
    let server =
        "HOME=$TMPDIR JUPYTER_TOKEN=secret exec jupyter-server --allow-root --ip 127.0.0.1";
    let job = lab.submit(desk, &format!("--on n{far}"), server);
    let (forwarder, address) = forward(&lab, lab.rota(desk, &format!("forward {job}")));
    let connection = TcpStream::connect(&address).unwrap();
    assert!(get(&connection, "/api/status").contains("\"kernels\": 0"));
    for node in [leader, far, desk] {
        lab.end(node, Signal::SIGKILL);
        if node == leader {
            assert!(get(&connection, "/files/data.txt") == text);
        }
        lab.start(node, "");
        assert!(get(&connection, "/files/data.txt") == text);
    }
    assert!(get(&TcpStream::connect(&address).unwrap(), "/api/contents").contains("data.txt"));
    lab.rota(desk, &format!("cancel {job}")).ok();
    assert_eq!(finish(forwarder).code, 0);
}

#[test]
fn only_its_owner_gets_into_a_job_or_through_its_port() {
    if must_skip("the test of who may enter a job", &["root", "/usr/bin/python3"]) {
        return;
    }
    let lab = Lab::of(1);
    lab.share_binary();
    let job =
        by(OWNER, lab.rota(1, "submit -- /usr/bin/python3 -m http.server --bind 127.0.0.1 0")).ok();
    let (forwarder, address) = forward(&lab, by(OWNER, lab.rota(1, &format!("forward {job}"))));
    let fetch = |user| {
        let mut python = by(user, Command::new("/usr/bin/python3"));
        python.args(["-c", "import sys, http.client as h; c = h.HTTPConnection(sys.argv[1]); c.request('GET', '/'); c.getresponse()", &address]);
        python.outcome().code
    };
    assert_eq!([OWNER, OTHER, "root"].map(fetch), [0, 1, 1]);

    std::fs::create_dir(lab.path(".ssh")).unwrap();
    lab.write(".ssh/key.pub", "");
    for (user, command) in [(OTHER, "forward 1"), (OTHER, "proxy 1"), ("root", "attach 1 -- true")]
    {
        by(user, lab.rota(1, command)).env("HOME", lab.path("")).fails(2, "only its owner");
    }
    assert_eq!(
        by(OWNER, lab.rota(1, "attach 1 --pty -- sh -c 'id -un > /dev/stdout'")).ok(),
        OWNER
    );
    lab.rota(1, "cancel 1").ok();
    finish(forwarder);
}

#[test]
fn ssh_and_scp_land_inside_the_job() {
    if must_skip("the test of ssh", &["ssh", "/usr/sbin/sshd"]) {
        return;
    }
    let lab = Lab::of(2);
    let job = lab.submit(1, "--on n2 --name dev", &format!("cat /proc/self/cgroup > own; {GATE}"));
    let shell = |text: &str| {
        let mut command = Command::new("sh");
        command.args(["-ec", &lab.with_rota(text)]).current_dir(lab.path(""));
        command.env("HOME", lab.path("")).env("ROTA_DIR", lab.dir(1)).ok()
    };
    let user = User::from_uid(Uid::effective()).unwrap().unwrap().name;
    lab.write("config", format!(
        "Host rota-*\nUser {user}\nProxyCommand rota proxy %h\nIdentityFile .ssh/key\nBatchMode yes\n\
         StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n"
    ));
    shell("mkdir .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/key");
    let inside =
        shell("ssh -F config rota-dev 'cat /proc/self/cgroup; echo $ROTA_NODE $ROTA_JOB_ID'");
    assert_eq!(inside, format!("{}n2 {job}", lab.read("own")));
    shell(&format!("seq 500000 > here; scp -F config here rota-{job}:$PWD/there; cmp here there"));
    // VS Code reaches its server through a forwarded port or socket, and opens terminals.
    assert!(shell("ssh -F config -tt rota-dev tty").starts_with("/dev/pts/"));
}

//! One client's excess is its own problem.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_model::limits;

use crate::lab::Lab;
use crate::run::{Run, must_skip, until};

#[test]
fn input_past_a_limit_is_refused() {
    let lab = Lab::of(1);
    lab.write("job.sh", "#".repeat(limits::SCRIPT_BYTES + 1));
    lab.rota(1, "submit job.sh").fails(2, "larger than 4 MiB");
    lab.rota(1, "submit --array 0-10000000 -- true").fails(2, "submit it in pieces");
    lab.rota(1, "policy apply /dev/zero").fails(2, "256 KiB");
    let mut socket = UnixStream::connect(lab.dir(1).join("rota.sock")).unwrap();
    socket.write_all(&[1, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff]).unwrap();
    assert_eq!(std::io::read_to_string(socket).unwrap(), "");
    assert_eq!(lab.submit(1, "--hold --array 1-10000000", "true"), "1");
}

#[test]
fn a_client_that_stops_reading_stalls_only_its_own_job() {
    let lab = Lab::of(3);
    let flood = "-- sh -c 'echo >> started; exec head -c 50M /dev/zero'";
    let job = lab.rota(1, &format!("submit --wait {flood}")).ok();
    let stuck = [format!("run {flood}"), format!("logs {job}")]
        .map(|command| lab.rota(2, &command).stdout(Stdio::piped()).spawn().unwrap());
    lab.await_lines("started", 2);
    (1..=3).for_each(|node| assert_eq!(lab.rota(node, "run -- echo hello").ok(), "hello"));
    for client in stuck {
        assert_eq!(client.wait_with_output().unwrap().stdout.len(), 50 << 20);
    }
}

#[test]
fn one_users_flood_of_connections_shuts_out_only_that_user() {
    if must_skip("the test of a flood", &["root"]) {
        return;
    }
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let lab = Lab::of(1);
    lab.share_binary();
    let connect = |_| {
        let mut socket = UnixStream::connect(lab.dir(1).join("rota.sock")).unwrap();
        // The version, then the start of a request of 16 MiB that never comes.
        let _ = socket.write_all(&[1, 0, 0, 0, 1, 0, 0, 0, 1]);
        socket
    };
    let flood: Vec<_> = (0..limits::CONNECTIONS_PER_USER + 1).map(connect).collect();
    lab.rota(1, "status").fails(3, "1024 connections of yours");
    assert_eq!(lab.rota(1, "run -- echo hello").uid(65534).ok(), "hello");
    drop(flood);
    until("room for a connection", || lab.rota(1, "status").outcome().code == 0);
}

//! Containers stay inside their job and end with it.

use std::fs::{self, File};
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::Lab;
use crate::run::{Run, must_skip, until};
use crate::users::{OWNER, by};

/// A box, and a root file system of BusyBox at `image`.
fn lab() -> Lab {
    let lab = Lab::of(1);
    lab.share_binary();
    lab.policy("kill_grace = '1s'");
    let script = "mkdir -p image/bin image/etc image/proc image/sys image/dev image/tmp image/var/tmp own; cp /bin/busybox image/bin; \
                  for tool in sh sleep dd cat; do ln -s busybox image/bin/$tool; done; chown -R daemon: image own";
    Command::new("sh").args(["-ec", script]).current_dir(lab.path("")).ok();
    lab
}

/// The processes that have this word in their command line, and are BusyBox's `sleep`.
fn sleepers(word: &str) -> Vec<i32> {
    let all = procfs::process::all_processes().unwrap().flatten();
    all.filter(|process| process.cmdline().is_ok_and(|words| words == ["sleep", word]))
        .map(|process| process.pid)
        .collect()
}

/// `start` runs its arguments in a container that it leaves running, and `run` in one that it waits for.
fn check(lab: &Lab, submit: impl Fn(&str, &str) -> String, start: &str, run: &str) {
    let seconds = format!("9{}{}", std::process::id(), lab.pid(1));
    let job =
        submit("", &format!("{start} sh -c 'trap \"\" TERM; exec sleep {seconds}'; sleep 600"));
    until("the container to start", || {
        assert!(lab.job(1, &job)["ended_at"].is_null(), "{}", lab.read(&format!("rota-{job}.out")));
        !sleepers(&seconds).is_empty()
    });
    let groups = fs::read_to_string(format!("/proc/{}/cgroup", sleepers(&seconds)[0])).unwrap();
    assert!(groups.contains(&format!("{}/grant-", lab.cgroup_name(1))), "{groups}");
    lab.rota(1, &format!("cancel {job}")).ok();
    assert_eq!(lab.ended(1, &job)["state"], "cancelled");
    assert_eq!(sleepers(&seconds), [0; 0]);

    let greedy =
        submit("--mem 200M", &format!("{run} dd if=/dev/zero of=/dev/null bs=600M count=1"));
    assert_eq!(
        lab.ended(1, &greedy)["exit_code"],
        137,
        "{}",
        lab.read(&format!("rota-{greedy}.out"))
    );
}

fn as_user(lab: &Lab) -> impl Fn(&str, &str) -> String {
    |options, text| {
        by(OWNER, lab.rota(1, &format!("submit {options} -- sh -ec")))
            .arg(text)
            .env("HOME", lab.path("own"))
            .ok()
    }
}

#[test]
fn apptainer() {
    if must_skip("the test of Apptainer", &["root", "apptainer", "busybox"]) {
        return;
    }
    let (lab, run) = (lab(), "apptainer exec --no-mount home,cwd,bind-paths image");
    check(&lab, as_user(&lab), &format!("setsid -f {run}"), run);
}

#[test]
fn podman() {
    if must_skip("the test of Podman", &["root", "podman", "runc", "busybox"]) {
        return;
    }
    let lab = lab();
    let run = |options| {
        format!(
            "podman --runtime runc --storage-driver vfs run {options} --network none --rootfs $PWD/image"
        )
    };
    check(&lab, as_user(&lab), &run("--detach"), &run(""));
}

/// A daemon of the test's own.
struct Docker(Child);

impl Drop for Docker {
    fn drop(&mut self) {
        kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGTERM).unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn docker() {
    if must_skip("the test of Docker", &["root", "dockerd", "busybox"]) {
        return;
    }
    let lab = lab();
    let host = format!("unix://{}", lab.path("docker.sock").display());
    let script = "mount -t tmpfs none /run; echo {} > docker.json; exec dockerd --config-file docker.json --data-root $PWD/docker -H $0 \
                  --iptables=false --bridge=none --storage-driver vfs --exec-opt native.cgroupdriver=cgroupfs";
    let mut daemon = Command::new("unshare");
    daemon.args(["--net", "--mount", "sh", "-ec", script, &host]).current_dir(lab.path(""));
    let _daemon =
        Docker(daemon.stderr(File::create(lab.path("docker.log")).unwrap()).spawn().unwrap());
    let shell = |text| {
        Command::new("sh")
            .args(["-c", text])
            .env("DOCKER_HOST", &host)
            .current_dir(lab.path(""))
            .outcome()
    };
    until("Docker to start", || shell("docker info").code == 0);
    assert_eq!(shell("tar -C image -c . | docker import - box").code, 0);

    let submit = |options: &str, text: &str| {
        lab.rota(1, &format!("submit {options} -- sh -ec")).arg(text).env("DOCKER_HOST", &host).ok()
    };
    check(
        &lab,
        submit,
        "docker run --detach --restart always --network none box",
        "docker run --network none box",
    );
    assert_eq!(shell("docker ps --quiet").stdout, "");
    let job = submit("--wait", "echo through | docker run -i --network none box cat");
    assert!(lab.read(&format!("rota-{job}.out")).ends_with("through\n"));
}

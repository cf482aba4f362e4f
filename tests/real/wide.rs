//! Jobs on several boxes: steps, MPI, and what happens when a part fails.

use std::collections::BTreeSet;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::hardware::NEEDS;
use crate::lab::{GATE, Lab};
use crate::run::{Run, finish, is_alive, must_skip, until};

pub const SUM_OF_RANKS: &str = r#"
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#if defined MPICH && MPICH_NUMVERSION < 40200000
/* These can deadlock in MPI_Finalize over TCP, under any launcher, when one rank still disconnects
   while another waits at the last barrier. */
void *ucp_disconnect_nb(void *endpoint) { return NULL; }
#endif
int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1 && rank == 5) abort();
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%s %d\n", getenv("ROTA_NODE"), sum);
    return MPI_Finalize();
}
"#;

fn run(lab: &Lab, options: &str, text: &str) -> Command {
    let mut command = lab.rota(1, &format!("run {options} -- sh -c"));
    command.arg(lab.with_rota(text));
    command
}

pub fn sorted(output: &str) -> Vec<&str> {
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_step_has_its_ranks_its_boxes_and_the_scripts_variables() {
    let lab = Lab::of(3);
    let rank = "echo $ROTA_NODE $ROTA_RANK/$ROTA_RANKS $LOCAL_RANK $OMP_NUM_THREADS $own $(cat)";
    let script =
        format!("echo $ROTA_NODES; echo in | own=x rota step -l --per-node 2 sh -c '{rank}'");
    let output = run(&lab, "--nodes 3 --cpus 2", &script).ok();
    let (nodes, ranks) = output.split_once('\n').unwrap();
    let nodes: Vec<_> = nodes.split(',').collect();
    let line = |n: usize| {
        format!("{n}: {} {n}/6 {} 1 x{}", nodes[n / 2], n % 2, if n == 0 { " in" } else { "" })
    };
    assert_eq!(sorted(ranks), (0..6).map(line).collect::<Vec<_>>());
    lab.rota(1, "step true").env_remove("ROTA_JOB_ID").fails(2, "only inside a job");
}

#[test]
fn a_failed_rank_ends_the_others_and_the_job() {
    let lab = Lab::of(3);
    let rank = format!(
        "trap '' TERM; echo $$ >> pids; [ $ROTA_RANK = 1 ] || exec sleep 600; {GATE}; exit 7"
    );
    lab.write("rank", rank);
    let mut job = run(&lab, "--nodes 3", "rota step sh rank");
    let job = job.stderr(std::process::Stdio::piped()).spawn().unwrap();
    let pids = lab.await_lines("pids", 3);
    lab.open_gate();
    let outcome = finish(job);
    assert!(outcome.code == 7 && outcome.stderr.contains("rank 1 on n"), "{outcome:?}");
    assert!(!pids.iter().any(|pid| is_alive(pid.parse().unwrap())));
}

#[test]
fn a_step_outlives_a_daemon_and_a_lost_box_ends_the_attempt_everywhere() {
    let lab = Lab::of(4);
    lab.policy("node_lease = '4s'");
    let rank = "echo $$ $ROTA_NODE >> pids; [ $ROTA_ATTEMPT = 2 ] && exit; until [ -e gate ]; do sleep 0.02; done; echo >> alive; exec sleep 600";
    lab.write("rank", rank);
    let job = lab.submit(1, "--nodes 3", &lab.with_rota("rota step sh rank"));
    let ranks = lab.await_lines("pids", 3);
    let first = crate::lab::number(&lab.job(1, &job)["node"]);
    let parts = ranks.iter().map(|line| line.split_once(" n").unwrap());
    let (pids, nodes): (Vec<i32>, Vec<u8>) =
        parts.map(|(pid, node)| (pid.parse::<i32>().unwrap(), node.parse::<u8>().unwrap())).unzip();
    let lost = *nodes.iter().find(|node| **node != first).unwrap();
    lab.kill(lost);
    lab.start(lost, "");
    lab.open_gate();
    lab.await_lines("alive", 3);

    lab.end(lost, Signal::SIGKILL);
    let end = lab.ended(first, &job);
    assert_eq!((&end["state"], &end["attempts"]), (&"completed".into(), &2.into()));
    let states = pids.iter().zip(&nodes).map(|(pid, node)| (is_alive(*pid), *node == lost));
    assert!(
        states.into_iter().all(|(is_alive, is_lost)| is_alive == is_lost),
        "only the frozen rank is left"
    );
    lab.start(lost, "");
    until("the frozen rank to be killed", || !pids.iter().any(|pid| is_alive(*pid)));
}

#[test]
fn jobs_on_one_box_get_ports_of_their_own_that_their_other_boxes_reach() {
    if must_skip("the test of MASTER_PORT", &["python3"]) {
        return;
    }
    let lab = Lab::of(2);
    lab.write(
        "meet.py",
        "
import os, socket, time
place = os.environ['MASTER_ADDR'], int(os.environ['MASTER_PORT'])
if os.environ['RANK'] == '0':
    server = socket.create_server(place)
    server.accept()
    print(place[1], file=open('ports', 'a'), flush=True)
    while not os.path.exists('gate'): time.sleep(0.02)
else:
    while socket.socket().connect_ex(place): time.sleep(0.02)
",
    );
    let jobs =
        [(); 2].map(|()| lab.submit(1, "--nodes 2", &lab.with_rota("rota step python3 meet.py")));
    assert_eq!(BTreeSet::from_iter(lab.await_lines("ports", 2)).len(), 2);
    lab.open_gate();
    lab.rota(1, &format!("wait {}", jobs.join(" "))).ok();
}

fn mpi(flavor: &str) {
    let (compiler, mpirun) = (format!("mpicc.{flavor}"), format!("mpirun.{flavor}"));
    if must_skip("the test of MPI", &[&compiler, &mpirun]) {
        return;
    }
    mpi_on(&Lab::of(3), &compiler, &mpirun);
    if !must_skip("the test of MPI across networks", NEEDS) {
        let lab = Lab::of_boxes(3);
        // As Docker leaves one, with the same address on every box.
        let bridge = "ip link add a0 type veth peer name a1; ip address add 172.17.0.1/16 dev a0; ip link set a0 up; ip link set a1 up";
        (1..=3).for_each(|node| lab.hardware.as_ref().unwrap().shell(node, bridge));
        mpi_on(&lab, &compiler, &mpirun);
    }
}

fn mpi_on(lab: &Lab, compiler: &str, mpirun: &str) {
    lab.write("sum.c", SUM_OF_RANKS);
    Command::new(compiler).args(["sum.c", "-o", "sum"]).current_dir(lab.path("")).ok();
    let job = |arguments| {
        let mut job =
            run(lab, "--nodes 3 --cpus 2 --time 50s", &format!("{mpirun} ./sum {arguments}"));
        job.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        job
    };
    assert_eq!(sorted(&job("").ok()), ["n1 15", "n1 15", "n2 15", "n2 15", "n3 15", "n3 15"]);
    job("abort").outcome();
    assert_eq!(lab.job(1, "2")["state"], "failed");
}

#[test]
fn open_mpi() {
    mpi("openmpi");
}

#[test]
fn mpich() {
    mpi("mpich");
}

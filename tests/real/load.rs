//! Resources that are measured.

use crate::lab::{GATE, Lab};
use crate::run::{Run, until};

#[test]
fn four_jobs_whose_disk_load_begins_late_do_not_share_a_box() {
    let lab = Lab::empty();
    lab.start(1, "--cpus 4");
    lab.start(2, &format!("--cpus 4 --join {}", lab.rota(1, "invite").ok()));
    // The nodes share one real disk, so a site's probe stands in for each box's own.
    let probe = format!(
        "['sh', '-c', 'echo $(($(ls $0 | grep -c data-$ROTA_NODE) * 45))', {:?}]",
        lab.path("")
    );
    lab.example("disk-load", &[("\"disk-busy\"", &probe), ("\"10m\"", "'1m'")]);

    let write =
        "dd if=/dev/zero of=data-$ROTA_NODE-$ROTA_TASK_ID bs=1M count=1 conv=fsync 2>/dev/null";
    let text = format!(
        "echo $ROTA_NODE >> started; until [ -e late ]; do sleep 0.02; done; {write}; {GATE}"
    );
    let job = lab.submit(1, "--array 1-5 --resource io:45", &text);
    let mut boxes = lab.await_lines("started", 4);
    boxes.sort();
    assert_eq!(boxes, ["n1", "n1", "n2", "n2"]);
    lab.await_why(&job, "where 0 is measured");

    lab.write("late", "");
    lab.await_why(&job, "where 90 is measured");
    lab.example("disk-load", &[("\"disk-busy\"", &probe), ("\"10m\"", "'1s'")]);
    lab.await_why(&job, "where 90 is measured, 0 more is expected");
    assert_eq!(lab.await_lines("started", 4).len(), 4);
    std::fs::remove_file(
        lab.path(&format!("data-{}-1", lab.job(1, &format!("{job}_1"))["node"].as_str().unwrap())),
    )
    .unwrap();
    lab.await_lines("started", 5);
}

#[test]
fn the_boxs_own_gauges_see_a_real_job() {
    let lab = Lab::of(1);
    lab.policy("[resources]\ncpu = { per_node = 100, probe = 'cpu-busy' }\nio = { per_node = 100, probe = 'disk-busy' }");
    lab.submit(1, "", "for _ in $(seq $(nproc --all)); do while :; do :; done & done; wait");
    until("a reading of each", || {
        let loads = lab.node(1, 1)["loads"].take();
        loads["cpu"].as_u64() > Some(0) && loads["io"].is_u64()
    });
}

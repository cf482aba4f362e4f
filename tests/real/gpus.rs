//! GPUs, with a stand-in for the driver's library.

use std::fs;
use std::process::Command;

use crate::lab::{GATE, Lab, wrap};
use crate::run::{Run, must_skip, until};

const CARDS: &str = "NVIDIA A100-SXM4-40GB;40960\nNVIDIA GeForce RTX 4090;24564\nNVIDIA T4;15360\n";

/// `rota up` for a box with these cards.
fn up(lab: &Lab, cards: &str) -> Command {
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=cdylib", "tests/nvml/lib.rs", "-o"]);
    rustc.arg(lab.path("libnvidia-ml.so.1")).ok();
    set_cards(lab, cards);
    let mut up = lab.up(1, "--cpus 12");
    up.env("LD_LIBRARY_PATH", lab.path("")).env("CARDS", lab.path("cards"));
    up
}

fn set_cards(lab: &Lab, cards: &str) {
    lab.write("cards.new", cards);
    fs::rename(lab.path("cards.new"), lab.path("cards")).unwrap();
}

fn lab(cards: &str) -> Lab {
    let lab = Lab::empty();
    lab.start_with(1, &mut up(&lab, cards));
    lab.await_health(1);
    lab
}

#[test]
fn each_job_is_told_its_own_cards_by_model_by_memory_or_as_a_share() {
    let lab = lab(CARDS);
    lab.rota(1, "submit --gpus h100:1 -- true").fails(2, "1 of NVIDIA GeForce RTX 4090 with 24.0G");
    let say = format!("echo \"$ROTA_CPUS [$CUDA_VISIBLE_DEVICES]\" >> told; {GATE}");
    for (count, options) in
        (1..).zip(["--gpu-mem 24G", "--gpus a100:1 -c1", "--gpu-share 7G", "--gpu-share 7G", ""])
    {
        lab.submit(1, options, &say);
        lab.await_lines("told", count);
    }
    assert_eq!(
        lab.await_lines("told", 5),
        ["4 [GPU-1]", "1 [GPU-0]", "1 [GPU-2]", "1 [GPU-2]", "1 []"]
    );
    let third = lab.submit(1, "--gpu-share 7G", "true");
    assert!(lab.rota(1, &format!("why {third}")).ok().contains("too few of the GPUs"));
    lab.open_gate();
    lab.rota(1, &format!("wait {third}")).ok();
}

#[test]
fn a_card_in_use_outside_is_withheld_but_not_for_a_display_or_a_job() {
    let me = std::process::id();
    let lab = lab(&format!("A;1024;{me};\nB;1024;{me};{me}"));
    let status = lab.rota(1, "status").ok();
    assert!(
        status.contains("in use outside rota, by") && status.contains(&format!("process {me}")),
        "{status}"
    );
    lab.submit(1, "--gpu-share 1M", &format!("echo $$ $CUDA_VISIBLE_DEVICES > told; {GATE}"));
    let told = lab.await_lines("told", 1).remove(0);
    let (pid, card) = told.split_once(' ').unwrap();
    assert_eq!(card, "GPU-1");

    let waiting = lab.submit(1, "--gpus a:1", "true");
    assert!(lab.rota(1, &format!("why {waiting}")).ok().contains("in use outside rota"));
    set_cards(&lab, &format!("A;1024;;\nB;1024;{pid};"));
    lab.rota(1, &format!("wait {waiting}")).ok();
    assert!(lab.node(1, 1)["cards"][1]["withheld"].is_null());
}

#[test]
fn a_broken_driver_withdraws_the_cards_and_keeps_the_cpus() {
    let lab = lab(CARDS);
    fs::remove_file(lab.path("cards")).unwrap();
    until("the cards to be withdrawn", || lab.rota(1, "status").ok().contains("its driver fails"));
    let job = lab.submit(1, "--gpus 1", "true");
    lab.rota(1, "run --cpus 12 -- true").ok();
    assert_eq!(lab.job(1, &job)["state"], "pending");
    set_cards(&lab, CARDS);
    lab.rota(1, &format!("wait {job}")).ok();
}

#[test]
fn a_job_cannot_open_the_cards_of_others() {
    if must_skip("the test of hidden cards", &["root"]) {
        return;
    }
    let lab = Lab::empty();
    // The box has a /dev of its own, in which each card gives zeros.
    let script = "mount -t tmpfs none /dev; mknod /dev/null c 1 3; for n in 0 1 2; do mknod /dev/nvidia$n c 1 5; done; exec \"$@\"";
    let mut boot = Command::new("unshare");
    boot.args(["--mount", "sh", "-ec", script, "sh"]);
    lab.start_with(1, &mut wrap(boot, &up(&lab, CARDS)));
    lab.await_health(1);
    let look = "sh -c 'for n in 0 1 2; do head -c1 /dev/nvidia$n | wc -c; done'";
    assert_eq!(lab.rota(1, &format!("run --gpus 4090:1 -- {look}")).ok(), "0\n1\n0");
    assert_eq!(lab.rota(1, &format!("run -- {look}")).ok(), "0\n0\n0");
}

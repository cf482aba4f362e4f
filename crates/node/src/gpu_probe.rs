//! The process that loads NVIDIA's library, which can hang or crash when the driver breaks.

use std::io::{self, Write};
use std::time::Duration;

use nix::unistd::{Uid, User};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use procfs::process::Process;
use rota_format::frame;
use rota_model::Card;

use crate::gpus::GpuReport;

/// A program that runs a node must call `run_gpu_probe` when this is its first argument.
pub const GPU_PROBE_ARGUMENT: &str = "gpu-probe";
const PERIOD: Duration = Duration::from_secs(1);

/// Reports on standard output until the driver fails or the daemon is gone.
pub fn run_gpu_probe() -> io::Result<()> {
    let mut out = io::stdout();
    let mut tell = |report: &GpuReport| out.write_all(&frame(report)).and_then(|()| out.flush());
    let nvml = match Nvml::init() {
        Ok(nvml) => nvml,
        Err(NvmlError::LibloadingError(_)) => return tell(&GpuReport::NoDriver),
        Err(error) => return tell(&GpuReport::Broken(error.to_string())),
    };
    loop {
        match nvml.device_count() {
            Ok(count) => {
                let cards = (0..count).flat_map(|index| look_at(&nvml.device_by_index(index)?));
                tell(&GpuReport::Cards(cards.collect()))?;
            }
            Err(error) => return tell(&GpuReport::Broken(error.to_string())),
        }
        std::thread::sleep(PERIOD);
    }
}

fn look_at(device: &Device<'_>) -> Result<(Card, Option<String>), NvmlError> {
    let card = Card {
        uuid: device.uuid()?,
        model: device.name()?,
        // A card that shares the box's memory does not say.
        memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
        minor: device.minor_number().ok(),
    };
    // A desktop, and a browser that also computes, are in both lists.
    let drawing = device.running_graphics_processes().unwrap_or_default();
    let computing = match device.running_compute_processes() {
        Err(
            NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FailedToLoadSymbol(_),
        ) => Vec::new(),
        listed => listed?,
    };
    let computing = computing.into_iter().map(|it| it.pid);
    let mut strangers =
        computing.filter(|pid| drawing.iter().all(|it| it.pid != *pid) && !is_of_a_job(*pid));
    Ok((card, strangers.next().map(describe)))
}

fn is_of_a_job(pid: u32) -> bool {
    let stat = |pid| Process::new(pid).and_then(|process| process.stat()).ok();
    let mut line = std::iter::successors(stat(pid.cast_signed()), |child| stat(child.ppid));
    let groups = Process::new(pid.cast_signed()).and_then(|process| process.cgroups());
    line.any(|stat| stat.comm == "rota-keeper")
        || groups
            .is_ok_and(|groups| groups.into_iter().any(|group| group.pathname.contains("/grant-")))
}

fn describe(pid: u32) -> String {
    let known = || {
        let process = Process::new(pid.cast_signed()).ok()?;
        let uid = Uid::from_raw(process.uid().ok()?);
        let user =
            User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
        Some(format!("{user} (process {pid}, {})", process.stat().ok()?.comm))
    };
    known().unwrap_or_else(|| format!("process {pid}"))
}

//! A stand-in for NVIDIA's management library, with the functions that rota calls.
//!
//! The file that `CARDS` names has a line for each card: its model, its MiB, and the processes that
//! compute and that draw on it, as in `Test A1;8192;77 78;78`. Without the file the driver is broken.
#![expect(unsafe_code, clippy::missing_safety_doc)]

use std::ffi::c_void;

const SUCCESS: u32 = 0;
const INSUFFICIENT_SIZE: u32 = 7;
const DRIVER_NOT_LOADED: u32 = 9;
const GPU_IS_LOST: u32 = 15;

type Device = *const c_void;

#[repr(C)]
pub struct Memory {
    version: u32,
    total: u64,
    rest: [u64; 3],
}

#[repr(C)]
pub struct Process {
    pid: u32,
    rest: [u64; 2],
}

fn cards() -> Option<Vec<String>> {
    let text = std::fs::read_to_string(std::env::var_os("CARDS")?).ok()?;
    Some(text.lines().map(String::from).collect())
}

/// A handle is the card's index plus one.
fn with_field(device: Device, field: usize, then: impl FnOnce(&str) -> u32) -> u32 {
    let line = cards().and_then(|cards| cards.into_iter().nth(device.addr() - 1));
    line.map_or(GPU_IS_LOST, |line| then(line.split(';').nth(field).unwrap_or_default()))
}

unsafe fn put_text(text: &str, buffer: *mut u8) -> u32 {
    // SAFETY: the caller's buffer is zeroed, and longer than any text of a test.
    unsafe { buffer.copy_from(text.as_ptr(), text.len()) };
    SUCCESS
}

unsafe fn put_processes(device: Device, field: usize, count: &mut u32, list: *mut Process) -> u32 {
    with_field(device, field, |pids| {
        let pids: Vec<u32> = pids.split_whitespace().flat_map(str::parse).collect();
        if (std::mem::replace(count, pids.len() as u32) as usize) < pids.len() {
            return INSUFFICIENT_SIZE;
        }
        for (at, pid) in pids.into_iter().enumerate() {
            // SAFETY: the caller has room for as many as it said.
            unsafe { list.add(at).write(Process { pid, rest: [0; 2] }) };
        }
        SUCCESS
    })
}

#[unsafe(export_name = "nvmlInit_v2")]
pub extern "C" fn init() -> u32 {
    cards().map_or(DRIVER_NOT_LOADED, |_| SUCCESS)
}

#[unsafe(export_name = "nvmlShutdown")]
pub extern "C" fn shutdown() -> u32 {
    SUCCESS
}

#[unsafe(export_name = "nvmlSystemGetDriverVersion")]
pub unsafe extern "C" fn driver_version(buffer: *mut u8, _: u32) -> u32 {
    // SAFETY: as the caller vouches.
    unsafe { put_text("570.1", buffer) }
}

#[unsafe(export_name = "nvmlDeviceGetCount_v2")]
pub extern "C" fn count(count: &mut u32) -> u32 {
    cards().map(|cards| *count = cards.len() as u32).map_or(DRIVER_NOT_LOADED, |()| SUCCESS)
}

#[unsafe(export_name = "nvmlDeviceGetHandleByIndex_v2")]
pub extern "C" fn handle(index: u32, device: &mut Device) -> u32 {
    *device = std::ptr::without_provenance(index as usize + 1);
    SUCCESS
}

#[unsafe(export_name = "nvmlDeviceGetUUID")]
pub unsafe extern "C" fn uuid(device: Device, buffer: *mut u8, _: u32) -> u32 {
    // SAFETY: as the caller vouches.
    unsafe { put_text(&format!("GPU-{}", device.addr() - 1), buffer) }
}

#[unsafe(export_name = "nvmlDeviceGetName")]
pub unsafe extern "C" fn name(device: Device, buffer: *mut u8, _: u32) -> u32 {
    // SAFETY: as the caller vouches.
    with_field(device, 0, |model| unsafe { put_text(model, buffer) })
}

#[unsafe(export_name = "nvmlDeviceGetMemoryInfo_v2")]
pub extern "C" fn memory(device: Device, memory: &mut Memory) -> u32 {
    with_field(device, 1, |mebibytes| {
        memory.total = mebibytes.parse::<u64>().unwrap_or(0) << 20;
        SUCCESS
    })
}

#[unsafe(export_name = "nvmlDeviceGetMinorNumber")]
pub extern "C" fn minor(device: Device, number: &mut u32) -> u32 {
    *number = device.addr() as u32 - 1;
    SUCCESS
}

#[unsafe(export_name = "nvmlDeviceGetComputeRunningProcesses_v3")]
pub unsafe extern "C" fn computing(device: Device, count: &mut u32, list: *mut Process) -> u32 {
    // SAFETY: as the caller vouches.
    unsafe { put_processes(device, 2, count, list) }
}

#[unsafe(export_name = "nvmlDeviceGetGraphicsRunningProcesses_v3")]
pub unsafe extern "C" fn drawing(device: Device, count: &mut u32, list: *mut Process) -> u32 {
    // SAFETY: as the caller vouches.
    unsafe { put_processes(device, 3, count, list) }
}

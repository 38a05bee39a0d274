//! The functions of a poll, answered from a snapshot.

use gpu_sampler_nvml_abi::*;

use super::{checked, export, put, put_bytes};
use crate::lists::List::{self, Compute, Graphics, Mps};
use crate::polls::Polls;
use crate::proxy::Proxy;
use crate::{Answer, lists};

/// Stores `needed` as the count, and fails if the caller's capacity was less.
///
/// # Safety
/// `count` is null or valid.
unsafe fn make_room<T>(
    polls: &mut Polls,
    count: *mut c_uint,
    out: *mut T,
    needed: usize,
) -> Answer<()> {
    // SAFETY: the caller's promise.
    let capacity = unsafe { checked(count)?.replace(needed as c_uint) };
    if needed > 0 && (out.is_null() || (capacity as usize) < needed) {
        polls.is_sizing = true;
        return Err(NVML_ERROR_INSUFFICIENT_SIZE);
    }
    Ok(())
}

/// # Safety
/// `count` is null or valid, and `out` is null or has room for that many records of `bytes`.
unsafe fn processes(
    proxy: &'static Proxy,
    device: nvmlDevice_t,
    (count, out): (*mut c_uint, *mut u8),
    list: List,
    bytes: usize,
) -> Answer<()> {
    let device = proxy.device(device)?;
    let mut polls = proxy.polls()?;
    // Slurm prints an error in the job's output, and would add up the value that means "unknown".
    let is_slurm = proxy.host.is_slurmstepd();
    if !is_slurm && !lists::gpu(&polls.snapshot, &device).is_some_and(|gpu| gpu.has_list) {
        return Err(NVML_ERROR_UNKNOWN);
    }
    let unknown = if is_slurm { 0 } else { u64::MAX };
    let mut listed = lists::entries(&polls.snapshot, &device);
    // Clients are in the compute list too, and a Slurm that learns to read both would add them up.
    listed.retain(|entry| list.has(entry) && !(list == Mps && is_slurm));
    // SAFETY: the caller's promise, and `make_room` has checked the capacity.
    unsafe {
        make_room(&mut polls, count, out, listed.len())?;
        listed.iter().enumerate().try_for_each(|(place, entry)| {
            // The pid and its padding, the memory, two instance ids that say "none", and 0.
            let memory = entry.memory_bytes.unwrap_or(unknown);
            let record = [u64::from(entry.pid), memory, u64::MAX, 0].map(u64::to_le_bytes);
            put_bytes(out.add(place * bytes), &record.as_flattened()[..bytes])
        })
    }
}

macro_rules! process_lists {
    ($($list:ident: $v1:ident $v2:ident $v3:ident;)*) => {$(
        export! {
            $v1(device: nvmlDevice_t, count: *mut c_uint, out: *mut u8) |proxy|
                processes(proxy, device, (count, out), $list, 16);
            $v2(device: nvmlDevice_t, count: *mut c_uint, out: *mut u8) |proxy|
                processes(proxy, device, (count, out), $list, 24);
            $v3(device: nvmlDevice_t, count: *mut c_uint, out: *mut u8) |proxy|
                processes(proxy, device, (count, out), $list, proxy.record_bytes);
        }
    )*};
}

process_lists! {
    Compute: nvmlDeviceGetComputeRunningProcesses
        nvmlDeviceGetComputeRunningProcesses_v2 nvmlDeviceGetComputeRunningProcesses_v3;
    Graphics: nvmlDeviceGetGraphicsRunningProcesses
        nvmlDeviceGetGraphicsRunningProcesses_v2 nvmlDeviceGetGraphicsRunningProcesses_v3;
    Mps: nvmlDeviceGetMPSComputeRunningProcesses
        nvmlDeviceGetMPSComputeRunningProcesses_v2 nvmlDeviceGetMPSComputeRunningProcesses_v3;
}

export! {
    nvmlDeviceGetCount_v2(out: *mut c_uint) also nvmlDeviceGetCount |proxy|
        put(out, proxy.count()?);
    nvmlDeviceGetHandleByIndex_v2(index: c_uint, out: *mut nvmlDevice_t)
        also nvmlDeviceGetHandleByIndex |proxy| put(out, proxy.gpu(index)?);
    nvmlDeviceGetIndex(device: nvmlDevice_t, out: *mut c_uint) |proxy| {
        let device = proxy.device(device)?;
        put(out, device.slice.unwrap_or(device.gpu).index)
    };

    nvmlDeviceGetProcessUtilization(
        device: nvmlDevice_t, out: *mut nvmlProcessUtilizationSample_t, count: *mut c_uint,
        since: c_ulonglong
    ) |proxy| {
        let (device, mut polls) = (proxy.device(device)?, proxy.polls()?);
        // Slurm has one cursor for all GPUs, so a later GPU's rows must be newer.
        let timeStamp = polls.microseconds + u64::from(device.gpu.index);
        let mut rows = lists::entries(&polls.snapshot, &device);
        // Slurm 23.02 skips the memory of a GPU without rows, so it gets those of idle pids too.
        if !proxy.host.is_slurmstepd() {
            rows.retain(|entry| entry.percents > Some([0; 4]) && timeStamp > since);
            // No rows would mean that the GPU was idle.
            if rows.is_empty() && !lists::gpu(&polls.snapshot, &device).is_some_and(|gpu| gpu.has_rows) {
                return Err(NVML_ERROR_NOT_SUPPORTED);
            }
        }
        make_room(&mut polls, count, out, rows.len())?;
        if rows.is_empty() && !out.is_null() {
            return Err(NVML_ERROR_NOT_FOUND);
        }
        rows.iter().enumerate().try_for_each(|(place, entry)| {
            let [smUtil, memUtil, encUtil, decUtil] = entry.percents.unwrap_or_default().map(u32::from);
            let pid = entry.pid;
            let row = nvmlProcessUtilizationSample_t { pid, timeStamp, smUtil, memUtil, encUtil, decUtil };
            put(out.add(place), row)
        })
    };
}

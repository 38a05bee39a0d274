//! The functions of a poll, answered from a snapshot.

use gpu_sampler_client::Gpu;
use gpu_sampler_nvml_abi::*;

use super::{checked, export, put, put_bytes};
use crate::Answer;
use crate::proxy::Proxy;
use crate::snapshot::List::{self, Compute, Graphics, Mps};

/// Stores `needed` as the count, and fails if the caller's capacity was less.
///
/// # Safety
/// `count` is null or valid.
unsafe fn make_room<T>(
    proxy: &Proxy,
    count: *mut c_uint,
    out: *mut T,
    needed: usize,
) -> Answer<()> {
    // SAFETY: the caller's promise.
    let capacity = unsafe { checked(count)?.replace(needed as c_uint) };
    if needed > 0 && (out.is_null() || (capacity as usize) < needed) {
        proxy.poller.hold();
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
    let mut listed = proxy.snapshot(false)?.list(&device, list);
    // Clients are in the compute list too, and a Slurm that learns to read both would add them up.
    listed.retain(|_| list != Mps || !proxy.host.is_slurmstepd);
    // SAFETY: the caller's promise, and `make_room` has checked the capacity.
    unsafe {
        make_room(proxy, count, out, listed.len())?;
        listed.iter().enumerate().try_for_each(|(place, (pid, memory))| {
            // The pid and its padding, the memory, two instance ids that say "none", and 0.
            let record = [u64::from(*pid), *memory, u64::MAX, 0].map(u64::to_le_bytes);
            put_bytes(out.add(place * bytes), &record.as_flattened()[..bytes])
        })
    }
}

fn meter<T>(proxy: &'static Proxy, device: nvmlDevice_t, read: fn(&Gpu) -> Option<T>) -> Answer<T> {
    let device = proxy.device(device)?;
    let snapshot = proxy.snapshot(true)?;
    snapshot
        .gpu(&device)
        .filter(|_| device.slice.is_none())
        .and_then(read)
        .ok_or(NVML_ERROR_NOT_SUPPORTED)
}

macro_rules! process_lists {
    ($($list:ident: $v1:ident $v2:ident $v3:ident;)*) => {$(
        export! {
            $v1(device: nvmlDevice_t, count: *mut c_uint, out: *mut u8) |proxy|
                processes(proxy, device, (count, out), $list, 16);
            $v2(device: nvmlDevice_t, count: *mut c_uint, out: *mut u8) |proxy|
                processes(proxy, device, (count, out), $list, 24);
            $v3(device: nvmlDevice_t, count: *mut c_uint, out: *mut u8) |proxy|
                processes(proxy, device, (count, out), $list, proxy.host.record_bytes);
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
        let (device, snapshot) = (proxy.device(device)?, proxy.snapshot(false)?);
        // Slurm has one cursor for all GPUs, so a later GPU's rows must be newer.
        let timeStamp = snapshot.microseconds + u64::from(device.gpu.index);
        let mut busy = snapshot.busy(&device);
        busy.retain(|_| timeStamp > since || proxy.host.is_slurmstepd);
        make_room(proxy, count, out, busy.len())?;
        if busy.is_empty() && !out.is_null() {
            return Err(NVML_ERROR_NOT_FOUND);
        }
        busy.iter().enumerate().try_for_each(|(place, &(pid, sm))| {
            let smUtil = sm.into();
            let row = nvmlProcessUtilizationSample_t { pid, timeStamp, smUtil, ..Default::default() };
            put(out.add(place), row)
        })
    };

    nvmlDeviceGetPowerUsage(device: nvmlDevice_t, out: *mut c_uint) |proxy|
        put(out, meter(proxy, device, |gpu| gpu.power_milliwatts)?);
    nvmlDeviceGetTotalEnergyConsumption(device: nvmlDevice_t, out: *mut c_ulonglong) |proxy|
        put(out, meter(proxy, device, |gpu| gpu.energy_millijoules)?);
}

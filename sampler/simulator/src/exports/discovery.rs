//! The functions with which Slurm and hwloc describe a node and set its clocks.
#![allow(non_snake_case)]

use gpu_sampler_nvml_abi::*;

use super::call::About::{Handle, System};
use super::call::{NO_OUT, call, list, text, value};
use super::functions::export;

/// Fastest first. A change of clocks is accepted, shows in the journal, and changes nothing.
const MEMORY_MHZ: [c_uint; 2] = [2619, 1593];
const GRAPHICS_MHZ: [c_uint; 4] = [1980, 1500, 1005, 345];

fn clock(kind: c_uint) -> c_uint {
    if kind == NVML_CLOCK_MEM { MEMORY_MHZ[0] } else { GRAPHICS_MHZ[0] }
}

/// # Safety
/// As for [`list`].
unsafe fn clocks(
    name: &str,
    device: nvmlDevice_t,
    count: *mut c_uint,
    out: *mut c_uint,
    all: &[c_uint],
) -> nvmlReturn_t {
    // SAFETY: the caller's promise, and the list is checked to fit.
    unsafe {
        list(name, device, (out.cast(), count, 4), |_, _, capacity, count| {
            *count = all.len() as c_uint;
            if capacity < all.len() {
                return Err(NVML_ERROR_INSUFFICIENT_SIZE);
            }
            out.copy_from(all.as_ptr(), all.len());
            Ok(())
        })
    }
}

macro_rules! clock_changes {
    ($($function:ident($($argument:ident),*);)*) => {
        export! {$(
            $function(device: nvmlDevice_t $(, $argument: c_uint)*) |name|
                call(name, Handle(device), NO_OUT, |_, device| device.map(drop));
        )*}
    };
}

clock_changes! {
    nvmlDeviceSetApplicationsClocks(_memory, _graphics);
    nvmlDeviceSetGpuLockedClocks(_least, _most);
    nvmlDeviceSetMemoryLockedClocks(_least, _most);
    nvmlDeviceResetApplicationsClocks();
    nvmlDeviceResetGpuLockedClocks();
    nvmlDeviceResetMemoryLockedClocks();
}

export! {
    nvmlSystemGetNVMLVersion(out: *mut c_char, length: c_uint) |name|
        text(name, System, (out, length), |scenario, _| Ok(format!("12.{}", scenario.driver)));
    nvmlDeviceGetSerial(device: nvmlDevice_t, out: *mut c_char, length: c_uint) |name|
        text(name, Handle(device), (out, length), |_, device| Ok(format!("{:013}", device?.index)));
    nvmlDeviceGetCpuAffinity(device: nvmlDevice_t, words: c_uint, out: *mut c_ulong) |name|
        value(name, Handle(device), out, |_, device| {
            out.write_bytes(0, words as usize);
            let processors = libc::sysconf(libc::_SC_NPROCESSORS_CONF).clamp(1, 64);
            device.map(|_| c_ulong::MAX >> (64 - processors))
        });
    nvmlDeviceGetComputeInstanceId(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| device?.instance().map(|_| 0));
    nvmlDeviceGetAttributes_v2(device: nvmlDevice_t, out: *mut nvmlDeviceAttributes_t) |name|
        value(name, Handle(device), out, |_, device| device?.attributes());
    nvmlDeviceGetCurrPcieLinkGeneration(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| device.map(|_| 5));
    nvmlDeviceGetPersistenceMode(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| device.map(|_| 1));
    nvmlDeviceGetCurrPcieLinkWidth(device: nvmlDevice_t, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| device.map(|_| 16));

    nvmlDeviceGetNvLinkState(device: nvmlDevice_t, link: c_uint, out: *mut c_uint) |name|
        value(name, Handle(device), out, |node, device| device?.link_peer(node, link).map(|_| 1));
    nvmlDeviceGetNvLinkVersion(device: nvmlDevice_t, link: c_uint, out: *mut c_uint) |name|
        value(name, Handle(device), out, |node, device| device?.link_peer(node, link).map(|_| 3));
    nvmlDeviceGetNvLinkRemoteDeviceType(device: nvmlDevice_t, link: c_uint, out: *mut c_uint) |name|
        value(name, Handle(device), out, |node, device| device?.link_peer(node, link).map(|_| 0));
    nvmlDeviceGetNvLinkRemotePciInfo_v2(
        device: nvmlDevice_t, link: c_uint, out: *mut nvmlPciInfo_t
    ) |name| value(name, Handle(device), out, |node, d| Ok(d?.link_peer(node, link)?.pci()));

    nvmlDeviceGetClockInfo(device: nvmlDevice_t, kind: c_uint, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| {
            Ok(if kind == NVML_CLOCK_MEM { device?.gpu.memory_clock_mhz } else { device?.gpu.sm_clock_mhz })
        });
    nvmlDeviceGetMaxClockInfo(device: nvmlDevice_t, kind: c_uint, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| device.map(|_| clock(kind)));
    nvmlDeviceGetApplicationsClock(device: nvmlDevice_t, kind: c_uint, out: *mut c_uint) |name|
        value(name, Handle(device), out, |_, device| device.map(|_| clock(kind)));
    nvmlDeviceGetSupportedMemoryClocks(
        device: nvmlDevice_t, count: *mut c_uint, out: *mut c_uint
    ) |name| clocks(name, device, count, out, &MEMORY_MHZ);
    nvmlDeviceGetSupportedGraphicsClocks(
        device: nvmlDevice_t, _memory_mhz: c_uint, count: *mut c_uint, out: *mut c_uint
    ) |name| clocks(name, device, count, out, &GRAPHICS_MHZ);
}

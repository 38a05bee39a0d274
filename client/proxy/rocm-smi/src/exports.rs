//! The C interface. Like ROCm SMI, it takes the caller's word for pointers that are not null.
#![allow(unsafe_code)]

use std::ffi::c_char;

use gpu_sampler_proxy_common::{boundary, host};
use gpu_sampler_rocm_smi_abi::*;

use crate::Answer;
use crate::proxy::{NO_ANSWER, Proxy, buffer, gpu};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    let _ = std::panic::catch_unwind(host::remember_environment);
}

macro_rules! export {
    ($($function:ident($($argument:ident: $type:ty),*) |$proxy:pat_param| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: $type),*) -> u32 {
            let work = || -> Answer<()> {
                let $proxy = Proxy::get()?;
                #[allow(unused_unsafe)]
                // SAFETY: a C caller passes pointers that are valid as rocm_smi.h demands.
                unsafe { $body }
            };
            boundary::without_panic(work).unwrap_or(Err(NO_ANSWER)).err().unwrap_or(RSMI_STATUS_SUCCESS)
        }
    )*};
}

/// Functions of a GPU that fill in one number.
macro_rules! numbers {
    ($($function:ident -> $type:ty;)*) => {
        export! {$(
            $function(index: u32, out: *mut $type) |proxy|
                put_bytes(out, &proxy.fetch(stringify!($function), &[gpu(index), buffer(size_of::<$type>())])?);
        )*}
    };
}

/// # Safety
/// `out` is null or writable.
unsafe fn put<T>(out: *mut T, value: T) -> Answer<()> {
    // SAFETY: the caller's promise.
    unsafe { boundary::put(out, value) }.map_err(|_| RSMI_STATUS_INVALID_ARGS)
}

/// # Safety
/// `out` is null or writable for as many bytes.
unsafe fn put_bytes<T>(out: *mut T, bytes: &[u8]) -> Answer<()> {
    // SAFETY: the caller's promise.
    unsafe { boundary::put_bytes(out, bytes) }.map_err(|_| RSMI_STATUS_INVALID_ARGS)
}

/// Leaves a string in any case, since Slurm prints it whatever the status.
///
/// # Safety
/// `out` is null or writable for `length` bytes.
unsafe fn put_text(out: *mut c_char, length: usize, text: Answer<String>) -> Answer<()> {
    let room = length.checked_sub(1).ok_or(RSMI_STATUS_INVALID_ARGS)?;
    let fitting: Vec<u8> =
        text.as_deref().unwrap_or_default().bytes().take(room).chain([0]).collect();
    // SAFETY: the caller's promise, and it fits.
    unsafe { put_bytes(out, &fitting) }?;
    if text?.len() > room { Err(RSMI_STATUS_INSUFFICIENT_SIZE) } else { Ok(()) }
}

numbers! {
    rsmi_topo_get_numa_node_number -> u32;
    rsmi_dev_drm_render_minor_get -> u32;
    rsmi_dev_pci_id_get -> u64;
    rsmi_dev_unique_id_get -> u64;
}

export! {
    rsmi_init(_flags: u64) |proxy| proxy.init();
    rsmi_shut_down() |proxy| {
        proxy.shut_down();
        Ok(())
    };
    rsmi_status_string(status: u32, out: *mut *const c_char) |proxy|
        put(out, proxy.status_text(status).as_ptr());
    // Below 6, Slurm asks for no process's use, which does not come from the real library anyway.
    rsmi_version_get(out: *mut Version) |_|
        put(out, Version { major: 7, minor: 0, patch: 0, build: c"gpu-sampler".as_ptr() });
    rsmi_version_str_get(component: u32, out: *mut c_char, length: u32) |proxy|
        put_text(out, length as usize, proxy.version_text(component));

    rsmi_num_monitor_devices(out: *mut u32) |proxy|
        put_bytes(out, &proxy.fetch("rsmi_num_monitor_devices", &[buffer(4)])?);
    rsmi_dev_name_get(index: u32, out: *mut c_char, length: usize) |proxy|
        put_text(out, length, proxy.text("rsmi_dev_name_get", gpu(index)));
    rsmi_dev_brand_get(index: u32, out: *mut c_char, length: u32) |proxy|
        put_text(out, length as usize, proxy.text("rsmi_dev_brand_get", gpu(index)));

    rsmi_dev_gpu_clk_freq_get(index: u32, clock: u32, out: *mut u8) |proxy|
        put_bytes(out, &proxy.frequencies(index, clock)?);
    rsmi_dev_gpu_clk_freq_set(index: u32, clock: u32, levels: u64) |proxy|
        proxy.set_frequencies(index, clock, levels);
    rsmi_dev_perf_level_set(index: u32, level: u32) |proxy| proxy.set_level(index, level);

    rsmi_compute_process_info_by_pid_get(pid: u32, out: *mut ProcessInfo) |proxy|
        put(out, proxy.process(pid)?);
    rsmi_dev_power_ave_get(index: u32, _sensor: u32, out: *mut u64) |proxy|
        put(out, proxy.microwatts(index)?);
}

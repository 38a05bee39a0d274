//! The part of ROCm SMI's C interface that Slurm uses. `tests/slurm/cases/amd.py` holds it against
//! the real library.
#![allow(missing_docs)]

use std::ffi::c_char;

/// The only name that Slurm asks for.
pub const LIBRARY: &str = "librocm_smi64.so";

pub const RSMI_STATUS_SUCCESS: u32 = 0;
pub const RSMI_STATUS_INVALID_ARGS: u32 = 1;
pub const RSMI_STATUS_NOT_SUPPORTED: u32 = 2;
pub const RSMI_STATUS_NOT_FOUND: u32 = 10;
pub const RSMI_STATUS_INSUFFICIENT_SIZE: u32 = 11;
pub const RSMI_STATUS_UNEXPECTED_DATA: u32 = 15;
pub const RSMI_DEV_PERF_LEVEL_AUTO: u32 = 0;

/// The functions that a sampler calls for a proxy.
pub const RELAYED: [&str; 12] = [
    "rsmi_status_string",
    "rsmi_version_str_get",
    "rsmi_num_monitor_devices",
    "rsmi_topo_get_numa_node_number",
    "rsmi_dev_name_get",
    "rsmi_dev_brand_get",
    "rsmi_dev_drm_render_minor_get",
    "rsmi_dev_pci_id_get",
    "rsmi_dev_unique_id_get",
    "rsmi_dev_gpu_clk_freq_get",
    "rsmi_dev_gpu_clk_freq_set",
    "rsmi_dev_perf_level_set",
];

/// `rsmi_version_t`.
#[repr(C)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    pub build: *const c_char,
}

/// `rsmi_process_info_t`, which has been the same from ROCm 5.2 to 7.0.
#[repr(C)]
#[derive(Default)]
pub struct ProcessInfo {
    pub process_id: u32,
    pub pasid: u32,
    pub vram_usage: u64,
    pub sdma_usage: u64,
    pub cu_occupancy: u32,
}

//! Which GPUs this node should have, against those of a sample.

use std::fs;
use std::path::Path;

use gpu_sampler_client::{Gpu, GpuStatus};

use crate::slurm::{cgroups, drain};

const NVIDIA: &str = "0x10de";
const AMD: &str = "0x1002";
const INTEL: &str = "0x8086";

/// Whose GPUs are on the PCI bus. One image may serve a mixed cluster.
pub struct Vendors {
    pub has_nvidia: bool,
    pub has_other: bool,
}

pub fn vendors() -> Vendors {
    let (mut has_nvidia, mut has_other) = (false, Path::new("/sys/class/kfd").exists());
    for device in fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten() {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        let (vendor, class) = (read("vendor"), read("class"));
        // Display controllers, and processing accelerators.
        let is_gpu = class.starts_with("0x03") || class.starts_with("0x12");
        has_nvidia |= is_gpu && vendor.trim() == NVIDIA;
        has_other |= is_gpu && vendor.trim() == AMD;
        // Not the graphics of an Intel processor, which are of class 0x0300.
        has_other |= vendor.trim() == INTEL && class.starts_with("0x0380");
    }
    Vendors { has_nvidia, has_other }
}

/// How many GPUs Slurm has configured here, and how many the driver lists. A slice counts as one.
/// `None` if either is unknown, or Slurm's may include some that we cannot see.
pub fn configured_and_listed(gpus: &[Gpu]) -> Option<(usize, usize)> {
    if cgroups::is_in_job() || vendors().has_other {
        return None;
    }
    let has_slices =
        gpus.iter().any(|gpu| gpu.mig.as_ref().is_some_and(|slices| !slices.is_empty()));
    let count = |gpu: &Gpu| match &gpu.mig {
        _ if gpu.has_hidden_slices || gpu.status == GpuStatus::NoPermission => None,
        Some(slices) => Some(slices.len().max(1)),
        None if gpu.status == GpuStatus::Ok => None,
        // It has not answered, and may be in slices as its neighbours are.
        None => (!has_slices && gpus.iter().any(|gpu| gpu.mig.is_some())).then_some(1),
    };
    let listed = gpus.iter().map(count).sum::<Option<usize>>()?;
    Some((drain::NodeState::of_this_node().ok()?.gpus, listed))
}

/// The GPUs that are there, since one that is missing has no name.
pub fn device_files(gpus: &[Gpu]) -> String {
    let minors: Vec<_> = gpus.iter().filter_map(|gpu| Some(gpu.minor?.to_string())).collect();
    format!("/dev/nvidia[{}]", minors.join(","))
}

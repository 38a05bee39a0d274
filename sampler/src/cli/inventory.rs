//! Which GPUs this node should have, against those of a sample.

use std::path::Path;

use gpu_sampler_client::{Gpu, GpuStatus, Settings, Vendor};

use crate::backend::survey::{self, AMD, NVIDIA};
use crate::slurm::{cgroups, drain};

const INTEL: &str = "0x8086";

/// Whose GPUs are on the PCI bus. One image may serve a mixed cluster.
pub struct Vendors {
    pub has_nvidia: bool,
    pub has_amd: bool,
    /// Whether each has a card that is not for a screen.
    pub nvidia_computes: bool,
    pub amd_computes: bool,
    /// Whether AMD's cards are there for a screen, beside NVIDIA's for the jobs.
    pub is_amd_for_a_screen: bool,
    /// Not counting the graphics of a processor.
    pub has_intel: bool,
}

pub fn vendors(settings: &Settings) -> Vendors {
    let sysfs = settings.sysfs.as_deref().unwrap_or(Path::new("/sys"));
    let gpus = survey::pci_gpus(sysfs);
    let computes = |vendor| gpus.iter().any(|gpu| gpu.vendor == vendor && gpu.is_for_computing());
    let amd: Vec<_> = gpus.iter().filter(|gpu| gpu.vendor == AMD).collect();
    let is_lesser = computes(NVIDIA) || amd.iter().all(|gpu| gpu.is_integrated);
    Vendors {
        is_amd_for_a_screen: !amd.is_empty() && !computes(AMD) && is_lesser,
        nvidia_computes: computes(NVIDIA),
        amd_computes: computes(AMD),
        has_nvidia: gpus.iter().any(|gpu| gpu.vendor == NVIDIA),
        has_amd: gpus.iter().any(|gpu| gpu.vendor == AMD) || sysfs.join("class/kfd").exists(),
        has_intel: gpus.iter().any(|gpu| gpu.vendor == INTEL && gpu.class.starts_with("0x0380")),
    }
}

/// How many GPUs Slurm has configured here, and how many the driver lists. A slice counts as one.
/// `None` if either is unknown, or Slurm's may include some that we cannot see.
pub fn configured_and_listed(gpus: &[Gpu], settings: &Settings) -> Option<(usize, usize)> {
    if cgroups::is_in_job() || vendors(settings).has_intel {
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
    let of = |(vendor, stem): (Vendor, &str)| {
        let own = gpus.iter().filter(|gpu| gpu.vendor == Some(vendor));
        let minors: Vec<_> = own.filter_map(|gpu| Some(gpu.minor?.to_string())).collect();
        (!minors.is_empty()).then(|| format!("{stem}[{}]", minors.join(",")))
    };
    let stems = [(Vendor::Nvidia, "/dev/nvidia"), (Vendor::Amd, "/dev/dri/renderD")];
    stems.into_iter().filter_map(of).collect::<Vec<_>>().join(",")
}

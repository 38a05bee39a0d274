//! Which sick GPUs take a node out of service: those that Slurm hands out, for the causes that the
//! site has asked for.

use gpu_sampler_client::{Gpu, GpuStatus, Problem, ProblemKind, Sample, Settings};

use super::inventory;
use crate::site::Site;
use crate::slurm::commands;
use crate::slurm::gpu_list::{Device, GpuList};

pub fn is_asked(site: &Site, cause: &str) -> bool {
    site.drain_on.iter().any(|asked| asked == cause)
}

/// No Xid counts, since a user can cause many, and neither does an error from before the last reset.
pub fn of(gpus: &[Gpu], settings: &Settings, site: &Site) -> Option<String> {
    if site.drain_on.is_empty() {
        return None;
    }
    let list = commands::slurmd().and_then(|slurmd| GpuList::of(slurmd).ok());
    let gpus = list.map_or_else(|| gpus.to_vec(), |list| handed_out(gpus, &list));
    for gpu in &gpus {
        // For a GPU that was lost before it started, the driver often has only an unknown error.
        let is_lost = !matches!(gpu.status, GpuStatus::Ok | GpuStatus::NoPermission);
        if is_asked(site, "lost") && gpu.needs_reset == Some(true) {
            return Some(format!("{} needs a reset", gpu.id()));
        }
        if is_asked(site, "lost") && is_lost {
            return Some(format!("{} is lost", gpu.id()));
        }
        if is_asked(site, "ecc") && gpu.ecc_uncorrected_errors > Some(0) {
            return Some(format!("{} has uncorrected ECC errors", gpu.id()));
        }
    }
    let (configured, listed) =
        is_asked(site, "missing").then(|| inventory::configured_and_listed(&gpus, settings))??;
    let files = inventory::device_files(&gpus);
    (listed < configured)
        .then(|| format!("a GPU is missing: the driver lists {listed} of {configured}, as {files}"))
}

/// A driver that cannot ask for a reset shows the need by giving neither utilisation nor energy, and
/// an error for the power draw. A GPU that only lacks the meters says that they are not supported.
pub fn with_mute_gpus_lost(Sample { mut gpus, problems, .. }: Sample) -> Vec<Gpu> {
    for gpu in &mut gpus {
        let is_about_its_power = |problem: &Problem| {
            problem.kind == ProblemKind::QueryFailed
                && problem.call.as_deref() == Some("nvmlDeviceGetPowerUsage")
                && problem.gpu.as_ref().is_some_and(|id| id.index == gpu.index)
        };
        let is_mute = gpu.utilization_percent.is_none() && gpu.energy_millijoules.is_none();
        if is_mute && problems.iter().any(is_about_its_power) {
            gpu.status = GpuStatus::Lost;
        }
    }
    gpus
}

/// Leaves out the GPUs that are known not to be in slurmd's list.
fn handed_out(gpus: &[Gpu], list: &GpuList) -> Vec<Gpu> {
    if list.devices().any(|device| matches!(device, Device::Place(_) | Device::SliceAt(_))) {
        return gpus.to_vec();
    }
    let are_all_found = list.devices().all(|device| gpus.iter().any(|gpu| device.is_on(gpu)));
    let may_be_listed = |gpu: &&Gpu| {
        // One that has not answered may lack its name, and so be any of the list that is not found.
        let is_nameless = gpu.status != GpuStatus::Ok || gpu.minor.is_none();
        list.devices().any(|device| device.is_on(gpu)) || (is_nameless && !are_all_found)
    };
    gpus.iter().filter(may_be_listed).cloned().collect()
}

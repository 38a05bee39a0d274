//! Which drivers a node needs. It reads only what the kernel has at hand, and touches no GPU.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gpu_sampler_protocol::limits;
use gpu_sampler_protocol::message::DriverChoice;
use gpu_sampler_simulator::Scenario;

use super::activity::Activity;
use super::amdgpu;

pub const NVIDIA: &str = "0x10de";
pub const AMD: &str = "0x1002";

/// A display controller or a processing accelerator.
pub struct PciGpu {
    pub vendor: String,
    pub class: String,
    /// A processor's graphics. Those of AMD have ids below 0x2000, and may be of any class.
    pub is_integrated: bool,
    has_driver: bool,
}

impl PciGpu {
    /// False for one that may only be there for a screen.
    pub fn is_for_computing(&self) -> bool {
        !self.class.starts_with("0x0300") && !self.is_integrated
    }
}

pub fn pci_gpus(sysfs: &Path) -> Vec<PciGpu> {
    let mut gpus = Vec::new();
    for device in fs::read_dir(sysfs.join("bus/pci/devices")).into_iter().flatten().flatten() {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        let class = read("class");
        if class.starts_with("0x03") || class.starts_with("0x12") {
            let vendor = read("vendor").trim().to_owned();
            let is_integrated = vendor == AMD && read("device").starts_with("0x1");
            let has_driver = device.path().join("driver").exists();
            gpus.push(PciGpu { vendor, class, is_integrated, has_driver });
        }
    }
    gpus
}

/// NVIDIA's comes first, so that its GPUs have the indexes that NVML gives them. A card that may only
/// be there for a screen does not count beside the other vendor's compute GPUs, unless its kernel driver is loaded.
pub fn drivers(
    wanted: DriverChoice,
    sysfs: &Path,
    activity: &'static Activity,
) -> Vec<DriverChoice> {
    let (nvidia, place) = match &wanted {
        DriverChoice::Simulated(name) => match Scenario::open(OsStr::from_bytes(name).as_ref()) {
            Ok(scenario) if scenario.has_amd_gpus() => (scenario.nvidia_gpus(), name.clone()),
            _ => return vec![wanted],
        },
        DriverChoice::System | DriverChoice::Library(_) => {
            let has_amdgpu = amdgpu::has_gpus(sysfs, activity);
            let has_nvidia_module = sysfs.join("module/nvidia").exists();
            if has_nvidia_module && !has_amdgpu {
                return vec![wanted];
            }
            let gpus = pci_gpus(sysfs);
            let of = |vendor| gpus.iter().filter(move |gpu| gpu.vendor == vendor);
            let amd_computes = of(AMD).any(PciGpu::is_for_computing);
            if !has_amdgpu && !amd_computes {
                return vec![wanted];
            }
            // NVML can load its kernel driver on demand.
            let is_wanted =
                |gpu: &PciGpu| gpu.is_for_computing() || (!gpu.has_driver && !amd_computes);
            let has_nvidia = has_nvidia_module || of(NVIDIA).any(is_wanted);
            (if has_nvidia { of(NVIDIA).count() } else { 0 }, sysfs.as_os_str().as_bytes().into())
        }
        _ => return vec![wanted],
    };
    let (is_simulated, first_index) = (wanted.is_simulated(), nvidia.min(limits::GPUS) as u8);
    let amd = DriverChoice::Amdgpu { place, is_simulated, first_index };
    if nvidia > 0 { vec![wanted, amd] } else { vec![amd] }
}

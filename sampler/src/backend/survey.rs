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
}

impl PciGpu {
    /// A compute GPU mostly cannot.
    pub fn can_drive_a_screen(&self) -> bool {
        self.class.starts_with("0x0300")
    }
}

pub fn pci_gpus(sysfs: &Path) -> Vec<PciGpu> {
    let mut gpus = Vec::new();
    for device in fs::read_dir(sysfs.join("bus/pci/devices")).into_iter().flatten().flatten() {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        let class = read("class");
        if class.starts_with("0x03") || class.starts_with("0x12") {
            gpus.push(PciGpu { vendor: read("vendor").trim().into(), class });
        }
    }
    gpus
}

/// NVIDIA's comes first, so that its GPUs have the indexes that NVML gives them. A card that may only
/// be there for a screen does not count unless its kernel driver is loaded.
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
            if !has_amdgpu && of(AMD).all(PciGpu::can_drive_a_screen) {
                return vec![wanted];
            }
            let has_nvidia = has_nvidia_module || of(NVIDIA).any(|gpu| !gpu.can_drive_a_screen());
            (if has_nvidia { of(NVIDIA).count() } else { 0 }, sysfs.as_os_str().as_bytes().into())
        }
        _ => return vec![wanted],
    };
    let (is_simulated, first_index) = (wanted.is_simulated(), nvidia.min(limits::GPUS) as u8);
    let amd = DriverChoice::Amdgpu { place, is_simulated, first_index };
    if nvidia > 0 { vec![wanted, amd] } else { vec![amd] }
}

//! Whether the hooks can tie this node's jobs to their GPUs.

use gpu_sampler_client::Gpu;

use super::finding::{Finding, Level};
use crate::slurm::commands::Installation;
use crate::slurm::gpu_list::{Device, GpuList};

const CHECK: &str = "gpu_list";
const IMPACT: &str =
    "Nothing. But the record of a job lacks the GPUs that it left idle, and their energy.";

/// `gpus` are those that the driver lists.
pub fn finding(slurmd: u32, gpus: &[Gpu]) -> Finding {
    if !rustix::process::geteuid().is_root() {
        return Finding::new(Level::Info, CHECK, "Only root can read slurmd's list of GPUs.");
    }
    let warning = |why: &str, remedy| {
        let message = format!("Jobs cannot be tied to their GPUs: {why}.");
        Finding::new(Level::Warning, CHECK, message).means(IMPACT, remedy)
    };
    let list = match GpuList::of(slurmd) {
        Ok(list) => list,
        Err(why) => {
            let remedy = "Give each GPU a File in gres.conf, or use AutoDetect. Root must be allowed \
                          to read slurmd's memory, which takes CAP_SYS_PTRACE in a container.";
            return warning(&why, remedy);
        }
    };
    if let Some(why) = list.devices().find_map(|device| why_untied(device, gpus)) {
        return warning(
            &why,
            "Correct gres.conf, or use AutoDetect, and run `scontrol reconfigure`.",
        );
    }
    if (list.has_several_types || list.has_shares())
        && let Err(error) = Installation::of(Some(slurmd)).run("scontrol", &["--json", "ping"])
    {
        let why = format!(
            "the node has shards, MPS or several types of GPU, which takes Slurm's JSON, and {error}"
        );
        return warning(&why, "Start the controller, or build Slurm with json-c.");
    }
    Finding::new(Level::Ok, CHECK, "Each GPU that slurmd hands out is one that the driver lists.")
}

fn why_untied(device: &Device, gpus: &[Gpu]) -> Option<String> {
    match device {
        _ if gpus.iter().any(|gpu| device.is_on(gpu)) => None,
        Device::Uuid(uuid) => Some(format!("slurmd has {uuid:?}, which the driver does not list")),
        Device::Minor(minor) => Some(format!("no GPU answers with the minor number {minor}")),
        Device::Place(place) | Device::SliceAt(place) => Some(format!(
            "gres.conf names the GPU with index {place} by the files of a slice, or by a file that is no GPU's"
        )),
    }
}

//! A snapshot's processes, shaped so that Slurm's arithmetic comes out right.

use gpu_sampler_protocol::agent::{PolledGpu, PolledProcess, Snapshot};
use gpu_sampler_protocol::relay::Device;

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Compute,
    Graphics,
    Mps,
}

impl List {
    /// Slurm adds the compute and graphics lists up, so a pid is in just one of the two.
    pub fn has(self, process: &PolledProcess) -> bool {
        process.is_listed
            && match self {
                Self::Compute => process.computes,
                Self::Graphics => !process.computes,
                Self::Mps => process.mps,
            }
    }
}

pub fn gpu<'a>(snapshot: &'a Snapshot, device: &Device) -> Option<&'a PolledGpu> {
    snapshot.gpus.iter().find(|gpu| gpu.id.matches(&device.gpu))
}

/// Slurm stops at a pid's first record, so a pid on several slices has one entry with all its memory.
pub fn entries(snapshot: &Snapshot, device: &Device) -> Vec<PolledProcess> {
    let Some(gpu) = gpu(snapshot, device) else { return Vec::new() };
    let mut entries: Vec<PolledProcess> = Vec::with_capacity(gpu.processes.len());
    for process in &gpu.processes {
        if device.slice.as_ref().is_some_and(|slice| slice.uuid != process.slice) {
            continue;
        }
        match entries.last_mut() {
            Some(same) if same.pid == process.pid => {
                same.memory_bytes = same.memory_bytes.zip(process.memory_bytes).map(|(a, b)| a + b);
                same.computes |= process.computes;
                same.mps |= process.mps;
            }
            _ => entries.push(PolledProcess { slice: None, ..*process }),
        }
    }
    entries
}

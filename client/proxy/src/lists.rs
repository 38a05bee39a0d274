//! A snapshot's processes, shaped so that Slurm's arithmetic comes out right.

use gpu_sampler_protocol::agent::{PolledGpu, PolledProcess, Snapshot};
use gpu_sampler_protocol::relay::Device;

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Compute,
    Graphics,
    Mps,
}

/// One pid on one device.
pub struct Entry {
    pub pid: u32,
    pub memory_bytes: u64,
    pub sm_percent: u8,
    computes: bool,
    mps: bool,
}

impl Entry {
    /// Slurm adds the compute and graphics lists up, so a pid is in just one of the two.
    pub fn is_in(&self, list: List) -> bool {
        match list {
            List::Compute => self.computes,
            List::Graphics => !self.computes,
            List::Mps => self.mps,
        }
    }
}

pub fn gpu<'a>(snapshot: &'a Snapshot, device: &Device) -> Option<&'a PolledGpu> {
    snapshot.gpus.iter().find(|gpu| gpu.id.matches(&device.gpu))
}

/// Slurm stops at a pid's first record, so a pid on several slices has one entry with all its memory.
pub fn entries(snapshot: &Snapshot, device: &Device) -> Vec<Entry> {
    let Some(gpu) = gpu(snapshot, device) else { return Vec::new() };
    let mut entries: Vec<Entry> = Vec::with_capacity(gpu.processes.len());
    for process in &gpu.processes {
        if device.slice.as_ref().is_some_and(|slice| slice.uuid != process.slice) {
            continue;
        }
        let &PolledProcess { pid, memory_bytes, sm_percent, computes, mps, .. } = process;
        match entries.last_mut() {
            Some(same) if same.pid == pid => {
                same.memory_bytes += memory_bytes;
                same.computes |= computes;
                same.mps |= mps;
            }
            _ => entries.push(Entry { pid, memory_bytes, sm_percent, computes, mps }),
        }
    }
    entries
}

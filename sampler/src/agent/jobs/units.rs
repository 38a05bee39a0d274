//! Slurm hands out slices as it does GPUs. So for jobs, each slice is made a GPU of its own, with its
//! own utilisation and the meters of its board.

use std::collections::BTreeMap;

use gpu_sampler_client::{Gpu, GpuStatus, Sample, Slice};
use gpu_sampler_protocol::limits;
use serde::{Deserialize, Serialize};

use super::owners::Owners;

/// What a record says about a GPU or slice, besides its figures.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Label {
    pub index: u32,
    pub minor: Option<u32>,
    pub name: Option<String>,
    pub memory_total_bytes: Option<u64>,
    /// For a slice, and for each of several GPUs on one board.
    pub parent_uuid: Option<String>,
}

/// The sample with its slices as GPUs, and each one's label by UUID.
pub fn of(sample: &Sample, owners: &Owners) -> (Sample, BTreeMap<String, Label>) {
    let (mut units, mut labels) = (sample.clone(), BTreeMap::new());
    let mut slices = Vec::new();
    for gpu in &mut units.gpus {
        let Some(uuid) = gpu.uuid.clone() else { continue };
        let (index, minor, name) = (gpu.index, gpu.minor, gpu.name.clone());
        let board = sample.gpus.iter().find(|other| Some(other.index) == gpu.board_index);
        let label = Label {
            index,
            minor,
            name,
            memory_total_bytes: gpu.memory_total_bytes,
            parent_uuid: board.and_then(|board| board.uuid.clone()),
        };
        let own_slices = gpu.mig.take().unwrap_or_default();
        for slice in &own_slices {
            let (memory_total_bytes, parent_uuid) = (slice.memory_total_bytes, Some(uuid.clone()));
            labels.insert(
                slice.uuid.clone(),
                Label { minor: None, memory_total_bytes, parent_uuid, ..label.clone() },
            );
            slices.push(as_gpu(slice, gpu, (limits::GPUS + slices.len()) as u32, owners));
        }
        if !own_slices.is_empty() {
            gpu.processes = gpu.processes.as_ref().map(|_| Vec::new());
        }
        labels.insert(uuid, label);
    }
    units.gpus.append(&mut slices);
    (units, labels)
}

fn as_gpu(slice: &Slice, board: &Gpu, index: u32, owners: &Owners) -> Gpu {
    let mut unit = board.clone();
    (unit.uuid, unit.index, unit.status) = (Some(slice.uuid.clone()), index, GpuStatus::Ok);
    if let Some(processes) = &mut unit.processes {
        processes.retain(|process| process.mig_uuid.as_ref() == Some(&slice.uuid));
        // The slice's utilisation is that of its processes together.
        let has_one_owner =
            processes.windows(2).all(|pair| owners.of(pair[0].pid) == owners.of(pair[1].pid));
        let mut left = slice.utilization_percent.filter(|_| has_one_owner);
        unit.unlisted_processes = left.map(|_| Vec::new());
        for process in processes.iter_mut().filter(|process| !process.kinds.mps_server) {
            process.sm_percent = left;
            left = left.map(|_| 0);
        }
    }
    unit
}

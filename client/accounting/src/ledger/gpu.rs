//! A job's figures on one GPU or slice.

use serde::{Deserialize, Serialize};

use crate::energy::Energy;
use crate::incidents::IncidentLog;
use crate::shares::Share;
use crate::tally::Tally;
use crate::timeline::Timeline;
use crate::unit::Unit;
use crate::{Gpu, Sample};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuLedger {
    pub index: u32,
    pub name: Option<String>,
    pub memory_total_bytes: Option<u64>,
    /// The UUIDs of its slices, as last seen.
    pub slices: Vec<String>,
    /// The UUID of the GPU that has the meters of its board, if that holds several GPUs or slices.
    pub board: Option<String>,
    pub has_only_device_use: bool,
    pub shared: bool,
    pub tally: Tally,
    pub timeline: Timeline,
    pub energy: Energy,
    pub share: Share,
    pub log: IncidentLog,
}

impl GpuLedger {
    /// Notes what `unit` is, and returns the GPU that has its meters.
    pub fn label<'a>(&mut self, unit: Unit<'a>, sample: &'a Sample) -> &'a Gpu {
        let gpu = unit.gpu;
        self.index = gpu.index;
        if self.name.is_none() {
            self.name.clone_from(&gpu.name);
        }
        self.memory_total_bytes = unit.memory_total_bytes().or(self.memory_total_bytes);
        self.has_only_device_use |= unit.has_only_device_use();
        if let (Some(slices), None) = (&gpu.mig, unit.slice) {
            self.slices = slices.iter().map(|slice| slice.uuid.clone()).collect();
        }
        let of_dies = sample.gpus.iter().find(|other| Some(other.index) == gpu.board_index);
        let board = unit.slice.map(|_| gpu).or(of_dies);
        if let Some(board) = board {
            self.board.clone_from(&board.uuid);
        }
        board.unwrap_or(gpu)
    }
}

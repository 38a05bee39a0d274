//! A job's figures on one GPU or slice.

use serde::{Deserialize, Serialize};

use super::away::{Away, Draw};
use crate::activity::Activity;
use crate::energy::Energy;
use crate::incidents::IncidentLog;
use crate::shares::Share;
use crate::stillness::Stillness;
use crate::tally::{Integral, Tally};
use crate::timeline::Timeline;
use crate::unit::Unit;
use crate::{Gpu, Sample};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuLedger {
    pub index: u32,
    pub name: Option<String>,
    pub memory_total_bytes: Option<u64>,
    /// The UUIDs of its slices, as last seen.
    pub slices: Vec<String>,
    /// The UUID of the GPU that has the meters of its board, if that holds several GPUs or slices.
    pub board: Option<String>,
    /// The part of its GPU that a slice is, and otherwise 1.
    pub size: f64,
    /// Whether any of the job's figures here are those of the whole device.
    pub has_only_device_use: bool,
    pub shared: bool,
    pub tally: Tally,
    pub timeline: Timeline,
    pub energy: Energy,
    /// How far from a window's start, in seconds, the first reading of the energy may be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_metered: Option<f64>,
    /// How long the sample with a window's last reading took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_sample_seconds: Option<f64>,
    pub share: Share,
    /// The time whose energy could not be split among the jobs that held it.
    pub unsplit_seconds: f64,
    pub away: Away,
    pub log: IncidentLog,
    pub activity: Activity,
    pub stillness: Stillness,
    /// Whether the last sample showed a process on it that was not the job's.
    pub has_strangers: bool,
    /// Its use by anybody.
    pub device_sm: Integral,
    pub device_memory_peak: Option<u64>,
}

impl Default for GpuLedger {
    fn default() -> Self {
        Self {
            index: 0,
            name: None,
            memory_total_bytes: None,
            slices: Vec::new(),
            board: None,
            size: 1.0,
            has_only_device_use: false,
            shared: false,
            tally: Tally::default(),
            timeline: Timeline::default(),
            energy: Energy::default(),
            first_metered: None,
            last_sample_seconds: None,
            share: Share::default(),
            unsplit_seconds: 0.0,
            away: Away::default(),
            log: IncidentLog::default(),
            activity: Activity::default(),
            stillness: Stillness::default(),
            has_strangers: false,
            device_sm: Integral::default(),
            device_memory_peak: None,
        }
    }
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
        self.size = unit.size().unwrap_or(self.size);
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

    /// Time passes that no sample speaks for, or that is not the job's.
    pub fn interrupt(&mut self) {
        self.activity.interrupt();
        self.stillness.interrupt();
    }

    /// What has been split in the job's first `seconds`.
    pub fn draw(&self, seconds: f64) -> Draw {
        let joules = self.share.split_joules();
        let share_joules = self.share.of(joules).unwrap_or(0.0);
        Draw {
            seconds,
            joules,
            share_joules,
            joules_beside_others: self.share.joules_beside_others,
        }
    }

    /// The sample speaks for this many `seconds` of the job.
    pub fn add_device_figures(&mut self, gpu: &Gpu, seconds: f64) {
        self.log.add(gpu, seconds);
        self.device_memory_peak = self.device_memory_peak.max(gpu.memory_used_bytes);
        if let Some(percent) = gpu.utilization_percent {
            self.device_sm.add(percent.into(), seconds);
        }
    }
}

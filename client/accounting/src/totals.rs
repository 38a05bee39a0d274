//! What a job used. `docs/accounting.md` defines each figure; `None` means unknown.

use serde::{Deserialize, Serialize};

use crate::{Incidents, Problem, Source};

/// A job's totals.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// Where the figures came from.
    pub source: Source,
    /// The time since the job was attached, on a monotonic clock.
    pub elapsed_seconds: f64,
    /// The part of that before a scheduler let the job start. It is neither idle nor unmeasured.
    pub setup_seconds: f64,
    /// The utilisation of the GPUs that it was given, or else of all, whoever used them. They add up.
    pub device_sm_mean_percent: Option<f64>,
    /// The sum of the peaks of the memory in use on those GPUs.
    pub device_memory_peak_bytes: Option<u64>,
    /// The job as a whole. Memory, SM use and energy add up across its GPUs.
    pub usage: Usage,
    /// Each GPU that the job used or was given, by UUID.
    pub gpus: Vec<GpuTotals>,
    /// The job's SM use in percent, over at most 64 equal steps of time.
    pub sm_timeline: Vec<Option<f64>>,
    /// The same for its last eight minutes, in steps of 30 s.
    pub sm_recent: Vec<Option<f64>>,
    /// Why coverage is below 1 or a figure is unknown: the first of each kind, at most 32.
    pub problems: Vec<Problem>,
}

/// A job's totals on one GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuTotals {
    /// Which GPU. Slices count towards their parent, unless a scheduler has allotted them.
    pub uuid: String,
    /// Where it was last seen.
    pub index: Option<u32>,
    /// For a slice, partition or die: the UUID of the GPU that has its board's meters.
    pub parent_uuid: Option<String>,
    /// How much memory it has.
    pub memory_total_bytes: Option<u64>,
    /// Whether the job was given it.
    pub held: Option<bool>,
    /// The part of a whole GPU that a scheduler gave the job with it.
    pub held_share: Option<f64>,
    /// The part of its GPU that a slice is, and otherwise 1.
    pub size: f64,
    /// The job's SM use of it, as [`Totals::sm_timeline`].
    pub sm_timeline: Vec<Option<f64>>,
    /// Its product name.
    pub name: Option<String>,
    /// What the job used of it.
    pub usage: Usage,
    /// How its energy was measured.
    pub energy_method: Option<EnergyMethod>,
    /// Whether a process of the job was ever seen on it.
    pub used: bool,
    /// Whether other processes were seen on it too, so that the energy is not the job's alone.
    pub shared: bool,
    /// What happened to it.
    pub incidents: Incidents,
    /// How its SM use was measured.
    pub sm_method: Option<SmMethod>,
    /// Where a scheduler gave it to the job alone: the mean share of its SMs that were active.
    pub sm_active_mean_percent: Option<f64>,
    /// The same for its tensor cores.
    pub tensor_active_mean_percent: Option<f64>,
    /// For a running job: for how long it is known to have neither worked nor loaded anything.
    pub idle_for_seconds: Option<f64>,
}

impl GpuTotals {
    pub(crate) fn board(&self) -> &String {
        self.parent_uuid.as_ref().unwrap_or(&self.uuid)
    }
}

/// The figures that a job and each of its GPUs have alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The share of the elapsed time, from 0 to 1, in which its memory and SM use were measured.
    pub coverage: f64,
    /// The most memory held at one moment.
    pub memory_peak_bytes: Option<u64>,
    /// Memory held, over the time that it was measured.
    pub memory_mean_bytes: Option<u64>,
    /// SM use, over the time that it was measured. One busy GPU is 100.
    pub sm_mean_percent: Option<f64>,
    /// SM use as seconds of one fully busy GPU.
    pub sm_seconds: Option<f64>,
    /// The time in which SM use was measured.
    pub sm_measured_seconds: f64,
    /// The part of that time with no SM use.
    pub idle_seconds: Option<f64>,
    /// The energy of the whole device or devices, if it is known for nearly all the time.
    pub energy_joules: Option<f64>,
    /// The job's [share](crate::shares) of that, among the jobs of its monitor.
    pub energy_share_joules: Option<f64>,
    /// As much of that share as is known.
    pub energy_measured_joules: Option<f64>,
    /// The part of the time, from 0 to 1, that this is of.
    pub energy_coverage: f64,
    /// The memory that a running job holds, until the next sample is overdue.
    pub memory_bytes: Option<u64>,
    /// Its SM use at that sample.
    pub sm_percent: Option<u32>,
}

/// Where an energy figure comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum EnergyMethod {
    /// From the GPU's energy counter, but for the job's first and last moments.
    Counter,
    /// Some or all of it from the power draw at each sample.
    Power,
}

impl EnergyMethod {
    /// The name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Power => "power",
        }
    }
}

/// Where a job's SM use on a GPU comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SmMethod {
    /// From the driver's figure for each process.
    Process,
    /// From the utilisation of the whole GPU, in the time in which the job had it alone.
    Device,
}

impl SmMethod {
    /// The name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Device => "device",
        }
    }
}

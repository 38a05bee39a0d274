//! A job's record: of one node as the agent writes it, or of all as `job` prints it. Keys are only
//! ever added; `docs/json.md` lists them.

use std::collections::BTreeMap;

use gpu_sampler_accounting::{Extent, GpuTotals, Incidents, PROGRAMS_XIDS};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use gpu_sampler_accounting::json::{self, rounded};

use crate::sums::{Sums, rounded_down, share};

/// A running job's record is renewed well within this time, unless its node or agent has died.
const SILENCE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Ended,
    /// It was running when its node was last heard of.
    Interrupted,
    Running,
}

impl State {
    pub fn after_silence_since(self, time: Timestamp) -> Self {
        let is_overdue = self == Self::Running && Timestamp::now().duration_since(time) > SILENCE;
        if is_overdue { Self::Interrupted } else { self }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub schema: u32,
    pub source: String,
    pub job_id: String,
    pub user: Option<String>,
    pub uid: Option<u32>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub cluster: Option<String>,
    pub state: State,
    pub nodes: Vec<String>,
    /// All nodes of the job, as Slurm abbreviates them.
    pub node_list: Option<String>,
    pub restarts: u32,
    pub started: Timestamp,
    /// When the figures end.
    pub time: Timestamp,
    pub elapsed_seconds: f64,
    pub setup_seconds: Option<f64>,
    pub suspended_seconds: Option<f64>,
    pub coverage: f64,
    pub gpu_seconds: f64,
    pub sm_seconds: Option<f64>,
    pub sm_measured_seconds: f64,
    pub idle_gpu_seconds: Option<f64>,
    pub efficiency: Option<f64>,
    pub memory_peak_bytes: Option<u64>,
    pub energy_joules: Option<f64>,
    pub energy_share_joules: Option<f64>,
    pub energy_measured_joules: Option<f64>,
    pub energy_coverage: Option<f64>,
    pub cpus: Option<u32>,
    pub cpu_seconds: Option<f64>,
    pub host_memory_peak_bytes: Option<u64>,
    pub host_memory_limit_bytes: Option<u64>,
    pub gpus: Vec<GpuRecord>,
    pub problems: Vec<Value>,
    pub timeline: Vec<Option<u32>>,
    /// For a running job: its last minutes.
    pub recent: Option<Vec<Option<u32>>>,
}

/// A job's figures on one GPU in one of the node's calendar days.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Day {
    pub started: Timestamp,
    pub time: Timestamp,
    pub gpu_seconds: f64,
    pub sm_seconds: Option<f64>,
    pub sm_measured_seconds: f64,
    pub energy_measured_joules: Option<f64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GpuRecord {
    pub node: String,
    pub index: Option<u32>,
    pub uuid: String,
    /// For a slice, partition or die: the UUID of the GPU that has its board's meters.
    pub parent_uuid: Option<String>,
    pub name: Option<String>,
    pub gpu_type: Option<String>,
    /// Whether Slurm gave it to the job.
    pub held: Option<bool>,
    pub held_share: Option<f64>,
    pub used: bool,
    pub shared: bool,
    pub gpu_seconds: f64,
    pub coverage: f64,
    pub sm_mean_percent: Option<f64>,
    pub sm_seconds: Option<f64>,
    pub sm_measured_seconds: f64,
    pub sm_method: Option<String>,
    pub sm_active_mean_percent: Option<f64>,
    pub tensor_active_mean_percent: Option<f64>,
    pub memory_peak_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    pub energy_joules: Option<f64>,
    pub energy_share_joules: Option<f64>,
    pub energy_measured_joules: Option<f64>,
    pub energy_coverage: Option<f64>,
    /// At the last sample of a running job.
    pub sm_percent: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub idle_for_seconds: Option<f64>,
    #[serde(flatten)]
    pub incidents: IncidentRecord,
    pub timeline: Vec<Option<u32>>,
    pub days: Option<Vec<Day>>,
}

impl GpuRecord {
    /// For a job that has run for `elapsed_seconds`.
    pub fn of(gpu: &GpuTotals, node: &str, elapsed_seconds: f64) -> Self {
        let usage = &gpu.usage;
        // One that the job has used, and may hold, counts as held.
        let share = gpu.held_share.unwrap_or(if gpu.held.is_none() { gpu.size } else { 0.0 });
        Self {
            node: node.into(),
            index: gpu.index,
            uuid: gpu.uuid.clone(),
            parent_uuid: gpu.parent_uuid.clone(),
            name: gpu.name.clone(),
            gpu_type: gpu.name.clone(),
            sm_active_mean_percent: gpu.sm_active_mean_percent.map(rounded),
            tensor_active_mean_percent: gpu.tensor_active_mean_percent.map(rounded),
            idle_for_seconds: gpu.idle_for_seconds.map(rounded),
            days: None,
            held: gpu.held,
            used: gpu.used,
            shared: gpu.shared,
            held_share: gpu.held_share.map(|share| (share * 1e6).round() / 1e6),
            gpu_seconds: rounded(share * elapsed_seconds),
            coverage: rounded_down(usage.coverage, 1.0),
            sm_mean_percent: usage.sm_mean_percent.map(|percent| rounded(percent.min(100.0))),
            sm_seconds: usage.sm_seconds.map(|seconds| rounded(gpu.size * seconds)),
            sm_measured_seconds: rounded(share * usage.sm_measured_seconds),
            energy_measured_joules: usage.energy_measured_joules.map(rounded),
            energy_coverage: Some(rounded_down(usage.energy_coverage, 1.0)),
            sm_method: gpu.sm_method.map(|method| method.name().into()),
            memory_peak_bytes: usage.memory_peak_bytes,
            memory_total_bytes: gpu.memory_total_bytes,
            energy_joules: usage.energy_joules.map(rounded),
            energy_share_joules: usage.energy_share_joules.map(rounded),
            sm_percent: usage.sm_percent,
            memory_bytes: usage.memory_bytes,
            incidents: IncidentRecord::of(&gpu.incidents),
            timeline: whole_percents(&gpu.sm_timeline),
        }
    }

    pub fn sums(&self) -> Sums {
        Sums::of_time(self.gpu_seconds, self.coverage, 0.0)
            .with_work(self.sm_seconds, self.sm_measured_seconds, None)
            .with_energy(
                self.energy_share_joules,
                self.energy_measured_joules,
                self.energy_coverage,
            )
    }

    /// In how much of the job's time on it its memory and SM use were measured.
    pub fn extent(&self) -> Extent {
        let seconds =
            self.gpu_seconds / self.held_share.filter(|share| *share > 0.0).unwrap_or(1.0);
        Extent::of(self.coverage * seconds, seconds)
    }

    /// An older record has only the name.
    pub fn type_or_name(&self) -> Option<&str> {
        self.gpu_type.as_deref().or(self.name.as_deref())
    }

    pub fn is_slice(&self) -> bool {
        self.uuid.starts_with("MIG-")
    }

    pub fn is_unused(&self) -> bool {
        !self.used && self.memory_peak_bytes.is_some() && self.extent() == Extent::All
    }
}

/// What happened to a GPU, as the reports of jobs, steps and `run` have it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IncidentRecord {
    pub throttled_seconds: Option<f64>,
    pub throttle_seconds_by_reason: Option<BTreeMap<String, f64>>,
    pub xids: Option<Vec<u32>>,
    pub ecc_uncorrected_errors: Option<u64>,
}

impl IncidentRecord {
    pub fn of(incidents: &Incidents) -> Self {
        serde_json::from_value(json::incidents(incidents)).unwrap_or_default()
    }

    /// Those that a program does not usually cause.
    pub fn serious_xids(&self) -> impl Iterator<Item = u32> {
        self.xids.iter().flatten().copied().filter(|xid| !PROGRAMS_XIDS.contains(xid))
    }

    /// Adds those of another run. Each figure is of the runs in which it is known.
    pub fn add(&mut self, other: &Self) {
        if let Some(seconds) = other.throttled_seconds {
            self.throttled_seconds = Some(rounded(self.throttled_seconds.unwrap_or(0.0) + seconds));
        }
        for (reason, seconds) in other.throttle_seconds_by_reason.iter().flatten() {
            let sum = self
                .throttle_seconds_by_reason
                .get_or_insert_default()
                .entry(reason.clone())
                .or_default();
            *sum = rounded(*sum + seconds);
        }
        for xid in other.xids.iter().flatten() {
            let xids = self.xids.get_or_insert_default();
            if !xids.contains(xid) {
                xids.push(*xid);
            }
        }
        if let Some(count) = other.ecc_uncorrected_errors {
            self.ecc_uncorrected_errors =
                Some(count.saturating_add(self.ecc_uncorrected_errors.unwrap_or(0)));
        }
    }
}

impl Record {
    pub fn sums(&self) -> Sums {
        let setup = share(self.setup_seconds.unwrap_or(0.0), self.elapsed_seconds);
        Sums::of_time(self.gpu_seconds, self.coverage, setup.unwrap_or(0.0))
            .with_work(self.sm_seconds, self.sm_measured_seconds, self.idle_gpu_seconds)
            .with_energy(
                self.energy_share_joules,
                self.energy_measured_joules,
                self.energy_coverage,
            )
    }

    /// Sets the figures that follow from `sums`. A total of energy stays only if no record is missing.
    pub fn set_sums(&mut self, sums: Sums) {
        self.gpu_seconds = rounded(sums.gpu_seconds);
        self.coverage = sums.coverage();
        self.sm_seconds = sums.work();
        self.sm_measured_seconds = rounded(sums.sm_measured_seconds);
        self.idle_gpu_seconds = sums.idle();
        self.efficiency = sums.efficiency();
        self.energy_measured_joules = sums.energy_joules.map(rounded);
        self.energy_coverage = Some(sums.energy_coverage());
        if sums.missing_seconds > 0.0 {
            self.energy_joules = None;
            self.energy_share_joules = None;
        }
    }

    pub fn is_silent(&self) -> bool {
        self.state.after_silence_since(self.time) == State::Interrupted
    }
}

/// Rounded up, so that some use never reads as none.
pub fn whole_percents(percents: &[Option<f64>]) -> Vec<Option<u32>> {
    percents.iter().map(|percent| Some((percent.as_ref()? - 0.001).ceil() as u32)).collect()
}

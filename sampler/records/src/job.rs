//! A job's record: of one node as the agent writes it, or of all as `job` prints it. Keys are only
//! ever added; `docs/json.md` lists them.

use std::collections::BTreeMap;

use gpu_sampler_accounting::{GpuTotals, Incidents};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use gpu_sampler_accounting::json::{self, rounded};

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
    pub state: State,
    pub nodes: Vec<String>,
    /// All nodes of the job, as Slurm abbreviates them.
    pub node_list: Option<String>,
    pub restarts: u32,
    pub started: Timestamp,
    /// When the figures end.
    pub time: Timestamp,
    pub elapsed_seconds: f64,
    pub coverage: f64,
    pub gpu_seconds: f64,
    pub sm_seconds: Option<f64>,
    pub sm_measured_seconds: f64,
    pub efficiency: Option<f64>,
    pub memory_peak_bytes: Option<u64>,
    pub energy_joules: Option<f64>,
    pub energy_share_joules: Option<f64>,
    pub gpus: Vec<GpuRecord>,
    pub problems: Vec<Value>,
    pub timeline: Vec<Option<u32>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GpuRecord {
    pub node: String,
    pub index: Option<u32>,
    pub uuid: String,
    /// For a slice, partition or die: the UUID of the GPU that has its board's meters.
    pub parent_uuid: Option<String>,
    pub name: Option<String>,
    /// Whether Slurm gave it to the job.
    pub held: Option<bool>,
    pub used: bool,
    pub shared: bool,
    pub gpu_seconds: f64,
    pub coverage: f64,
    pub sm_mean_percent: Option<f64>,
    pub sm_seconds: Option<f64>,
    pub sm_measured_seconds: f64,
    pub sm_method: Option<String>,
    pub memory_peak_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    pub energy_joules: Option<f64>,
    pub energy_share_joules: Option<f64>,
    /// At the last sample of a running job.
    pub sm_percent: Option<u32>,
    pub memory_bytes: Option<u64>,
    #[serde(flatten)]
    pub incidents: IncidentRecord,
    pub timeline: Vec<Option<u32>>,
}

impl GpuRecord {
    /// For a job that has run for `elapsed_seconds`.
    pub fn of(gpu: &GpuTotals, node: &str, elapsed_seconds: f64) -> Self {
        let usage = &gpu.usage;
        // Another's GPU counts only while the job is seen on it.
        let is_visit = gpu.held == Some(false);
        Self {
            node: node.into(),
            index: gpu.index,
            uuid: gpu.uuid.clone(),
            parent_uuid: gpu.parent_uuid.clone(),
            name: gpu.name.clone(),
            held: gpu.held,
            used: gpu.used,
            shared: gpu.shared,
            gpu_seconds: if is_visit {
                rounded(usage.sm_measured_seconds)
            } else {
                elapsed_seconds
            },
            coverage: if is_visit { 1.0 } else { rounded(usage.coverage) },
            sm_mean_percent: usage.sm_mean_percent.map(rounded),
            sm_seconds: usage.sm_seconds.map(rounded),
            sm_measured_seconds: rounded(usage.sm_measured_seconds),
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
    /// Works out the job's figures from its GPUs'. It has held `gpu_seconds`, which may be more than
    /// they add up to.
    pub fn add_up_gpus(&mut self, gpu_seconds: f64) {
        let sum =
            |figure: fn(&GpuRecord) -> f64| self.gpus.iter().map(figure).fold(0.0, |a, b| a + b);
        let (listed, measured) = (sum(|gpu| gpu.gpu_seconds), sum(|gpu| gpu.sm_measured_seconds));
        let used = sum(|gpu| gpu.sm_seconds.unwrap_or(0.0));
        self.gpu_seconds = rounded(gpu_seconds.max(listed));
        self.coverage =
            share(sum(|gpu| gpu.coverage * gpu.gpu_seconds), self.gpu_seconds).unwrap_or(0.0);
        self.set_work(used, measured);

        // The slices of one GPU each have all of its energy.
        let board = |gpu: &GpuRecord| {
            (gpu.node.clone(), gpu.parent_uuid.clone().unwrap_or(gpu.uuid.clone()))
        };
        let boards: BTreeMap<_, _> =
            self.gpus.iter().map(|gpu| (board(gpu), gpu.energy_joules)).collect();
        let lists_all =
            !self.gpus.is_empty() && listed >= self.gpu_seconds - 0.01 * self.gpus.len() as f64;
        let total = |joules: Option<f64>| joules.filter(|_| lists_all).map(rounded);
        self.energy_joules = total(boards.into_values().sum());
        self.energy_share_joules = total(self.gpus.iter().map(|gpu| gpu.energy_share_joules).sum());
    }

    /// It has done `sm_seconds` of work in the GPU time in which its work was known.
    pub fn set_work(&mut self, sm_seconds: f64, measured_seconds: f64) {
        self.sm_measured_seconds = rounded(measured_seconds);
        self.efficiency = share(sm_seconds, measured_seconds);
        self.sm_seconds = self.efficiency.map(|_| rounded(sm_seconds));
    }

    pub fn is_silent(&self) -> bool {
        self.state.after_silence_since(self.time) == State::Interrupted
    }
}

/// Rounded up, so that some use never reads as none.
pub fn whole_percents(percents: &[Option<f64>]) -> Vec<Option<u32>> {
    percents.iter().map(|percent| Some((percent.as_ref()? - 0.001).ceil() as u32)).collect()
}

/// From 0 to 1.
pub fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| rounded((part / whole).clamp(0.0, 1.0)))
}

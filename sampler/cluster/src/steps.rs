//! What the records of its steps can tell of a job that has no record of its own.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::merge::note;
use gpu_sampler_accounting::json::{SCHEMA, rounded};
use gpu_sampler_records::stored::Stored;
use gpu_sampler_records::{GpuRecord, Record, share};

#[derive(Deserialize)]
pub struct Step {
    schema: u32,
    source: String,
    node: String,
    time: Timestamp,
    elapsed_seconds: f64,
    memory_peak_bytes: Option<u64>,
    gpus: Vec<StepGpu>,
    problems: Vec<Value>,
}

#[derive(Deserialize)]
struct StepGpu {
    uuid: String,
    used: bool,
    shared: bool,
    memory_peak_bytes: Option<u64>,
    sm_seconds: Option<f64>,
    coverage: f64,
    energy_joules: Option<f64>,
}

impl Stored for Step {
    fn schema(&self) -> u32 {
        self.schema
    }
}

impl Step {
    fn began(&self) -> Timestamp {
        let length = SignedDuration::try_from_secs_f64(self.elapsed_seconds).unwrap_or_default();
        self.time.checked_sub(length).unwrap_or(self.time)
    }
}

/// The work of steps adds up. Their energy and their peaks do not, where they overlap.
pub fn as_job(steps: &[Step], id: u32) -> Option<Record> {
    let mut on_gpu = BTreeMap::<_, Vec<(&Step, &StepGpu)>>::new();
    for step in steps {
        for gpu in &step.gpus {
            on_gpu.entry((&step.node, &gpu.uuid)).or_default().push((step, gpu));
        }
    }
    let mut job = Record {
        schema: SCHEMA,
        source: steps.first()?.source.clone(),
        job_id: id.to_string(),
        nodes: steps.iter().map(|step| step.node.clone()).collect(),
        started: steps.iter().map(Step::began).min()?,
        time: steps.iter().map(|step| step.time).max()?,
        elapsed_seconds: rounded(seconds_in_any(steps.iter())),
        memory_peak_bytes: steps.iter().map(|step| step.memory_peak_bytes).max()?,
        gpus: on_gpu.values().map(|uses| gpu_of(uses)).collect(),
        problems: steps.iter().flat_map(|step| step.problems.clone()).collect(),
        ..Record::default()
    };
    job.nodes.sort();
    job.nodes.dedup();
    job.energy_joules = job
        .gpus
        .iter()
        .map(|gpu| gpu.energy_joules)
        .sum::<Option<f64>>()
        .filter(|_| !job.gpus.is_empty());
    job.set_sums(job.gpus.iter().map(GpuRecord::sums).sum());
    let what = "there are only records of its steps. So a GPU counts only while a step that used it ran, a \
                peak is that of one step, and the energy of steps that overlap is unknown";
    note(&mut job, what.into());
    Some(job)
}

fn gpu_of(uses: &[(&Step, &StepGpu)]) -> GpuRecord {
    let gpus = || uses.iter().map(|(_, gpu)| gpu);
    let seconds = seconds_in_any(uses.iter().map(|(step, _)| *step));
    let overlap = uses.iter().map(|(step, _)| step.elapsed_seconds).sum::<f64>() - seconds;
    let coverage = gpus().map(|gpu| gpu.coverage).fold(1.0, f64::min);
    let work: Option<f64> = gpus().map(|gpu| gpu.sm_seconds).sum();
    let efficiency = work.and_then(|work| share(work, seconds * coverage));
    GpuRecord {
        node: uses[0].0.node.clone(),
        uuid: uses[0].1.uuid.clone(),
        used: gpus().any(|gpu| gpu.used),
        shared: gpus().any(|gpu| gpu.shared),
        gpu_seconds: rounded(seconds),
        coverage,
        sm_mean_percent: efficiency.map(|share| rounded(100.0 * share)),
        sm_seconds: efficiency.map(|share| rounded(share * seconds * coverage)),
        sm_measured_seconds: efficiency.map_or(0.0, |_| rounded(seconds * coverage)),
        memory_peak_bytes: gpus().map(|gpu| gpu.memory_peak_bytes).max().flatten(),
        energy_joules: if overlap < 0.5 { gpus().map(|gpu| gpu.energy_joules).sum() } else { None },
        ..GpuRecord::default()
    }
}

/// The time in which at least one of these ran.
fn seconds_in_any<'a>(steps: impl Iterator<Item = &'a Step>) -> f64 {
    let mut times: Vec<_> = steps.map(|step| (step.began(), step.time)).collect();
    times.sort();
    let (mut seconds, mut counted_until) = (0.0, Timestamp::MIN);
    for (began, ended) in times {
        seconds += ended.duration_since(began.max(counted_until)).as_secs_f64().max(0.0);
        counted_until = counted_until.max(ended);
    }
    seconds
}

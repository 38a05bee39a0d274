//! A job's totals, laid out for C. The two structs repeat their figures, since a struct nested in
//! another could not grow.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use gpu_sampler_client as client;

use crate::values::{MaybeF64, MaybeU64, Problem, Strings, c_string, real, whole};

/// What a job had used at one moment. It never changes.
pub struct Totals {
    pub job: JobUsage,
    pub gpus: Vec<GpuUsage>,
    pub problems: Vec<Problem>,
    pub original: client::Totals,
    status: client::Status,
    json: OnceLock<CString>,
    _strings: Strings,
}

/// What a job used. Memory, SM use and energy add up across its GPUs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct JobUsage {
    /// "nvml", "amdgpu", "mixed", or "simulated" if no figure is real.
    source: *const c_char,
    /// The time since the job was attached, on a monotonic clock.
    elapsed_seconds: f64,
    /// The share of that time, from 0 to 1, that was measured.
    coverage: f64,
    /// The most memory held at one moment.
    memory_peak_bytes: MaybeU64,
    /// Memory held, over the time that it was measured.
    memory_mean_bytes: MaybeU64,
    /// SM use, over the time that it was measured. One busy GPU is 100.
    sm_mean_percent: MaybeF64,
    /// SM use as seconds of one fully busy GPU.
    sm_seconds: MaybeF64,
    /// The measured time with no SM use.
    idle_seconds: MaybeF64,
    /// The energy of the whole devices. Unknown unless 99% of the time was metered.
    energy_joules: MaybeF64,
    /// The GPUs that the job used or was given.
    gpu_count: u64,
    /// Why coverage is below 1 or a figure is unknown.
    problem_count: u64,
    /// The time in which SM use was measured.
    sm_measured_seconds: f64,
    /// Its share of the energy, among the jobs of its monitor.
    energy_share_joules: MaybeF64,
    /// The steps of `gpu_sampler_totals_timeline`. At most 64.
    timeline_count: u64,
    /// The part of its share of the energy that is known, and of how much of the time that is.
    energy_measured_joules: MaybeF64,
    energy_coverage: f64,
    /// The utilisation and the peak memory of the visible GPUs, whoever used them.
    device_sm_mean_percent: MaybeF64,
    device_memory_peak_bytes: MaybeU64,
}

/// What a job used of one GPU. The figures are as in `gpu_sampler_job_usage`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GpuUsage {
    /// Which GPU. Slices count towards their parent.
    uuid: *const c_char,
    /// Whether a process of the job was ever seen on it.
    used: bool,
    /// Whether other processes were seen on it too, so that the energy is not the job's alone.
    shared: bool,
    coverage: f64,
    memory_peak_bytes: MaybeU64,
    memory_mean_bytes: MaybeU64,
    sm_mean_percent: MaybeF64,
    sm_seconds: MaybeF64,
    idle_seconds: MaybeF64,
    energy_joules: MaybeF64,
    /// "counter", or "power" if some of the energy is estimated from the power draw.
    energy_method: *const c_char,
    sm_measured_seconds: f64,
    /// The measured time in which anything held its clocks down.
    throttled_seconds: MaybeF64,
    /// What did, as names with commas between them.
    throttle_reasons: *const c_char,
    /// The first Xid error during the job. Unknown if there was none.
    first_xid: MaybeU64,
    /// Memory errors during the job that could not be corrected.
    ecc_uncorrected_errors: MaybeU64,
    /// "process", or "device" if SM use is the utilisation of a GPU that the job had alone.
    sm_method: *const c_char,
    energy_share_joules: MaybeF64,
    /// The product name.
    name: *const c_char,
    energy_measured_joules: MaybeF64,
    energy_coverage: f64,
}

impl Totals {
    pub fn new(totals: client::Totals, status: client::Status) -> Self {
        let mut strings = Strings::default();
        let usage = totals.usage;
        Self {
            job: JobUsage {
                source: strings.keep(totals.source.name()),
                elapsed_seconds: totals.elapsed_seconds,
                coverage: usage.coverage,
                memory_peak_bytes: whole(usage.memory_peak_bytes),
                memory_mean_bytes: whole(usage.memory_mean_bytes),
                sm_mean_percent: real(usage.sm_mean_percent),
                sm_seconds: real(usage.sm_seconds),
                idle_seconds: real(usage.idle_seconds),
                energy_joules: real(usage.energy_joules),
                gpu_count: totals.gpus.len() as u64,
                problem_count: totals.problems.len() as u64,
                sm_measured_seconds: usage.sm_measured_seconds,
                energy_share_joules: real(usage.energy_share_joules),
                timeline_count: totals.sm_timeline.len() as u64,
                energy_measured_joules: real(usage.energy_measured_joules),
                energy_coverage: usage.energy_coverage,
                device_sm_mean_percent: real(totals.device_sm_mean_percent),
                device_memory_peak_bytes: whole(totals.device_memory_peak_bytes),
            },
            gpus: totals.gpus.iter().map(|gpu| GpuUsage::new(gpu, &mut strings)).collect(),
            problems: totals.problems.iter().map(|p| Problem::new(p, &mut strings)).collect(),
            original: totals,
            status,
            json: OnceLock::new(),
            _strings: strings,
        }
    }

    pub fn json(&self) -> *const c_char {
        let text = || client::json::totals(&self.original, &self.status).to_string();
        self.json.get_or_init(|| c_string(&text())).as_ptr()
    }
}

impl GpuUsage {
    fn new(gpu: &client::GpuTotals, strings: &mut Strings) -> Self {
        let (usage, incidents) = (gpu.usage, &gpu.incidents);
        let reasons: Vec<_> =
            incidents.throttle_seconds_by_reason.iter().map(|(name, _)| name.as_str()).collect();
        Self {
            uuid: strings.keep(gpu.uuid.as_str()),
            used: gpu.used,
            shared: gpu.shared,
            coverage: usage.coverage,
            memory_peak_bytes: whole(usage.memory_peak_bytes),
            memory_mean_bytes: whole(usage.memory_mean_bytes),
            sm_mean_percent: real(usage.sm_mean_percent),
            sm_seconds: real(usage.sm_seconds),
            idle_seconds: real(usage.idle_seconds),
            energy_joules: real(usage.energy_joules),
            energy_method: strings.keep(gpu.energy_method.map(client::EnergyMethod::name)),
            sm_measured_seconds: usage.sm_measured_seconds,
            throttled_seconds: real(incidents.throttled_seconds),
            throttle_reasons: strings
                .keep(incidents.throttled_seconds.and(Some(&*reasons.join(",")))),
            first_xid: whole(incidents.xids.iter().flatten().next().copied()),
            ecc_uncorrected_errors: whole(incidents.ecc_uncorrected_errors),
            sm_method: strings.keep(gpu.sm_method.map(client::SmMethod::name)),
            energy_share_joules: real(usage.energy_share_joules),
            name: strings.keep(gpu.name.as_deref()),
            energy_measured_joules: real(usage.energy_measured_joules),
            energy_coverage: usage.energy_coverage,
        }
    }
}

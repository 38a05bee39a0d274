//! A monitor's reading, laid out for C.

use std::ffi::{CString, c_char};
use std::sync::{Arc, OnceLock};

use gpu_sampler_client as client;

use crate::fault::Fault;
use crate::values::{MaybeF64, MaybeU64, Problem, Strings, c_string, count, real, whole};

/// The process has a compute context.
pub const GPU_SAMPLER_COMPUTE: u32 = 1;
/// The process has a graphics context.
pub const GPU_SAMPLER_GRAPHICS: u32 = 2;
/// The process is a client of an MPS server.
pub const GPU_SAMPLER_MPS: u32 = 4;
/// The process is an MPS server, whose SM use is that of all its clients.
pub const GPU_SAMPLER_MPS_SERVER: u32 = 8;

/// The outcome of a monitor's latest attempt, and its last good sample. It never changes.
pub struct Reading {
    original: Arc<client::Reading>,
    sample: Sample,
    pub status: Status,
    pub devices: Vec<Device>,
    pub problems: Vec<Problem>,
    pub fault: Option<Fault>,
    json: OnceLock<CString>,
    _strings: Strings,
}

pub struct Device {
    pub gpu: Gpu,
    pub slices: Vec<Slice>,
    pub processes: Vec<Process>,
}

/// The last good sample. It stays through faults, so look at its age.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sample {
    /// The reading's number. It rises with each attempt, and is 0 before the first has ended.
    number: u64,
    /// How old the sample is now. Unknown if there has been none.
    age_seconds: MaybeF64,
    /// "nvml", "amdgpu", "mixed", or "simulated" if no figure is real.
    source: *const c_char,
    /// Such as "535.54.03".
    driver_version: *const c_char,
    /// Unknown if there has been no sample.
    gpu_count: MaybeU64,
    /// Why the latest attempt failed, if it did, and then what the sample lacks.
    problem_count: u64,
}

/// The monitor's health after its latest attempt.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Status {
    /// "idle", "running", "waiting", "disabled" or "off".
    state: *const c_char,
    /// Why that attempt gave no sample. NULL if it gave one, and before the first has ended.
    error: *const c_char,
    /// Samplers started so far.
    starts: u64,
    /// Crashes, hangs and bad frames so far.
    faults: u64,
    /// Faults that count against the driver. Three disable the monitor.
    strikes: u32,
    /// Earlier samplers that have not died yet.
    stuck: u32,
    /// Whether the kernel accepted the last sampler's system call filter: 1 or 0.
    confined: MaybeU64,
}

/// One physical GPU.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Gpu {
    /// Its identity.
    uuid: *const c_char,
    /// The product name.
    name: *const c_char,
    /// As "domain:bus:device.function".
    pci_address: *const c_char,
    /// "ok", or why it did not answer: "lost", "no_permission", "failed" or "quarantined".
    status: *const c_char,
    /// The driver's index, which differs between cgroups.
    index: u32,
    /// The time up to the sample that its processes' `sm_percent` is a mean over.
    window_milliseconds: u32,
    /// The N of /dev/nvidiaN or /dev/dri/renderDN. Not `minor`, which is a macro in C.
    minor_number: MaybeU64,
    /// Installed memory.
    memory_total_bytes: MaybeU64,
    /// Memory in use.
    memory_used_bytes: MaybeU64,
    /// The share of the last second or less in which a kernel ran.
    utilization_percent: MaybeU64,
    /// Power draw of the whole board.
    power_milliwatts: MaybeU64,
    /// Energy used since the driver was loaded.
    energy_millijoules: MaybeU64,
    /// Its MIG slices: 0 when MIG is off.
    slice_count: MaybeU64,
    /// Its processes and those of its slices.
    process_count: MaybeU64,
    /// "nvidia" or "amd".
    vendor: *const c_char,
    /// The temperature of its die.
    temperature_celsius: MaybeU64,
    /// The power limit that is in force.
    power_limit_milliwatts: MaybeU64,
    /// The clock of its SMs.
    sm_clock_mhz: MaybeU64,
    /// The clock of its memory.
    memory_clock_mhz: MaybeU64,
    /// The share of the last second or less in which its memory was read or written.
    memory_bandwidth_percent: MaybeU64,
    /// What is holding its clocks down: names with commas between them, or "" if nothing is.
    throttle_reasons: *const c_char,
    /// Memory errors that were corrected, since the driver was loaded or the GPU was reset.
    ecc_corrected_errors: MaybeU64,
    /// Memory errors that could not be corrected, in the same time.
    ecc_uncorrected_errors: MaybeU64,
    /// 1 if a bad row of its memory will be replaced at the next reset.
    remap_pending: MaybeU64,
    /// 1 if a bad row could ever not be replaced.
    remap_failed: MaybeU64,
    /// The last Xid error since this sampler started. Unknown if there was none.
    last_xid: MaybeU64,
    /// Xid errors since this sampler started.
    xid_errors: MaybeU64,
    /// The share of its SMs that were busy since the sample before.
    sm_active_percent: MaybeU64,
    /// The share of that time in which its SMs did tensor operations.
    tensor_active_percent: MaybeU64,
    /// For one of several GPUs on a board: the index of the one that has the power and energy of all.
    board_index: MaybeU64,
    /// Memory in use that no listed process accounts for, such as managed allocations.
    memory_unattributed_bytes: MaybeU64,
    /// 1 if the driver asks for it to be reset, or for the node to be rebooted.
    needs_reset: MaybeU64,
}

/// One MIG slice of a GPU.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice {
    /// Its identity.
    uuid: *const c_char,
    /// Its share of the GPU's memory.
    memory_total_bytes: MaybeU64,
    /// Memory in use.
    memory_used_bytes: MaybeU64,
    /// Busy time since the previous sample.
    utilization_percent: MaybeU64,
}

/// One process on one GPU or slice.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Process {
    /// As the driver reports it.
    pid: u32,
    /// The bits `GPU_SAMPLER_COMPUTE`, `_GRAPHICS`, `_MPS` and `_MPS_SERVER`.
    kinds: u32,
    /// The slice that it runs on, or NULL.
    mig_uuid: *const c_char,
    /// GPU memory that it holds.
    memory_bytes: MaybeU64,
    /// Its SM use; 0 when idle.
    sm_percent: MaybeU64,
    /// The share of an AMD GPU's compute units that its waves filled at that instant. It is not SM use.
    occupancy_percent: MaybeU64,
}

impl Reading {
    pub fn new(original: Arc<client::Reading>) -> Self {
        let mut strings = Strings::default();
        let (last, health) = (original.sample(), original.status());
        let error = original.error().map(client::Error::problem);
        let problems = error.iter().chain(last.iter().flat_map(|sample| &sample.problems));
        let problems: Vec<_> = problems.map(|p| Problem::new(p, &mut strings)).collect();
        let gpus = last.iter().flat_map(|sample| &sample.gpus);
        let devices = gpus.map(|gpu| Device::new(gpu, &mut strings)).collect();
        let sample = Sample {
            number: original.number(),
            age_seconds: real(None),
            source: strings.keep(last.map_or(health.source, |sample| sample.source).name()),
            driver_version: strings.keep(last.and_then(|sample| sample.driver.version.as_deref())),
            gpu_count: count(last.map(|sample| &sample.gpus)),
            problem_count: problems.len() as u64,
        };
        let status = Status {
            state: strings.keep(health.state.name()),
            error: strings.keep(error.as_ref().map(|problem| problem.message.as_str())),
            starts: health.starts,
            faults: health.faults,
            strikes: health.strikes,
            stuck: health.stuck,
            confined: whole(health.confined),
        };
        let fault = health.last_fault.as_ref().map(|fault| Fault::new(fault, &mut strings));
        let json = OnceLock::new();
        Self { original, sample, status, devices, problems, fault, json, _strings: strings }
    }

    pub fn json(&self) -> *const c_char {
        self.json
            .get_or_init(|| c_string(&client::json::reading(&self.original).to_string()))
            .as_ptr()
    }

    pub fn sample(&self) -> Sample {
        Sample {
            age_seconds: real(self.original.age().map(|age| age.as_secs_f64())),
            ..self.sample
        }
    }
}

impl Device {
    fn new(gpu: &client::Gpu, strings: &mut Strings) -> Self {
        let reasons = gpu.throttle_reasons.map(|all| all.names().collect::<Vec<_>>().join(","));
        Self {
            gpu: Gpu {
                uuid: strings.keep(gpu.uuid.as_deref()),
                name: strings.keep(gpu.name.as_deref()),
                pci_address: strings.keep(gpu.pci_address.as_deref()),
                status: strings.keep(gpu.status.name()),
                index: gpu.index,
                window_milliseconds: gpu.window_milliseconds,
                minor_number: whole(gpu.minor),
                memory_total_bytes: whole(gpu.memory_total_bytes),
                memory_used_bytes: whole(gpu.memory_used_bytes),
                utilization_percent: whole(gpu.utilization_percent),
                power_milliwatts: whole(gpu.power_milliwatts),
                energy_millijoules: whole(gpu.energy_millijoules),
                slice_count: count(gpu.mig.as_ref()),
                process_count: count(gpu.processes.as_ref()),
                vendor: strings.keep(gpu.vendor.map(client::Vendor::name)),
                temperature_celsius: whole(gpu.temperature_celsius),
                power_limit_milliwatts: whole(gpu.power_limit_milliwatts),
                sm_clock_mhz: whole(gpu.sm_clock_mhz),
                memory_clock_mhz: whole(gpu.memory_clock_mhz),
                memory_bandwidth_percent: whole(gpu.memory_bandwidth_percent),
                throttle_reasons: strings.keep(reasons.as_deref()),
                ecc_corrected_errors: whole(gpu.ecc_corrected_errors),
                ecc_uncorrected_errors: whole(gpu.ecc_uncorrected_errors),
                remap_pending: whole(gpu.remap_pending),
                remap_failed: whole(gpu.remap_failed),
                last_xid: whole(gpu.last_xid),
                xid_errors: whole(gpu.xid_errors),
                sm_active_percent: whole(gpu.sm_active_percent),
                tensor_active_percent: whole(gpu.tensor_active_percent),
                board_index: whole(gpu.board_index),
                memory_unattributed_bytes: whole(gpu.memory_unattributed_bytes()),
                needs_reset: whole(gpu.needs_reset),
            },
            slices: gpu.mig.iter().flatten().map(|slice| Slice::new(slice, strings)).collect(),
            processes: gpu.processes.iter().flatten().map(|p| Process::new(p, strings)).collect(),
        }
    }
}

impl Slice {
    fn new(slice: &client::Slice, strings: &mut Strings) -> Self {
        Self {
            uuid: strings.keep(slice.uuid.as_str()),
            memory_total_bytes: whole(slice.memory_total_bytes),
            memory_used_bytes: whole(slice.memory_used_bytes),
            utilization_percent: whole(slice.utilization_percent),
        }
    }
}

impl Process {
    fn new(process: &client::Process, strings: &mut Strings) -> Self {
        let kinds = [
            (process.kinds.compute, GPU_SAMPLER_COMPUTE),
            (process.kinds.graphics, GPU_SAMPLER_GRAPHICS),
            (process.kinds.mps, GPU_SAMPLER_MPS),
            (process.kinds.mps_server, GPU_SAMPLER_MPS_SERVER),
        ];
        Self {
            pid: process.pid,
            kinds: kinds.into_iter().filter_map(|(set, bit)| set.then_some(bit)).sum(),
            mig_uuid: strings.keep(process.mig_uuid.as_deref()),
            memory_bytes: whole(process.memory_bytes),
            sm_percent: whole(process.sm_percent),
            occupancy_percent: whole(process.occupancy_percent),
        }
    }
}

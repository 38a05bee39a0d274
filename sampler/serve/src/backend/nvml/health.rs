//! What tells a sick GPU from a healthy one. No poll of Slurm's waits for these.

use std::time::{Duration, Instant};

use gpu_sampler_nvml_abi::*;
use gpu_sampler_protocol::figures::PROGRAMS_XIDS;
use gpu_sampler_protocol::{Gpu, ThrottleReasons, figures};

use super::answer::{Answer, answer, bounded};
use super::calls::{Calls, Device, EventSet};
use super::failure::Queried;
use super::gpm::GpuCounters;
use super::query::Query;

/// How long the figures that change slowly stand, unless there is an Xid.
const SLOW_PACE: Duration = Duration::from_secs(10);
/// Activity is a mean since its last reading, so for totals one sample in so many is enough.
const ACTIVITY_PACE: u64 = 10;
/// The most events that are fetched in one sample.
const MOST_EVENTS: usize = 256;
/// NVML's bit for each of [`ThrottleReasons::NAMES`].
const REASON_BITS: [u32; 5] = [
    nvmlClocksThrottleReasonSwPowerCap,
    nvmlClocksThrottleReasonSwThermalSlowdown,
    nvmlClocksThrottleReasonHwThermalSlowdown,
    nvmlClocksThrottleReasonHwSlowdown,
    nvmlClocksThrottleReasonHwPowerBrakeSlowdown,
];

#[derive(Default)]
pub struct Health {
    slow: Vec<(&'static str, Option<u64>)>,
    slow_read: Option<Instant>,
    xids: Option<Xids>,
    counters: GpuCounters,
    samples: u64,
}

struct Xids {
    set: EventSet,
    last: Option<u32>,
    count: u64,
}

impl Health {
    /// Fails only if the GPU is lost.
    pub fn read(
        &mut self,
        query: &mut Query,
        device: Device,
        has_mig: bool,
        gpu: &mut Gpu,
    ) -> Queried<()> {
        let has_new_xid = self.read_xids(query, gpu);
        if has_new_xid || self.slow_read.is_none_or(|read| read.elapsed() >= SLOW_PACE) {
            (self.slow_read, self.slow) = (Some(Instant::now()), Vec::new());
            let mut answers = slow_figures(query.calls, device);
            if query.detail.gauges {
                answers.push(needs_reset(query.calls, device));
            }
            for (key, answer) in answers {
                self.slow.push((key, accept(query, key, answer)?));
            }
            if self.xids.is_none() {
                let listening = Xids::listen(query.calls, device);
                self.xids = of_events(query, listening);
                self.read_xids(query, gpu);
            }
        }
        self.slow.iter().for_each(|(key, value)| set(gpu, key, *value));

        let mut answers = vec![throttle_reasons(query.calls, device)];
        if query.detail.gauges {
            answers.extend(gauges(query.calls, device));
        }
        self.samples += 1;
        if !has_mig && (query.detail.gauges || self.samples % ACTIVITY_PACE == 1) {
            answers.extend(self.counters.activity(query.calls, device));
        }
        for (key, answer) in answers {
            let value = accept(query, key, answer)?;
            set(gpu, key, value);
        }
        Ok(())
    }

    /// Frees what the driver has allocated. Returns the last Xid and their count, which may tell why
    /// the GPU was lost.
    pub fn forget(self, calls: &mut Calls) -> (Option<u32>, Option<u64>) {
        self.counters.forget(calls);
        let Some(mut xids) = self.xids else { return (None, None) };
        let _ = xids.fetch(calls);
        let _ = calls.free_events(xids.set);
        (xids.last, xids.last.map(|_| xids.count))
    }

    /// Returns whether there is a new one.
    fn read_xids(&mut self, query: &mut Query, gpu: &mut Gpu) -> bool {
        let Some(xids) = &mut self.xids else { return false };
        let (before, fetched) = (xids.count, xids.fetch(query.calls));
        if of_events(query, fetched).is_some() || xids.count > before {
            (gpu.last_xid, gpu.xid_errors) = (xids.last, Some(xids.count));
        }
        xids.count > before
    }
}

/// An event set is no GPU's, so the one that it calls lost may be another.
fn of_events<T>(query: &mut Query, outcome: Queried<T>) -> Option<T> {
    optional(query, "Xid", outcome).ok().flatten()
}

impl Xids {
    fn listen(calls: &mut Calls, device: Device) -> Queried<Self> {
        let set = calls.new_events()?;
        match calls.register_xids(device, &set) {
            Ok(()) => Ok(Self { set, last: None, count: 0 }),
            Err(failure) => {
                let _ = calls.free_events(set);
                Err(failure)
            }
        }
    }

    /// Takes a whole burst, and keeps its likeliest cause: the others follow from that.
    fn fetch(&mut self, calls: &mut Calls) -> Queried<()> {
        let mut burst = Vec::new();
        for _ in 0..MOST_EVENTS {
            let Some(xid) = calls.next_xid(&self.set)? else { break };
            let xid = bounded("last_xid", calls.table.nvmlEventSetWait_v2.name, xid)? as u32;
            if !burst.contains(&xid) {
                burst.push(xid);
                self.count += 1;
                let is_serious = |xid: &&u32| !PROGRAMS_XIDS.contains(xid);
                self.last = burst.iter().find(is_serious).or(burst.first()).copied();
            }
        }
        Ok(())
    }
}

fn gauges(calls: &mut Calls, device: Device) -> [Answer; 3] {
    let table = calls.table;
    let mut clock = |key, kind| {
        let mhz = calls.select(table.nvmlDeviceGetClockInfo, device, kind);
        answer(key, table.nvmlDeviceGetClockInfo.name, mhz)
    };
    let [sm, memory] =
        [clock("sm_clock_mhz", NVML_CLOCK_SM), clock("memory_clock_mhz", NVML_CLOCK_MEM)];
    [temperature(calls, device), sm, memory]
}

fn slow_figures(calls: &mut Calls, device: Device) -> Vec<Answer> {
    let table = calls.table;
    let limit = calls.get(table.nvmlDeviceGetEnforcedPowerLimit, device, Some);
    let mut answers =
        vec![answer("power_limit_milliwatts", table.nvmlDeviceGetEnforcedPowerLimit.name, limit)];
    for (key, kind) in [
        ("ecc_corrected_errors", NVML_MEMORY_ERROR_TYPE_CORRECTED),
        ("ecc_uncorrected_errors", NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
    ] {
        answers.push(answer(
            key,
            table.nvmlDeviceGetTotalEccErrors.name,
            calls.recent_ecc_errors(device, kind),
        ));
    }
    let call = table.nvmlDeviceGetRemappedRows.name;
    match calls.remapped_rows(device) {
        Ok([_, _, pending, failed]) => answers.extend([
            answer("remap_pending", call, Ok(pending)),
            answer("remap_failed", call, Ok(failed)),
        ]),
        Err(failure) => answers.push(("remap_pending", Err(failure))),
    }
    answers
}

fn needs_reset(calls: &mut Calls, device: Device) -> Answer {
    // The others ask to pause peer traffic, or to repair something outside the node.
    const RESETS: [u32; 5] = [
        NVML_GPU_RECOVERY_ACTION_GPU_RESET,
        NVML_GPU_RECOVERY_ACTION_NODE_REBOOT,
        NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET,
        NVML_GPU_RECOVERY_ACTION_BUS_RESET,
        NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT,
    ];
    let asks = calls.recovery_action(device).map(|action| RESETS.contains(&action));
    answer("needs_reset", calls.table.nvmlDeviceGetFieldValues.name, asks)
}

/// CUDA 13 has deprecated the older call.
fn temperature(calls: &mut Calls, device: Device) -> Answer {
    let (key, table) = ("temperature_celsius", calls.table);
    match calls.temperature(device) {
        Err(failure)
            if failure.is_unsupported() || failure.is(NVML_ERROR_ARGUMENT_VERSION_MISMATCH) =>
        {
            let older = table.nvmlDeviceGetTemperature;
            answer(key, older.name, calls.select(older, device, NVML_TEMPERATURE_GPU))
        }
        outcome => answer(key, table.nvmlDeviceGetTemperatureV.name, outcome),
    }
}

/// The same goes for the call that says "throttle".
fn throttle_reasons(calls: &mut Calls, device: Device) -> Answer {
    let table = calls.table;
    let (newer, older) = (
        table.nvmlDeviceGetCurrentClocksEventReasons,
        table.nvmlDeviceGetCurrentClocksThrottleReasons,
    );
    // A newer driver may have more reasons, but not thirty-two.
    let ours = |bits: u64| {
        let bits = u32::try_from(bits).ok()?;
        let set = (0..).zip(REASON_BITS).filter(|(_, theirs)| bits & theirs != 0);
        Some(Some(ThrottleReasons::from_bits(set.map(|(place, _)| 1 << place).sum()).into()))
    };
    (
        "throttle_reasons",
        calls.get(if newer.pointer.is_some() { newer } else { older }, device, ours),
    )
}

fn accept(query: &mut Query, key: &str, answer: Queried<Option<u64>>) -> Queried<Option<u64>> {
    optional(query, key, answer).map(Option::flatten)
}

/// Some of these take a privilege, and to lack it is no fault of the GPU's.
fn optional<T>(query: &mut Query, what: &str, outcome: Queried<T>) -> Queried<Option<T>> {
    match outcome {
        Err(failure) if failure.is(NVML_ERROR_NO_PERMISSION) => Ok(None),
        outcome => query.field(what, outcome),
    }
}

fn set(gpu: &mut Gpu, key: &str, value: Option<u64>) {
    if let Some(figure) = figures::named(key) {
        (figure.set)(gpu, value);
    }
}

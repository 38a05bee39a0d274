//! The JSON that the commands print, which `docs/json.md` describes. Keys are only ever added.
//!
//! [`reading`], [`sample`] and [`totals`] give whole documents, and the other functions their parts.

use std::time::SystemTime;

pub use gpu_sampler_accounting::json::{SCHEMA, incidents, joined, problem, rounded, usage};
use gpu_sampler_protocol::figures::{FIGURES, Figure, Unit};
use serde_json::{Value, json};

use crate::{
    EnergyMethod, Error, Gpu, GpuTotals, Point, Problem, ProblemKind, Process, Reading, Sample,
    Slice, SmMethod, Source, Status, Totals,
};

/// A monitor's latest attempt. If that has failed, `gpus` is null and `problems` says why.
pub fn reading(reading: &Reading) -> Value {
    let current = reading.sample().filter(|_| reading.error().is_none());
    let now = SystemTime::now();
    let time = reading.ended.and_then(|ended| now.checked_sub(ended.elapsed())).unwrap_or(now);
    let mut problems = Vec::from_iter(reading.error().map(Error::problem));
    if reading.number() == 0 {
        problems.push(Problem::new(ProblemKind::Gap, "the first attempt has not ended yet"));
    }
    problems.extend(current.iter().flat_map(|sample| sample.problems.iter().cloned()));
    attempt(time, current, &problems, reading.status())
}

/// A sample that a client with this `status` has just given.
pub fn sample(sample: &Sample, status: &Status) -> Value {
    attempt(SystemTime::now(), Some(sample), &sample.problems, status)
}

/// Any attempt at a sample. `problems` are all that it has had, the sample's own included.
pub fn attempt(
    time: SystemTime,
    sample: Option<&Sample>,
    problems: &[Problem],
    status: &Status,
) -> Value {
    let driver = sample.map(|sample| sample.driver.clone()).unwrap_or_default();
    let last_version = status.last_fault.as_ref().and_then(|fault| fault.driver_version.clone());
    json!({
        "schema": SCHEMA,
        "time": timestamp(time),
        "source": sample.map_or(status.source, |sample| sample.source).name(),
        "driver": {
            "version": driver.version.or(last_version),
            "library": driver.library,
            "process_record_bytes": driver.process_record_bytes,
        },
        "gpus": list(sample.map(|sample| &sample.gpus), gpu),
        "sampler": sampler(status),
        "problems": problems.iter().map(problem).collect::<Value>(),
    })
}

/// A job's totals, as in the report of `gpu-sampler run`, with the `status` of its monitor.
pub fn totals(totals: &Totals, status: &Status) -> Value {
    let head = json!({
        "schema": SCHEMA,
        "source": totals.source.name(),
        "elapsed_seconds": rounded(totals.elapsed_seconds),
    });
    let tail = json!({
        "device_sm_mean_percent": totals.device_sm_mean_percent.map(rounded),
        "device_memory_peak_bytes": totals.device_memory_peak_bytes,
        "gpus": list(Some(&totals.gpus), gpu_totals),
        "timeline": totals.sm_timeline.iter().map(|step| step.map(rounded)).collect::<Value>(),
        "sampler": sampler(status),
        "problems": list(Some(&totals.problems), problem),
    });
    joined([head, usage(&totals.usage), tail])
}

/// In UTC, to the millisecond. `None` for a clock that is before 1970 or after 9999.
pub fn timestamp(time: SystemTime) -> Option<String> {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
    (seconds < 253_402_300_800).then(|| humantime::format_rfc3339_millis(time).to_string())
}

fn list<T>(items: Option<&Vec<T>>, each: fn(&T) -> Value) -> Value {
    items.map_or(Value::Null, |items| items.iter().map(each).collect())
}

/// One GPU of a sample.
pub fn gpu(gpu: &Gpu) -> Value {
    let head = json!({
        "uuid": gpu.uuid,
        "index": gpu.index,
        "minor": gpu.minor,
        "name": gpu.name,
        "pci_address": gpu.pci_address,
        "status": gpu.status.name(),
        "memory_total_bytes": gpu.memory_total_bytes,
        "memory_used_bytes": gpu.memory_used_bytes,
        "memory_unattributed_bytes": gpu.memory_unattributed_bytes(),
        "utilization_percent": gpu.utilization_percent,
        "power_milliwatts": gpu.power_milliwatts,
        "energy_millijoules": gpu.energy_millijoules,
    });
    let tail = json!({
        "window_milliseconds": Some(gpu.window_milliseconds).filter(|window| *window > 0),
        "mig": list(gpu.mig.as_ref(), slice),
        "processes": list(gpu.processes.as_ref(), process),
        "unlisted_processes": list(gpu.unlisted_processes.as_ref(), process),
    });
    let figures = FIGURES.iter().map(|row| (row.key.into(), figure(row, gpu))).collect();
    joined([head, Value::Object(figures), tail])
}

fn figure(figure: &Figure, gpu: &Gpu) -> Value {
    match ((figure.get)(gpu), figure.unit) {
        (None, _) => Value::Null,
        (Some(_), Unit::Vendor) => json!(gpu.vendor.map(|vendor| vendor.name())),
        (Some(_), Unit::Reasons) => gpu.throttle_reasons.unwrap_or_default().names().collect(),
        (Some(number), Unit::Flag) => json!(number == 1),
        (Some(number), _) => json!(number),
    }
}

fn slice(slice: &Slice) -> Value {
    json!({
        "uuid": slice.uuid,
        "memory_total_bytes": slice.memory_total_bytes,
        "memory_used_bytes": slice.memory_used_bytes,
        "utilization_percent": slice.utilization_percent,
    })
}

fn process(process: &Process) -> Value {
    json!({
        "pid": process.pid,
        "kinds": process.kinds.names().collect::<Vec<_>>(),
        "memory_bytes": process.memory_bytes,
        "sm_percent": process.sm_percent,
        "mig_uuid": process.mig_uuid,
        "memory_bandwidth_percent": process.memory_bandwidth_percent,
        "encoder_percent": process.encoder_percent,
        "decoder_percent": process.decoder_percent,
        "occupancy_percent": process.occupancy_percent,
    })
}

/// The key `sampler`.
pub fn sampler(status: &Status) -> Value {
    json!({
        "starts": status.starts,
        "state": status.state.name(),
        "strikes": status.strikes,
        "stuck": status.stuck,
        "confined": status.confined,
    })
}

/// One point of a job's series, with no value that is not a number or text.
pub fn point(point: &Point, source: Source) -> Value {
    json!({
        "time": timestamp(point.time),
        "elapsed_seconds": rounded(point.elapsed_seconds),
        "source": source.name(),
        "index": point.index,
        "uuid": point.uuid,
        "memory_bytes": point.memory_bytes,
        "sm_percent": point.sm_percent,
        "memory_used_bytes": point.memory_used_bytes,
        "utilization_percent": point.utilization_percent,
        "power_milliwatts": point.power_milliwatts,
        "temperature_celsius": point.temperature_celsius,
    })
}

fn gpu_totals(gpu: &GpuTotals) -> Value {
    let method = gpu.energy_method.map(EnergyMethod::name);
    let tail = json!({
        "energy_method": method,
        "sm_method": gpu.sm_method.map(SmMethod::name),
        "used": gpu.used,
        "shared": gpu.shared,
    });
    joined([
        json!({ "uuid": gpu.uuid, "index": gpu.index, "name": gpu.name }),
        usage(&gpu.usage),
        tail,
        incidents(&gpu.incidents),
    ])
}

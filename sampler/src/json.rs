//! The JSON of samples and job reports. Keys are only ever added; `docs/json.md` lists them.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use gpu_sampler_client::{
    EnergyMethod, Gpu, GpuTotals, Problem, Process, Slice, SmMethod, Status, Totals, Usage,
};
use gpu_sampler_protocol::figures::{FIGURES, Figure, Unit};
use serde_json::{Value, json};

use crate::job_record::IncidentRecord;

pub const SCHEMA: u32 = 1;

/// Only a command's parent knows its `ending`.
pub fn report(ending: Option<ExitStatus>, totals: &Totals, status: &Status) -> Value {
    let head = json!({
        "schema": SCHEMA,
        "source": status.source.name(),
        "exit_code": ending.and_then(|ending| ending.code()),
        "signal": ending.and_then(|ending| ending.signal()),
        "elapsed_seconds": rounded(totals.elapsed_seconds),
    });
    let tail = json!({
        "gpus": list(Some(&totals.gpus), gpu_totals),
        "sampler": sampler(status),
        "problems": list(Some(&totals.problems), problem),
    });
    joined([head, usage(&totals.usage), tail])
}

pub fn list<T>(items: Option<&Vec<T>>, each: fn(&T) -> Value) -> Value {
    items.map_or(Value::Null, |items| items.iter().map(each).collect())
}

pub fn joined<const N: usize>(objects: [Value; N]) -> Value {
    let members = |object| if let Value::Object(members) = object { Some(members) } else { None };
    Value::Object(objects.into_iter().filter_map(members).flatten().collect())
}

pub fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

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

pub fn problem(problem: &Problem) -> Value {
    json!({
        "kind": problem.kind.name(),
        "gpu": problem.gpu.as_ref().and_then(|gpu| gpu.uuid.as_ref()),
        "gpu_index": problem.gpu.as_ref().map(|gpu| gpu.index),
        "call": problem.call,
        "message": problem.message,
    })
}

pub fn sampler(status: &Status) -> Value {
    json!({
        "starts": status.starts,
        "state": status.state.name(),
        "strikes": status.strikes,
        "stuck": status.stuck,
        "confined": status.confined,
    })
}

pub fn usage(usage: &Usage) -> Value {
    json!({
        "coverage": rounded(usage.coverage),
        "memory_peak_bytes": usage.memory_peak_bytes,
        "memory_mean_bytes": usage.memory_mean_bytes,
        "sm_mean_percent": usage.sm_mean_percent.map(rounded),
        "sm_seconds": usage.sm_seconds.map(rounded),
        "sm_measured_seconds": rounded(usage.sm_measured_seconds),
        "idle_seconds": usage.idle_seconds.map(rounded),
        "energy_joules": usage.energy_joules.map(rounded),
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
        json!({ "uuid": gpu.uuid }),
        usage(&gpu.usage),
        tail,
        json!(IncidentRecord::of(&gpu.incidents)),
    ])
}

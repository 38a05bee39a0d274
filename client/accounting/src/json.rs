//! The parts of the JSON that the client's documents and the stored records have alike.

use serde_json::{Value, json};

use crate::{Incidents, Problem, Usage};

/// The value of the key `schema`.
pub const SCHEMA: u32 = 1;

/// One object with the keys of all these.
pub fn joined<const N: usize>(objects: [Value; N]) -> Value {
    let members = |object| if let Value::Object(members) = object { Some(members) } else { None };
    Value::Object(objects.into_iter().filter_map(members).flatten().collect())
}

/// To three decimals, as every real number is written.
pub fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

/// One entry of `problems`.
pub fn problem(problem: &Problem) -> Value {
    json!({
        "kind": problem.kind.name(),
        "gpu": problem.gpu.as_ref().and_then(|gpu| gpu.uuid.as_ref()),
        "gpu_index": problem.gpu.as_ref().map(|gpu| gpu.index),
        "call": problem.call,
        "message": problem.message,
    })
}

/// The figures that a job and each of its GPUs have alike.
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
        "energy_share_joules": usage.energy_share_joules.map(rounded),
        "energy_measured_joules": usage.energy_measured_joules.map(rounded),
        "energy_coverage": rounded(usage.energy_coverage),
    })
}

/// What happened to a GPU during a job.
pub fn incidents(incidents: &Incidents) -> Value {
    let by_reason = incidents.throttle_seconds_by_reason.iter();
    let by_reason = by_reason.map(|(name, seconds)| (name.clone(), rounded(*seconds).into()));
    json!({
        "throttled_seconds": incidents.throttled_seconds.map(rounded),
        "throttle_seconds_by_reason": incidents.throttled_seconds.map(|_| Value::Object(by_reason.collect())),
        "xids": incidents.xids,
        "ecc_uncorrected_errors": incidents.ecc_uncorrected_errors,
    })
}

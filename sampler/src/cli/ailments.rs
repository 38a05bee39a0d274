//! What is wrong with a GPU that answers, and what happened to a job's, in words.

use gpu_sampler_client::Gpu;

use super::units;
use gpu_sampler_accounting::PROGRAMS_XIDS;
use gpu_sampler_records::IncidentRecord;

pub struct Ailment {
    /// For programs.
    pub check: &'static str,
    /// What follows the GPU's name in a sentence.
    pub text: String,
    pub impact: &'static str,
    pub remedy: &'static str,
}

/// A GPU at its power limit is healthy, and so is one that has corrected an error.
pub fn of(gpu: &Gpu) -> Vec<Ailment> {
    let mut ailments = Vec::new();
    let mut add = |check, text: String, impact, remedy| {
        ailments.push(Ailment { check, text, impact, remedy })
    };
    let (reasons, reset) = (
        gpu.throttle_reasons.unwrap_or_default(),
        "Drain the node, run `gpu-sampler off --wait`, and reset the GPU.",
    );
    let slow = "Jobs on it run slowly.";
    if reasons.has("sw_thermal") || reasons.has("hw_thermal") {
        let heat =
            gpu.temperature_celsius.map(|celsius| format!(" at {celsius} °C")).unwrap_or_default();
        add("overheating", format!("overheats{heat}, and is slowed"), slow, "Check its cooling.");
    } else if reasons.has("hw_power_brake") || reasons.has("hw_slowdown") {
        add(
            "slowdown",
            "is slowed by its hardware".into(),
            slow,
            "Check its power supply and cables.",
        );
    }
    if let Some(count @ 1..) = gpu.ecc_uncorrected_errors {
        add("ecc", format!("has had {}", memory_errors(count)), "Jobs on it may fail.", reset);
    }
    if gpu.needs_reset == Some(true) {
        add("needs_reset", "needs a reset, as its driver says".into(), "Jobs on it fail.", reset);
    }
    if gpu.remap_failed == Some(true) {
        add(
            "remap_failed",
            "could not replace a bad row of its memory".into(),
            "Jobs on it may fail.",
            "Have the GPU replaced.",
        );
    } else if gpu.remap_pending == Some(true) {
        add(
            "remap_pending",
            "has a bad row of memory to replace".into(),
            "Nothing yet: the row is not in use.",
            reset,
        );
    }
    if let Some(xid) = gpu.last_xid.filter(|xid| !PROGRAMS_XIDS.contains(xid)) {
        add(
            "xid",
            format!("has had Xid {xid}"),
            "Jobs on it may fail.",
            "Look it up in NVIDIA's catalogue of Xid errors.",
        );
    }
    ailments
}

/// Sentences about the GPU with this `name`.
pub fn during_job(name: &str, incidents: &IncidentRecord) -> Vec<String> {
    let mut lines = Vec::new();
    for xid in incidents.xids.iter().flatten() {
        let blame = if PROGRAMS_XIDS.contains(xid) {
            "A program usually causes that."
        } else {
            "Tell your admin."
        };
        lines.push(format!("{name} had Xid {xid}. {blame}"));
    }
    if let Some(count @ 1..) = incidents.ecc_uncorrected_errors {
        lines.push(format!("{name} had {}. Tell your admin.", memory_errors(count)));
    }
    if let Some(seconds @ 0.05..) = incidents.throttled_seconds {
        let reasons = incidents.throttle_seconds_by_reason.iter().flatten();
        let mut causes: Vec<_> = reasons.map(|(reason, _)| cause(reason)).collect();
        causes.sort_unstable();
        causes.dedup();
        lines.push(format!(
            "{name} was slowed for {} by {}.",
            units::seconds(seconds),
            causes.join(" and ")
        ));
    }
    lines
}

fn cause(reason: &str) -> &'static str {
    match reason {
        "sw_power_cap" => "its power limit",
        "sw_thermal" | "hw_thermal" => "heat",
        "hw_power_brake" => "its power supply",
        _ => "its hardware",
    }
}

fn memory_errors(count: u64) -> String {
    format!("{count} uncorrected memory error{}", if count == 1 { "" } else { "s" })
}

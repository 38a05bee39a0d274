//! A sample in Prometheus's text format. What is unknown is left out.

use std::fmt::Write;
use std::time::UNIX_EPOCH;

use gpu_sampler_client::{Gpu, GpuStatus, Process, Slice, ThrottleReasons};
use gpu_sampler_protocol::figures::{FIGURES, Figure, Unit};

use super::outcome::Outcome;

/// A name, what it means, and how to read it from a `T` in base units.
pub type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const HEALTH: &[Metric<Outcome>] = &[
    ("up", "Whether the last attempt gave a sample.", |o| flag(o.sample.is_some())),
    ("last_attempt_timestamp_seconds", "When that attempt was made.", |o| {
        Some(o.time.duration_since(UNIX_EPOCH).ok()?.as_millis() as f64 / 1e3)
    }),
    ("problems", "Problems in that attempt.", |o| Some(o.problems.len() as f64)),
    ("starts_total", "Samplers started.", |o| Some(o.status.starts as f64)),
    ("faults_total", "Crashes, hangs and bad frames.", |o| Some(o.status.faults as f64)),
    ("strikes", "Faults held against the driver; three disable sampling.", |o| {
        Some(o.status.strikes.into())
    }),
    ("stuck_samplers", "Samplers that SIGKILL has not ended.", |o| Some(o.status.stuck.into())),
    ("quarantined_gpus", "GPUs that are not being asked.", |o| {
        Some(o.status.quarantined.len() as f64)
    }),
    ("confined", "Whether the system call filter is in force.", |o| flag(o.status.confined?)),
];

const GPU: &[Metric<Gpu>] = &[
    ("gpu_up", "Whether the GPU answered.", |g| flag(g.status == GpuStatus::Ok)),
    ("gpu_memory_capacity_bytes", "Installed memory.", |g| Some(g.memory_total_bytes? as f64)),
    ("gpu_memory_used_bytes", "Memory in use.", |g| Some(g.memory_used_bytes? as f64)),
    ("gpu_utilization_ratio", "Share of recent time in which a kernel ran.", |g| {
        ratio(g.utilization_percent)
    }),
    ("gpu_power_watts", "Power draw.", |g| Some(f64::from(g.power_milliwatts?) / 1e3)),
    ("gpu_energy_joules_total", "Energy since the driver was loaded.", |g| {
        Some(g.energy_millijoules? as f64 / 1e3)
    }),
    ("gpu_processes", "Processes on the GPU.", |g| Some(g.processes.as_ref()?.len() as f64)),
];

const SLICE: &[Metric<Slice>] = &[
    ("mig_memory_capacity_bytes", "Memory of the MIG slice.", |s| {
        Some(s.memory_total_bytes? as f64)
    }),
    ("mig_memory_used_bytes", "Memory in use on the MIG slice.", |s| {
        Some(s.memory_used_bytes? as f64)
    }),
    ("mig_utilization_ratio", "Busy share of the MIG slice.", |s| ratio(s.utilization_percent)),
];

const PROCESS: &[Metric<Process>] = &[
    ("process_memory_bytes", "GPU memory that the process holds.", |p| {
        Some(p.memory_bytes? as f64)
    }),
    ("process_sm_ratio", "SM use of the process.", |p| ratio(p.sm_percent)),
];

pub fn flag(value: bool) -> Option<f64> {
    Some(u8::from(value).into())
}

fn ratio(percent: Option<u8>) -> Option<f64> {
    Some(f64::from(percent?) / 100.0)
}

pub fn render(outcome: &Outcome) -> String {
    let version = outcome.sample.as_ref().and_then(|sample| sample.driver.version.as_deref());
    let about = label("source", Some(outcome.source().name()))
        + &label("driver_version", version)
        + &label("state", Some(outcome.status.state.name()));
    let (mut gpus, mut infos, mut slices, mut processes) = (vec![], vec![], vec![], vec![]);
    for gpu in outcome.sample.iter().flat_map(|sample| &sample.gpus) {
        let own = label("gpu", Some(gpu.index)) + &label("uuid", gpu.uuid.as_ref());
        let info = label("name", gpu.name.as_ref())
            + &label("vendor", gpu.vendor.map(|vendor| vendor.name()))
            + &label("minor", gpu.minor)
            + &label("pci_address", gpu.pci_address.as_ref())
            + &label("status", Some(gpu.status.name()));
        infos.push((own.clone() + &info, &()));
        for slice in gpu.mig.iter().flatten() {
            slices.push((own.clone() + &label("mig_uuid", Some(&slice.uuid)), slice));
        }
        for process in gpu.processes.iter().flatten() {
            let place =
                label("mig_uuid", process.mig_uuid.as_ref()) + &label("pid", Some(process.pid));
            processes.push((own.clone() + &place, process));
        }
        gpus.push((own, gpu));
    }
    [
        families(
            &[("info", "Where the figures come from; simulated ones are not real.", |()| {
                Some(1.0)
            })],
            &[(about, &())],
        ),
        families(HEALTH, &[(String::new(), outcome)]),
        families(&[("gpu_info", "What the GPU is.", |()| Some(1.0))], &infos),
        families(GPU, &gpus),
        FIGURES.iter().map(|row| figure(row, &gpus)).collect(),
        families(SLICE, &slices),
        families(PROCESS, &processes),
    ]
    .concat()
}

/// `,name="value"`, or nothing for an unknown value.
pub fn label(name: &str, value: Option<impl ToString>) -> String {
    let escaped = value.map(|value| value.to_string().replace('\\', r"\\").replace('"', "\\\""));
    escaped.map(|value| format!(",{name}=\"{value}\"")).unwrap_or_default()
}

/// Its metric is in base units, which the end of its name says.
fn figure(figure: &Figure, gpus: &[(String, &Gpu)]) -> String {
    let (stem, _) = figure.key.rsplit_once('_').unwrap_or_default();
    let (name, factor, divisor) = match figure.unit {
        Unit::Vendor => return String::new(),
        Unit::Reasons => return throttling(figure, gpus),
        Unit::Milliwatts => (format!("{stem}_watts"), 1.0, 1e3),
        Unit::Megahertz => (format!("{stem}_hertz"), 1e6, 1.0),
        Unit::Percent => (format!("{stem}_ratio"), 1.0, 100.0),
        Unit::Count => (format!("{}_total", figure.key), 1.0, 1.0),
        Unit::Celsius | Unit::Flag | Unit::Code => (figure.key.into(), 1.0, 1.0),
    };
    let known = |(labels, gpu): &(String, &Gpu)| {
        Some((labels.clone(), (figure.get)(gpu)? as f64 * factor / divisor))
    };
    family(&format!("gpu_{name}"), figure.help, gpus.iter().filter_map(known))
}

fn throttling(figure: &Figure, gpus: &[(String, &Gpu)]) -> String {
    let mut series = Vec::new();
    for (labels, gpu) in gpus {
        let Some(reasons) = gpu.throttle_reasons else { continue };
        for name in ThrottleReasons::NAMES {
            series.push((
                labels.clone() + &label("reason", Some(name)),
                u8::from(reasons.has(name)).into(),
            ));
        }
    }
    family("gpu_throttled", figure.help, series.into_iter())
}

pub fn families<T>(metrics: &[Metric<T>], subjects: &[(String, &T)]) -> String {
    let of_metric = |(name, help, read): &Metric<T>| {
        family(
            name,
            help,
            subjects.iter().filter_map(|(labels, subject)| Some((labels.clone(), read(subject)?))),
        )
    };
    metrics.iter().map(of_metric).collect()
}

/// Nothing if it has no series.
fn family(name: &str, help: &str, series: impl Iterator<Item = (String, f64)>) -> String {
    let mut text = String::new();
    for (labels, value) in series {
        if text.is_empty() {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = writeln!(
                text,
                "# HELP gpu_sampler_{name} {help}\n# TYPE gpu_sampler_{name} {kind}"
            );
        }
        let labels =
            labels.strip_prefix(',').map(|labels| format!("{{{labels}}}")).unwrap_or_default();
        let _ = writeln!(text, "gpu_sampler_{name}{labels} {value}");
    }
    text
}

//! The lines of a job's screen that are about single GPUs.

use gpu_sampler_accounting::Extent;
use gpu_sampler_records::{GpuRecord, Record};

use crate::cli::units::{self, or_unknown, plain};
use crate::cli::{ailments, table};

/// With more GPUs than this, only the least busy get a line.
const MOST_LINES: usize = 8;
pub const MOST_PROBLEMS: usize = 3;

const SPARKLINE: usize = 16;

pub fn gpus(job: &Record, shows_all: bool) -> String {
    let mut shown: Vec<&GpuRecord> = job.gpus.iter().collect();
    let mut footnote = String::new();
    if shown.len() > MOST_LINES && !shows_all {
        let use_of = |gpu: &GpuRecord| gpu.sm_mean_percent.unwrap_or(f64::INFINITY);
        shown.sort_by(|a, b| use_of(a).total_cmp(&use_of(b)));
        shown.truncate(MOST_LINES);
        footnote = format!(
            "These are the least busy of its {} GPUs. --all shows them all.\n",
            job.gpus.len()
        );
    }
    if shown.iter().any(|gpu| gpu.used && gpu.sm_method.as_deref() == Some("device")) {
        footnote += table::BY_DEVICE;
    }
    if shown.iter().any(|gpu| is_peak_partial(gpu)) {
        footnote += "≥ marks a peak that is at least that, since not all the time was measured.\n";
    }
    let row = |gpu: &GpuRecord| {
        let note = match gpu {
            GpuRecord { held: Some(false), .. } => "not its",
            _ if gpu.is_unused() => "unused",
            GpuRecord { shared: true, .. } => "shared",
            _ => "",
        };
        let gibibytes = |bytes: Option<u64>| {
            or_unknown(bytes, |it| format!("{:.1}", it as f64 / f64::from(1 << 30)))
        };
        vec![
            name(job, gpu),
            sparkline(&gpu.timeline),
            units::percent(gpu.sm_mean_percent),
            format!(
                "{}{} of {}",
                if is_peak_partial(gpu) { "≥" } else { "" },
                gibibytes(gpu.memory_peak_bytes),
                gibibytes(gpu.memory_total_bytes)
            ),
            or_unknown(gpu.energy_share_joules.or(gpu.energy_joules), units::kilowatt_hours),
            note.into(),
        ]
    };
    table::columns(
        &["GPU", "USE OVER TIME", ">MEAN", ">PEAK GiB", ">kWh", ""],
        shown.into_iter().map(row),
    ) + &footnote
}

fn is_peak_partial(gpu: &GpuRecord) -> bool {
    gpu.memory_peak_bytes.is_some() && gpu.held != Some(false) && gpu.extent() < Extent::All
}

fn name(job: &Record, gpu: &GpuRecord) -> String {
    let slice = if gpu.is_slice() { " slice" } else { "" };
    let name = gpu.index.map_or_else(
        || plain(&units::short_uuid(&gpu.uuid), 12),
        |index| format!("{index}{slice}"),
    );
    if job.nodes.len() > 1 { format!("{}:{name}", plain(&gpu.node, 12)) } else { name }
}

/// Errors come before throttling, which a healthy GPU has too.
pub fn incidents(job: &Record, shows_all: bool) -> Vec<String> {
    let of_gpu = |gpu| ailments::during_job(&format!("GPU {}", name(job, gpu)), &gpu.incidents);
    let mut lines: Vec<String> = job.gpus.iter().flat_map(of_gpu).collect();
    lines.sort_by_key(|line| line.contains(" was slowed "));
    if lines.len() > MOST_PROBLEMS && !shows_all {
        let more = lines.split_off(MOST_PROBLEMS - 1).len();
        lines.push(format!("--all shows {more} more such lines."));
    }
    lines
}

fn sparkline(timeline: &[Option<u32>]) -> String {
    let bar = |place: usize| {
        let first = place * timeline.len() / SPARKLINE;
        let steps =
            timeline.get(first..((place + 1) * timeline.len() / SPARKLINE).max(first + 1))?;
        Some(units::bar_of_mean(steps, 100.0))
    };
    (0..SPARKLINE).filter_map(bar).collect()
}

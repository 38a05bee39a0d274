//! A job on one screen of 80 columns.

use std::io::stdout;

use gpu_sampler_accounting::Extent;
use jiff::tz::TimeZone;

use crate::cli::ailments;
use crate::cli::table::{self, WARNING};
use crate::cli::units::{self, or_unknown, plain};
use gpu_sampler_records::{GpuRecord, Record, State};

/// With more GPUs than this, only the least busy get a line.
const MOST_LINES: usize = 8;
const MOST_PROBLEMS: usize = 3;
/// A shorter set-up or suspension is not worth a word.
const BRIEF_SECONDS: f64 = 5.0;
const BAR: usize = 40;
const SPARKLINE: usize = 16;

pub fn render(job: &Record, shows_all: bool) -> String {
    let mut page = heading(job) + "\n" + &figures(job);
    if !job.gpus.is_empty() {
        page += &format!("\n{}", gpus(job, shows_all));
    }
    let advice = [incidents(job, shows_all), advice(job)].concat();
    if !advice.is_empty() || !job.problems.is_empty() {
        page += "\n";
    }
    for line in advice {
        page += &table::wrapped(&line, "", stdout());
    }
    let shown = if shows_all { usize::MAX } else { MOST_PROBLEMS };
    // Those of the job as a whole have no node, and come first.
    let mut problems: Vec<_> = job.problems.iter().collect();
    problems.sort_by_key(|problem| problem["node"].is_string());
    for problem in problems.iter().take(shown) {
        let node = problem["node"]
            .as_str()
            .filter(|_| job.nodes.len() > 1)
            .map(|node| format!("{node}: "));
        let line = node.unwrap_or_default() + problem["message"].as_str().unwrap_or_default();
        page += &table::problem(plain(&line, 400), stdout());
    }
    if problems.len() > shown {
        page += &format!("--all shows {} more problems.\n", problems.len() - shown);
    }
    page
}

fn heading(job: &Record) -> String {
    let mut who = format!("Job {}", plain(&job.job_id, 20));
    for (word, name) in
        [(" of", &job.user), (", account", &job.account), (", partition", &job.partition)]
    {
        who.extend(name.as_ref().map(|name| format!("{word} {}", plain(name, 14))));
    }
    let verb = match job.state {
        State::Ended => "Ran for",
        State::Running => "Running for",
        State::Interrupted => "Interrupted after",
    };
    let place = match &job.nodes[..] {
        [node] => plain(node, 20),
        nodes => format!("{} nodes", nodes.len()),
    };
    let from = job.started.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M");
    let mut when = format!("{verb} {} from {from} on {place}", units::seconds(job.elapsed_seconds));
    if job.restarts > 0 {
        when += &format!(", in {} runs", u64::from(job.restarts) + 1);
    }
    for (seconds, what) in
        [(job.setup_seconds, "of it in the Prolog"), (job.suspended_seconds, "more suspended")]
    {
        if let Some(seconds @ BRIEF_SECONDS..) = seconds {
            when += &format!(", {} {what}", units::seconds(seconds));
        }
    }
    let mut lines = table::wrapped(&who, "  ", stdout()) + &table::wrapped(&when, "  ", stdout());
    if job.source == "simulated" {
        lines += &format!("{WARNING}Its GPUs were simulated: no figure is real.{WARNING:#}\n");
    }
    lines
}

fn figures(job: &Record) -> String {
    let bar = |efficiency: f64| {
        let full = ((efficiency * BAR as f64).round() as usize).min(BAR);
        format!(
            "{}{} {}",
            "█".repeat(full),
            "░".repeat(BAR - full),
            units::percent(Some(100.0 * efficiency))
        )
    };
    let idle = job.idle_gpu_seconds.map(|idle| format!(", {} of it idle", units::gpu_time(idle)));
    let energy = match (job.energy_share_joules, job.energy_joules) {
        (Some(own), Some(all)) if own < 0.995 * all => {
            format!(
                "{} kWh, its share of {} kWh",
                units::kilowatt_hours(own),
                units::kilowatt_hours(all)
            )
        }
        (Some(own), _) => format!("{} kWh", units::kilowatt_hours(own)),
        (None, all) => match (job.energy_measured_joules, job.energy_coverage, all) {
            (Some(part), Some(coverage), _) => format!(
                "at least {} kWh, which is that of {}% of the GPU time",
                units::kilowatt_hours(part),
                (coverage * 100.0).floor()
            ),
            (.., Some(all)) => format!("{} kWh", units::kilowatt_hours(all)),
            _ => "unknown".into(),
        },
    };
    let lines = [
        ("Efficiency", job.efficiency.map_or("unknown".into(), bar)),
        ("GPU time", units::gpu_time(job.gpu_seconds) + &idle.unwrap_or_default()),
        ("Energy", energy),
        // Rounded down, so that 100% means all.
        ("Measured", format!("{}% of the GPU time", (job.coverage * 100.0).floor())),
    ];
    lines.map(|(name, text)| format!("{name:12}{text}\n")).concat()
}

fn gpus(job: &Record, shows_all: bool) -> String {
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
    let slice = if gpu.uuid.starts_with("MIG-") { " slice" } else { "" };
    let name = gpu.index.map_or_else(
        || plain(&units::short_uuid(&gpu.uuid), 12),
        |index| format!("{index}{slice}"),
    );
    if job.nodes.len() > 1 { format!("{}:{name}", plain(&gpu.node, 12)) } else { name }
}

/// Errors come before throttling, which a healthy GPU has too.
fn incidents(job: &Record, shows_all: bool) -> Vec<String> {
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
        let known: Vec<f64> = steps.iter().flatten().map(|percent| f64::from(*percent)).collect();
        Some(units::bar(
            (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64 / 100.0),
        ))
    };
    (0..SPARKLINE).filter_map(bar).collect()
}

/// Only of what was measured nearly throughout.
fn advice(job: &Record) -> Vec<String> {
    let held = || job.gpus.iter().filter(|gpu| gpu.held != Some(false));
    let measured = || held().filter(|gpu| gpu.coverage >= 0.9);
    let (all, unused) = (held().count(), held().filter(|gpu| gpu.is_unused()).count());
    let (were, was) = if job.state == State::Running {
        ("have not been", "has not been")
    } else {
        ("were never", "was never")
    };
    let mut lines = Vec::new();
    match unused {
        0 => {}
        1 if all == 1 => {
            lines.push(format!("The GPU {was} used. Check that the program is set to use one."))
        }
        _ if unused == all => lines.push(format!(
            "All {all} GPUs {were} used. Check that the program is set to use them."
        )),
        1 => lines.push(format!("1 of {all} GPUs {was} used. Ask for fewer, or spread the work.")),
        _ => lines.push(format!(
            "{unused} of {all} GPUs {were} used. Ask for fewer, or spread the work."
        )),
    }
    let silent = measured().filter(|gpu| !gpu.used && gpu.extent() < Extent::All).count();
    if silent > 0 {
        lines.push(format!("{silent} of {all} GPUs showed no use in the time that was measured."));
    }
    // Of what the job holds, which may be a part of a GPU.
    let percent = |gpu: &GpuRecord| Some(100.0 * gpu.sums().measured_efficiency()?);
    let means: Vec<f64> = measured().filter(|gpu| gpu.used).filter_map(percent).collect();
    let mean = means.iter().sum::<f64>() / means.len() as f64;
    if mean < 30.0 {
        lines.push(
            "Where a GPU was used, it mostly waited. Look at data loading and batch size.".into(),
        );
    } else if mean >= 70.0 && means.len() == all && lists_every_gpu(job) {
        lines.push(format!("The job keeps its GPU{} busy.", if all > 1 { "s" } else { "" }));
    }
    lines
}

/// The GPUs that a job has used are always listed, and its idle ones only if they are tied to UUIDs.
fn lists_every_gpu(job: &Record) -> bool {
    job.coverage >= 0.9 && job.efficiency.is_some()
}

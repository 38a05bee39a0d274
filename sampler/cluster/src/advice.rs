//! Why a job did not keep its GPUs busy, as far as its figures show. The manual lists the thresholds.

use gpu_sampler_records::{GpuRecord, Record, State};
use itertools::Itertools;
use serde::Serialize;

use crate::job::Job;

const SHORTEST_SECONDS: f64 = 30.0;
const LEAST_COVERAGE: f64 = 0.9;
/// An idle start or end counts from this length, if it is also this share of the job.
const LONG_IDLE_SECONDS: f64 = 120.0;
const LONG_IDLE_SHARE: f64 = 0.2;
const GIB: f64 = (1_u64 << 30) as f64;
/// A GPU at its power limit is healthy.
const SICK_REASONS: [&str; 4] = ["sw_thermal", "hw_thermal", "hw_slowdown", "hw_power_brake"];

#[derive(Debug, Clone, Serialize)]
pub struct Advice {
    pub kind: &'static str,
    pub message: String,
}

/// What is known of one job, or of one task of an array.
struct Evidence<'a> {
    record: &'a Record,
    nodes: Vec<&'a Record>,
    /// The GPUs that it held, and of those the ones that it used, each with how busy it kept what it held.
    held: Vec<&'a GpuRecord>,
    used: Vec<(&'a GpuRecord, f64)>,
}

type Rule = fn(&Evidence) -> Option<String>;

const RULES: [(&str, Rule); 10] = [
    ("sick_gpu", sick_gpu),
    ("unused_gpus", |it| unused_gpus(it.record)),
    ("uneven", uneven),
    ("idle_start", idle_start),
    ("idle_end", idle_end),
    ("cpu_bound", cpu_bound),
    ("host_memory_full", host_memory_full),
    ("gpu_memory_full", gpu_memory_full),
    ("low_activity", low_activity),
    ("smaller_gpu", smaller_gpu),
];

pub fn of(job: &Job) -> Vec<Advice> {
    if !job.is_array() {
        return of_one(job.record(), job.parts.iter().flat_map(|part| &part.nodes).collect());
    }
    let each = job.parts.iter().flat_map(|it| {
        of_one(&it.record, it.nodes.iter().collect())
            .into_iter()
            .map(move |advice| (advice.kind, (it, advice)))
    });
    let by_kind = each.into_group_map();
    let for_all = |(kind, _): &(&'static str, Rule)| {
        let found = by_kind.get(kind)?;
        let (task, first) = &found[0];
        let message = format!(
            "In {} of {} tasks, such as {}: {}",
            found.len(),
            job.parts.len(),
            task.label(),
            first.message
        );
        Some(Advice { kind, message })
    };
    RULES.iter().filter_map(for_all).collect()
}

fn of_one(record: &Record, nodes: Vec<&Record>) -> Vec<Advice> {
    if running_seconds(record) < SHORTEST_SECONDS || record.coverage < LEAST_COVERAGE {
        return Vec::new();
    }
    let held: Vec<_> = record.gpus.iter().filter(|gpu| gpu.held != Some(false)).collect();
    let measured = held.iter().filter(|gpu| gpu.used && gpu.coverage >= LEAST_COVERAGE);
    let used = measured
        .filter_map(|gpu| Some((*gpu, 100.0 * gpu.sums().measured_efficiency()?)))
        .collect();
    let evidence = Evidence { record, nodes, held, used };
    RULES
        .iter()
        .filter_map(|(kind, rule)| Some(Advice { kind, message: rule(&evidence)? }))
        .collect()
}

fn running_seconds(record: &Record) -> f64 {
    record.elapsed_seconds - record.setup_seconds.unwrap_or(0.0)
}

impl Evidence<'_> {
    /// Of the GPUs that it used.
    fn mean_percent(&self) -> Option<f64> {
        mean(self.used.iter().map(|(_, percent)| *percent))
    }

    fn name(&self, gpu: &GpuRecord) -> String {
        let index = gpu.index.map_or(gpu.uuid.clone(), |index| index.to_string());
        if self.record.nodes.len() > 1 {
            format!("GPU {index} of {}", gpu.node)
        } else {
            format!("GPU {index}")
        }
    }

    /// For how long all GPUs were idle at the start of `steps`, if work follows.
    fn long_idle<'a>(&self, steps: impl Iterator<Item = &'a Option<u32>> + Clone) -> Option<f64> {
        let idle = steps.clone().take_while(|step| **step == Some(0)).count();
        let share = idle as f64 / self.record.timeline.len() as f64;
        // A job's timeline is that of its last run.
        let seconds = share * running_seconds(self.nodes.first()?);
        let works = { steps }.any(|step| *step > Some(0));
        (works && share >= LONG_IDLE_SHARE && seconds >= LONG_IDLE_SECONDS)
            .then_some(seconds / 60.0)
    }
}

/// This one is a plain fact, so the screen shows it for a short job too.
pub fn unused_gpus(record: &Record) -> Option<String> {
    let held = || record.gpus.iter().filter(|gpu| gpu.held != Some(false));
    let (all, unused) = (held().count(), held().filter(|gpu| gpu.is_unused()).count());
    let (were, was) = match record.state {
        State::Running => ("have not been", "has not been"),
        _ => ("were never", "was never"),
    };
    Some(match unused {
        0 => return None,
        1 if all == 1 => format!("The GPU {was} used. Check that the program is set to use one."),
        _ if unused == all => {
            format!("All {all} GPUs {were} used. Check that the program is set to use them.")
        }
        1 => format!("1 of {all} GPUs {was} used. Ask for fewer, or spread the work."),
        _ => format!("{unused} of {all} GPUs {were} used. Ask for fewer, or spread the work."),
    })
}

fn sick_gpu(it: &Evidence) -> Option<String> {
    let slowed = |gpu: &GpuRecord| {
        let reasons = gpu.incidents.throttle_seconds_by_reason.iter().flatten();
        let seconds =
            reasons.filter(|(reason, _)| SICK_REASONS.contains(&reason.as_str())).map(|it| *it.1);
        100.0 * seconds.fold(0.0, f64::max) / running_seconds(it.record)
    };
    let (gpu, percent) =
        it.used.iter().map(|(gpu, _)| (gpu, slowed(gpu))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (percent >= 5.0).then(|| {
        let name = it.name(gpu);
        format!("Heat or its hardware slowed {name} for {percent:.0}% of the time. That is not your fault: tell your admin.")
    })
}

fn uneven(it: &Evidence) -> Option<String> {
    let sorted: Vec<_> = it.used.iter().sorted_by(|a, b| a.1.total_cmp(&b.1)).collect();
    let ((gpu, least), (_, usual)) = (sorted.first()?, sorted.get(sorted.len() / 2)?);
    let on_node = it.used.iter().filter(|(other, _)| other.node == gpu.node);
    let is_node =
        on_node.clone().count() > 1 && on_node.clone().all(|(_, percent)| *percent <= usual / 2.0);
    (*least <= usual / 2.0 && usual - least >= 25.0).then(|| {
        let name = if is_node { format!("Node {}", gpu.node) } else { it.name(gpu) };
        format!("{name} was {least:.0}% busy, and most others {usual:.0}%. Check that each rank gets as much work.")
    })
}

fn idle_start(it: &Evidence) -> Option<String> {
    let minutes = it.long_idle(it.record.timeline.iter())?;
    Some(format!(
        "The GPUs were idle for the first {minutes:.0} minutes. Prepare the data in a job without GPUs."
    ))
}

fn idle_end(it: &Evidence) -> Option<String> {
    let minutes = it.long_idle(it.record.timeline.iter().rev())?;
    Some(format!(
        "The GPUs were idle for the last {minutes:.0} minutes. End the job with its work, or check whether it hangs."
    ))
}

fn cpu_bound(it: &Evidence) -> Option<String> {
    let percent = it.mean_percent().filter(|percent| *percent < 50.0)?;
    let (cores, cpus) =
        (it.record.cpu_seconds? / running_seconds(it.record), f64::from(it.record.cpus?));
    // A process that waits for a busy GPU spins too, so a busy core alone shows nothing.
    let for_each = cores / it.used.len() as f64;
    if cores >= 0.85 * cpus {
        let busy = if cpus == 1.0 {
            "its one CPU was".into()
        } else {
            format!("all its {cpus} CPUs were")
        };
        Some(format!(
            "GPU use was {percent:.0}% while {busy} busy. Ask for more CPUs, and load the data in parallel."
        ))
    } else {
        (0.85..=1.15).contains(&for_each).then(|| {
            format!("GPU use was {percent:.0}% while one CPU for each GPU was busy, of {cpus}. Load the data with several workers.")
        })
    }
}

fn host_memory_full(it: &Evidence) -> Option<String> {
    let figures = it
        .nodes
        .iter()
        .filter_map(|node| node.host_memory_peak_bytes.zip(node.host_memory_limit_bytes));
    let (peak, limit) = fullest(figures, 0.9)?;
    Some(format!(
        "Host memory reached {peak:.1} of {limit:.1} GiB. Ask for more with --mem, or the job may be killed."
    ))
}

fn gpu_memory_full(it: &Evidence) -> Option<String> {
    let (peak, all) = fullest(
        it.held.iter().filter_map(|gpu| gpu.memory_peak_bytes.zip(gpu.memory_total_bytes)),
        0.95,
    )?;
    Some(format!(
        "GPU memory reached {peak:.1} of {all:.1} GiB. Unless your framework always takes all of it, try a smaller batch."
    ))
}

fn low_activity(it: &Evidence) -> Option<String> {
    let percent = it.mean_percent().filter(|percent| *percent >= 70.0)?;
    let each: Vec<f64> =
        it.used.iter().map(|(gpu, _)| gpu.sm_active_mean_percent).collect::<Option<_>>()?;
    let active = mean(each.into_iter()).filter(|active| *active < 20.0)?;
    Some(format!(
        "GPU use was {percent:.0}%, but only {active:.0}% of the SMs were active. Try a larger batch, or fewer and larger kernels."
    ))
}

/// A job that waits for its CPUs, or for a sick GPU, may well need its GPU once that is mended.
fn smaller_gpu(it: &Evidence) -> Option<String> {
    let [(gpu, percent)] = it.used[..] else { return None };
    let (peak, all) = (gpu.memory_peak_bytes? as f64 / GIB, gpu.memory_total_bytes? as f64 / GIB);
    let is_whole = !gpu.is_slice() && gpu.held_share.is_none_or(|share| share == 1.0);
    // A job that is busy in bursts needs all of the GPU for those.
    let is_light = percent < 20.0 && gpu.timeline.iter().all(|step| *step < Some(50));
    let is_explained = cpu_bound(it).or(sick_gpu(it)).is_some();
    (is_whole && is_light && all >= 20.0 && peak <= all / 4.0 && !is_explained).then(|| {
        format!("It used {percent:.0}% of the GPU and {peak:.1} of {all:.0} GiB. A slice or a smaller GPU would do, and may start sooner.")
    })
}

/// In GiB: the use and the limit that are closest, if the use is at least this `share` of the limit.
fn fullest(figures: impl Iterator<Item = (u64, u64)>, share: f64) -> Option<(f64, f64)> {
    let figures = figures
        .filter(|(_, limit)| *limit > 0)
        .map(|(used, limit)| (used as f64 / GIB, limit as f64 / GIB));
    figures
        .max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))
        .filter(|(used, limit)| *used >= share * limit)
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> Option<f64> {
    let count = values.len();
    (count > 0).then(|| values.sum::<f64>() / count as f64)
}

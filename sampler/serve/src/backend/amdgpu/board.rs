//! The figures of a whole GPU. All but its memory ask the firmware, and would wake it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpu_sampler_protocol::{Gpu, figures, limits};

use super::files::{Files, Found, junk};
use super::metrics::{self, Energy};
use super::query::Query;
use super::topology::Node;

/// How long the figures that change slowly stand.
const SLOW_PACE: Duration = Duration::from_secs(10);
const PERCENT: (u64, u64) = (1, 100);
const MICROWATTS: (u64, u64) = (1000, limits::POWER_MILLIWATTS as u64);

/// The figures that change slowly, and when they were read.
#[derive(Default)]
pub struct Slow {
    read: Option<Instant>,
    power_limit_milliwatts: Option<u32>,
    /// Corrected and uncorrected.
    ecc_errors: Option<(u64, u64)>,
}

/// `None` if that cannot be told. A kernel without the file never lets a GPU sleep.
pub fn is_awake(query: &mut Query, node: &Node) -> Option<bool> {
    let status =
        query.files.parsed(
            &format!("{}/power/runtime_status", node.folder()),
            |status| match status {
                "active" | "unsupported" => Some(true),
                "suspended" | "suspending" | "resuming" => Some(false),
                _ => None,
            },
        );
    query.field("power state", status.map(|status| status.or(Some(true))))
}

/// Total and used bytes. The device's own files count the whole GPU, and on an APU only the part of
/// the system's memory that is set aside, so those have only KFD's total.
pub fn memory(query: &mut Query, node: &Node, is_partition: bool) -> (Option<u64>, Option<u64>) {
    let file = |name| [format!("{}/mem_info_vram_{name}", node.folder())];
    let total: Option<u64> = if is_partition {
        None
    } else {
        query.scaled("memory", &file("total"), (1, limits::MEMORY_BYTES))
    };
    match total {
        Some(total @ 1..) if node.memory_bytes <= Some(2 * total) => {
            (Some(total), query.scaled("memory in use", &file("used"), (1, total)))
        }
        _ => (node.memory_bytes, None),
    }
}

pub fn utilization(query: &mut Query, node: &Node) -> Option<u8> {
    query.scaled("utilisation", &[format!("{}/gpu_busy_percent", node.folder())], PERCENT)
}

pub fn read_meters(query: &mut Query, node: &Node, gpu: &mut Gpu) {
    let files = sensors(query, node, "power draw", &["power1_average", "power1_input"]);
    // The second die of a board says 0.
    gpu.power_milliwatts =
        query.scaled("power draw", &files, MICROWATTS).filter(|power| *power > 0);
    if node.is_instinct {
        gpu.energy_millijoules = query.field("energy counter", energy(query.files, node));
    }
}

pub fn read_health(query: &mut Query, node: &Node, slow: &mut Slow, gpu: &mut Gpu) {
    let mut sensor = |key: &str, names: &[&str], divisor| -> Option<u32> {
        let (files, most) = (sensors(query, node, key, names), figures::named(key)?.most);
        query.scaled(key, &files, (divisor, most))
    };
    // An MI300 has no sensor at the edge of the die, only the second, at its hottest spot.
    gpu.temperature_celsius =
        sensor("temperature_celsius", &["temp1_input", "temp2_input"], 1000).map(|it| it as u8);
    gpu.sm_clock_mhz = sensor("sm_clock_mhz", &["freq1_input"], 1_000_000);
    gpu.memory_clock_mhz = sensor("memory_clock_mhz", &["freq2_input"], 1_000_000);
    if slow.read.is_none_or(|read| read.elapsed() >= SLOW_PACE) {
        let limit = sensor("power_limit_milliwatts", &["power1_cap"], 1000);
        *slow = Slow {
            read: Some(Instant::now()),
            power_limit_milliwatts: limit.filter(|limit| *limit > 0),
            ecc_errors: query.field("count of memory errors", ecc_errors(query.files, node)),
        };
    }
    gpu.power_limit_milliwatts = slow.power_limit_milliwatts;
    (gpu.ecc_corrected_errors, gpu.ecc_uncorrected_errors) = slow.ecc_errors.unzip();
    let busy = [format!("{}/mem_busy_percent", node.folder())];
    gpu.memory_bandwidth_percent = query.scaled("memory bandwidth", &busy, PERCENT);
}

/// The paths of these files in the GPU's folder of sensors.
fn sensors(query: &mut Query, node: &Node, what: &str, names: &[&str]) -> Vec<String> {
    let parent = format!("{}/hwmon", node.folder());
    let Some(folder) =
        query.field(what, query.files.list(&parent)).and_then(|mut it| it.pop_first())
    else {
        return Vec::new();
    };
    names.iter().map(|name| format!("{parent}/{folder}/{name}")).collect()
}

fn energy(files: &Files, node: &Node) -> Found<u64> {
    let path = format!("{}/gpu_metrics", node.folder());
    match files.bytes(&path)?.map(|file| metrics::energy(&file)) {
        Some(Energy::Millijoules(millijoules)) => Ok(Some(millijoules)),
        Some(Energy::Junk) => Err(junk(&path)),
        Some(Energy::Unknown) | None => Ok(None),
    }
}

/// Each block of the GPU has a file with the lines `ue: N` and `ce: N`, under one of two names or both.
fn ecc_errors(files: &Files, node: &Node) -> Found<(u64, u64)> {
    let counts = |text: &str| {
        let count = |name: &str| {
            let count: u64 =
                text.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()?;
            (count < 1 << 44).then_some(count)
        };
        count("ce:").zip(count("ue:"))
    };
    let folder = format!("{}/ras", node.folder());
    let (mut blocks, mut failure) = (BTreeMap::<String, Option<(u64, u64)>>::new(), None);
    for name in files.list(&folder)?.iter().flatten() {
        let Some(block) = name.strip_suffix("_err_count").or(name.strip_prefix("aca_")) else {
            continue;
        };
        let known = blocks.entry(block.into()).or_default();
        if known.is_none() {
            match files.parsed(&format!("{folder}/{name}"), counts) {
                Ok(counts) => *known = counts,
                Err(problem) => failure = Some(problem),
            }
        }
    }
    let sums = blocks.values().flatten().copied().reduce(|sum, one| (sum.0 + one.0, sum.1 + one.1));
    // Some blocks never count. But only a whole reading, with the memory's, can say that there is no error.
    match failure {
        _ if sums.is_some_and(|(_, uncorrected)| uncorrected > 0) => Ok(sums),
        Some(problem) => Err(problem),
        None => Ok(sums.filter(|_| blocks.get("umc") != Some(&None))),
    }
}

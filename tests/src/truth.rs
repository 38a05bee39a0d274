//! A node whose figures are known, the faults to try on it, and a check that nothing false is said.

use gpu_sampler_client::{GpuStatus, Sample, Source};

/// Slurm ticket 17102's processes: pid, bytes and, made up here, SM use.
pub const TICKET: [(u32, u64, u8); 3] =
    [(3342, 144_392_192, 30), (3545, 55_574_528, 0), (5010, 159_383_552, 34)];

/// Every action of the simulated driver that harms or misleads its caller, as scenarios spell it.
pub const FAULTS: [&str; 22] = [
    r#""segfault""#,
    r#""abort""#,
    r#""exit""#,
    r#""corrupt-heap""#,
    "{ overrun = 64 }",
    "{ overrun = 16777216 }",
    r#""overflow-stack""#,
    r#""hang""#,
    r#""spin""#,
    r#""stop""#,
    "{ delay-ms = 300 }",
    "{ leak-memory = 20000000 }",
    "{ leak-descriptors = 150 }",
    r#""close-descriptors""#,
    r#""scribble-descriptors""#,
    "{ flood = 500000 }",
    r#""fork""#,
    "{ signal-group = 9 }",
    "{ signal-parent = 9 }",
    "{ signal-parent = 19 }",
    r#""nonsense""#,
    "{ return = 999 }",
];

pub fn uuid(gpu: usize) -> String {
    format!("GPU-{gpu:08}-0000-0000-0000-000000000000")
}

/// `gpus` GPUs. Each has the ticket's processes, with pids and figures shifted by its index.
pub fn scenario(gpus: usize) -> String {
    let gpu = |index: usize| {
        let process = |(pid, bytes, sm): (u32, u64, u8)| {
            format!(
                "{{ pid = {}, memory_bytes = {bytes}, sm_percent = {sm} }}",
                pid as usize + index
            )
        };
        let (power, energy, processes) =
            (100_000 + index, 5_000 + index, TICKET.map(process).join(", "));
        format!(
            "[[gpu]]\npower_milliwatts = {power}\nenergy_millijoules = {energy}\nprocess = [{processes}]\n"
        )
    };
    (0..gpus).map(gpu).collect()
}

/// A `[[fault]]`. `more` holds further keys, separated by commas.
pub fn fault(call: &str, action: &str, more: &str) -> String {
    format!("[[fault]]\ncall = \"{call}\"\naction = {action}\n{}\n", more.replace(',', "\n"))
}

/// Panics on any figure that differs from [`scenario`]'s. Returns how many GPUs are complete.
#[track_caller]
pub fn check(sample: &Sample, gpus: usize) -> usize {
    assert_eq!((sample.source, sample.gpus.len()), (Source::Simulated, gpus), "{sample:?}");
    assert!(sample.driver.version.as_deref().is_none_or(|version| version == "550.163.01"));
    let mut complete = 0;
    for (index, gpu) in sample.gpus.iter().enumerate() {
        let mut verdicts = vec![
            gpu.uuid.as_ref().map(|known| *known == uuid(index)),
            gpu.name.as_ref().map(|name| name == "Simulated H100"),
            gpu.minor.map(|minor| minor as usize == index),
            gpu.pci_address
                .as_ref()
                .map(|address| *address == format!("00000000:{:02X}:00.0", index + 1)),
            gpu.memory_total_bytes.map(|bytes| bytes == 80 << 30),
            gpu.memory_used_bytes.map(|bytes| bytes == 359_350_272),
            gpu.utilization_percent.map(|percent| percent == 64),
            gpu.power_milliwatts.map(|power| power as usize == 100_000 + index),
            gpu.energy_millijoules.map(|energy| energy as usize == 5_000 + index),
            gpu.mig.as_ref().map(Vec::is_empty),
            gpu.processes.as_ref().map(|processes| processes.len() == TICKET.len()),
        ];
        for (process, (pid, bytes, sm)) in gpu.processes.iter().flatten().zip(TICKET) {
            verdicts.push(Some(
                process.pid == pid + index as u32 && process.kinds.names().eq(["compute"]),
            ));
            verdicts.push(process.memory_bytes.map(|known| known == bytes));
            verdicts.push(process.sm_percent.map(|known| known == sm));
        }
        assert!(!verdicts.contains(&Some(false)), "a false figure in {gpu:?}");
        if gpu.status == GpuStatus::Ok && !verdicts.contains(&None) {
            complete += 1;
        } else {
            let explained = sample
                .problems
                .iter()
                .any(|p| p.gpu.as_ref().is_some_and(|id| id.index == gpu.index));
            assert!(explained, "no problem explains {gpu:?}");
        }
    }
    complete
}

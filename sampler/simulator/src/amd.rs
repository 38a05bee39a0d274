//! The files that AMD's kernel driver would show under `/sys` for a scenario's `[[amd]]` GPUs.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Instant;

use serde::Deserialize;

use crate::job::{self, Named, Pid};

const KFD: &str = "class/kfd/kfd";
const MEMORY_BYTES: u64 = 64 << 30;

/// The energy counters run from then.
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

/// One board.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Board {
    model: Model,
    busy_percent: u32,
    power_milliwatts: u64,
    asleep: bool,
    #[serde(rename = "process")]
    processes: Vec<Process>,
}

impl Default for Board {
    fn default() -> Self {
        let (model, processes) = (Model::Mi210, Vec::new());
        Self { model, busy_percent: 0, power_milliwatts: 40_000, asleep: false, processes }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Model {
    Mi210,
    /// Two dies.
    Mi250,
    Mi300,
    /// In two partitions.
    Mi300Dpx,
    Radeon,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Process {
    pid: Pid,
    #[serde(default)]
    memory_bytes: u64,
    #[serde(default)]
    compute_units: u32,
    /// The die or partition.
    #[serde(default)]
    part: usize,
}

#[derive(Default)]
struct Tree(BTreeMap<String, Vec<u8>>);

impl Tree {
    fn put(&mut self, folder: &str, name: &str, line: impl std::fmt::Display) {
        self.0.insert(format!("{folder}/{name}"), format!("{line}\n").into());
    }
}

/// The contents of each file now, by its path below `/sys`.
pub fn files(boards: &[Board]) -> BTreeMap<String, Vec<u8>> {
    let (mut tree, mut number) = (Tree::default(), 0);
    tree.put("module/amdgpu", "version", "6.10.5");
    tree.put(&format!("{KFD}/topology/nodes/0"), "properties", "simd_count 0");
    for board in boards {
        for part in 0..if matches!(board.model, Model::Mi250 | Model::Mi300Dpx) { 2 } else { 1 } {
            number += 1;
            board.describe(&mut tree, number, part);
            board.list_processes(&mut tree, number, part);
        }
    }
    tree.0
}

impl Board {
    /// As KFD's node `number`.
    fn describe(&self, tree: &mut Tree, number: usize, part: usize) {
        let (name, id, target, units) = match self.model {
            Model::Mi210 => ("MI210", 0x740f, 90010, 104),
            Model::Mi250 => ("MI250X", 0x7408, 90010, 110),
            Model::Mi300 => ("MI300X", 0x74a1, 90402, 304),
            Model::Mi300Dpx => ("MI300X", 0x74a1, 90402, 152),
            Model::Radeon => ("Radeon", 0x744c, 110000, 96),
        };
        let is_partitioned = self.model == Model::Mi300Dpx;
        let partition = if is_partitioned { part } else { 0 };
        let (whole, minor) = (number - partition, 127 + number);
        let (node, device) =
            (format!("{KFD}/topology/nodes/{number}"), format!("class/drm/renderD{minor}/device"));
        let properties = [
            ("simd_count", 4 * units),
            ("simd_per_cu", 4),
            ("gfx_target_version", target),
            ("device_id", id),
            ("location_id", ((0x40 + whole) << 8) | partition),
            ("drm_render_minor", minor),
            ("unique_id", 0xabcd_0000_0000_0000 + whole),
        ];
        tree.put(
            &node,
            "properties",
            properties.map(|(key, value)| format!("{key} {value}")).join("\n"),
        );
        tree.put(&node, "gpu_id", 1000 + number);
        let bank = MEMORY_BYTES >> u8::from(is_partitioned);
        tree.put(&node, "mem_banks/0/properties", format!("size_in_bytes {bank}"));
        tree.put(&device, "power/runtime_status", if self.asleep { "suspended" } else { "active" });
        if partition > 0 {
            return;
        }

        let own = self.processes.iter().filter(|process| is_partitioned || process.part == part);
        tree.put(&device, "vendor", "0x1002");
        tree.put(&device, "product_name", format!("Simulated {name}"));
        tree.put(&device, "mem_info_vram_total", MEMORY_BYTES);
        let used = own.map(|process| process.memory_bytes).fold(0, u64::saturating_add);
        tree.put(&device, "mem_info_vram_used", used);
        tree.put(&device, "gpu_busy_percent", self.busy_percent);
        tree.put(&device, "mem_busy_percent", self.busy_percent / 4);
        tree.put(&device, "ras/umc_err_count", "ue: 0\nce: 0");
        let is_mi300 = matches!(self.model, Model::Mi300 | Model::Mi300Dpx);
        let sensors = format!("{device}/hwmon/hwmon{number}");
        let milliwatts = if part == 0 { self.power_milliwatts } else { 0 };
        let power_file = if is_mi300 { "power1_input" } else { "power1_average" };
        tree.put(&sensors, power_file, milliwatts.saturating_mul(1000));
        tree.put(&sensors, "power1_cap", 500_000_000);
        tree.put(&sensors, if is_mi300 { "temp2_input" } else { "temp1_input" }, 42_000);
        tree.put(&sensors, "freq1_input", 1_700_000_000);
        tree.put(&sensors, "freq2_input", 1_600_000_000);

        let (size, version, offset) = if is_mi300 { (360_u16, 5, 88) } else { (120, 3, 24) };
        let mut metrics = [&size.to_le_bytes()[..], &[1, version]].concat();
        metrics.resize(size.into(), 0);
        let units =
            (((STARTED.elapsed().as_millis() + 1000) * u128::from(milliwatts)) << 16) / 1_000_000;
        metrics[offset..offset + 8].copy_from_slice(&(units as u64).to_le_bytes());
        tree.0.insert(format!("{device}/gpu_metrics"), metrics);
    }

    fn list_processes(&self, tree: &mut Tree, number: usize, part: usize) {
        for process in self.processes.iter().filter(|process| process.part == part) {
            let pid = match process.pid {
                Pid::Number(pid) => Some(pid),
                Pid::Named(Named::Job) => job::pid(),
            };
            let Some(folder) = pid.map(|pid| format!("{KFD}/proc/{pid}")) else { continue };
            let id = 1000 + number;
            tree.put(&folder, &format!("vram_{id}"), process.memory_bytes);
            tree.put(&folder, &format!("queues/{number}/gpuid"), id);
            if self.model != Model::Radeon {
                tree.put(&folder, &format!("stats_{id}/cu_occupancy"), process.compute_units);
            }
        }
    }
}

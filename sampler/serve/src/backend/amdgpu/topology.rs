//! The GPUs that the kernel's compute driver, KFD, lists. None of these files reaches a GPU.

use std::collections::BTreeMap;

use gpu_sampler_protocol::{Problem, ProblemKind, limits};

use super::files::{Files, Found, junk};

pub const KFD: &str = "class/kfd/kfd";
/// The PCI ids of the MI250X and the MI250, each of whose boards has two dies.
const TWO_DIES: [u64; 2] = [0x7408, 0x740c];

/// A GPU, or one partition of it.
#[derive(Clone, Default)]
pub struct Node {
    /// Its place in KFD's list.
    pub number: u32,
    /// What KFD's other files call it.
    pub gpu_id: u64,
    pub render_minor: u32,
    /// Domain, bus, device and function, as in ROCm SMI's PCI ids.
    pub address: u64,
    /// 0 for a whole GPU, and for its first partition, which has the files of the whole.
    pub partition: u64,
    pub unique_id: u64,
    pub compute_units: u64,
    /// As KFD counts it, which on an APU includes the system's.
    pub memory_bytes: Option<u64>,
    /// Only their energy counters are known to work.
    pub is_instinct: bool,
    pub has_two_dies: bool,
}

impl Node {
    /// The folder of the PCI device.
    pub fn folder(&self) -> String {
        format!("class/drm/renderD{}/device", self.render_minor)
    }

    pub fn pci_address(&self) -> String {
        let (domain, bus) = (self.address >> 32, (self.address >> 8) & 0xff);
        let (device, function) = ((self.address >> 3) & 0x1f, self.address & 7);
        format!("{domain:08X}:{bus:02X}:{device:02X}.{function}")
    }

    /// As ROCm writes it, or from the PCI address where the GPU has no id of its own among `all`.
    pub fn uuid<'a>(&self, mut all: impl Iterator<Item = &'a Node>) -> String {
        let is_twin =
            |other: &Node| other.unique_id == self.unique_id && other.address != self.address;
        let whole = match self.unique_id {
            id if id != 0 && !all.any(is_twin) => format!("GPU-{id:016x}"),
            _ => format!("AMD-{}", self.pci_address().replacen("0000", "", 1)),
        };
        if self.partition == 0 { whole } else { format!("{whole}-{}", self.partition) }
    }
}

/// Each node that is, or may be, a GPU. One that a device cgroup denies is a `NoPermission`.
pub fn read(files: &Files) -> Found<Vec<Result<Node, Problem>>> {
    let Some(names) = files.list(&format!("{KFD}/topology/nodes"))? else { return Ok(None) };
    let numbers = names.iter().filter_map(|name| name.parse().ok());
    let mut nodes: Vec<_> = numbers.filter_map(|number| node(files, number).transpose()).collect();
    nodes.sort_by_key(|node| node.as_ref().map_or((u64::MAX, 0), |it| (it.address, it.partition)));
    Ok(Some(nodes))
}

/// `None` for a processor.
fn node(files: &Files, number: u32) -> Found<Node> {
    let folder = format!("{KFD}/topology/nodes/{number}");
    let path = format!("{folder}/properties");
    let Some(properties) = files.parsed(&path, pairs)? else { return Ok(None) };
    let needed = |key: &str, most: u64| {
        properties.get(key).copied().filter(|value| *value <= most).ok_or_else(|| junk(&path))
    };
    let optional = |key: &str| properties.get(key).copied().unwrap_or(0);
    let simds = needed("simd_count", 1 << 20)?;
    if simds == 0 {
        return Ok(None);
    }
    let no_id = || Problem::new(ProblemKind::QueryFailed, format!("/sys/{folder} has no gpu_id"));
    let bank = files.parsed(&format!("{folder}/mem_banks/0/properties"), pairs);
    let size = bank.ok().flatten().and_then(|bank| bank.get("size_in_bytes").copied());
    let location = needed("location_id", u32::MAX.into())?;
    let mut node = Node {
        number,
        gpu_id: files.number(&format!("{folder}/gpu_id"), u32::MAX.into())?.ok_or_else(no_id)?,
        render_minor: needed("drm_render_minor", limits::MINOR.into())? as u32,
        address: (optional("domain") << 32) | (location & 0xffff),
        partition: location >> 28,
        unique_id: optional("unique_id"),
        compute_units: simds.checked_div(optional("simd_per_cu")).unwrap_or(0),
        memory_bytes: size.filter(|bytes| (1..=limits::MEMORY_BYTES).contains(bytes)),
        is_instinct: matches!(optional("gfx_target_version"), 90008 | 90010 | 90400..=99999),
        has_two_dies: TWO_DIES.contains(&optional("device_id")),
    };
    // A later partition is no PCI device, and has its number in place of the function.
    if node.address & 7 != 0 && files.bytes(&format!("{}/vendor", node.folder())) == Ok(None) {
        (node.partition, node.address) = (node.address & 7, node.address & !7);
    }
    Ok(Some(node))
}

/// Lines of a name and a number.
fn pairs(text: &str) -> Option<BTreeMap<String, u64>> {
    let pair = |line: &str| {
        let (name, number) = line.split_once(' ')?;
        Some((name.to_owned(), number.trim().parse().ok()?))
    };
    Some(text.lines().filter_map(pair).collect())
}

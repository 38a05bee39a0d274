//! AMD's GPUs, from the files of the kernel's driver. It loads no library, and opens no device:
//! `/dev/kfd` would make the sampler a GPU process itself.

mod board;
mod files;
pub mod metrics;
mod processes;
mod query;
mod topology;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gpu_sampler_protocol::{Driver, Gpu, GpuId, Problem, ProblemKind, Source, Vendor, limits};
use gpu_sampler_simulator::Scenario;

use super::activity::Activity;
use super::walk::{Backend, Detail};
use files::{Files, Tree};
use query::Query;
use topology::Node;

/// A made-up sysfs has this file, so that its figures are never taken for real.
const SIMULATED: &str = "gpu-sampler-simulated";
/// The driver keeps no history: a reading is taken to stand for this long.
const WINDOW_MILLISECONDS: u32 = 1000;

pub struct Amdgpu {
    files: Files,
    /// Where the files come from, if not from the kernel.
    scenario: Option<PathBuf>,
    source: Source,
    version: Option<String>,
    /// Those of the sample in progress, in the order of their PCI addresses.
    nodes: Vec<Result<Node, Problem>>,
    known: BTreeMap<usize, Known>,
}

#[derive(Default)]
struct Known {
    /// Whether it has ever given its power draw or its energy.
    has_meters: bool,
    slow: board::Slow,
}

/// Whether KFD lists any, even if this process may not use them.
pub fn has_gpus(sysfs: &Path, activity: &'static Activity) -> bool {
    let files = Files { tree: Tree::Mounted(sysfs.into()), activity };
    matches!(topology::read(&files), Ok(Some(nodes)) if !nodes.is_empty())
}

impl Amdgpu {
    /// `place` is where sysfs is mounted, or a scenario.
    pub fn start(
        place: &[u8],
        is_simulated: bool,
        activity: &'static Activity,
    ) -> Result<Self, Problem> {
        let place = PathBuf::from(OsStr::from_bytes(place));
        let is_made_up = is_simulated || place.join(SIMULATED).exists();
        let source = if is_made_up { Source::Simulated } else { Source::Amdgpu };
        activity.set_source(source);
        let (scenario, nodes, known) =
            (is_simulated.then(|| place.clone()), Vec::new(), BTreeMap::new());
        let files = Files { tree: Tree::Mounted(place), activity };
        let mut amdgpu = Self { files, scenario, source, version: None, nodes, known };
        amdgpu.count()?;
        // Only a driver that was installed apart from the kernel has a version of its own.
        let of_kernel = || rustix::system::uname().release().to_string_lossy().into_owned();
        let version = amdgpu.files.text("module/amdgpu/version").ok().flatten();
        amdgpu.version = Some(version.unwrap_or_else(of_kernel));
        Ok(amdgpu)
    }

    /// The place of the GPU that has the meters of this one's board, if that holds several.
    fn board_of(&self, place: usize, node: &Node) -> Option<usize> {
        let nodes = || self.nodes.iter().map_while(|node| node.as_ref().ok());
        if nodes().any(|other| other.address == node.address && other.partition > 0) {
            return nodes().position(|other| other.address == node.address && other.partition == 0);
        }
        // The first die has the meters of both, and the second follows it.
        let has_meters = |place| self.known.get(&place).is_some_and(|known| known.has_meters);
        if !node.has_two_dies || has_meters(place) {
            return node.has_two_dies.then_some(place);
        }
        let first = place.checked_sub(1)?;
        let before = nodes().nth(first)?;
        (before.has_two_dies && before.number + 1 == node.number && has_meters(first))
            .then_some(first)
    }

    fn is_partition(&self, node: &Node) -> bool {
        let mode = self.files.text(&format!("{}/current_compute_partition", node.folder()));
        let mut others = self.nodes.iter().flatten();
        others.any(|other| other.address == node.address && other.partition > 0)
            || matches!(mode, Ok(Some(mode)) if mode != "SPX")
    }
}

impl Backend for Amdgpu {
    fn source(&self) -> Source {
        self.source
    }

    fn vendor(&self) -> Vendor {
        Vendor::Amd
    }

    fn driver(&self) -> Driver {
        let mut driver = Driver::default();
        driver.version.clone_from(&self.version);
        driver
    }

    fn count(&mut self) -> Result<usize, Problem> {
        if let Some(name) = &self.scenario {
            let scenario =
                Scenario::open(name).map_err(|why| Problem::new(ProblemKind::BadScenario, why))?;
            self.files.tree = Tree::Simulated(scenario.amd_files());
        }
        let nodes = topology::read(&self.files).map_err(|cause| {
            Problem::new(ProblemKind::DriverError, format!("{cause}. Check the kernel log"))
        })?;
        let not_loaded = || {
            let why = "this node has an AMD GPU, and no /sys/class/kfd. Run `modprobe amdgpu`";
            Problem::new(ProblemKind::DriverNotLoaded, why)
        };
        self.nodes = nodes.ok_or_else(not_loaded)?;
        // A GPU that a cgroup denies is another job's.
        let is_denied = |node: &Result<Node, Problem>| {
            node.as_ref().is_err_and(|problem| problem.kind == ProblemKind::NoPermission)
        };
        // If all are, they stay, so that the node does not pass for one without GPUs.
        if !self.nodes.iter().all(is_denied) {
            self.nodes.retain(|node| !is_denied(node));
        }
        Ok(self.nodes.len())
    }

    fn identify(&mut self, place: usize) -> Result<Gpu, Problem> {
        let (node, mut labels) = (self.nodes[place].clone()?, Gpu::default());
        labels.uuid = Some(node.uuid(self.nodes.iter().flatten()));
        (labels.minor, labels.pci_address) = (Some(node.render_minor), Some(node.pci_address()));
        Ok(labels)
    }

    fn read(
        &mut self,
        place: usize,
        id: &GpuId,
        detail: Detail,
        problems: &mut Vec<Problem>,
    ) -> Result<Gpu, Problem> {
        let (node, mut gpu) = (self.nodes[place].clone()?, self.identify(place)?);
        if self.files.list(&node.folder())?.is_none() {
            return Err(Problem::new(
                ProblemKind::GpuLost,
                format!("/sys/{} is gone", node.folder()),
            ));
        }
        let is_partition = self.is_partition(&node);
        let query = &mut Query { files: &self.files, gpu: id, problems };
        let mut nodes = self.nodes.iter().flatten();
        let whole = nodes.find(|other| other.address == node.address).unwrap_or(&node);
        gpu.name =
            query.field("name", self.files.text(&format!("{}/product_name", whole.folder())));
        (gpu.memory_total_bytes, gpu.memory_used_bytes) = board::memory(query, &node, is_partition);
        (gpu.window_milliseconds, gpu.has_only_device_use) = (WINDOW_MILLISECONDS, true);
        gpu.mig = Some(Vec::new());

        let is_awake = board::is_awake(query, whole);
        // Partitions share the memory of their board, so a process may hold more than its part.
        let most = gpu.memory_total_bytes.filter(|_| !is_partition).unwrap_or(limits::MEMORY_BYTES);
        let listed = processes::list(query, &node, most, is_awake == Some(true));
        gpu.processes = query.field("process list", listed);
        if gpu.processes.iter().flatten().any(|it| it.memory_bytes > gpu.memory_total_bytes) {
            gpu.memory_total_bytes = None;
        }

        let known = self.known.entry(place).or_default();
        if is_awake == Some(false) {
            gpu.utilization_percent = Some(0);
        } else if is_awake == Some(true) && node.partition == 0 {
            // That of a partitioned GPU is not this partition's.
            gpu.utilization_percent =
                if is_partition { None } else { board::utilization(query, &node) };
            if detail.meters {
                board::read_meters(query, &node, &mut gpu);
                known.has_meters |=
                    gpu.power_milliwatts.is_some() || gpu.energy_millijoules.is_some();
            }
            if detail.health {
                let read = || board::read_health(query, &node, &mut known.slow, &mut gpu);
                self.files.activity.about_health(read);
            }
        }
        gpu.board_index =
            self.board_of(place, &node).map(|first| id.index - (place - first) as u32);
        Ok(gpu)
    }

    fn forget(&mut self, place: usize, _: &mut Gpu) {
        self.known.remove(&place);
    }
}

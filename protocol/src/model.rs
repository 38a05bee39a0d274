//! What a sample holds. `None` always means unknown, never zero.
//!
//! Serde gives only the fields that have a fixed place on the wire. The others travel as extras.

use std::fmt;

use crate::figures::{ThrottleReasons, Vendor, gpu_figures};
use crate::{limits, text};

/// Every GPU of the node at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// Where the figures came from.
    pub source: Source,
    /// The driver that gave them.
    pub driver: Driver,
    /// The GPUs by rising index. One that failed keeps its place.
    pub gpus: Vec<Gpu>,
    /// Why figures are missing. An unsupported field is no problem.
    pub problems: Vec<Problem>,
}

/// Where figures come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// NVIDIA's management library.
    #[default]
    Nvml,
    /// The simulated driver. No figure is real.
    Simulated,
    /// The kernel driver's files, which name the GPUs and give no figures.
    Procfs,
    /// The files of AMD's kernel driver.
    Amdgpu,
    /// Several drivers, on a node with GPUs of several vendors.
    Mixed,
}

impl Source {
    /// Every source, each at the place of its number.
    pub const ALL: &[Self] =
        &[Self::Nvml, Self::Simulated, Self::Procfs, Self::Amdgpu, Self::Mixed];

    /// The name used in JSON and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvml => "nvml",
            Self::Simulated => "simulated",
            Self::Procfs => "procfs",
            Self::Amdgpu => "amdgpu",
            Self::Mixed => "mixed",
        }
    }
}

/// The driver that a sampler loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Driver {
    /// Such as `535.54.03`.
    pub version: Option<String>,
    /// The name or path that it was loaded by.
    pub library: Option<String>,
    /// The measured size of a process record. Measuring takes two processes in one list.
    pub process_record_bytes: Option<u16>,
}

macro_rules! gpu {
    ($($number:literal $key:ident: $type:ty, $unit:ident, $most:expr, $help:literal;)*) => {
        /// One physical GPU.
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Gpu {
            /// Its identity. Known for every GPU that answered.
            pub uuid: Option<String>,
            /// Its position as this process sees it, which differs between cgroups.
            pub index: u32,
            /// The N of `/dev/nvidiaN`, or of `/dev/dri/renderDN`.
            pub minor: Option<u32>,
            /// The product name.
            pub name: Option<String>,
            /// The PCI address, as `domain:bus:device.function`.
            pub pci_address: Option<String>,
            /// Whether it answered. If not, every figure below is unknown, except its vendor and its last Xid.
            pub status: GpuStatus,
            /// Installed memory.
            pub memory_total_bytes: Option<u64>,
            /// Memory in use.
            pub memory_used_bytes: Option<u64>,
            /// The share of the last second or less in which a kernel ran.
            pub utilization_percent: Option<u8>,
            /// Power draw of the whole board.
            pub power_milliwatts: Option<u32>,
            /// Energy used since the driver was loaded.
            pub energy_millijoules: Option<u64>,
            /// The time up to this sample that [`Process::sm_percent`] is a mean over.
            pub window_milliseconds: u32,
            /// Its MIG slices: empty when MIG is off.
            pub mig: Option<Vec<Slice>>,
            /// Its processes and those of its slices, sorted by pid and then slice.
            pub processes: Option<Vec<Process>>,
            /// The pids that used it in the window and are not among `processes`, mostly because they have
            /// exited. They are sorted, and have no kind and no memory.
            pub unlisted_processes: Option<Vec<Process>>,
            /// Whether it has slices that this process may not look at.
            pub has_hidden_slices: bool,
            /// Whether its driver tells only how busy it is as a whole, and not which process is.
            pub has_only_device_use: bool,
            $(#[doc = $help] pub $key: Option<$type>,)*
        }
    };
}
gpu_figures!(gpu);

impl Gpu {
    /// How to name this GPU.
    pub fn id(&self) -> GpuId {
        GpuId { index: self.index, uuid: self.uuid.clone() }
    }

    /// Memory in use that no listed process accounts for, such as managed allocations.
    pub fn memory_unattributed_bytes(&self) -> Option<u64> {
        let mut processes = self.processes.as_ref()?.iter();
        processes.try_fold(self.memory_used_bytes?, |left, p| left.checked_sub(p.memory_bytes?))
    }
}

/// Names a GPU: by UUID, or by index where the driver failed before it gave one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuId {
    /// Where it was last seen.
    pub index: u32,
    /// Its identity.
    pub uuid: Option<String>,
}

impl GpuId {
    /// Whether both name the same GPU.
    pub fn matches(&self, other: &Self) -> bool {
        match (&self.uuid, &other.uuid) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.index == other.index,
        }
    }
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GPU {}", self.index)?;
        self.uuid.iter().try_for_each(|uuid| write!(f, " ({uuid})"))
    }
}

/// Whether a GPU answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuStatus {
    /// It answered, though single figures may be unknown.
    #[default]
    Ok,
    /// It fell off the bus or needs a reset.
    Lost,
    /// This process may not open it.
    NoPermission,
    /// The driver could not identify it.
    Failed,
    /// It was not asked, because asking crashes or hangs the driver.
    Quarantined,
}

impl GpuStatus {
    /// The name used in JSON and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Lost => "lost",
            Self::NoPermission => "no_permission",
            Self::Failed => "failed",
            Self::Quarantined => "quarantined",
        }
    }
}

/// One MIG slice of a GPU.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slice {
    /// Its identity.
    pub uuid: String,
    /// Its share of the GPU's memory.
    pub memory_total_bytes: Option<u64>,
    /// Memory in use.
    pub memory_used_bytes: Option<u64>,
    /// Busy time since the previous sample, where the GPU can measure it.
    pub utilization_percent: Option<u8>,
}

/// One process on one GPU or slice.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// As the driver reports it.
    pub pid: u32,
    /// How it uses the GPU.
    pub kinds: Kinds,
    /// GPU memory that it holds.
    pub memory_bytes: Option<u64>,
    /// Its SM use over [`Gpu::window_milliseconds`]; 0 when idle.
    pub sm_percent: Option<u8>,
    /// The slice that it runs on.
    pub mig_uuid: Option<String>,
    /// The share of the same window in which it read or wrote GPU memory.
    pub memory_bandwidth_percent: Option<u8>,
    /// Its use of the video encoders over that window.
    pub encoder_percent: Option<u8>,
    /// Its use of the video decoders over that window.
    pub decoder_percent: Option<u8>,
    /// The share of the compute units that its waves filled at that instant. It is not SM use.
    pub occupancy_percent: Option<u8>,
}

impl Process {
    /// Its use of the SMs, the memory's bandwidth, the encoders and the decoders.
    pub fn percents(&self) -> [Option<u8>; 4] {
        [self.sm_percent, self.memory_bandwidth_percent, self.encoder_percent, self.decoder_percent]
    }

    /// Sets the figures of [`Self::percents`].
    pub fn set_percents(&mut self, percents: [Option<u8>; 4]) {
        [
            self.sm_percent,
            self.memory_bandwidth_percent,
            self.encoder_percent,
            self.decoder_percent,
        ] = percents;
    }
}

/// The ways in which a process uses a GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kinds {
    /// It has a compute context.
    pub compute: bool,
    /// It has a graphics context.
    pub graphics: bool,
    /// It is a client of an MPS server.
    pub mps: bool,
    /// It is an MPS server, whose SM use is that of all its clients.
    pub mps_server: bool,
}

impl Kinds {
    /// The names used in JSON and tables.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let all = [
            (self.compute, "compute"),
            (self.graphics, "graphics"),
            (self.mps, "mps"),
            (self.mps_server, "mps_server"),
        ];
        all.into_iter().filter_map(|(set, name)| set.then_some(name))
    }
}

/// Why a figure, a GPU or a whole sample is missing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// For programs.
    pub kind: ProblemKind,
    /// The GPU that it concerns.
    pub gpu: Option<GpuId>,
    /// The driver call that it concerns.
    pub call: Option<String>,
    /// For people: one line.
    pub message: String,
}

impl Problem {
    /// A problem of the whole node. The message is made printable and cut to its limit.
    pub fn new(kind: ProblemKind, message: impl fmt::Display) -> Self {
        let message = text::printable(message.to_string().as_bytes(), limits::TEXT_BYTES);
        Self { kind, gpu: None, call: None, message }
    }

    /// Ties the problem to a GPU.
    #[must_use]
    pub fn on(self, gpu: impl Into<Option<GpuId>>) -> Self {
        Self { gpu: gpu.into(), ..self }
    }

    /// Ties the problem to a driver call.
    #[must_use]
    pub fn in_call<'a>(self, call: impl Into<Option<&'a str>>) -> Self {
        Self { call: call.into().map(str::to_owned), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

macro_rules! problem_kinds {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        /// The kinds of [`Problem`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ProblemKind { $(#[doc = $meaning] $variant,)* }

        impl ProblemKind {
            /// The name used in JSON.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

problem_kinds! {
    QueryFailed "query_failed" "A driver call returned an error.",
    Implausible "implausible" "A driver call succeeded with an answer that cannot be true.",
    GpuLost "gpu_lost" "A GPU fell off the bus, needs a reset or is no longer listed.",
    NoPermission "no_permission" "This process may not open or query a GPU.",
    NoLibrary "no_library" "The driver's library cannot be loaded.",
    BadScenario "bad_scenario" "The scenario to simulate cannot be read.",
    DriverNotLoaded "driver_not_loaded" "The kernel driver is not running.",
    VersionMismatch "version_mismatch" "The library and the kernel driver differ in version.",
    DriverError "driver_error" "The driver cannot start or list its GPUs.",
    NoGpus "no_gpus" "The driver works and lists no GPU.",
    Crash "crash" "The sampler died.",
    Hang "hang" "The sampler missed its deadline.",
    BadFrame "bad_frame" "The sampler sent something that is not a valid reply.",
    Quarantined "quarantined" "A GPU is not being asked, because asking ends the sampler.",
    Stuck "stuck" "Earlier samplers cannot be killed, so no new one is started.",
    NoSampler "no_sampler" "The sampler binary is missing or speaks no common protocol version.",
    NoResources "no_resources" "The host is out of descriptors, processes or memory.",
    Disabled "disabled" "The client has given up after repeated faults.",
    Off "off" "Sampling is switched off.",
    Unattributed "unattributed" "Use of a GPU cannot be tied to a process or a job.",
    Gap "gap" "Part of a job's time was not sampled.",
    BadSetting "bad_setting" "An option or environment variable cannot be used.",
}

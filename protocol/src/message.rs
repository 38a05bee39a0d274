//! What the client and the sampler say to each other.
//!
//! The order of fields and variants is the wire format.

use serde::{Deserialize, Serialize};

use crate::probe::{Library, Listing, Timing};
use crate::relay::{Call, Returned};
use crate::{GpuId, Problem, Sample, Source, capped, limits};

/// From the client. One is outstanding at a time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Repeated in the reply.
    pub number: u32,
    /// What to do.
    pub command: Command,
}

/// What a client can ask.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Command {
    /// Load and initialise a driver. Sent only once, before any other command but `Enter`.
    Start(DriverChoice),
    /// Sample every GPU but these, which are listed as quarantined and never queried.
    SampleExcept(#[serde(deserialize_with = "capped::list::<_, _, { limits::GPUS }>")] Vec<GpuId>),
    /// Sample only the GPU at this index.
    SampleOne(u32),
    /// Like [`Self::SampleExcept`], asking the driver only for processes and their SM use.
    ListExcept(#[serde(deserialize_with = "capped::list::<_, _, { limits::GPUS }>")] Vec<GpuId>),
    /// Make one call.
    Relay(Call),
    /// Take a place among the samplers of the node with this run folder. Sent before `Start`.
    Enter(#[serde(deserialize_with = "capped::list::<_, _, { limits::TEXT_BYTES }>")] Vec<u8>),
    /// In place of `Start`: load a driver and describe it, without initialising it.
    Inspect(DriverChoice),
    /// Call one of the functions that list processes, and measure what it writes.
    Probe {
        /// Its name.
        function: String,
        /// The index of the GPU, which stands for its slices under MIG.
        gpu: u32,
    },
    /// Tell how long the driver's functions have taken.
    Timings,
    /// Ask no GPU for its health. Sent before `Start`.
    LeaveOutHealth,
    /// Name the drivers that this node needs, without loading any.
    Survey {
        /// What the settings ask for.
        wanted: DriverChoice,
        /// Where sysfs is mounted.
        #[serde(deserialize_with = "capped::list::<_, _, { limits::TEXT_BYTES }>")]
        sysfs: Vec<u8>,
    },
    /// As [`Self::Enter`], among the samplers of AMD's GPUs, which have their own cap.
    EnterAmd(#[serde(deserialize_with = "capped::list::<_, _, { limits::TEXT_BYTES }>")] Vec<u8>),
    /// Like [`Self::SampleExcept`], asking the driver only for what enters a job's totals.
    AccountExcept(#[serde(deserialize_with = "capped::list::<_, _, { limits::GPUS }>")] Vec<GpuId>),
}

/// Which driver to load. Paths are bytes, as Linux has them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DriverChoice {
    /// The system's library.
    System,
    /// The library with this path or name.
    Library(#[serde(deserialize_with = "capped::list::<_, _, { limits::TEXT_BYTES }>")] Vec<u8>),
    /// The simulated driver, with this built-in scenario or scenario file.
    Simulated(#[serde(deserialize_with = "capped::list::<_, _, { limits::TEXT_BYTES }>")] Vec<u8>),
    /// No library: the kernel driver's files under `/proc` and `/sys`.
    Procfs,
    /// The files of AMD's kernel driver.
    Amdgpu {
        /// Where sysfs is mounted, or the scenario.
        #[serde(deserialize_with = "capped::list::<_, _, { limits::TEXT_BYTES }>")]
        place: Vec<u8>,
        /// Whether `place` is a scenario.
        is_simulated: bool,
        /// The index of its first GPU, so that each GPU of a node has its own.
        first_index: u8,
    },
    /// AMD's library, which only relays calls.
    RocmSmi,
}

impl DriverChoice {
    /// Whether its figures are known to be made up before it has started.
    pub fn is_simulated(&self) -> bool {
        matches!(self, Self::Simulated(_) | Self::Amdgpu { is_simulated: true, .. })
    }
}

/// From the worker, one for each request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// The request's number.
    pub number: u32,
    /// What came of it.
    pub answer: Answer,
}

/// What came of a command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Answer {
    /// The driver is ready.
    Started {
        /// What kind of driver it is.
        source: Source,
        /// Whether the kernel accepted the worker's system call filter.
        confined: bool,
    },
    /// The GPUs that were asked for.
    Sample {
        /// The figures.
        sample: Sample,
        /// The driver has leaked so much that this sampler should be replaced.
        worn_out: bool,
    },
    /// The driver cannot be used, and this sampler is of no further use.
    Unavailable {
        /// What kind of driver it is.
        source: Source,
        /// Why.
        problem: Problem,
    },
    /// The relayed call has returned.
    Returned(Returned),
    /// Whether the node has room for another stuck sampler. If not, `Enter` may be sent again.
    Entered(bool),
    /// The library has been loaded.
    Inspected {
        /// What kind of driver it is.
        source: Source,
        /// What it is.
        library: Library,
    },
    /// The function has been probed.
    Probed(Listing),
    /// Each function called so far, in the order of their first calls.
    Timings(#[serde(deserialize_with = "capped::list::<_, _, { limits::TIMINGS }>")] Vec<Timing>),
    /// This is sent in place of [`Self::Sample`].
    SampleWithExtras {
        /// The figures that are no extras.
        sample: Sample,
        /// As in [`Self::Sample`].
        worn_out: bool,
        /// The other figures.
        #[serde(deserialize_with = "capped::list::<_, _, { limits::EXTRAS }>")]
        extras: Vec<Extra>,
    },
    /// The command has been noted.
    Noted,
    /// Each needs a sampler of its own. There is at least one, and their GPUs come in this order.
    Drivers(
        #[serde(deserialize_with = "capped::list::<_, _, { limits::DRIVERS }>")] Vec<DriverChoice>,
    ),
}

/// One of the [extra figures](crate::extras) of a GPU or a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extra {
    /// The GPU's index.
    pub gpu: u32,
    /// 0 for a figure of the GPU itself.
    pub pid: u32,
    /// Which figure.
    pub figure: u16,
    /// Its value.
    pub value: u64,
}

/// This frame follows a [`Report`] whose call was about a GPU's health.
pub const IN_HEALTH_QUERY: [u8; 5] = [1, 0, 0, 0, 1];

/// From the keeper, when the client has sent it a `u32` of milliseconds and a driver call has
/// returned within that time. It is an empty frame, which no [`Report`] is.
pub const STILL_WORKING: [u8; 4] = [0; 4];

/// From the keeper, once: how the worker ended and what it was doing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// How it ended.
    pub ending: Ending,
    /// What kind of driver it had loaded.
    pub source: Source,
    /// That driver's version.
    pub driver_version: Option<String>,
    /// The driver call in progress.
    pub call: Option<String>,
    /// The GPU being queried.
    pub gpu: Option<GpuId>,
    /// How many GPUs the driver listed.
    pub gpu_count: u32,
    /// Whether some GPU had already answered the request in progress.
    pub another_answered: bool,
    /// The end of what the driver printed, as one line.
    pub output: String,
}

/// How a worker ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Ending {
    /// It was asked to stop, and did.
    #[default]
    Stopped,
    /// It exited unasked, with this status.
    Exited(i32),
    /// It died of this signal.
    Signalled(i32),
    /// It was asked to stop, did not, and was killed.
    Killed,
    /// It outlived SIGKILL. The keeper stays until it is gone.
    Unkillable,
    /// It could not be created, with this `errno`.
    NotStarted(i32),
}

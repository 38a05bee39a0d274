//! What a proxy and an agent say to each other over a socket, in [frames](crate::frame).
//!
//! The proxy sends a [`Version`], then [`Request::Hello`], then one request at a time. The order
//! of fields and variants is the wire format.

use serde::{Deserialize, Serialize};

use crate::relay::{Call, Returned};
use crate::{Error, GpuId, Validate, capped, limits};

/// The first frame. Its layout never changes, and neither does that of [`Reply::Refused`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(pub u16);

impl Version {
    /// What this build speaks.
    pub const OURS: Self = Self(1);
}

/// The vendor's library that a proxy stands in for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Library {
    /// NVIDIA's.
    #[default]
    Nvml,
    /// AMD's.
    RocmSmi,
}

impl Library {
    /// The word after `gpu-sampler` that starts its relay.
    pub fn relay_role(self) -> &'static str {
        match self {
            Self::Nvml => "relay",
            Self::RocmSmi => "relay-rocm-smi",
        }
    }
}

/// Names and values of settings, as bytes.
pub type Variables = Vec<(Vec<u8>, Vec<u8>)>;

/// From the proxy. None says who is calling: the agent asks the kernel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// The caller's settings.
    Hello(#[serde(deserialize_with = "capped::list::<_, _, { limits::VARIABLES }>")] Variables),
    /// Asks for a [`Snapshot`].
    Poll {
        /// With power and energy, which cost further driver calls from then on.
        meters: bool,
        /// Whose GPUs to list.
        library: Library,
    },
    /// Start the driver for relayed calls.
    Start,
    /// Make one call. A relay serves the library that its role names.
    Relay(Call),
    /// In place of `Hello`: show that the agent works.
    Ping,
    /// In place of `Hello`: forget every strike, and sample now.
    Rearm,
    /// In place of `Hello`: a hook has left word of a job in the run folder.
    Jobs,
}

/// From the agent: one for each request, after any number of notes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The agent does not serve this version or this library, and hangs up.
    Refused,
    /// A line for the caller's log.
    Note(String),
    /// The agent serves the caller.
    Welcome {
        /// The longest that an answer which needs the driver can take.
        deadline_seconds: u32,
    },
    /// The figures of a poll.
    Snapshot(Snapshot),
    /// The relayed call has returned.
    Returned(Returned),
    /// The request has succeeded.
    Done,
    /// The driver cannot be used, and would have returned this code.
    Failed(u32),
}

/// The node's GPUs as one poll sees them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Whether the last attempt gave a sample, so that the list of GPUs holds now.
    pub is_current: bool,
    /// By rising index.
    #[serde(deserialize_with = "capped::list::<_, _, { limits::GPUS }>")]
    pub gpus: Vec<PolledGpu>,
}

/// One GPU of a [`Snapshot`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolledGpu {
    /// Its index as the agent sees it, and its UUID.
    pub id: GpuId,
    /// Its power draw.
    pub power_milliwatts: Option<u32>,
    /// Its energy counter.
    pub energy_millijoules: Option<u64>,
    /// Whether its list of processes is known.
    pub has_list: bool,
    /// Whether its driver tells who has used it.
    pub has_rows: bool,
    /// Sorted by pid. A pid repeats for each of its slices.
    #[serde(deserialize_with = "capped::list::<_, _, { limits::PROCESSES }>")]
    pub processes: Vec<PolledProcess>,
}

/// One process on a GPU or slice. For a step, a task stands for all its descendants.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolledProcess {
    /// As the driver reports it.
    pub pid: u32,
    /// Whether it belongs in a list of processes. If not, it only has a utilisation row.
    pub is_listed: bool,
    /// What it holds. For a step, that is at its peak since the previous snapshot.
    pub memory_bytes: Option<u64>,
    /// [`Process::percents`](crate::Process::percents) since the caller's previous snapshot. Where
    /// SM use cannot be had, the first is its occupancy.
    pub percents: Option<[u8; 4]>,
    /// It has a compute context, or is an MPS client.
    pub computes: bool,
    /// It is an MPS client.
    pub mps: bool,
    /// The UUID of its slice.
    pub slice: Option<String>,
}

impl Validate for Version {
    fn validate(&self) -> Result<(), Error> {
        Ok(())
    }
}

impl Validate for Request {
    fn validate(&self) -> Result<(), Error> {
        if let Self::Relay(call) = self { call.validate() } else { Ok(()) }
    }
}

impl Validate for Reply {
    fn validate(&self) -> Result<(), Error> {
        let is_plausible = |process: &PolledProcess| {
            process.memory_bytes <= Some(limits::MEMORY_BYTES)
                && process.percents.iter().flatten().all(|percent| *percent <= 100)
        };
        match self {
            Self::Failed(0) => Err(Error::Implausible("failure")),
            Self::Snapshot(snapshot) => snapshot.gpus.iter().try_for_each(|gpu| {
                if !gpu.processes.iter().all(is_plausible) {
                    return Err(Error::Implausible("process"));
                }
                gpu.id.validate()
            }),
            _ => Ok(()),
        }
    }
}

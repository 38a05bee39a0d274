//! How a client is doing.

use serde::{Deserialize, Serialize};

use crate::{Fault, GpuId, Source};

/// A client's health at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// What it is doing.
    pub state: State,
    /// What kind of driver it last reached, or was told to simulate.
    pub source: Source,
    /// Samplers started so far.
    pub starts: u64,
    /// Crashes, hangs and bad frames so far.
    pub faults: u64,
    /// Faults that count against the driver. Three disable the client.
    pub strikes: u32,
    /// GPUs that are not being asked.
    pub quarantined: Vec<GpuId>,
    /// Earlier samplers that have not died yet.
    pub stuck: u32,
    /// Whether the kernel accepted the last sampler's system call filter.
    pub confined: Option<bool>,
    /// The most recent fault.
    pub last_fault: Option<Fault>,
}

/// What a client is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum State {
    /// It has no sampler, and the next sample starts one.
    #[default]
    Idle,
    /// A sampler is running.
    Running,
    /// It is waiting before it tries again.
    Waiting,
    /// It has given up.
    Disabled,
    /// Sampling is switched off.
    Off,
    /// It is waiting for a new sampler's first answer. Only `gpu-sampler status` sees this.
    Starting,
}

impl State {
    /// The name used in JSON and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Disabled => "disabled",
            Self::Off => "off",
            Self::Starting => "starting",
        }
    }
}

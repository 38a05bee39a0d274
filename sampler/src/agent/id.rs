//! What the agent knows a caller by.

use std::time::Duration;

use gpu_sampler_os::procfs;
use serde::{Deserialize, Serialize};

/// A process, and never a later one with its pid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id {
    pub pid: u32,
    /// In clock ticks after boot.
    pub started: u64,
}

impl Id {
    /// Stands for all the node's jobs, which are no process.
    pub const JOBS: Self = Self { pid: 0, started: 0 };

    pub fn of(pid: u32) -> Option<Self> {
        let stat = procfs::stat(pid).ok()?.filter(|stat| !stat.has_exited)?;
        Some(Self { pid, started: stat.started })
    }

    pub fn age(self) -> Duration {
        procfs::age(self.started)
    }
}
